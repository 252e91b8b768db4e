const content = JSON.parse(document.getElementById("content").textContent);
const { points, trends } = content;
const byId = (id) => document.getElementById(id);
const search = byId("search");
const families = [...document.querySelectorAll(".family")];
const startOpen = new Map(families.map((family) => [family, family.open]));
const categories = [...document.querySelectorAll(".category")];
const nameOf = (id) => content.names[id];
const link = (id) => el("a", { href: `#category-${id}`, className: "name", dir: "auto" }, nameOf(id));
const themeLink = (n) => el("a", { href: `#theme-${n}`, className: "name", dir: "auto" }, content.themes[n].name);
const view = { ...content, nameOf, link, themeLink };
const isStacked = () => matchMedia("(max-width: 920px)").matches;
const [SHOWN_MATCHES, MOST_SNIPPETS, SNIPPET_LEAD, MOST_PRINTED_OPEN] = [8, 100, 30, 200];

// Accents and case do not count, and "e-mail" is found as "email" and as "e mail".
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("ß", "ss");
const searchable = (text) => ` ${folded(text).replace(/[^\p{L}\p{N}\s]/gu, "")} ${folded(text).replace(/[^\p{L}\p{N}]/gu, " ")}`.replace(/\s/g, " ");
// A search finds the start of a word, but these scripts do not show where one starts.
const UNSPACED = /[\p{sc=Han}\p{sc=Hira}\p{sc=Kana}\p{sc=Hang}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmr}\p{sc=Mymr}]/u;
const has = (text, word) => text.includes(UNSPACED.test(word) ? word : ` ${word}`);
const pointTexts = points?.texts.map(searchable) ?? [];
const familiesOf = (element) => (element = element.parentElement.closest(".family")) ? [element, ...familiesOf(element)] : [];
const contents = new Map(
  categories.map((category) => {
    const parts = [...familiesOf(category).map((family) => family.querySelector(".label")), ...category.querySelectorAll(".name, .text")];
    return [category, searchable(parts.map((part) => part.textContent).join("\n"))];
  }),
);
let words = [];
let matchingPoints = null;
let linked = null;
let beforePrinting = null;

// Cut a text into pieces, of which the second, the fourth and so on match the search.
function pieces(text) {
  const unspaced = words.filter((word) => UNSPACED.test(word)).map((word) => word.normalize());
  const tokens = text.split(new RegExp(`(${[...unspaced, `(?:(?!${UNSPACED.source})[\\p{L}\\p{N}\\p{M}'’-])+`].join("|")})`, "u"));
  return tokens.reduce((all, token, n) => {
    if (n % 2 && words.some((word) => has(searchable(token), word))) all.push(token, "");
    else all[all.length - 1] += token;
    return all;
  }, [""]);
}

function mark(parts) {
  for (const part of parts) part.replaceChildren(...marked(words.length ? pieces(part.textContent) : [part.textContent]));
}

// Return the first match in a category's texts, to show while the category is closed.
function snippet(category) {
  for (const part of category.querySelectorAll("li, .text")) {
    const [before, ...rest] = pieces(part.textContent);
    const lead = before.length > SNIPPET_LEAD ? `…${before.slice(-SNIPPET_LEAD)}` : before;
    if (rest.length) return el("span", { className: "snippet quiet", dir: "auto" }, marked([lead, ...rest]));
  }
  return "";
}

function read(point, opens) {
  const id = points.ids[point];
  byId("reading").replaceChildren(link(id), el("br"), el("span", { className: "text", dir: "auto" }, points.texts[point]));
  // Below the list, opening the category would scroll the text out of view.
  if (opens && !isStacked()) location.hash = `category-${id}`;
}
const textMap = points && new TextMap(byId("map"), points, view, read);

// The map picks out the open categories, or else what the search found, or else a linked theme.
function highlight() {
  const shown = categories.filter((category) => !category.hidden && (words.length || !linked || linked.contains(category)));
  const open = categories.filter((category) => category.open && !category.hidden);
  const chosen = new Set((open.length ? open : shown).map((category) => +category.dataset.id));
  const own = points?.ids.flatMap((id, point) => (chosen.has(id) ? [point] : []));
  if (!open.length && matchingPoints?.length) textMap?.highlight(matchingPoints);
  else textMap?.highlight(chosen.size < categories.length ? own : null);
}

function filter() {
  words = folded(search.value).replace(/[^\p{L}\p{N}\s]/gu, "").split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => has(text, word));
  const wanted = content.links[search.value.trim().replace(/^(#|id\s*)/i, "")];
  matchingPoints = words.length ? pointTexts.flatMap((text, point) => (matches(text) ? [point] : [])) : null;
  const byCategory = Map.groupBy(matchingPoints ?? [], (point) => points.ids[point]);
  for (const [category, text] of contents) {
    const id = +category.dataset.id;
    const own = byCategory.get(id) ?? [];
    category.hidden = wanted === undefined ? !(matches(text) || own.length) : id !== wanted;
    const listed = [...category.querySelectorAll("li.text")].map((item) => item.textContent);
    const more = own.map((point) => points.texts[point]).filter((found) => !listed.includes(found));
    const items = more.slice(0, SHOWN_MATCHES).map((found) => el("li", { dir: "auto" }, found));
    category.querySelector(".matches").replaceChildren(...items);
    category.querySelector(".snippet")?.remove();
  }
  for (const family of families) {
    family.hidden = !family.querySelector(".category:not([hidden])");
    family.open = words.length > 0 || startOpen.get(family);
  }
  const found = categories.filter((category) => !category.hidden);
  if (words.length) for (const category of found.slice(0, MOST_SNIPPETS)) category.querySelector("summary").append(snippet(category));
  mark(document.querySelectorAll("details:not([hidden]) > summary > :is(.name, .label), .category[open] :is(li, .text)"));
  byId("found").textContent = words.length ? `${count(found.length)} of ${count(categories.length)} categories match.` : "";
  byId("sampled").hidden = !words.length || wanted !== undefined;
  highlight();
}

// The address decides which category or theme is open.
function follow() {
  linked = location.hash.startsWith("#theme-") ? byId(location.hash.slice(1)) : null;
  const wanted = linked ?? byId(`category-${content.links[location.hash.replace("#category-", "")]}`);
  if (wanted?.hidden) {
    search.value = "";
    filter();
  }
  for (const category of categories) category.open = category === wanted;
  highlight();
  if (!wanted) return;
  for (const part of [wanted, ...familiesOf(wanted)]) part.open = true;
  wanted.scrollIntoView({ block: "nearest" });
}

// Printing opens and closes every category. Only a change that is news is followed.
const wereOpen = new Set();
function toggled(category) {
  if (beforePrinting || category.open === wereOpen.has(category)) return;
  wereOpen[category.open ? "add" : "delete"](category);
  const chart = category.querySelector(".plot");
  if (category.open && chart && !drawn.has(chart)) drawShares(chart, trends, [+category.dataset.id], nameOf);
  mark(category.querySelectorAll("li, .text"));
  highlight();
}

for (const [id, { data, layout }] of Object.entries(content.plots)) draw(byId(id), data, layout);
if (trends) addTrends(byId("trends"), view);
const colourOf = colouring(content.themes);
for (const category of categories) {
  if (points && !content.themes.length) category.querySelector(".name").before(dot(colourOf(+category.dataset.id)));
  if (trends) category.querySelector(".bar").before(sparkline(trends, category.dataset.id));
}
for (const place of content.themes.keys()) {
  const heading = byId(`theme-${place}`).querySelector("summary");
  if (points) heading.prepend(dot(hue(place)));
  if (trends) heading.querySelector(".quiet").before(sparkline(content.theme_trends, place));
}
content.breakdowns.forEach((own, n) => byId(`by-${n}`).append(breakdownTable(own, content.by_size, link)));

search.addEventListener("input", filter);
addEventListener("hashchange", follow);
for (const category of categories) {
  category.addEventListener("toggle", () => toggled(category));
  category.querySelector("summary").addEventListener("click", () => {
    const hash = category.open ? "" : `#${category.id}`;
    linked = null;
    history[hash ? "pushState" : "replaceState"](null, "", location.href.split("#")[0] + hash);
  });
}
if (location.hash) follow();

// Paper gets the whole report, whatever is searched, opened or zoomed on the screen.
addEventListener("beforeprint", () => {
  const parts = [...families, ...categories];
  beforePrinting ??= { query: search.value, ranges: textMap?.ranges, open: new Map(parts.map((part) => [part, part.open])) };
  search.value = "";
  filter();
  mark(document.querySelectorAll(".category :is(li, .text):has(mark)"));
  for (const part of parts) part.open = families.includes(part) || categories.length <= MOST_PRINTED_OPEN;
  textMap?.highlight(null);
  textMap?.show(null);
});
addEventListener("afterprint", () => {
  if (!beforePrinting) return;
  const { query, ranges, open } = beforePrinting;
  const restore = () => open.forEach((isOpen, part) => (part.open = isOpen));
  [search.value, beforePrinting] = [query, null];
  restore();
  filter();
  restore();
  textMap?.show(ranges);
});
