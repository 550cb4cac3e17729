// The tasks page: a board of the queue, and the dialogs that add a task and show one.
import { api, newest, poll } from "./api.js";
import { actions, badge, button, card, code, facts, field, fill, folded, h } from "./dom.js";
import { modal, note, problem, time, toast } from "./dom.js";
import { reviewURL } from "./proposal.js";

// A task's state takes the colour of a proposal's.
const tones = {
  Todo: "todo",
  "In Progress": "approved",
  "In Review": "pending_review",
  Blocked: "failed",
  Done: "applied",
  Cancelled: "canceled",
};

const pathOf = (id) => `issue/${encodeURIComponent(id)}`;
const textBlock = (text) => h("pre", { tabindex: 0 }, text);

function newTaskFields() {
  const tenant = h("input", { name: "tenantId" });
  const priority = h("input", { name: "priority", type: "number", min: 0, max: 9999, value: 1, required: true });
  return [
    field("Title", h("input", { name: "title", required: true, autofocus: true })),
    field("Description", h("textarea", { name: "description", rows: 5 })),
    h(
      "div.fields",
      {},
      field("Tenant", tenant, "Whose rows the agent gets. By default, this process's."),
      field("Priority", priority, "Lower runs first."),
    ),
  ];
}

function showAddForm(reload) {
  const notice = h("div");
  async function add(event) {
    event.preventDefault();
    const filled = [...new FormData(event.target)].filter(([, value]) => value !== "");
    const task = Object.fromEntries(filled);
    task.priority = Number(task.priority);
    try {
      const { issue } = await api("issues", task);
      dialog.close();
      toast(`Added ${issue.id}.`);
      reload();
    } catch (error) {
      fill(notice, problem(error));
    }
  }
  const submit = h("button.primary", { type: "submit" }, "Add");
  const close = button("Close", () => dialog.close());
  const dialog = modal("Add a task", h("form", { onsubmit: add }, newTaskFields(), notice, actions(submit, close)));
}

function taskFacts(task, proposals, onLeave) {
  const links = proposals.map(({ proposal_id: id, state }) => {
    const link = h("a", { href: reviewURL(id), onclick: onLeave }, id);
    return h("div", {}, link, " ", badge(state));
  });
  return facts([
    ["State", badge(tones[task.state], task.state)],
    ["Acts for", task.tenantId && `${task.tenantId}, as ${task.principal ?? "nobody"}`],
    ["Labels", task.labels.join(", ")],
    ["After", task.blockedBy.join(", ")],
    ["Next try", task.nextRetryAt && time(task.nextRetryAt)],
    ["Last error", task.lastError],
    ["Proposals", links.length > 0 && links],
  ]);
}

function turnOutput({ attempt, role, turn, directiveStatus, output }) {
  return folded(`Run ${attempt}, ${role}, turn ${turn}: ${directiveStatus}`, textBlock(output || "No output."));
}

function canRetry(task) {
  const isQueued = task.state === "Todo" && task.assignedToWorker;
  return !task.withdrawn && !task.runningOn && !isQueued;
}

const canCancel = (task) => !task.withdrawn && task.state !== "Done";

async function showTask(id, reload) {
  const { issue: task, proposals, sessions } = await api(pathOf(id));
  const notice = h("div");
  const close = () => dialog.close();
  async function send(action) {
    try {
      await api(`${pathOf(task.id)}/${action}`, {});
      close();
      reload();
    } catch (error) {
      fill(notice, problem(error));
    }
  }
  function askToCancel() {
    const caution = h("strong", {}, "Cancelling is final. Its proposals stay in the review queue.");
    const confirm = button("Cancel it for good", () => send("cancel"), { class: "danger" });
    fill(notice, h("div.notice.warn", {}, caution, actions(confirm)));
  }
  const retryLabel = task.assignedToWorker ? "Run again" : "Hand to the scheduler";
  const dialog = modal(
    `${task.identifier}: ${task.title}`,
    taskFacts(task, proposals, close),
    task.description && textBlock(task.description),
    sessions.flatMap(({ session }) => session.turns).map(turnOutput),
    folded("History", textBlock(task.history.join("\n"))),
    notice,
    actions(
      button("Close", close, { autofocus: true }),
      canRetry(task) && button(retryLabel, () => send("retry")),
      canCancel(task) && button("Cancel task", askToCancel),
    ),
  );
}

function tile(task, reload) {
  const onclick = () => showTask(task.id, reload).catch((error) => toast(error.message));
  const about = [task.identifier, `priority ${task.priority}`, task.capabilityCategory];
  const cause = task.lastError?.replace(/^the \w+'s turn \d+ ended as \w+: /, "");
  return h(
    "button.task",
    { type: "button", id: `task-${task.id}`, onclick },
    h("span.muted.small", {}, about.filter((part) => part !== "default").join(" · ")),
    h("strong", {}, task.title),
    task.state !== "Done" && task.lastError && h("span.small.summary", {}, cause),
  );
}

function boardColumn({ state, count, issues }, reload) {
  const unlisted = count - issues.length;
  return card(
    [state, " ", badge(tones[state], count)],
    issues.map((task) => tile(task, reload)),
    unlisted > 0 && h("p.muted.small", {}, `and ${unlisted} more`),
    count === 0 && h("p.muted.small", {}, "None."),
  );
}

const emptyBoard = { columns: Object.keys(tones).map((state) => ({ state, count: 0, issues: [] })) };

export async function tasks(page, signal) {
  const board = h("div.board");
  const notice = h("div");
  const latest = newest();
  let drawn; // the columns on screen, as JSON

  function draw({ columns, scheduled }) {
    const wanted = JSON.stringify(columns);
    if (wanted === drawn) return;
    drawn = wanted;
    fill(notice, !scheduled && note("This process runs no agents. ", code("countersign tasks run"), " does."));
    const cards = columns.map((column) => boardColumn(column, load));
    fill(board, cards);
  }

  function fail(error) {
    if (error.code === "STORE_NOT_FOUND") {
      draw(emptyBoard);
      return;
    }
    drawn = null;
    fill(notice, problem(error));
  }

  const load = () => latest(api("board"), draw, fail);
  const add = button("Add a task", () => showAddForm(load), { class: "primary" });
  fill(page, h("div.actions.spread", {}, h("h1", {}, "Tasks"), add), notice, board);
  await load();
  poll(signal, load);
}
