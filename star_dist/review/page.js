// Which view is shown, the view of trends, and the start.

function showTrends() {
  const { categories, trends, breakdowns } = state.overview;
  const ids = categories.filter((own) => !own.is_ignored).sort((a, b) => b.size - a.size).map((own) => own.id);
  const view = byId("trends-view");
  const [shares, volume] = [0, 1].map(() => el("div", { className: "plot" }));
  for (const plot of view.querySelectorAll(".plot")) Plotly.purge(plot);
  view.replaceChildren();
  if (trends) {
    const rises = trends.rises.map((rise) => el("div", { className: "card" }, riseLine(rise, categoryLink)));
    const line = (id) =>
      el("div", { className: "line" }, categoryLink(id), sparkline(trends, id), el("span", { className: "size" }, count(categoryOf(id).size)));
    view.append(
      el("h2", {}, "Rising"),
      rises.length ? el("div", { className: "cards" }, rises) : el("p", {}, "No category is rising by more than chance would explain."),
      el("h2", {}, "Over time"),
      el("div", { className: "charts" }, shares, volume),
      el("p", { className: "quiet" }, trendNotes(trends)),
      el("div", { className: "multiples" }, ids.map(line)),
    );
    drawShares(shares, trends, [...new Set([...trends.rises.map((rise) => rise.id), ...ids])].slice(0, 6), nameOf);
    drawVolume(volume, trends);
  }
  for (const own of breakdowns) view.append(el("h2", { className: "text" }, `By ${own.column}`), breakdownTable(own, ids, categoryLink));
}

const VIEWS = { browse: showBrowsing, questions: showQuestion, audit: showAudit, trends: showTrends };

function currentView() {
  const name = location.hash.slice(1).split("?")[0];
  return name in VIEWS ? name : "browse";
}

function showView() {
  const view = currentView();
  for (const name in VIEWS) byId(`${name}-view`).hidden = name !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash.startsWith(`#${view}`) ? "page" : null;
  return VIEWS[view]();
}

async function refresh() {
  const overview = await call("overview");
  if (state.overview?.version !== overview.version) Object.assign(asking, { items: null, given: new Map() });
  state.overview = overview;
  browsing.map = null;
  byId("title").textContent = overview.title;
  document.title = `${overview.title} · review`;
  document.querySelector('nav [href="#trends"]').hidden = !(overview.trends || overview.breakdowns.length);
  if (!byId("coarse").options.length) {
    byId("coarse").append(el("option", { value: "" }, "Any coarse label"), ...overview.labels.map((value) => el("option", { value }, value)));
    byId("coarse").hidden = !overview.labels.length;
    readAddress();
  }
  showChanges();
  await showView();
}

async function apply() {
  if (currentView() === "questions") await replyWithTyped();
  await inTurn(() => runJob("apply"));
}

byId("apply").onclick = apply;
byId("undo").onclick = () => undo();
byId("dialog").addEventListener("close", () => currentView() === "questions" && !isNarrow() && byId("typed").focus());
addEventListener("hashchange", () => {
  if (currentView() === "browse") readAddress();
  if (state.overview) showView();
});
addEventListener("keydown", (event) => {
  const hasCommand = event.ctrlKey || event.metaKey;
  if (byId("dialog").open || !state.overview) return;
  if (hasCommand && event.key === "Enter") {
    event.preventDefault();
    apply();
  } else if (hasCommand && event.key === "z" && !event.target.matches("input:not([type=checkbox], :placeholder-shown)")) {
    event.preventDefault();
    undo();
  } else if (currentView() === "questions") {
    onQuestionKey(event);
  }
});
// Another tab, a command or a spreadsheet may have changed the run meanwhile.
addEventListener("focus", async () => {
  if (!state.overview || state.saving) return;
  const changes = await call("changes");
  const hadProblem = !state.hasFailed && !byId("problem").hidden;
  if (hadProblem) showProblem(null);
  const isSame = ["version", "entries", "unapplied"].every((key) => changes[key] === state.overview[key]);
  if (state.saving || (isSame && !hadProblem)) return;
  await refresh();
  await noteAnswers();
});
addEventListener("beforeunload", (event) => state.saving && event.preventDefault());

// What sticks below the header needs its height, which depends on how its parts wrap.
new ResizeObserver(([{ target }]) => document.documentElement.style.setProperty("--header", `${target.offsetHeight}px`)).observe(document.querySelector("header"));

refresh();
