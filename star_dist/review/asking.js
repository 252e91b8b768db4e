// The view in which questions are answered one after another, by keyboard alone.

// `given` has the last name that was given to a text of each category, which is offered first.
const asking = { items: null, place: 0, isLoading: false, isTyping: false, given: new Map() };
const OFFERED = 5;

function offered({ category, options }) {
  const names = [asking.given.get(category), ...options].filter((name) => name && name !== IGNORE);
  return [...new Set(names)].slice(0, OFFERED);
}

function showQuestion() {
  const item = asking.items?.[asking.place];
  const note = (text) => byId("question").replaceChildren(el("p", { className: "quiet" }, text));
  const options = item ? offered(item) : [];
  byId("options").replaceChildren(
    ...options.map((name, n) =>
      el("button", { onclick: () => reply(name) }, el("kbd", {}, `${n + 1}`), el("span", { className: "name", dir: "auto" }, name))),
  );
  byId("question-count").textContent = item ? `Question ${asking.place + 1} of ${asking.items.length}. Which category is this text in?` : "";
  if (!isNarrow() && !byId("dialog").open) byId("typed").focus();
  if (item) {
    const about = [item.coarse, `row ${item.row}`].filter(Boolean).join(" · ");
    byId("question").replaceChildren(el("div", { className: "text", dir: "auto" }, item.unwrapped), el("p", { className: "quiet name" }, about));
    if (item.answer) byId("question").append(el("p", { className: "about" }, el("span", { className: "badge name" }, `Answered elsewhere: ${item.answer}`), "Skip it to keep that answer."));
  } else if (asking.items?.length === 0) {
    note("Every text has been asked about.");
  } else if (!asking.isLoading) {
    note("Choosing the texts whose answers would help most…");
    loadQuestions();
  }
}

// This waits for the queue of changes, so nothing that runs in that queue may wait for it.
async function loadQuestions() {
  asking.isLoading = true;
  const items = await queue.then(() => call("questions")).finally(() => (asking.isLoading = false));
  Object.assign(asking, { items, place: 0 });
  showQuestion();
}

// Show which of the coming questions another tab, a command or a spreadsheet has answered.
async function noteAnswers() {
  const coming = asking.items?.slice(asking.place) ?? [];
  if (!coming.length) return;
  const { items } = await call("texts", { rows: coming.map((item) => item.row) });
  for (const item of coming) item.answer = items.find((own) => own.row === item.row)?.answer ?? null;
  if (currentView() === "questions") showQuestion();
}

// With no name, the question is skipped. The next one shows at once, and comes back if saving fails.
function reply(name) {
  const { items, place, given } = asking;
  const typed = byId("typed").value;
  const item = items?.[place];
  if (!item) return;
  const comeBack = () => {
    Object.assign(asking, { items, place, given });
    showView();
  };
  const step = { isReply: true, after: comeBack };
  const skip = async () => {
    await save("skip", { row: item.row });
    remember({ what: "Go back to the skipped question", ...step });
  };
  const saved = name ? answer([item], name, step) : inTurn(skip);
  saved.catch(() => {
    if (asking.items === items && asking.place <= place) return;
    comeBack();
    byId("typed").value = typed;
    noteAnswers();
  });
  if (name && name !== IGNORE) asking.given = new Map(given).set(item.category, name);
  byId("typed").value = "";
  asking.isTyping = false;
  asking.place += 1;
  showQuestion();
  return saved;
}

function replyWithTyped() {
  const name = byId("typed").value.trim();
  return name && reply(name);
}

function onQuestionKey(event) {
  const item = asking.items?.[asking.place];
  if (byId("typed").value || asking.isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = { 0: () => reply(IGNORE), ArrowRight: () => reply(null), ArrowLeft: () => undo(true) };
  (item ? offered(item) : []).forEach((name, n) => (keys[n + 1] = () => reply(name)));
  // A digit with no option does nothing. In the field, it would turn the next digits into typing.
  if (event.key in keys || /^\d$/.test(event.key)) {
    event.preventDefault();
    if (!event.repeat) keys[event.key]?.();
  } else if (/^\p{L}$/u.test(event.key)) {
    byId("typed").focus();
  }
}

byId("reply").onsubmit = (event) => {
  event.preventDefault();
  replyWithTyped();
};
byId("ignore-question").onclick = () => reply(IGNORE);
byId("skip").onclick = () => reply(null);
byId("back").onclick = () => undo(true);
// After a click in the field, a digit begins a name and does not choose an option.
byId("typed").onpointerdown = () => (asking.isTyping = true);
byId("typed").onblur = () => (asking.isTyping = false);
