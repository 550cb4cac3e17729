// One task, in a dialog that has an address of its own and keeps up with the task.
import { api, newest, poll } from "./api.js";
import { actions, badge, button, facts, folded, h, modal, note, problem, redraw, time } from "./dom.js";
import { confirmed, oneAtATime } from "./form.js";
import { reviewURL } from "./proposal.js";
import { statusBadge } from "./standing.js";

// A task's state takes the colour of a proposal's.
export const tones = {
  Todo: "todo",
  "In Progress": "approved",
  "In Review": "pending_review",
  Blocked: "failed",
  Done: "applied",
  Cancelled: "canceled",
};

export const taskURL = (id) => `#/tasks/${encodeURIComponent(id)}`;

// What a program sends to colour a terminal or move its cursor. Any other control character is still spelt out.
const escape = String.fromCharCode(27);
const terminalCodes = new RegExp(`${escape}\\[[0-9;?]*[A-Za-z]`, "g");

const readable = (text) => text.replace(terminalCodes, "").replace(/\r\n?/g, "\n").replaceAll("\t", "    ");
const textBlock = (text) => h("pre", { tabindex: 0 }, readable(text));

// presentFailure is nothing once the task is being tried again. Its history keeps the earlier ones.
export function presentFailure({ state, lastError }) {
  const hasStopped = state === "Blocked" || state === "Cancelled";
  return hasStopped && lastError ? readable(lastError) : null;
}

function proposalLink({ proposal_id: id, state, changes_requested: isSentBack }) {
  return h("div", {}, h("a", { href: reviewURL(id) }, id), " ", statusBadge(isSentBack ? "changes_requested" : state));
}

function taskFacts(task, proposals) {
  const blocker = (id) => [h("a", { href: taskURL(id) }, id), " "];
  return facts([
    ["State", badge(tones[task.state], task.state)],
    ["Why", presentFailure(task)],
    ["Acts for", task.tenantId && `${task.tenantId}, as ${task.principal ?? "nobody"}`],
    ["Labels", task.labels.join(", ")],
    ["After", task.blockedBy.length > 0 && task.blockedBy.map(blocker)],
    ["Next try", task.nextRetryAt && time(task.nextRetryAt)],
    ["Proposals", proposals.length > 0 && proposals.map(proposalLink)],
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

class TaskDialog {
  shown; // the server's latest answer
  loadError;
  refusal;
  newest = newest();
  content = h("div.stack", {}, note("Loading…"));

  constructor(id, changed) {
    this.path = `issue/${encodeURIComponent(id)}`;
    this.changed = changed;
    this.dialog = modal(id, this.content);
  }

  async load() {
    const show = (shown) => {
      this.shown = shown;
      this.loadError = null;
    };
    const fail = (error) => {
      this.loadError = error;
    };
    await this.newest(api(this.path), show, fail);
    this.draw();
  }

  // The server refuses if the task is no longer in the state that this shows.
  async send(action, seen) {
    try {
      await api(`${this.path}/${action}`, { seenState: seen.state });
      this.refusal = null;
    } catch (error) {
      this.refusal = error;
    }
    this.changed();
    await this.load();
  }

  async cancel(task) {
    const caution = "Cancelling is final. Its proposals stay in the review queue.";
    if (await confirmed(`Cancel ${task.identifier}?`, caution, "Cancel it for good")) await this.send("cancel", task);
  }

  draw() {
    const error = this.loadError ?? this.refusal;
    const task = this.shown?.issue;
    const close = button("Close", () => this.dialog.close(), { id: "close" });
    if (task) {
      this.dialog.ariaLabel = `${task.identifier}: ${task.title}`;
      redraw(this.dialog.querySelector("h2"), this.dialog.ariaLabel);
    }
    redraw(this.content, task && this.body(), error && problem(error), actions(close, task && this.buttons(task)));
  }

  body() {
    const { issue: task, proposals, sessions } = this.shown;
    const turns = sessions.flatMap(({ session }) => session.turns).map(turnOutput);
    return [
      taskFacts(task, proposals),
      task.description && textBlock(task.description),
      turns.length > 0 && h("div.turns", {}, turns),
      folded("History", textBlock(task.history.join("\n"))),
    ];
  }

  buttons(task) {
    const retry = oneAtATime(() => this.send("retry", task));
    return [
      canRetry(task) && button(task.assignedToWorker ? "Run again" : "Hand to the scheduler", retry, { id: "retry" }),
      canCancel(task) && button("Cancel task", () => this.cancel(task), { id: "cancel" }),
    ];
  }
}

// showTask calls `changed` after it has changed the task.
export function showTask(id, changed) {
  const shown = new TaskDialog(id, changed);
  const address = location.hash;
  const closing = new AbortController();
  shown.dialog.addEventListener("close", () => {
    closing.abort();
    if (location.hash === address) location.replace("#/tasks");
  });
  shown.load();
  poll(closing.signal, () => shown.load());
}
