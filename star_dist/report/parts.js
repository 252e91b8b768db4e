// The parts that the report and the review page share. A text only ever enters as a text node.

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.095 ? 1 : 0)}%`;
// Every second piece of a text is a match of a search.
const marked = (pieces) => pieces.map((piece, n) => (n % 2 ? el("mark", {}, piece) : piece));
const capitalised = (word) => word[0].toUpperCase() + word.slice(1);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
// Plotly reads a few tags in a label, links among them.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const drawn = new Set();
const isTouched = () => matchMedia("(pointer: coarse)").matches;
// Each of these has a contrast of 3 or more on both the light and the dark paper.
const PALETTE = ["#3b76f0", "#d9640d", "#1f9457", "#d0439f", "#7f9000", "#9260e8", "#0e95ad", "#e0303f", "#a9714b", "#66788f"];
const GREY = "#98a1b0";
const MARKERS = [["circle", "●"], ["square", "■"], ["triangle-up", "▲"], ["diamond", "◆"], ["triangle-down", "▼"], ["star", "★"]];
const [KEY_ENTRIES, TABLE_ROWS, PRINTED_COLUMNS, PRINTED_WIDTH] = [12, 100, 16, 660];

function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key in element && key !== "list") element[key] = value;
    else element.setAttribute(key, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

// The style sheet colours the axes and their text, so that they follow dark mode and printing.
function draw(element, data, layout, options = {}) {
  const themed = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 10, r: 10, b: 40, l: 50 },
    showlegend: false,
    ...layout,
    font: { family: "system-ui, sans-serif" },
    xaxis: { automargin: true, ...layout.xaxis },
    yaxis: { automargin: true, ...layout.yaxis },
  };
  drawn.add(element);
  const plain = { responsive: true, displayModeBar: false, displaylogo: false, showSendToCloud: false };
  return Plotly.react(element, data, themed, { ...plain, ...options });
}

// A chart cannot wait to be measured on paper, so it is given the page's width.
function resizePlots(isPrinted) {
  for (const plot of [...drawn].filter((own) => own.isConnected && own.layout)) {
    const size = { width: PRINTED_WIDTH, height: plot.id === "map" ? 478 : 260 };
    Plotly.relayout(plot, isPrinted ? size : { width: null, height: null });
  }
}
addEventListener("beforeprint", () => resizePlots(true));
addEventListener("afterprint", () => resizePlots(false));

// After the palette, the golden angle keeps the hues of a label's categories far apart.
function hue(number) {
  const angle = Math.round(number * 137.5) % 360;
  return PALETTE[number] ?? `hsl(${angle},65%,${42 + (angle % 3) * 7}%)`;
}

const dot = (background) => el("span", { className: "dot", style: `background: ${background}` });

// Return a function that gives a category's colour, which is that of its theme if the run has themes.
function colouring(themes) {
  const places = new Map(themes.flatMap(({ ids }, place) => ids.map((id) => [id, place])));
  return (id) => (!themes.length ? hue(id) : places.has(id) ? hue(places.get(id)) : GREY);
}

function wrapped(text, width = 44) {
  const lines = text.replace(/\s+/g, " ").match(new RegExp(`.{1,${width}}(?= |$)|.{${width}}`, "gu")) ?? [];
  return lines.slice(0, 4).map((line) => escaped(line.trim())).join("<br>") + (lines.length > 4 ? "…" : "");
}

// The map of a sample. `points` has x, y, ids and texts, and `onPick` is told of a point.
// `view` has the `themes`, the ids `by_size`, and the functions `nameOf`, `link` and `themeLink`.
class TextMap {
  constructor(element, points, view, onPick) {
    Object.assign(this, { element, points, view, onPick, chosen: null, place: -1 });
    const colourOf = colouring(view.themes);
    const label = (id, n) => `<b>${escaped(view.nameOf(id).slice(0, 60))}</b><br>${wrapped(points.texts[n])}`;
    const trace = {
      mode: "markers",
      x: points.x,
      y: points.y,
      text: points.ids.map(label),
      customdata: points.ids,
      hoverinfo: "text",
      marker: { color: points.ids.map(colourOf), size: points.x.length <= 1200 ? 7 : 5 },
      selected: { marker: { size: 11 } },
      unselected: { marker: { color: GREY, opacity: 0.2 } },
    };
    const layout = {
      xaxis: { visible: false },
      yaxis: { visible: false, scaleanchor: "x" },
      dragmode: isTouched() ? false : "pan",
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("--raised"), font: { color: colour("--ink") }, align: "left" },
      margin: { l: 0, r: 0, t: 0, b: 0 },
    };
    const earlier = element.layout && this.ranges;
    draw(element, [trace], layout, { scrollZoom: true });
    this.addParts(colourOf);
    for (const event of ["plotly_click", "plotly_afterplot", "plotly_relayout"]) element.removeAllListeners(event);
    element.on("plotly_click", ({ points: [point] }) => onPick(point.pointIndex, true));
    for (const event of ["plotly_afterplot", "plotly_relayout"]) element.on(event, () => this.placeNames());
    element.onkeydown = (event) => this.step(event);
    earlier ? this.show(earlier) : this.placeNames();
  }

  // Add the buttons, the layer of names and the key.
  addParts(colourOf) {
    const { themes, by_size, link, themeLink } = this.view;
    const button = (sign, ariaLabel, onclick) => el("button", { ariaLabel, onclick }, sign);
    const tools = el("div", { className: "map-tools on-screen" },
      button("+", "Zoom in", () => this.zoom(0.5)), button("−", "Zoom out", () => this.zoom(2)), button("Reset", "Reset the map", () => this.show(null)));
    const entries = themes.length ? themes.map((_, n) => [hue(n), themeLink, n]) : by_size.map((id) => [colourOf(id), link, id]);
    const more = entries.length > KEY_ENTRIES ? ` The list has the dots of the other ${count(entries.length - KEY_ENTRIES)}.` : "";
    const key = el("div", { className: "key" },
      entries.slice(0, KEY_ENTRIES).map(([own, linkTo, id]) => el("span", {}, dot(own), linkTo(id))),
      el("span", { className: "quiet" }, `Each colour is a ${themes.length ? "theme" : "category"}.${more}`));
    this.names = el("div", { className: "map-names", ariaHidden: "true" });
    while (this.element.nextSibling) this.element.nextSibling.remove();
    this.element.after(this.names, tools, key);
  }

  // Write on the map the names of as many themes or categories as have room, from the largest.
  placeNames() {
    const { x, y, ids } = this.points;
    const { themes, by_size, nameOf } = this.view;
    const { xaxis, yaxis, width = this.element.clientWidth, height = this.element.clientHeight } = this.element.layout;
    const members = Map.groupBy(this.chosen ?? ids.keys(), (point) => ids[point]);
    const isWhole = themes.length && !this.chosen && !this.ranges;
    const groups = isWhole ? themes : by_size.map((id) => ({ name: nameOf(id), ids: [id] }));
    const along = ({ range: [low, high] }, value) => (value - low) / (high - low);
    const placed = [];
    for (const group of groups) {
      const own = group.ids.flatMap((id) => members.get(id) ?? []);
      const name = group.name.length > 24 ? `${group.name.slice(0, 23)}…` : group.name;
      const half = (3.2 * name.length + 6) / width;
      const [a, b] = [x, y].map((values) => own.map((n) => values[n]).sort((one, other) => one - other)[own.length >> 1]);
      const [middle] = own.toSorted((m, n) => Math.hypot(x[m] - a, y[m] - b) - Math.hypot(x[n] - a, y[n] - b));
      const [across, top] = [along(xaxis, x[middle]), 1 - along(yaxis, y[middle])];
      const left = Math.min(Math.max(across, half), 1 - half);
      const isFree = placed.every((other) => Math.abs(other.left - left) > other.half + half || Math.abs(other.top - top) * height > 34);
      if (across > 0 && across < 1 && top > 0.04 && top < 1 && isFree) placed.push({ name, left, top, half });
    }
    this.names.replaceChildren(...placed.map(({ name, left, top }) => el("span", { dir: "auto", style: `left: ${100 * left}%; top: ${100 * top}%` }, name)));
  }

  // The ranges of the two axes, or null while the whole map is shown.
  get ranges() {
    const { xaxis, yaxis } = this.element.layout;
    return xaxis.autorange ? null : [[...xaxis.range], [...yaxis.range]];
  }

  // A finger scrolls the page, and moves the map only once that is zoomed.
  show(ranges) {
    const axes = ranges ? { "xaxis.range": ranges[0], "yaxis.range": ranges[1] } : { "xaxis.autorange": true, "yaxis.autorange": true };
    Plotly.relayout(this.element, { ...axes, dragmode: isTouched() && !ranges ? false : "pan" });
    this.placeNames();
  }

  zoom(factor) {
    const { xaxis, yaxis } = this.element.layout;
    const ranges = [xaxis, yaxis].map(({ range: [low, high] }) => [-1, 1].map((side) => (low + high + side * factor * (high - low)) / 2));
    const holds = (values, [low, high]) => values.every((value) => low < value && value < high);
    this.show(holds(this.points.x, ranges[0]) && holds(this.points.y, ranges[1]) ? null : ranges);
  }

  // Pick out some points, or with null show them all. The zoom stays if any of them is in view.
  highlight(chosen) {
    if (`${chosen}` === `${this.chosen}`) return;
    Object.assign(this, { chosen, place: -1 });
    Plotly.restyle(this.element, { selectedpoints: [chosen] });
    const isInside = (point) => [this.points.x, this.points.y].every((own, n) => this.ranges[n][0] <= own[point] && own[point] <= this.ranges[n][1]);
    if (this.ranges && chosen?.length && !chosen.some(isInside)) this.show(null);
    this.placeNames();
  }

  step(event) {
    const move = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Enter: 0 }[event.key];
    const order = this.chosen?.length ? this.chosen : this.points.ids.map((_, point) => point);
    if (move === undefined || (!move && this.place < 0)) return;
    event.preventDefault();
    this.place = (this.place + move + order.length) % order.length;
    const point = order[this.place];
    Plotly.Fx.hover(this.element, [{ curveNumber: 0, pointNumber: point }]);
    this.onPick(point, !move);
  }
}

// Shares are drawn, not counts, so that a part period does not look like a fall.
const sharesOf = (trends, id) => trends.counts[id].map((n, at) => (isSparse(trends, at) ? null : n / trends.totals[at]));

// One text in a nearly empty period would be a share that dwarfs all the others.
const isSparse = ({ totals }, at) => totals[at] < Math.min(20, Math.max(...totals) / 8);
// The first and the last period that have a share
const drawnSpan = (trends) => ["findIndex", "findLastIndex"].map((find) => trends.totals[find]((_, at) => !isSparse(trends, at)));

function sparkline(trends, id) {
  const shares = sharesOf(trends, id);
  const highest = Math.max(...shares, 1e-9);
  const make = (tag, attributes) => {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) shape.setAttribute(...pair);
    return shape;
  };
  const [first, last] = drawnSpan(trends);
  const places = shares.map((share, at) => [(84 * (at - first)) / Math.max(1, last - first), 19 - (18 * share) / highest]);
  const chart = make("svg", { class: "spark", viewBox: "0 0 84 20", role: "img", "aria-label": "Share over time" });
  chart.append(make("polyline", { points: places.filter((_, at) => shares[at] !== null).join(" ") }));
  places.forEach(([cx, cy], at) => trends.is_part[at] && shares[at] !== null && chart.append(make("circle", { cx, cy, r: 2 })));
  return chart;
}

function periodNotes(trends, numbers) {
  return numbers.map((n, at) => `${counted(n, trends.noun.slice(0, -1))}${trends.is_part[at] ? `, in part of a ${trends.unit}` : ""}`);
}

const periodAxis = { type: "category", fixedrange: true, tickangle: 0, nticks: 5, showgrid: false };

// Each line has a colour and a marker of its own, and those that are rising are thicker.
function drawShares(element, trends, ids, nameOf) {
  const lines = ids.map((id, n) => ({
    x: trends.periods,
    y: sharesOf(trends, id),
    name: escaped(nameOf(id).slice(0, 40)),
    text: periodNotes(trends, trends.counts[id]),
    mode: "lines+markers",
    line: { color: PALETTE[n], width: trends.rises.some((rise) => rise.id === id) ? 4 : 1.5 },
    marker: { size: 8, symbol: trends.is_part.map((isPart) => `${MARKERS[n][0]}${isPart ? "-open" : ""}`) },
  }));
  const [first, last] = drawnSpan(trends);
  const xaxis = { ...periodAxis, range: [first - 0.4, last + 0.4] };
  const yaxis = { title: { text: `Share of ${trends.noun}` }, tickformat: ".1~%", rangemode: "tozero", fixedrange: true };
  return draw(element, lines, { xaxis, yaxis });
}

function drawVolume(element, trends) {
  const pattern = { shape: trends.is_part.map((isPart) => (isPart ? "/" : "")) };
  const bars = {
    type: "bar",
    x: trends.periods,
    y: trends.totals,
    hovertext: periodNotes(trends, trends.totals),
    hoverinfo: "x+text",
    text: trends.is_part.map((isPart) => (isPart ? "part" : "")),
    textposition: "outside",
    cliponaxis: false,
    marker: { color: colour("--bar"), pattern },
  };
  const yaxis = { title: { text: `${capitalised(trends.noun)} a ${trends.unit}` }, fixedrange: true };
  return draw(element, [bars], { xaxis: periodAxis, yaxis });
}

function trendNotes(trends) {
  return [
    `Each point is a ${trends.unit}, and a thick line is rising. Where the dates cover only part of one, it is hollow or hatched.`,
    trends.totals.some((n, at) => n && isSparse(trends, at)) ? `A ${trends.unit} with very few ${trends.noun} has no share drawn.` : "",
    trends.undated ? `${capitalised(trends.noun)} with no date, which are not drawn: ${count(trends.undated)}.` : "",
    trends.stray ? `${capitalised(trends.noun)} dated far from all the others, which are not drawn: ${count(trends.stray)}.` : "",
  ].join(" ");
}

// Add the charts of the themes, the categories and all texts. Their keys are text, so they wrap.
function addTrends(parent, { trends, theme_trends, themes, by_size, nameOf, link, themeLink }) {
  const charts = el("div", { className: "charts" });
  parent.append(charts, el("p", { className: "quiet" }, trendNotes(trends)));
  const figure = (id, title, ...key) => {
    charts.append(el("figure", {}, el("h3", {}, title), el("div", { id, className: "plot" }), el("div", { className: "key" }, key)));
    return document.getElementById(id);
  };
  const lines = (id, title, own, all, name, linkTo) => {
    const ids = [...new Set([...own.rises.slice(0, 4).map((rise) => rise.id), ...all])].slice(0, MARKERS.length);
    const key = ids.map((one, n) => el("span", {}, el("span", { style: `color: ${PALETTE[n]}` }, MARKERS[n][1]), linkTo(one)));
    const plot = figure(id, `${own.rises.length ? "Rising and largest" : "Largest"} ${title}`, ...key);
    return () => drawShares(plot, own, ids, name);
  };
  // A chart is drawn once they all have their places, since each takes width from the others.
  const drawings = [
    theme_trends && lines("theme-shares", "themes", theme_trends, [...themes.keys()], (n) => themes[n].name, themeLink),
    lines("shares", "categories", trends, by_size, nameOf, link),
  ];
  drawVolume(figure("volume", `All ${trends.noun}`), trends);
  for (const drawing of drawings) drawing?.();
}

// A cell is tinted as far as its category has more of that value than all texts have.
function countsTable({ column, noun, labels, totals, counts, standouts }, ids, link, places = [...labels.keys()]) {
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const clear = new Set(standouts.map(({ id, value }) => `${id} ${value}`));
  const row = (id) => {
    const [size, all] = [sum(counts[id]), sum(totals)];
    const cells = places.map((at) => {
      const [n, expected] = [counts[id][at], (size * totals[at]) / all];
      const excess = Math.max(0, (n - expected) / Math.sqrt(expected + 1) - 1);
      const title = `${percent(n / totals[at])} of the ${noun} with ${labels[at]}, and ${percent(n / (size || 1))} of this category`;
      const cell = el("td", { title, className: clear.has(`${id} ${at}`) ? "standout" : "" }, n ? count(n) : "·");
      if (excess) cell.style.background = `color-mix(in srgb, var(--bar) ${Math.min(60, 15 * excess)}%, transparent)`;
      return cell;
    });
    return el("tr", {}, el("th", { scope: "row" }, link(id)), cells);
  };
  const head = el("tr", {}, [column, ...places.map((at) => labels[at])].map((label) => el("th", { scope: "col", dir: "auto" }, label)));
  const all = el("tr", {}, el("th", { scope: "row" }, `All ${noun}`), places.map((at) => el("td", {}, count(totals[at]))));
  return el("table", { className: "counts" }, el("thead", {}, head), el("tbody", {}, ids.map(row), all));
}

// The categories that stand out come first. Paper gets a wide table in several parts.
function breakdownTable(breakdown, by_size, link) {
  const ids = [...new Set([...breakdown.standouts.map(({ id }) => id), ...by_size])];
  let shown = ids.slice(0, TABLE_ROWS);
  const screen = el("div", { className: "scrolls tall on-screen", tabIndex: 0 }, countsTable(breakdown, shown, link));
  const showAll = () => {
    screen.replaceChildren(countsTable(breakdown, (shown = ids), link));
    rest.remove();
  };
  const rest = el("p", { className: "quiet", hidden: shown.length === ids.length },
    `These are ${shown.length} of the ${count(ids.length)} categories. `, el("button", { className: "on-screen", onclick: showAll }, "Show all"));
  const paper = el("div", { className: "on-paper" });
  paper.fill = () => {
    const parts = Map.groupBy(breakdown.labels.keys(), (at) => Math.floor(at / PRINTED_COLUMNS));
    paper.replaceChildren(...[...parts.values()].map((places) => countsTable(breakdown, shown, link, places)));
  };
  const note = breakdown.standouts.length ? "▲ marks a cell that is larger than chance would explain." : "No cell is larger than chance would explain.";
  return el("div", {}, el("p", { className: "quiet" }, `${note} A cell is tinted the more its category has of that value.`), screen, paper, rest);
}
addEventListener("beforeprint", () => document.querySelectorAll(".on-paper").forEach((part) => part.fill()));
addEventListener("afterprint", () => document.querySelectorAll(".on-paper").forEach((part) => part.replaceChildren()));
