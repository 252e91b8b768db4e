const content = JSON.parse(document.getElementById("content").textContent);
const { points, trends } = content;
const byId = (id) => document.getElementById(id);
const search = byId("search");
const families = [...document.querySelectorAll(".family")];
const startOpen = new Map(families.map((family) => [family, family.open]));
const categories = [...document.querySelectorAll(".category")];
const nameOf = (id) => content.names[id];
const link = (id) => el("a", { href: `#category-${id}`, className: "name", dir: "auto" }, nameOf(id));
const isStacked = () => matchMedia("(max-width: 920px)").matches;
const PRINTED_WIDTH = 660;
const SHOWN_MATCHES = 8;

// Accents and case do not count, and "e-mail" is found as "email" and as "e mail".
const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("ß", "ss");
const searchable = (text) => `${folded(text).replace(/[^\p{L}\p{N}\s]/gu, "")} ${folded(text).replace(/[^\p{L}\p{N}]/gu, " ")}`;
const pointTexts = points?.texts.map(searchable) ?? [];
const contents = new Map(
  categories.map((category) => {
    const parts = [category.parentElement.querySelector(".label"), ...category.querySelectorAll(".name, .text")];
    return [category, searchable(parts.map((part) => part.textContent).join("\n"))];
  }),
);
let matchingPoints = null;

function read(point, opens) {
  const id = points.ids[point];
  byId("reading").replaceChildren(link(id), el("br"), el("span", { className: "text", dir: "auto" }, points.texts[point]));
  // Below the list, opening the category would scroll the text out of view.
  if (opens && !isStacked()) location.hash = `category-${id}`;
}
const textMap = points && new TextMap(byId("map"), points, nameOf, read);

// The map picks out the open categories, or else what the search found.
function highlight() {
  const shown = categories.filter((category) => !category.hidden);
  const open = shown.filter((category) => category.open);
  const chosen = new Set((open.length ? open : shown).map((category) => +category.dataset.id));
  const own = points?.ids.flatMap((id, point) => (chosen.has(id) ? [point] : []));
  if (!open.length && matchingPoints?.length) textMap?.highlight(matchingPoints);
  else textMap?.highlight(chosen.size < categories.length ? own : null);
}

function filter() {
  const words = folded(search.value).replace(/[^\p{L}\p{N}\s]/gu, "").split(/\s+/).filter(Boolean);
  const matches = (text) => words.every((word) => text.includes(word));
  const wanted = content.links[search.value.trim().replace(/^(#|id\s*)/i, "")];
  matchingPoints = words.length ? pointTexts.flatMap((text, point) => (matches(text) ? [point] : [])) : null;
  for (const [category, text] of contents) {
    const id = +category.dataset.id;
    const own = matchingPoints?.filter((point) => points.ids[point] === id) ?? [];
    category.hidden = wanted === undefined ? !(matches(text) || own.length) : id !== wanted;
    const listed = [...category.querySelectorAll(".examples li")].map((item) => item.textContent);
    const more = own.map((point) => points.texts[point]).filter((found) => !listed.includes(found));
    const items = more.slice(0, SHOWN_MATCHES).map((found) => el("li", { dir: "auto" }, found));
    category.querySelector(".matches").replaceChildren(...items);
  }
  for (const family of families) {
    family.hidden = !family.querySelector(".category:not([hidden])");
    family.open = words.length > 0 || startOpen.get(family);
  }
  const found = categories.filter((category) => !category.hidden).length;
  byId("found").textContent = words.length ? `${found} of ${categories.length} categories match.` : "";
  highlight();
}

// The address decides which category is open.
function follow() {
  const wanted = byId(`category-${content.links[location.hash.replace("#category-", "")]}`);
  if (wanted?.hidden) {
    search.value = "";
    filter();
  }
  for (const category of categories) category.open = category === wanted;
  if (!wanted) return;
  wanted.parentElement.open = true;
  wanted.scrollIntoView({ block: "nearest" });
}

function opened(category) {
  const chart = category.querySelector(".plot");
  if (document.body.classList.contains("printing")) return;
  if (category.open && chart && !drawn.has(chart)) drawShares(chart, trends, [+category.dataset.id], nameOf);
  highlight();
}

for (const [id, { data, layout }] of Object.entries(content.plots)) draw(byId(id), data, layout);
if (trends) {
  const rising = trends.rises.map((rise) => rise.id);
  byId("rises").append(...trends.rises.slice(0, 5).map((rise) => riseLine(rise, link)));
  drawShares(byId("shares"), trends, [...new Set([...rising, ...content.by_size])].slice(0, 6), nameOf);
  drawVolume(byId("volume"), trends);
  byId("trend-notes").textContent = trendNotes(trends);
  for (const category of categories) category.querySelector(".bar").before(sparkline(trends, category.dataset.id));
}
content.breakdowns.forEach((own, n) => byId(`by-${n}`).append(breakdownTable(own, content.by_size, link)));

search.addEventListener("input", filter);
addEventListener("hashchange", follow);
for (const category of categories) {
  category.addEventListener("toggle", () => opened(category));
  category.querySelector("summary").addEventListener("click", () => {
    const hash = category.open ? "" : `#${category.id}`;
    history[hash ? "pushState" : "replaceState"](null, "", location.href.split("#")[0] + hash);
  });
}
if (location.hash) follow();

let wasOpen = new Map();
addEventListener("beforeprint", () => {
  document.body.classList.add("printing");
  wasOpen = new Map([...document.querySelectorAll("details")].map((part) => [part, part.open]));
  for (const part of wasOpen.keys()) part.open = true;
  for (const plot of drawn) {
    const height = plot.id === "map" ? 478 : 260;
    Plotly.relayout(plot, { width: PRINTED_WIDTH, height, "font.color": "#1c2330" });
  }
});
addEventListener("afterprint", () => {
  for (const [part, open] of wasOpen) part.open = open;
  for (const plot of drawn) Plotly.relayout(plot, { width: null, height: null, "font.color": colour("--ink") });
  document.body.classList.remove("printing");
});
