// The dialog in which one or several proposals are decided. It keeps showing them as they are now, and each decision
// names what it showed, so that the server can refuse one that has been overtaken.
import { api, needsSignIn, poll, session } from "./api.js";
import { freshness, wholeChange } from "./change.js";
import { actions, button, check, field, h, modal, note, plural, problem, redraw, toast } from "./dom.js";
import { bound } from "./form.js";
import { signApprovals } from "./passkey.js";
import { deed, standings, statusNotice } from "./standing.js";
import { remembered } from "./state.js";

export const decisions = {
  approve: { label: "Approve", key: "a", done: "Approved" },
  "request-changes": { label: "Request changes", key: "c", done: "Sent back" },
  reject: { label: "Reject", key: "r", done: "Rejected" },
};

// Item is one proposal in the dialog.
class Item {
  record;
  checks; // only for an approval
  error; // of the last attempt to load or decide it
  changes = []; // since the dialog first showed it: the places of events, and "rows"

  constructor(id, approving) {
    this.id = id;
    this.approving = approving;
  }

  // load reports whether anything has changed that could change a reviewer's mind.
  async load(signal) {
    const path = `proposals/${encodeURIComponent(this.id)}`;
    const [record, checks] = await Promise.all([
      api(path, null, signal),
      this.approving ? api(`${path}/checks`, null, signal) : {},
    ]);
    const changes = this.record ? this.changesIn(record, checks) : [];
    this.changes = [...new Set([...this.changes, ...changes])];
    this.record = record;
    this.checks = checks;
    return changes.length > 0;
  }

  changesIn(record, checks) {
    const newEvents = [...record.events.keys()].slice(this.record.events.length);
    const hasGoneStale = checks.staleness && checks.staleness !== this.checks.staleness;
    return hasGoneStale ? [...newEvents, "rows"] : newEvents;
  }

  isOutdatedBy({ last_event, look }) {
    return last_event !== this.record?.last_event || (this.approving && look !== this.checks.look);
  }

  obstacle() {
    return this.approving ? this.checks?.cannot_approve : this.record?.cannot_reject;
  }

  canBeDecided() {
    return Boolean(this.record) && !this.obstacle();
  }

  // seen is what a decision names.
  seen() {
    const { proposal, last_event } = this.record;
    return { proposal_hash: proposal.proposal_hash, last_event, staleness: this.checks.staleness };
  }

  // A routine item holds nothing that the queue had not led the reviewer to expect.
  isRoutine() {
    const isDoubtful = this.checks?.stale || this.checks?.unchecked || this.error;
    return this.canBeDecided() && this.record.status === "pending_review" && !isDoubtful && this.changes.length === 0;
  }
}

function newsOf({ record, changes }) {
  if (changes.length === 0) return null;
  const lines = changes.map((change) => (change === "rows" ? "A row has changed." : deed(record, change)));
  const spans = lines.map((line) => h("span", {}, line));
  return h("div.notice.warn.news", { role: "alert" }, h("strong", {}, "Since you opened this:"), spans);
}

function entry(item, isOneOfMany) {
  const { id, record, checks, error } = item;
  if (!record) return h("div.entry", { id: `entry-${id}` }, h("h3", {}, id), error && problem(error));
  const { proposal, view } = record;
  const obstacle = item.obstacle();
  return h(
    "div.entry",
    { id: `entry-${id}` },
    h("h3", {}, `${view.title}, tenant ${proposal.tenant_id}`),
    h("p.muted.small", {}, `${proposal.action} · ${id}`),
    newsOf(item) || statusNotice(record),
    error && problem(error),
    obstacle && record.status === "pending_review" && problem(obstacle),
    (checks.stale || checks.unchecked) && freshness(checks),
    wholeChange(checks.view ?? view, id, { isOneOfMany }),
  );
}

// inTurns keeps a few of the browser's connections free.
async function inTurns(items, work) {
  const waiting = items.values();
  async function worker() {
    for (const item of waiting) await work(item);
  }
  await Promise.all([worker(), worker()]);
}

// A reason is kept until its proposals are decided, even if the dialog is closed or the page is loaded again.
function draftFor(ids, approving) {
  const draft = remembered("reason", { ids: [], approving, text: "" });
  const isForThese = draft.approving === approving && ids.some((id) => draft.ids.includes(id));
  return Object.assign(draft, { ids, approving, text: isForThese ? draft.text : "" });
}

// isOutage tells a server that cannot be asked from one that has refused a proposal.
const isOutage = (error) => !error.code || error.code === "UI_SESSION_REFUSED" || needsSignIn(error);

class DecisionDialog {
  phase = "checking"; // then "asking", "signing" if that takes a passkey, and "sending" in turn
  progress = 0;
  isConfirmedEarly = false;
  choices = { hasReadNews: true, withoutStale: false };
  offered = new Set(); // the items that were last drawn as ones that can be decided
  outage;
  decided = []; // ids
  shortOfQuorum = 0;
  sending; // the latest call of send
  closing = new AbortController();

  entries = h("div.entries", { tabindex: 0, role: "region", "aria-label": "Changes" });
  footer = h("div.stack.footer");

  constructor(which, ids) {
    this.which = which;
    this.total = ids.length;
    this.approving = which === "approve";
    this.items = ids.map((id) => new Item(id, this.approving));
    this.draft = draftFor(ids, this.approving);
    // On a phone, the keyboard would cover the change for the sake of a reason that is optional.
    const autofocus = !this.approving || !matchMedia("(pointer: coarse)").matches;
    this.reason = h("textarea", bound(this.draft, "text", { rows: 2, required: !this.approving, autofocus }));
    const label = `${this.approving ? "Reason (optional)" : "Reason"}, which the agent can read`;
    const handlers = { onsubmit: (event) => this.confirm(event), onkeydown: (event) => this.onKey(event) };
    this.form = h("form", handlers, this.entries, field(label, this.reason), this.footer);
    this.dialog = modal(`${decisions[which].label}: ${plural(ids.length, "proposal")}`, this.form);
    this.dialog.classList.add("decision");
  }

  async run() {
    const closed = new Promise((resolve) => this.dialog.addEventListener("close", resolve));
    this.checkAll();
    await closed;
    this.closing.abort();
    const wasStopped = this.phase === "sending";
    await this.sending;
    if (wasStopped || this.decided.length > 0) toast(this.outcome(wasStopped));
    const isPast = (item) => item.obstacle() && item.record.status !== "pending_review";
    const past = this.items.filter(isPast).map((item) => item.id);
    return [...this.decided, ...past];
  }

  // Keeping up

  async reload(item) {
    try {
      const hasNews = await item.load(this.closing.signal);
      if (hasNews) this.choices.hasReadNews = false;
      item.error = null;
    } catch (error) {
      item.error = error;
    }
  }

  async checkAll() {
    this.draw();
    await inTurns(this.items, async (item) => {
      await this.reload(item);
      this.progress += 1;
      this.drawFooter();
    });
    this.phase = "asking";
    this.draw();
    poll(this.closing.signal, () => this.refresh().catch(() => {})); // Confirming says so, if the server is gone.
    const isRoutine = this.items.every((item) => item.isRoutine());
    if (this.isConfirmedEarly && isRoutine && this.dialog.open) this.form.requestSubmit();
  }

  async refresh() {
    if (this.phase !== "asking") return;
    const byID = new Map(this.items.map((item) => [item.id, item]));
    for await (const found of standings([...byID.keys()], this.closing.signal)) {
      if (this.phase !== "asking") return;
      const outdated = found.filter((now) => byID.get(now.id).isOutdatedBy(now));
      await inTurns(outdated, (now) => this.reload(byID.get(now.id)));
      if (outdated.length > 0) this.draw();
    }
  }

  // Drawing

  chosen() {
    const isLeftOut = (item) => this.choices.withoutStale && item.checks.stale;
    return this.items.filter((item) => this.offered.has(item) && item.canBeDecided() && !isLeftOut(item));
  }

  mustReadNews() {
    return !this.choices.hasReadNews && this.chosen().some((item) => item.changes.length > 0);
  }

  // Whatever needs a second look comes first.
  draw() {
    const urgency = (item) => (item.changes.length > 0 ? 2 : Number(!item.isRoutine()));
    const ordered = this.items.toSorted((a, b) => urgency(b) - urgency(a));
    const entries = () => ordered.map((item) => entry(item, this.total > 1));
    redraw(this.entries, this.phase === "checking" ? note("Checking…") : entries());
    this.offered = new Set(this.items.filter((item) => item.canBeDecided()));
    if (this.mustReadNews()) this.entries.scrollTop = 0;
    this.drawFooter();
  }

  drawFooter() {
    const after = () => this.drawFooter();
    const box = (label, key) => check(label, bound(this.choices, key, { type: "checkbox", id: key, after }));
    const isAsking = this.phase === "asking";
    const ready = this.items.filter((item) => item.canBeDecided());
    const hasNews = ready.some((item) => item.changes.length > 0);
    const canLeaveOut = this.total > 1 && ready.some((item) => item.checks.stale);
    const cancel = button(this.phase === "sending" ? "Stop" : "Cancel", () => this.dialog.close(), { id: "cancel" });
    const keys = h("span.muted.small.keys", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter"), " confirms");
    redraw(
      this.footer,
      this.outage && problem(this.outage),
      isAsking && hasNews && box("I have read what has changed since I opened this", "hasReadNews"),
      isAsking && canLeaveOut && box("Leave out the stale ones", "withoutStale"),
      actions(this.confirmButton(), cancel, h("span.cautions", { role: "status" }, this.cautions()), keys),
    );
  }

  cautions() {
    if (this.phase === "checking") {
      const pending = this.isConfirmedEarly && " It will go ahead if nothing is amiss.";
      return h("span.muted", {}, `Checked ${this.progress} of ${this.total}.`, pending);
    }
    if (this.phase === "signing") return h("span.muted", {}, "Waiting for your passkey…");
    if (this.phase === "sending") return h("span.muted", {}, `${this.decided.length} of ${this.total} done.`);
    const chosen = this.chosen();
    const caution = (items, tone, text) =>
      items.length > 0 && h(`strong.caution.${tone}`, {}, `${items.length} ${text}`);
    const stale = chosen.filter((item) => item.checks.stale);
    const unchecked = chosen.filter((item) => item.checks.unchecked);
    const overturned = chosen.filter((item) => !this.approving && item.record.status === "approved");
    const blocked = this.items.filter((item) => !item.canBeDecided());
    return [
      caution(stale, "bad", "stale"),
      caution(unchecked, "warn", "not checked"),
      caution(overturned, "warn", "approved already, which this overturns"),
      caution(blocked, "warn", "cannot be decided"),
    ];
  }

  confirmButton() {
    const count = this.chosen().length;
    const isChecking = this.phase === "checking";
    let label = decisions[this.which].label;
    if (this.total > 1 && !isChecking) label += ` ${count}`;
    if (this.approving && session.signs) label += " and sign";
    const disabled = this.phase !== "asking" || count === 0 || this.mustReadNews();
    const attributes = { type: "submit", id: "confirm", class: this.approving ? "primary" : "danger", disabled };
    return h("button", attributes, `${label} as ${session.actor}`);
  }

  // Deciding

  onKey(event) {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (this.phase === "checking") {
      this.isConfirmedEarly = true;
      this.drawFooter();
      return;
    }
    this.form.requestSubmit();
  }

  confirm(event) {
    event.preventDefault();
    const chosen = this.chosen();
    if (this.phase !== "asking" || chosen.length === 0 || this.mustReadNews()) return;
    this.sending = this.send(chosen);
  }

  // send is the only place where a decision leaves the page. It stops when the dialog is closed.
  async send(items) {
    // All of it is fixed now, so that nothing which is loaded later can pass for what the reviewer saw.
    const bodies = items.map((item) => ({ ...item.seen(), confirm: this.which, reason: this.draft.text }));
    this.outage = null;
    if (this.approving && session.passkeys.length > 0) await this.sign(items, bodies);
    if (!this.dialog.open) return;
    this.phase = "sending";
    for (const [i, item] of items.entries()) {
      if (!this.dialog.open || this.outage) break;
      this.drawFooter();
      await this.sendOne(item, bodies[i]);
    }
    if (!this.dialog.open) return;
    this.phase = "asking";
    const decided = new Set(this.decided);
    this.items = this.items.filter((item) => !decided.has(item.id));
    this.draft.ids = this.items.map((item) => item.id);
    if (items.every((item) => decided.has(item.id))) {
      this.dialog.close();
      return;
    }
    this.draw();
    (this.reason.autofocus ? this.reason : this.entries).focus();
  }

  // sign adds to each body its proof, from one touch for them all.
  async sign(items, bodies) {
    this.phase = "signing";
    this.drawFooter();
    const proposals = items.map(({ id }, i) => ({ id, proposal_hash: bodies[i].proposal_hash }));
    try {
      const proofs = await signApprovals(proposals, bodies[0].reason, this.closing.signal);
      for (const [i, body] of bodies.entries()) body.passkey = proofs[i];
    } catch (error) {
      this.outage = error;
    }
  }

  async sendOne(item, body) {
    try {
      const { state } = await api(`proposals/${item.id}/${this.which}`, body);
      this.decided.push(item.id);
      if (state === "pending_review") this.shortOfQuorum += 1;
    } catch (error) {
      if (isOutage(error)) {
        this.outage = error;
        return;
      }
      await this.reload(item);
      const isExplained = item.obstacle() || this.mustReadNews();
      if (!isExplained) item.error = error;
    }
  }

  outcome(wasStopped) {
    const all = plural(this.total, "proposal");
    const count = this.decided.length < this.total ? `${this.decided.length} of ${all}` : all;
    const done = `${wasStopped ? "Stopped. " : ""}${decisions[this.which].done} ${count}.`;
    if (this.shortOfQuorum > 0) {
      const need = this.shortOfQuorum > 1 ? "need" : "needs";
      return `${done} ${this.shortOfQuorum} still ${need} another reviewer.`;
    }
    if (this.approving) return `${done} Nothing is written until it is applied.`;
    return done;
  }
}

// decide resolves to the ids that need no more deciding: those that it decided, and those that were past that.
export const decide = (which, ids) => new DecisionDialog(which, ids).run();
