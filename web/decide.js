// The dialog in which one or several proposals are decided. It shows each diff, and sends the hash of what it showed.
import { api, session } from "./api.js";
import { freshness, wholeChange } from "./change.js";
import { actions, button, field, fill, h, modal, note, plural, problem, toast } from "./dom.js";

export const decisions = {
  approve: { label: "Approve", key: "a", done: "Approved" },
  "request-changes": { label: "Request changes", key: "c", done: "Sent back" },
  reject: { label: "Reject", key: "r", done: "Rejected" },
};

// loadItem gives what the dialog shows of one proposal. An item with an error cannot be decided.
async function loadItem(id, approving) {
  try {
    const [detail, checks] = await Promise.all([
      api(`proposals/${id}`),
      approving ? api(`proposals/${id}/checks`) : {},
    ]);
    return {
      id,
      proposal: detail.proposal,
      view: checks.view ?? detail.view,
      checks,
      error: approving ? checks.cannot_approve : detail.cannot_reject,
    };
  } catch (error) {
    return { id, error };
  }
}

function entry({ id, proposal, view, checks, error }) {
  return h(
    "div.entry",
    {},
    h("h3", {}, proposal ? `${view.title}, tenant ${proposal.tenant_id}` : id),
    proposal && h("p.muted.small", {}, `${proposal.action} · ${id}`),
    error && problem(error),
    checks?.stale && freshness(checks),
    view && wholeChange(view),
  );
}

class DecisionDialog {
  items = [];
  decided = []; // ids
  shortOfQuorum = 0;

  constructor(which, ids) {
    this.which = which;
    this.ids = ids;
    this.approving = which === "approve";
    this.form = h("form", { onsubmit: (event) => this.submit(event), onkeydown: (event) => this.onKey(event) });
    // The reason is there before the checks are, so that no typing is lost.
    this.reason = h("textarea", { rows: 2, required: !this.approving, autofocus: true });
    this.content = h("div.stack", {}, note("Checking…"), field("Reason", this.reason));
    this.dialog = modal(`${decisions[which].label}: ${plural(ids.length, "proposal")}`, this.content);
  }

  async run() {
    const closed = new Promise((resolve) => this.dialog.addEventListener("close", resolve));
    for (const id of this.ids) {
      this.items.push(await loadItem(id, this.approving));
    }
    fill(this.content, this.form);
    this.draw();
    await closed;
    return this.decided;
  }

  readyItems() {
    return this.items.filter((item) => !item.error);
  }

  draw() {
    const ready = this.readyItems().length;
    const entries = h("div.entries", { tabindex: 0, role: "region", "aria-label": "Changes" }, this.items.map(entry));
    const reasonLabel = this.approving ? "Reason (optional)" : "Reason";
    const cancel = button("Cancel", () => this.dialog.close());
    const keys = h("span.muted.small.keys", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter"), " confirms");
    this.confirm = this.confirmButton(ready);
    fill(
      this.form,
      entries,
      ready > 0 && field(reasonLabel, this.reason, "The agent can read it."),
      actions(this.confirm, cancel, ready > 0 && keys),
    );
    if (ready > 0) this.reason.focus();
    else cancel.focus();
  }

  confirmButton(ready) {
    let label = decisions[this.which].label;
    if (this.ids.length > 1) label += ` ${ready}`;
    if (this.approving && session.signs) label += " and sign";
    const tone = this.approving ? "primary" : "danger";
    return h(`button.${tone}`, { type: "submit", disabled: ready === 0 }, `${label} as ${session.actor}`);
  }

  onKey(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.confirm.click();
  }

  // submit leaves the dialog open on the items that the server refused, if there are any.
  async submit(event) {
    event.preventDefault();
    this.confirm.disabled = true;
    const refused = [];
    for (const item of this.readyItems()) {
      try {
        await this.send(item);
      } catch (error) {
        refused.push({ ...item, error });
      }
    }
    if (this.decided.length > 0) toast(this.outcome());
    this.items = refused;
    if (refused.length > 0) this.draw();
    else this.dialog.close();
  }

  async send({ id, proposal }) {
    const { state } = await api(`proposals/${id}/${this.which}`, {
      confirm: this.which,
      reason: this.reason.value,
      proposal_hash: proposal.proposal_hash,
    });
    this.decided.push(id);
    if (state === "pending_review") this.shortOfQuorum += 1;
  }

  outcome() {
    const done = `${decisions[this.which].done} ${plural(this.decided.length, "proposal")}.`;
    if (this.shortOfQuorum > 0) {
      const need = this.shortOfQuorum > 1 ? "need" : "needs";
      return `${done} ${this.shortOfQuorum} still ${need} another reviewer.`;
    }
    if (this.approving) return `${done} Nothing is written until it is applied.`;
    return done;
  }
}

// decide resolves to the ids that were decided.
export const decide = (which, ids) => new DecisionDialog(which, ids).run();
