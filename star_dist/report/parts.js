// The parts that the report and the review page share. A text only ever enters as a text node.

const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
// Plotly reads a few tags in a label, links among them.
const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const drawn = new Set();

function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key in element && key !== "list") element[key] = value;
    else element.setAttribute(key, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

function draw(element, data, layout, options = {}) {
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true };
  const themed = {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { t: 10, r: 10, b: 40, l: 50 },
    showlegend: false,
    ...layout,
    font: { color: colour("--ink"), family: "system-ui, sans-serif" },
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  drawn.add(element);
  const plain = { responsive: true, displayModeBar: false, displaylogo: false, showSendToCloud: false };
  return Plotly.react(element, data, themed, { ...plain, ...options });
}

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  const line = colour("--line");
  const changes = { "font.color": colour("--ink"), "xaxis.gridcolor": line, "yaxis.gridcolor": line };
  for (const element of drawn) if (element.isConnected) Plotly.relayout(element, changes);
});

// The golden angle keeps the hues of a coarse label's categories, which lie close, far apart.
function hue(id) {
  const angle = Math.round(id * 137.5) % 360;
  return `hsl(${angle},65%,${42 + (angle % 3) * 7}%)`;
}

function wrapped(text, width = 44) {
  const lines = text.replace(/\s+/g, " ").match(new RegExp(`.{1,${width}}(?= |$)|.{${width}}`, "gu")) ?? [];
  return lines.slice(0, 4).map((line) => escaped(line.trim())).join("<br>") + (lines.length > 4 ? "…" : "");
}

// The map of a sample. `points` has x, y, ids and texts, and `onPick` is told of a point.
class TextMap {
  constructor(element, points, nameOf, onPick) {
    Object.assign(this, { element, points, onPick, chosen: null, place: -1 });
    const label = (id, n) => `<b>${escaped(nameOf(id).slice(0, 60))}</b><br>${wrapped(points.texts[n])}`;
    const trace = {
      mode: "markers",
      x: points.x,
      y: points.y,
      text: points.ids.map(label),
      customdata: points.ids,
      hoverinfo: "text",
      marker: { color: points.ids.map(hue), size: points.x.length <= 1200 ? 7 : 5 },
      selected: { marker: { size: 11 } },
      unselected: { marker: { color: "#98a1b0", opacity: 0.2 } },
    };
    const layout = {
      xaxis: { visible: false },
      yaxis: { visible: false, scaleanchor: "x" },
      dragmode: "pan",
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("--raised"), font: { color: colour("--ink") }, align: "left" },
      margin: { l: 0, r: 0, t: 0, b: 0 },
    };
    draw(element, [trace], layout, { scrollZoom: true });
    element.removeAllListeners("plotly_click");
    element.on("plotly_click", ({ points: [point] }) => onPick(point.pointIndex, true));
    element.onkeydown = (event) => this.step(event);
  }

  // Pick out some points and bring them into view, or with null show them all.
  highlight(chosen) {
    Object.assign(this, { chosen, place: -1 });
    let view = { "xaxis.autorange": true, "yaxis.autorange": true };
    if (chosen?.length) {
      const range = (values) => {
        const own = chosen.map((point) => values[point]);
        const margin = (Math.max(...values) - Math.min(...values)) / 5;
        return [Math.min(...own) - margin, Math.max(...own) + margin];
      };
      view = { "xaxis.range": range(this.points.x), "yaxis.range": range(this.points.y) };
    }
    Plotly.update(this.element, { selectedpoints: [chosen] }, view);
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
const isSparse = ({ totals }, at) => totals[at] < Math.min(10, Math.max(...totals) / 8);

function sparkline(trends, id) {
  const shares = sharesOf(trends, id);
  const highest = Math.max(...shares, 1e-9);
  const make = (tag, attributes) => {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const pair of Object.entries(attributes)) shape.setAttribute(...pair);
    return shape;
  };
  const places = shares.map((share, at) => [(84 * at) / Math.max(1, shares.length - 1), 19 - (18 * share) / highest]);
  const chart = make("svg", { class: "spark", viewBox: "0 0 84 20", role: "img", "aria-label": "Share over time" });
  chart.append(make("polyline", { points: places.filter((_, at) => shares[at] !== null).join(" ") }));
  places.forEach(([cx, cy], at) => trends.is_part[at] && shares[at] !== null && chart.append(make("circle", { cx, cy, r: 2 })));
  return chart;
}

function periodNotes(trends, numbers) {
  return numbers.map((n, at) => `${counted(n, "text")}${trends.is_part[at] ? `, in part of a ${trends.unit}` : ""}`);
}

function drawShares(element, trends, ids, nameOf) {
  const lines = ids.map((id) => ({
    x: trends.periods,
    y: sharesOf(trends, id),
    name: escaped(nameOf(id).slice(0, 40)),
    text: periodNotes(trends, trends.counts[id]),
    mode: "lines+markers",
    line: { color: hue(id) },
    opacity: ids.length > 1 && trends.rises.length && !trends.rises.some((rise) => rise.id === id) ? 0.35 : 1,
    marker: { size: 7, symbol: trends.is_part.map((isPart) => (isPart ? "circle-open" : "circle")) },
  }));
  const yaxis = { title: { text: "Share of texts" }, tickformat: ".0%", rangemode: "tozero", fixedrange: true };
  const legend = { orientation: "h", y: 1.02, yanchor: "bottom" };
  return draw(element, lines, { xaxis: { fixedrange: true }, yaxis, legend, showlegend: ids.length > 1 });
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
  const yaxis = { title: { text: `Texts a ${trends.unit}` }, fixedrange: true };
  return draw(element, [bars], { xaxis: { fixedrange: true }, yaxis });
}

function trendNotes(trends) {
  return [
    `Each point is a ${trends.unit}. Where the dates cover only part of one, it is hollow or hatched.`,
    trends.totals.some((n, at) => n && isSparse(trends, at)) ? `A ${trends.unit} with very few texts has no share drawn.` : "",
    trends.undated ? `Texts with no date, which are not drawn: ${count(trends.undated)}.` : "",
    trends.stray ? `Texts dated far from all the others, which are not drawn: ${count(trends.stray)}.` : "",
  ].join(" ");
}

function riseLine(rise, link) {
  const change = `${counted(rise.texts, "text")} since ${rise.since}: ${percent(rise.share)} of all, against ${percent(rise.earlier_share)} before`;
  const badge = el("span", { className: "badge" }, rise.is_new ? "new" : "rising");
  return el("p", {}, link(rise.id), " ", badge, el("br"), el("span", { className: "quiet" }, change));
}

// A cell is tinted as far as its category has more of that value than all texts have.
function breakdownTable({ column, labels, totals, counts }, ids, link) {
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const row = (id) => {
    const cells = counts[id].map((n, at) => {
      const expected = (sum(counts[id]) * totals[at]) / sum(totals);
      const excess = Math.max(0, (n - expected) / Math.sqrt(expected + 1) - 1);
      const cell = el("td", { title: `${percent(n / (sum(counts[id]) || 1))} of this category` }, n ? count(n) : "·");
      cell.style.background = `color-mix(in srgb, var(--bar) ${Math.min(70, 18 * excess)}%, transparent)`;
      return cell;
    });
    return el("tr", {}, el("th", { scope: "row" }, link(id)), cells);
  };
  const head = el("tr", {}, [column, ...labels].map((label) => el("th", { scope: "col", dir: "auto" }, label)));
  const all = el("tr", {}, el("th", { scope: "row" }, "All texts"), totals.map((n) => el("td", {}, count(n))));
  const table = el("table", { className: "counts" }, el("thead", {}, head), el("tbody", {}, ids.map(row), all));
  return el("div", { className: "scrolls", tabIndex: 0 }, table);
}
