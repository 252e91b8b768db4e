const plots = JSON.parse(document.getElementById("plots").textContent);
const search = document.getElementById("search");
const map = document.getElementById("map");
const families = [...document.querySelectorAll(".family")];
const startOpen = new Map(families.map((family) => [family, family.open]));
const categories = [...document.querySelectorAll(".category")];
const contents = new Map(
  categories.map((category) => {
    const label = category.parentElement.querySelector(".label");
    const parts = [label, ...category.querySelectorAll(".name, .text")];
    return [category, parts.map((part) => part.textContent).join("\n").toLowerCase()];
  }),
);

for (const [id, { data, layout }] of Object.entries(plots)) {
  const options = { responsive: true, displaylogo: false, showSendToCloud: false };
  Plotly.newPlot(id, data, layout, { ...options, scrollZoom: id === "map" });
}

// The map picks out the open categories, or else those that the search found.
function highlight() {
  if (!map) return;
  const shown = categories.filter((category) => !category.hidden);
  const open = shown.filter((category) => category.open);
  const chosen = new Set((open.length ? open : shown).map((category) => +category.dataset.id));
  const points = plots.map.data[0].customdata.flatMap((id, point) => (chosen.has(id) ? [point] : []));
  Plotly.restyle(map, { selectedpoints: [chosen.size < categories.length ? points : null] });
}

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [category, content] of contents) {
    category.hidden = !words.every((word) => content.includes(word));
  }
  for (const family of families) {
    family.hidden = !family.querySelector(".category:not([hidden])");
    family.open = words.length > 0 || startOpen.get(family);
  }
  const count = categories.filter((category) => !category.hidden).length;
  const found = words.length ? `${count} of ${categories.length} categories match.` : "";
  document.getElementById("found").textContent = found;
  highlight();
}

function reveal(wanted) {
  if (wanted.hidden) {
    search.value = "";
    filter();
  }
  for (const category of categories) category.open = category === wanted;
  wanted.parentElement.open = true;
  wanted.scrollIntoView({ block: "nearest" });
}

search.addEventListener("input", filter);
for (const category of categories) category.addEventListener("toggle", highlight);
for (const link of document.querySelectorAll('a[href^="#category-"]')) {
  link.addEventListener("click", () => reveal(document.querySelector(link.hash)));
}
map?.on("plotly_click", ({ points }) => {
  reveal(document.getElementById(`category-${points[0].customdata}`));
});
