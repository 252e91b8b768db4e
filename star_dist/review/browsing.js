// The view of the categories and their texts.

// The address holds all that chooses the texts, so a reload and the Back button keep it.
const browsing = { category: null, theme: null, rows: null, page: 0, found: null, selected: new Set(), request: 0, map: null };
const FILTERS = ["words", "coarse", "confidence", "order"];
const NEARBY_POINTS = 25;
const LONG_TEXT = 100;
const MOST_UNFOLDED = 150;
const isNarrow = () => matchMedia("(max-width: 720px)").matches;
const themeOf = (name) => state.overview.themes.find((theme) => theme.name === name);

function readAddress() {
  const given = new URLSearchParams(location.hash.split("?")[1]);
  const numbers = (key) => given.get(key)?.match(/\d{1,15}/g)?.map(Number);
  for (const id of FILTERS) byId(id).value = given.get(id) ?? "";
  for (const id of FILTERS) if (byId(id).selectedIndex < 0) byId(id).selectedIndex = 0;
  Object.assign(browsing, { category: numbers("category")?.[0] ?? null, theme: given.get("theme"), rows: numbers("rows") ?? null, page: (numbers("page")?.[0] || 1) - 1 });
  browsing.selected.clear();
  document.querySelector("nav a").hash = addressOfTexts();
}

function addressOfTexts() {
  const { category, theme, rows, page } = browsing;
  const parts = [["category", category], ["theme", theme], ...FILTERS.map((id) => [id, byId(id).value]), ["rows", rows], ["page", page ? page + 1 : null]];
  return `#browse?${new URLSearchParams(parts.filter(([, value]) => value !== null && value !== ""))}`;
}

// List other texts. Only a turn of the page keeps the selection.
function browse(changes, isNewPlace = false) {
  if (!("page" in changes)) browsing.selected.clear();
  Object.assign(browsing, { page: 0 }, changes);
  document.querySelector("nav a").hash = addressOfTexts();
  history[isNewPlace ? "pushState" : "replaceState"](null, "", addressOfTexts());
  return showView();
}

function openCategory(id, theme = null) {
  clearTimeout(typing);
  if (isNarrow()) byId("sidebar").open = false;
  if (currentView() !== "browse") byId("filters").reset();
  scrollTo(0, 0);
  return browse({ category: id, theme, rows: null }, true);
}

function categoryLink(id) {
  return el("button", { className: "plain name", dir: "auto", onclick: () => openCategory(id) }, nameOf(id));
}

function themeLink(place) {
  const { name } = state.overview.themes[place];
  return el("button", { className: "plain name", dir: "auto", onclick: () => openCategory(null, name) }, name);
}

// Return what the parts that the report shares need to know.
function sharedView() {
  const counted = state.overview.categories.filter((own) => !own.is_ignored).sort((a, b) => b.size - a.size);
  return { ...state.overview, by_size: counted.map((own) => own.id), nameOf, link: categoryLink, themeLink };
}

function riseBadge(id) {
  const rise = state.overview.trends?.rises.find((own) => own.id === id);
  return rise && el("span", { className: "badge" }, rise.is_new ? "new" : "rising");
}

// In a long list, only the open theme shows its categories, until a name is searched for.
function showCategories() {
  const { categories, themes, texts } = state.overview;
  const wanted = byId("category-filter").value.trim().toLowerCase();
  const hadFocus = byId("categories").contains(document.activeElement);
  const entry = (id, theme, className, name, size, ...marks) =>
    el("button", { className, ariaCurrent: `${id === browsing.category && theme === browsing.theme}`, onclick: () => openCategory(id, theme) },
      marks[0], el("span", { className: "name", dir: "auto" }, name), marks[1], el("span", { className: "size" }, count(size)));
  const shown = categories.filter(({ id, name, theme }) => `${name}\n${theme ?? ""}`.toLowerCase().includes(wanted) || `${id}` === wanted);
  shown.sort((a, b) => a.is_ignored - b.is_ignored || b.size - a.size);
  const families = Map.groupBy(shown, (category) => (category.is_ignored ? "Set apart" : (category.coarse ?? "")));
  const open = browsing.theme ?? categoryOf(browsing.category)?.theme;
  const colourOf = colouring(themes);
  const listed = (own = []) => own.map(({ id, name, size, theme }) => entry(id, null, theme ? "member" : "", name, size, !theme && dot(colourOf(id)), riseBadge(id)));
  const themed = (members) => [
    ...themes.flatMap(({ name, size }, place) => members.has(name) ? [
      entry(null, name, "theme", name, size, dot(hue(place))),
      ...listed(name === open || shown.length <= MOST_UNFOLDED ? members.get(name) : []),
    ] : []),
    ...listed(members.get(null)),
  ];
  byId("categories").replaceChildren(
    entry(null, null, "", "All texts", texts),
    ...[...families].flatMap(([label, own]) => [el("h3", { dir: "auto" }, label), ...themed(Map.groupBy(own, ({ theme }) => theme))]),
  );
  if (hadFocus) byId("categories").querySelector('[aria-current="true"]')?.focus();
}

function showHeading() {
  const { categories, themes, texts, noun, trends, theme_trends } = state.overview;
  const [category, theme] = [categoryOf(browsing.category), themeOf(browsing.theme)];
  const members = category ? [category] : (theme?.ids.map(categoryOf) ?? categories);
  const unsure = members.reduce((sum, own) => sum + own.unsure, 0);
  const size = (category ?? theme)?.size ?? texts;
  const kind = category ? `Id ${category.id}` : `${theme ? "A theme of " : ""}${count(members.length)} categor${members.length === 1 ? "y" : "ies"}`;
  const facts = [kind, category?.theme && `Theme: ${category.theme}`, counted(size, category || theme ? noun.slice(0, -1) : "text"), `${percent(unsure / (size || 1))} unsure`];
  if (typeof category?.stability === "number") facts.push(`${percent(category.stability)} stable across trials`);
  const action = (label, work) => el("button", { onclick: () => work(category ?? theme) }, label);
  const actions = theme ? [action("Rename", renameTheme)] : category && isSetApart(category) ? [action("Bring back", bringBack)] : category && [
    action("Rename", rename),
    categories.length > 1 && action("Merge into…", merge),
    action("Split", split),
    !category.is_ignored && action("Theme…", moveToTheme),
    !category.is_ignored && action("Ignore all", ignoreCategory),
    category.merged.length > 0 && action("Unmerge", unmerge),
    category.is_split && action("Take the split back", ({ id }) => divide(id, 1, "Split it again")),
  ];
  byId("heading").replaceChildren(
    el("h2", { className: "name", dir: "auto" }, category ? nameOf(category.id) : (theme?.name ?? "All texts")),
    el("p", { className: "quiet text" }, [...facts, category?.keywords?.join(", ")].filter(Boolean).join(" · ")),
    actions ? el("div", { className: "toolbar" }, actions) : "",
  );
  byId("own-trend").hidden = !(trends && (category || theme));
  if (trends && category) drawShares(byId("own-trend"), trends, [category.id], nameOf);
  if (trends && theme) drawShares(byId("own-trend"), theme_trends, [themes.indexOf(theme)], () => theme.name);
}

async function moveToTheme({ id, name, coarse, theme }) {
  const others = state.overview.themes.filter((own) => own.coarse === coarse && own.name !== theme);
  byId("themes").replaceChildren(...others.map((own) => el("option", { value: own.name })));
  const field = el("input", { list: "themes", maxLength: 200, autocomplete: "off" });
  const use = (wanted) => edit({ ids: [id], theme: wanted }, `Move “${name}” back`);
  await prompted(`Move “${name}” to the theme`, "Give a theme's name, old or new. No text changes its category.", field, "Move", use);
}

async function renameTheme({ name, ids }) {
  const field = el("input", { value: name, maxLength: 200 });
  const use = (wanted) => edit({ ids, theme: wanted }, `Name the theme “${name}” again`);
  if (await prompted("Rename the theme", "Another theme's name joins the two.", field, "Rename", use)) openCategory(null, categoryOf(ids[0]).theme);
}

async function rename({ id, name }) {
  const field = el("input", { value: name, maxLength: 200 });
  const use = (wanted) => edit({ ids: [id], name: wanted }, `Name it “${name}” again`);
  await prompted("Rename the category", "Its texts and its id stay as they are.", field, "Rename", use);
}

async function merge({ id, name, coarse }) {
  const others = state.overview.categories.filter((other) => other.id !== id);
  others.sort((a, b) => (b.coarse === coarse) - (a.coarse === coarse) || a.name.localeCompare(b.name));
  const field = el("select", {}, others.map((other) => el("option", { value: other.id }, nameOf(other.id))));
  const into = await prompted(`Merge “${name}” into`, "The merged category takes that one's name.", field, "Merge");
  if (into) await mergeInto(id, +into);
}

async function mergeInto(id, into) {
  await edit({ ids: [id], merge_into: into }, `Take “${nameOf(id)}” out again`);
  openCategory(into);
}

async function unmerge({ merged }) {
  await edit({ ids: merged, unmerge: true }, "Merge them again");
}

function ignoreCategory({ id, name }) {
  return edit({ ids: [id], ignored: true }, `Bring back “${name}”`);
}

function bringBack({ id, name }) {
  return edit({ ids: [id], ignored: false }, `Ignore “${name}” again`);
}

async function split({ id, name }) {
  const field = el("input", { type: "number", min: 2, max: 100, value: 2 });
  const into = await prompted(`Split “${name}”`, "Into how many parts? Your other changes are applied too.", field, "Split");
  if (into) await divide(id, +into, `Take back the split of “${name}”`);
}

function divide(id, into, what) {
  return inTurn(async () => {
    await runJob("split", { id, into });
    remember({ what, entry: state.overview.last_split, after: () => inTurn(() => runJob("apply")) });
  });
}

function textItem({ row, excerpt, is_whole, details, coarse, category, confidence, answer: given }) {
  const body = el("div", { className: "text", dir: "auto" }, marked(excerpt));
  const toggle = async ({ target }) => {
    const isWhole = !body.classList.contains("whole");
    const pieces = isWhole ? await call("whole-text", { row, words: byId("words").value }) : excerpt;
    body.replaceChildren();
    for (const piece of marked(pieces)) body.append(piece);
    body.classList.toggle("whole", isWhole);
    target.textContent = isWhole ? "Less" : "Whole text";
    if (!isWhole) body.scrollIntoView({ block: "nearest" });
  };
  const takeBack = () => answerListed([row], null);
  const about = el("div", { className: "about quiet" },
    browsing.category === null && categoryLink(category),
    el("span", { className: confidence < 0.7 ? "unsure" : "" }, `${percent(confidence)} sure`),
    coarse && el("span", { className: "name" }, coarse),
    details.map((detail) => el("span", { className: "name", dir: "auto" }, detail)),
    el("span", {}, `row ${row}`),
    (!is_whole || excerpt.join("").length > LONG_TEXT) && el("button", { className: "plain", onclick: toggle }, "Whole text"),
    given && el("span", { className: "badge name" }, `Answer: ${given}`),
    given && el("button", { className: "plain", onclick: takeBack }, "Take back"));
  return el("li", {}, el("input", { type: "checkbox", value: row, ariaLabel: `Select row ${row}` }), el("div", {}, body, about));
}

async function showTexts() {
  const [bound, level] = byId("confidence").value.split(" ");
  const { category, theme, rows, page } = browsing;
  const query = { category, theme, rows, page, words: byId("words").value, order: byId("order").value || "input", coarse: byId("coarse").value || null };
  const request = ++browsing.request;
  const found = await call("texts", { ...query, ...(bound && { [bound]: +level }) }).catch((error) => {
    byId("texts").replaceChildren();
    throw error;
  });
  if (request !== browsing.request) return;
  const pages = Math.max(1, Math.ceil(found.total / found.page_rows));
  Object.assign(browsing, { page: found.page, found });
  byId("texts").replaceChildren(...found.items.map(textItem));
  Object.assign(byId("page"), { value: found.page + 1, max: pages });
  byId("pages").textContent = count(pages);
  byId("previous").disabled = found.page === 0;
  byId("next").disabled = found.page + 1 >= pages;
  byId("clear-map").hidden = !rows;
  byId("search-all").hidden = !query.words.trim() || (category === null && theme === null);
  byId("search-hint").hidden = !query.words.trim() || found.total > 0;
  showSelection();
}

function showSelection() {
  const { selected, found: { total, selectable } } = browsing;
  for (const box of document.querySelectorAll("#texts input")) box.checked = selected.has(+box.value);
  byId("total").textContent = selected.size ? `${count(selected.size)} of ${count(total)} selected` : counted(total, "text");
  byId("select-label").textContent = selectable.length === total ? "Select all" : "Select this page";
  Object.assign(byId("select-all"), { disabled: !total, checked: total > 0 && selectable.every((row) => selected.has(row)) });
  byId("move").disabled = byId("ignore").disabled = !selected.size;
}

function select(rows, isSelected) {
  for (const row of rows) browsing.selected[isSelected ? "add" : "delete"](row);
  showSelection();
}

// After a refusal, the list shows the answers that have come from elsewhere.
async function answerListed(rows, name) {
  const texts = rows.map((row) => browsing.found.items.find((item) => item.row === row) ?? { row });
  try {
    await answer(texts, name, {}, { category: browsing.category, theme: browsing.theme });
    for (const row of rows) browsing.selected.delete(row);
  } finally {
    await showTexts();
  }
}

const answerSelected = (name) => answerListed([...browsing.selected], name);

function pickOnMap(point, lists) {
  const { x, y, ids, texts, rows } = state.overview.points;
  byId("reading").replaceChildren(categoryLink(ids[point]), el("div", { className: "text", dir: "auto" }, texts[point]));
  if (!lists) return;
  const distance = (other) => Math.hypot(x[other] - x[point], y[other] - y[point]);
  const nearby = [...x.keys()].sort((a, b) => distance(a) - distance(b)).slice(0, NEARBY_POINTS);
  byId("filters").reset();
  browse({ category: null, theme: null, rows: nearby.map((other) => rows[other]) });
}

function showBrowsing() {
  const { points } = state.overview;
  if (!categoryOf(browsing.category)) browsing.category = null;
  if (browsing.category !== null || !themeOf(browsing.theme)) browsing.theme = null;
  showCategories();
  showHeading();
  byId("map").parentElement.hidden = byId("reading").hidden = !points;
  if (points) {
    browsing.map ??= new TextMap(byId("map"), points, sharedView(), pickOnMap);
    const ids = browsing.category === null ? themeOf(browsing.theme)?.ids : [browsing.category];
    const isChosen = (point) => browsing.rows?.includes(points.rows[point]) ?? ids.includes(points.ids[point]);
    browsing.map.highlight(browsing.rows || ids ? [...points.ids.keys()].filter(isChosen) : null);
  }
  return showTexts();
}

function turnTo(page) {
  browse({ page: Math.max(0, page) }).then(() => scrollTo(0, 0));
}

let typing;
// A search goes through all the texts. A category that is opened afterwards narrows it.
byId("words").oninput = ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => currentView() === "browse" && browse(target.value.trim() ? { category: null, theme: null, rows: null } : {}), 200);
};
for (const id of FILTERS.slice(1)) byId(id).onchange = () => browse({});
byId("filters").onsubmit = byId("pager").onsubmit = (event) => event.preventDefault();
byId("category-filter").oninput = showCategories;
byId("texts").onchange = ({ target }) => select([+target.value], target.checked);
byId("select-all").onchange = ({ target }) => select(browsing.found.selectable, target.checked);
byId("move").onclick = () => {
  const field = el("input", { list: "names", maxLength: 200, autocomplete: "off" });
  const hint = "Give a category's name, old or new. Similar texts follow when you apply.";
  prompted(`Move ${counted(browsing.selected.size, "text")} to`, hint, field, "Move", answerSelected);
};
byId("ignore").onclick = () => answerSelected(IGNORE);
byId("clear-map").onclick = byId("search-all").onclick = () => openCategory(null);
byId("previous").onclick = () => turnTo(browsing.page - 1);
byId("next").onclick = () => turnTo(browsing.page + 1);
byId("page").onchange = ({ target }) => turnTo(Math.round(+target.value) - 1);
byId("sidebar").open = !isNarrow();
matchMedia("(max-width: 720px)").addEventListener("change", () => (byId("sidebar").open = !isNarrow()));
