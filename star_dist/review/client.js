// Talking to the server: saving in order, undoing, and following a long operation.

const byId = (id) => document.getElementById(id);
const IGNORE = "(ignore)";
const state = { overview: null, undos: [], saving: 0, hasFailed: false };
let queue = Promise.resolve();

const categoryOf = (id) => state.overview.categories.find((category) => category.id === id);
// An ignored category keeps its name. The one that holds the ignored texts has none but IGNORE.
const isSetApart = (category) => category.is_ignored && category.name !== IGNORE;

function nameOf(id) {
  const category = categoryOf(id);
  return category ? `${category.name}${isSetApart(category) ? " (ignored)" : ""}` : "";
}

async function call(action, body = {}) {
  const request = { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`/api/${action}${location.search}`, request).catch(() => {
    throw new Error("The review has ended. Run star-dist review again, and open the address that it prints.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// An error's `remedy` is a button to show beside its message.
function showProblem(error) {
  byId("problem").replaceChildren(error?.message ?? "", " ", error?.remedy ?? "");
  byId("problem").hidden = !error;
}
addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  showProblem(event.reason);
});

// The page says "Saved" only once every change is in its file.
function showChanges(changes = {}) {
  const { answers, unapplied, names } = Object.assign(state.overview, changes, { version: state.overview.version });
  const saved = `Saved · ${counted(answers, "answer")}`;
  byId("saved").textContent = state.saving ? "Saving…" : state.hasFailed ? "Not saved" : saved;
  byId("apply").textContent = unapplied ? `Apply ${counted(unapplied, "change")}` : "Apply";
  byId("apply").disabled = !unapplied;
  byId("undo").disabled = !state.undos.length;
  byId("undo").title = state.undos.at(-1)?.what ?? "";
  const all = new Set([...state.overview.categories.filter((own) => !own.is_ignored).map((own) => own.name), ...names]);
  byId("names").replaceChildren(...[...all].map((value) => el("option", { value })));
}

// Changes reach the server one at a time, in the order in which they were made. A failure stays in
// view until the user makes another change, even if those that were waiting behind it succeed.
function inTurn(work) {
  if (!state.saving) forgetFailure();
  state.saving += 1;
  showChanges();
  const done = queue.then(work);
  queue = done
    .catch((error) => {
      state.hasFailed = true;
      showProblem(error);
    })
    .then(() => {
      state.saving -= 1;
      showChanges();
    });
  return done;
}

function forgetFailure() {
  state.hasFailed = false;
  showProblem(null);
  showChanges();
}

async function save(action, body) {
  const { entry, ...changes } = await call(action, body);
  showChanges(changes);
  return entry;
}

// An undo step has `what` to say, the `entry` of the run's log to take back, and perhaps what to
// do `after`. A change that changed nothing has no entry, and is a step only if it `isReply`.
function remember(step) {
  if (step.entry || step.isReply) state.undos.push(step);
}

// Each of the `texts` has its `row`, and the `answer` that the page shows for it, if it shows the text.
// The `listing` is the category or the theme that lists them, if any does.
function answer(texts, name, step = {}, listing = {}) {
  const replies = texts.map(({ row, passage, answer: shown }) => ({ row, passage, name, expected: shown === null ? "" : shown }));
  const what = name ? `Take back the answer “${name}”` : "Put the answer back";
  return inTurn(async () => remember({ what, entry: await save("answer", { replies, ...listing }), ...step }));
}

async function edit(change, what) {
  await inTurn(async () => remember({ what, entry: await save("edit", change) }));
  await refresh();
}

// With `onlyReply`, the last change is taken back only if it was the reply to a question.
async function undo(onlyReply = false) {
  const last = await inTurn(async () => {
    const own = state.undos.at(-1);
    if (!own || (onlyReply && !own.isReply)) return null;
    try {
      if (own.entry) await save("undo", { entry: own.entry });
    } catch (error) {
      // The step stays, to be tried again. It must not bar the way to those before it for good.
      const drop = () => {
        state.undos = state.undos.filter((other) => other !== own);
        forgetFailure();
      };
      throw Object.assign(error, { remedy: el("button", { onclick: drop }, "Skip this Undo") });
    }
    return state.undos.pop();
  });
  if (last) await (last.after ?? refresh)();
}

function showDialog(title, ...content) {
  const dialog = byId("dialog");
  dialog.replaceChildren(el("h2", { id: "dialog-title" }, title), ...content.flat().filter(Boolean));
  if (!dialog.open) dialog.showModal();
  return dialog;
}

// Returns the field's value once `use` has taken it, or null if the user cancels. If `use` fails,
// the dialog stays open with the reason and with what was typed.
function prompted(title, hint, field, verb, use = () => {}) {
  return new Promise((resolve) => {
    const cancel = el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
    const accept = el("button", { className: "primary" }, verb);
    const refusal = el("p", { className: "refusal", role: "alert" });
    const onsubmit = async (event) => {
      event.preventDefault();
      const value = field.value.trim();
      if (!value) return;
      accept.disabled = true;
      try {
        await use(value);
        resolve(value);
        dialog.close();
      } catch (error) {
        queue.then(forgetFailure);
        refusal.textContent = error.message;
        accept.disabled = false;
        field.focus();
      }
    };
    const form = el("form", { onsubmit }, field, refusal, el("div", { className: "toolbar" }, cancel, accept));
    const dialog = showDialog(title, el("p", { className: "quiet" }, hint), form);
    dialog.addEventListener("close", () => resolve(null), { once: true });
    field.setAttribute("aria-label", title);
    field.focus();
    field.select?.();
  });
}

async function runJob(action, body) {
  let status = await call(action, body);
  const stage = el("p", { role: "status" });
  const dialog = showDialog("Applying…", stage, el("progress"));
  dialog.oncancel = (event) => event.preventDefault();
  try {
    while (status.is_running) {
      stage.textContent = `${status.stage}…`;
      await new Promise((resolve) => setTimeout(resolve, 200));
      status = await call("progress");
    }
    if (status.error) throw new Error(status.error);
    await refresh();
  } catch (error) {
    dialog.close();
    throw error;
  } finally {
    dialog.oncancel = null;
  }
  showOutcome(status);
}

function showOutcome({ outcome, notices }) {
  const line = (text, number) =>
    el("div", { className: "line" }, el("span", { className: "name" }, text), el("span", { className: "size" }, count(number)));
  const list = (title, lines) => lines.length > 0 && el("div", {}, el("h3", {}, title), lines);
  const sized = (categories) => categories.slice(0, 10).map(({ name, size }) => line(name, size));
  const { foreseen, compared, appeared, emptied } = outcome;
  const close = el("button", { className: "primary", onclick: () => byId("dialog").close() }, "Done");
  showDialog(
    `Applied: ${outcome.moved ? counted(outcome.moved, "text") : "no text"} moved`,
    compared > 0 && el("p", {}, `Of your ${counted(compared, "new answer")} for categories that it had, the model already had ${count(foreseen)} right. Stop when that share no longer rises.`),
    !compared && outcome.new_answers > 0 && el("p", {}, "Your new answers bring new names, so there is nothing to compare yet."),
    outcome.audit && el("p", {}, accuracyChange(outcome.audit)),
    list("Largest moves", outcome.moves.map(([from, to, number]) => line(`${from} → ${to}`, number))),
    list(`Appeared: ${appeared.length}`, sized(appeared)),
    list(`Emptied: ${emptied.length}`, sized(emptied)),
    notices.map((notice) => el("p", { className: "quiet text" }, notice)),
    el("div", { className: "toolbar" }, close),
  );
  close.focus({ preventScroll: true });
}
