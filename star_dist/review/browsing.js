// The view of the categories and their texts.

const browsing = { category: null, rows: null, page: 0, items: [], request: 0, map: null };
const NEARBY_POINTS = 25;
const LONG_TEXT = 100;
const isNarrow = () => matchMedia("(max-width: 720px)").matches;
const checkedRows = () => [...document.querySelectorAll("#texts :checked")].map((box) => +box.value);
const dot = (id) => el("span", { className: "dot", style: `background: ${hue(id)}` });

function openCategory(id) {
  Object.assign(browsing, { category: id, rows: null, page: 0 });
  if (isNarrow()) byId("sidebar").open = false;
  location.hash = id === null ? "browse" : `browse-${id}`;
  showView();
}

function categoryLink(id) {
  return el("button", { className: "plain name", dir: "auto", onclick: () => openCategory(id) }, nameOf(id));
}

function showCategories() {
  const { categories, texts, trends } = state.overview;
  const wanted = byId("category-filter").value.trim().toLowerCase();
  const hadFocus = byId("categories").contains(document.activeElement);
  const entry = (id, name, size, ...marks) =>
    el("button", { ariaCurrent: `${id === browsing.category}`, onclick: () => openCategory(id) },
      marks[0], el("span", { className: "name", dir: "auto" }, name), marks[1], el("span", { className: "size" }, count(size)));
  const shown = categories.filter(({ id, name }) => name.toLowerCase().includes(wanted) || `${id}` === wanted);
  shown.sort((a, b) => a.is_ignored - b.is_ignored || b.size - a.size);
  const families = Map.groupBy(shown, (category) => (category.is_ignored ? "Set apart" : (category.coarse ?? "")));
  const badge = (id) => {
    const rise = trends?.rises.find((own) => own.id === id);
    return rise && el("span", { className: "badge" }, rise.is_new ? "new" : "rising");
  };
  byId("categories").replaceChildren(
    entry(null, "All texts", texts),
    ...[...families].flatMap(([label, own]) => [
      el("h3", { dir: "auto" }, label),
      ...own.map(({ id, name, size }) => entry(id, name, size, dot(id), badge(id))),
    ]),
  );
  if (hadFocus) byId("categories").querySelector('[aria-current="true"]')?.focus();
}

function showHeading() {
  const category = categoryOf(browsing.category);
  const { categories, texts, trends } = state.overview;
  const unsure = category?.unsure ?? categories.reduce((sum, own) => sum + own.unsure, 0);
  const size = category?.size ?? texts;
  const facts = [category ? `Id ${category.id}` : `${count(categories.length)} categories`, counted(size, "text"), `${percent(unsure / (size || 1))} unsure`];
  const action = (label, work) => el("button", { onclick: () => work(category) }, label);
  const actions = category && [
    action("Rename", rename),
    categories.length > 1 && action("Merge into…", merge),
    action("Split", split),
    !category.is_ignored && action("Ignore all", ignoreCategory),
    category.merged.length > 0 && action("Unmerge", unmerge),
    category.is_split && action("Take the split back", ({ id }) => inTurn(() => runJob("split", { id, into: 1 }))),
  ];
  byId("heading").replaceChildren(
    el("h2", { className: "name", dir: "auto" }, category?.name ?? "All texts"),
    el("p", { className: "quiet text" }, [...facts, category?.keywords?.join(", ")].filter(Boolean).join(" · ")),
    actions ? el("div", { className: "toolbar" }, actions) : "",
  );
  byId("own-trend").hidden = !(trends && category);
  if (trends && category) drawShares(byId("own-trend"), trends, [category.id], nameOf);
}

async function rename({ id, name }) {
  const field = el("input", { value: name, maxLength: 200 });
  const wanted = await prompted("Rename the category", "Its texts and its id stay as they are.", field, "Rename");
  if (wanted) await edit(id, "name", wanted, `Name it “${name}” again`);
}

async function merge({ id, name, coarse }) {
  const others = state.overview.categories.filter((other) => other.id !== id);
  others.sort((a, b) => (b.coarse === coarse) - (a.coarse === coarse) || a.name.localeCompare(b.name));
  const field = el("select", {}, others.map((other) => el("option", { value: other.id }, other.name)));
  const into = await prompted(`Merge “${name}” into`, "The merged category takes that one's name.", field, "Merge");
  if (into) await mergeInto(id, +into);
}

async function mergeInto(id, into) {
  await edit(id, "merge_into", `${into}`, `Take “${nameOf(id)}” out again`);
  openCategory(into);
}

async function unmerge({ merged }) {
  for (const id of merged) await edit(id, "merge_into", "", "Merge them again");
}

function ignoreCategory({ id, name }) {
  const ignored = state.overview.categories.find((category) => category.is_ignored);
  return ignored ? mergeInto(id, ignored.id) : edit(id, "name", IGNORE, `Bring back “${name}”`);
}

async function split({ id, name }) {
  const field = el("input", { type: "number", min: 2, max: 100, value: 2 });
  const into = await prompted(`Split “${name}”`, "Into how many parts? Your other changes are applied too.", field, "Split");
  if (!into) return;
  await inTurn(async () => {
    await runJob("split", { id, into: +into });
    state.undos.push({ what: `Take back the split of “${name}”`, run: () => runJob("split", { id, into: 1, only_last: true }) });
  });
}

function textItem({ row, text, unwrapped, coarse, category, confidence, answer: given }) {
  const body = el("div", { className: "text", dir: "auto" }, unwrapped);
  const toggle = ({ target }) => {
    const isWhole = body.classList.toggle("whole");
    body.textContent = isWhole ? text : unwrapped;
    target.textContent = isWhole ? "Less" : "Whole text";
  };
  const takeBack = () => answer([row], null).then(showTexts);
  const about = el("div", { className: "about quiet" },
    browsing.category === null && categoryLink(category),
    el("span", { className: confidence < 0.7 ? "unsure" : "" }, `${percent(confidence)} sure`),
    coarse && el("span", { className: "name" }, coarse),
    el("span", {}, `row ${row}`),
    (text.length > LONG_TEXT || text !== unwrapped) && el("button", { className: "plain", onclick: toggle }, "Whole text"),
    given && el("span", { className: "badge name" }, `Answer: ${given}`),
    given && el("button", { className: "plain", onclick: takeBack }, "Take back"));
  return el("li", {}, el("input", { type: "checkbox", value: row, ariaLabel: `Select row ${row}` }), el("div", {}, body, about));
}

async function showTexts() {
  const [bound, level] = byId("confidence").value.split(" ");
  const { category, rows, page } = browsing;
  const query = { category, rows, page, words: byId("words").value, order: byId("order").value, coarse: byId("coarse").value || null };
  const request = ++browsing.request;
  const found = await call("texts", { ...query, ...(bound && { [bound]: +level }) }).catch((error) => {
    byId("texts").replaceChildren();
    throw error;
  });
  if (request !== browsing.request) return;
  const pages = Math.max(1, Math.ceil(found.total / found.page_rows));
  Object.assign(browsing, { page: found.page, total: found.total });
  byId("texts").replaceChildren(...found.items.map(textItem));
  Object.assign(byId("page"), { value: found.page + 1, max: pages });
  byId("pages").textContent = count(pages);
  byId("previous").disabled = found.page === 0;
  byId("next").disabled = found.page + 1 >= pages;
  byId("clear-map").hidden = !rows;
  showSelection();
}

function showSelection() {
  const chosen = checkedRows().length;
  byId("total").textContent = chosen ? `${count(chosen)} selected` : counted(browsing.total, "text");
  byId("select-all").checked = chosen > 0 && chosen === byId("texts").children.length;
  byId("move").disabled = byId("ignore").disabled = !chosen;
}

function pickOnMap(point, lists) {
  const { x, y, ids, texts, rows } = state.overview.points;
  byId("reading").replaceChildren(categoryLink(ids[point]), el("div", { className: "text", dir: "auto" }, texts[point]));
  if (!lists) return;
  const distance = (other) => Math.hypot(x[other] - x[point], y[other] - y[point]);
  const nearby = [...x.keys()].sort((a, b) => distance(a) - distance(b)).slice(0, NEARBY_POINTS);
  Object.assign(browsing, { category: null, page: 0, rows: nearby.map((other) => rows[other]) });
  history.replaceState(null, "", "#browse");
  showBrowsing();
}

function showBrowsing() {
  const { points } = state.overview;
  if (!categoryOf(browsing.category)) browsing.category = null;
  showCategories();
  showHeading();
  byId("map").hidden = byId("reading").hidden = !points;
  if (points) {
    browsing.map ??= new TextMap(byId("map"), points, nameOf, pickOnMap);
    const isChosen = (point) => browsing.rows?.includes(points.rows[point]) ?? points.ids[point] === browsing.category;
    browsing.map.highlight(browsing.rows || browsing.category !== null ? [...points.ids.keys()].filter(isChosen) : null);
  }
  return showTexts();
}

function turnTo(page) {
  browsing.page = Math.max(0, page);
  showTexts().then(() => scrollTo(0, 0));
}

let typing;
byId("filters").oninput = () => {
  clearTimeout(typing);
  browsing.page = 0;
  typing = setTimeout(showTexts, 200);
};
byId("filters").onsubmit = byId("pager").onsubmit = (event) => event.preventDefault();
byId("category-filter").oninput = showCategories;
byId("texts").onchange = showSelection;
byId("select-all").onchange = ({ target }) => {
  for (const box of document.querySelectorAll("#texts input")) box.checked = target.checked;
  showSelection();
};
byId("move").onclick = async () => {
  const rows = checkedRows();
  const field = el("input", { list: "names", maxLength: 200, autocomplete: "off" });
  const name = await prompted(`Move ${counted(rows.length, "text")} to`, "Give a category's name, old or new. Similar texts follow when you apply.", field, "Move");
  if (name) await answer(rows, name).then(showTexts);
};
byId("ignore").onclick = () => answer(checkedRows(), IGNORE).then(showTexts);
byId("clear-map").onclick = () => openCategory(null);
byId("previous").onclick = () => turnTo(browsing.page - 1);
byId("next").onclick = () => turnTo(browsing.page + 1);
byId("page").onchange = ({ target }) => turnTo(Math.round(+target.value) - 1);
byId("sidebar").open = !isNarrow();
matchMedia("(max-width: 720px)").addEventListener("change", () => (byId("sidebar").open = !isNarrow()));
