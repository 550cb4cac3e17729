import { api, newest } from "./api.js";
import { badge, button, card, facts, field, fill, h, modal, problem, time, toast } from "./dom.js";

const tones = { Todo: "todo", "In Progress": "approved", "In Review": "pending_review", Blocked: "failed", Done: "applied", Cancelled: "canceled" };
const route = (task, action = "") => `issue/${encodeURIComponent(task.id)}${action}`;

function addForm(done) {
  const notice = h("div");
  async function add(event) {
    event.preventDefault();
    const values = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value !== ""));
    await api("issues", { ...values, priority: Number(values.priority) }).then(({ issue }) => (dialog.close(), toast(`Added ${issue.id}.`), done()), (error) => fill(notice, problem(error)));
  }
  const dialog = modal("Add a task", h("form", { onsubmit: add },
    field("Title", h("input", { name: "title", required: true, autofocus: true })), field("Description", h("textarea", { name: "description", rows: 5 })),
    h("div.fields", {}, field("Tenant", h("input", { name: "tenantId" }), "Whose rows the agent gets. By default, this process's."),
      field("Priority", h("input", { name: "priority", type: "number", min: 0, max: 9999, value: 1, required: true }), "Lower runs first.")),
    notice, h("div.actions", {}, h("button.primary", { type: "submit" }, "Add"), button("Close", () => dialog.close()))));
}

async function showTask(id, done) {
  const { issue, proposals, sessions } = await api(route({ id }));
  const notice = h("div");
  const act = (action) => () => api(route(issue, action), {}).then(() => (dialog.close(), done()), (error) => fill(notice, problem(error)));
  const cancel = () => fill(notice, h("div.notice.warn", {}, h("strong", {}, "Cancelling is final. Its proposals stay in the review queue."),
    h("div.actions", {}, button("Cancel it for good", act("/cancel"), { class: "danger" }))));
  const turns = sessions.flatMap(({ session }) => session.turns);
  const dialog = modal(`${issue.identifier}: ${issue.title}`,
    facts([["State", badge(tones[issue.state], issue.state)], ["Acts for", issue.tenantId && `${issue.tenantId}, as ${issue.principal ?? "nobody"}`], ["Labels", issue.labels.join(", ")],
      ["After", issue.blockedBy.join(", ")], ["Next try", issue.nextRetryAt && time(issue.nextRetryAt)], ["Last error", issue.lastError],
      ["Proposals", proposals.length > 0 && proposals.map((p) => h("div", {}, h("a", { href: `#/review/${encodeURIComponent(p.proposal_id)}`, onclick: () => dialog.close() }, p.proposal_id), " ", badge(p.state)))]]),
    issue.description && h("pre", { tabindex: 0 }, issue.description),
    turns.map((turn) => h("details", {}, h("summary", {}, `Run ${turn.attempt}, ${turn.role}, turn ${turn.turn}: ${turn.directiveStatus}`), h("pre", { tabindex: 0 }, turn.output || "No output."))),
    h("details", {}, h("summary", {}, "History"), h("pre", { tabindex: 0 }, issue.history.join("\n"))), notice,
    h("div.actions", {}, button("Close", () => dialog.close(), { autofocus: true }),
      !issue.withdrawn && !issue.runningOn && (issue.state !== "Todo" || !issue.assignedToWorker) && button(issue.assignedToWorker ? "Run again" : "Hand to the scheduler", act("/retry")),
      !issue.withdrawn && issue.state !== "Done" && button("Cancel task", cancel)));
}

export async function tasks(page, signal) {
  const [board, note, latest] = [h("div.board"), h("div"), newest()];
  let drawn;
  const tile = (task) => h("button.task", { type: "button", id: `task-${task.id}`, onclick: () => showTask(task.id, load).catch((error) => toast(error.message)) },
    h("span.muted.small", {}, [task.identifier, `priority ${task.priority}`, task.capabilityCategory].filter((part) => part !== "default").join(" · ")), h("strong", {}, task.title),
    task.state !== "Done" && task.lastError && h("span.small.summary", {}, task.lastError.replace(/^the \w+'s turn \d+ ended as \w+: /, "")));

  function draw({ columns, scheduled }) {
    if (drawn === (drawn = JSON.stringify(columns))) return;
    fill(note, !scheduled && h("p.muted", {}, "This process runs no agents. ", h("code", {}, "countersign tasks run"), " does."));
    fill(board, columns.map(({ state, count, issues }) => card([state, " ", badge(tones[state], count)], issues.map(tile),
      count > issues.length && h("p.muted.small", {}, `and ${count - issues.length} more`), !count && h("p.muted.small", {}, "None."))));
  }
  const load = () => latest(api("board"), draw, (error) => (error.code === "STORE_NOT_FOUND"
    ? draw({ columns: Object.keys(tones).map((state) => ({ state, count: 0, issues: [] })) }) : ((drawn = null), fill(note, problem(error)))));

  fill(page, h("div.actions.spread", {}, h("h1", {}, "Tasks"), button("Add a task", () => addForm(load), { class: "primary" })), note, board);
  await load();
  const timer = setInterval(() => document.hidden || load(), 1500);
  signal.addEventListener("abort", () => clearInterval(timer));
  if (signal.aborted) clearInterval(timer);
}
