// The view in which random rows are named blind, one after another, to measure the accuracy.

const auditing = { items: [], isLoading: false, isDone: false };

function showAuditText() {
  const [item] = auditing.items;
  const note = auditing.isDone ? "Every text has been audited or answered." : "Drawing rows at random…";
  byId("audit-text").replaceChildren(item ? el("div", { className: "text", dir: "auto" }, item.text) : el("p", { className: "quiet" }, note));
  if (!isNarrow() && !byId("dialog").open) byId("audit-name").focus();
}

// The figures come with each batch of texts, so that they do not give away single suggestions.
// This waits for the queue of changes, so nothing that runs in that queue may wait for it.
async function loadAudit() {
  auditing.isLoading = true;
  const { items, lines } = await queue.then(() => call("audit")).finally(() => (auditing.isLoading = false));
  if (!auditing.items.length) Object.assign(auditing, { items, isDone: !items.length });
  byId("audit-figures").replaceChildren(...lines.map((line) => el("p", {}, line)));
  showAuditText();
}

function showAudit() {
  showAuditText();
  if (!auditing.isLoading) loadAudit();
}

function accuracyChange({ rows, before, accuracy, low, high }) {
  const earlier = before === null ? "" : `${percent(before)} before, and now `;
  return `Accuracy on ${counted(rows, "audited row")}: ${earlier}${percent(accuracy)} (95% interval: ${percent(low)} to ${percent(high)}).`;
}

// The next text shows at once. This one comes back if saving fails, or on Undo.
function auditAs(name) {
  const item = name && auditing.items.shift();
  if (!item) return;
  const comeBack = () => {
    auditing.items.unshift(item);
    showView();
  };
  const saved = inTurn(async () => {
    const entry = await save("audit-answer", { row: item.row, name });
    remember({ what: `Take back the audited name “${name}”`, entry, after: comeBack });
  });
  saved.catch(comeBack);
  byId("audit-name").value = "";
  auditing.items.length ? showAuditText() : showAudit();
  return saved;
}

byId("audit-reply").onsubmit = (event) => {
  event.preventDefault();
  auditAs(byId("audit-name").value.trim());
};
byId("audit-ignore").onclick = () => auditAs(IGNORE);
