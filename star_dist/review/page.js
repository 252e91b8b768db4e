// Which view is shown, the view of trends, and the start.

function findingsCard({ title, findings, note }) {
  const sentence = ({ kind, id, label, rest, example }) => el("div", { className: "finding" },
    el("div", { className: "quiet under", dir: "auto" }, label),
    el("p", { className: "text" }, (kind === "theme" ? themeLink : categoryLink)(id), ` ${rest}`),
    example && el("blockquote", { className: "text", dir: "auto" }, example));
  return el("div", { className: "card" }, el("h3", { className: "text" }, title), findings.map(sentence), note && el("p", { className: "text note" }, note));
}

function showTrends() {
  const { cards, trends, breakdowns, by_size } = sharedView();
  const view = byId("trends-view");
  for (const plot of view.querySelectorAll(".plot")) Plotly.purge(plot);
  view.replaceChildren(el("div", { className: "cards" }, cards.map(findingsCard)));
  if (trends) {
    view.append(el("h2", {}, "Over time"));
    addTrends(view, sharedView());
  }
  for (const own of breakdowns) view.append(el("h2", { className: "text" }, `By ${own.column}`), breakdownTable(own, by_size, categoryLink));
  const line = (id) =>
    el("div", { className: "line" }, categoryLink(id), riseBadge(id), sparkline(trends, id), el("span", { className: "size" }, count(categoryOf(id).size)));
  if (trends) view.append(el("h2", {}, "Each category over time"), el("div", { className: "multiples" }, by_size.map(line)));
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
