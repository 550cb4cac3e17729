// The review page's other half: the one proposal that is open.
import { api, apiText } from "./api.js";
import { freshness, wholeChange } from "./change.js";
import { decisions } from "./decide.js";
import { actions, button, card, code, h, note, plural, problem, prose, redraw, sentence, time } from "./dom.js";
import { evidenceCard, reviewURL, target, timeline } from "./proposal.js";
import { aboutIDs, statusBadge, statusNotice } from "./standing.js";

function header({ proposal, view, status }) {
  const proposer = proposal.change_set.principal.id;
  return h(
    "header",
    {},
    h("h1", {}, view.title, " ", statusBadge(status)),
    note(`${proposer} proposed this `, time(proposal.created_at), " with ", code(proposal.action)),
  );
}

function approvalStatus(checks) {
  if (!checks) return "Checking the row and the writer…";
  const obstacle = checks.cannot_approve;
  if (!obstacle) return "Approving writes nothing. It lets apply write exactly this, once.";
  return ["Approval is off. ", sentence(obstacle.message), " ", prose(obstacle.next)];
}

function rivalsNotice(rivals) {
  const links = rivals.map(({ id, title, summary }) => h("a", { href: reviewURL(id) }, `${title}: ${summary}`));
  return h("div.notice.warn.rivals", {}, h("strong", {}, "Another open proposal is for the same row."), links);
}

async function downloadReplay(id) {
  const file = new Blob([await apiText(`replay/${id}`)], { type: "application/json" });
  const href = URL.createObjectURL(file);
  h("a", { href, download: `replay_${id}.json` }).click();
  URL.revokeObjectURL(href);
}

function replayCard(record) {
  const id = record.proposal.proposal_id;
  const download = button("Download as JSON", () => downloadReplay(id), { id: "download" });
  return card("Replay", timeline(record), actions(download, h("code.small.muted", {}, id)));
}

export class Detail {
  id;
  record;
  checks;
  rivals; // as they were when it was loaded
  error;
  loading = new AbortController();

  // The top follows the selection, and so is drawn apart from the rest, which may be a thousand rows long.
  top = h("div.stack");
  rest = h("div.stack");
  element = h("div.detail", {}, this.top, this.rest);

  constructor(page) {
    this.page = page;
  }

  async open(id) {
    this.id = id;
    this.record = null;
    this.checks = null;
    this.rivals = null;
    this.error = null;
    this.draw();
    await this.load();
  }

  // The checks go to the source, so the record is drawn without waiting for them.
  async load() {
    this.loading.abort();
    this.loading = new AbortController();
    const { signal } = this.loading;
    const path = `proposals/${encodeURIComponent(this.id)}`;
    try {
      this.record = await api(path, null, signal);
      this.error = null;
      if (this.record.last_event !== this.checks?.last_event) this.checks = null;
      this.draw();
      this.checks = await api(`${path}/checks`, null, signal);
      this.page.queue.noteStandings([this.checks]);
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
    }
    this.draw();
    if (this.record && !this.record.cannot_reject) this.loadRivals(signal);
  }

  // The queue keeps the rivals of those that it lists up to date.
  presentRivals() {
    const { queue } = this.page;
    const id = this.record.proposal.proposal_id;
    return queue.openIDs().includes(id) ? queue.rivals[id] : this.rivals;
  }

  async loadRivals(signal) {
    const id = this.record.proposal.proposal_id;
    const found = await api(`queue/rivals?${aboutIDs([id])}`, null, signal).catch(() => ({}));
    if (signal.aborted) return;
    this.rivals = found[id];
    if (this.rivals) this.drawTop();
  }

  // refresh loads the proposal again only if it has changed. What kept it from approval may have been mended.
  async refresh() {
    const { record, checks, error } = this;
    if (error) await this.load();
    if (error || !checks) return;
    const { signal } = this.loading;
    const [now] = await api(`queue/standings?${aboutIDs([checks.id])}`, null, signal).catch(() => [{}]);
    if (signal.aborted) return;
    const hasChanged = now.last_event !== record.last_event || now.look !== checks.look;
    const isBlocked = record.status === "pending_review" && checks.cannot_approve;
    if (hasChanged || isBlocked) await this.load();
  }

  draw() {
    this.drawTop();
    const { record, checks } = this;
    if (!record) {
      redraw(this.rest);
      return;
    }
    const change = wholeChange(checks?.view ?? record.view, record.proposal.proposal_id);
    const read = evidenceCard(record.evidence, record.evidence_tables);
    redraw(
      this.rest,
      card("Change", checks?.row && freshness(checks), change),
      h("div.columns", {}, card("Target", target(record)), read),
      replayCard(record),
    );
  }

  drawTop() {
    const { record, error } = this;
    const rivals = record && !record.cannot_reject && this.presentRivals();
    redraw(
      this.top,
      h("a.back", { href: "#/review" }, "← Queue"),
      error && problem(error),
      record && [header(record), this.decisionBar(), statusNotice(record, { withNextStep: true })],
      rivals && rivalsNotice(rivals),
    );
  }

  decisionBar() {
    const { record, checks } = this;
    const { size } = this.page.state.selected;
    const button = (which, disabled) => this.decisionButton(which, disabled);
    const bar = (buttons, text) => h("div.decisions", {}, actions(buttons), h("p.muted.small", { id: "why" }, text));
    if (size > 0) {
      const text = `These act on the ${plural(size, "selected proposal")}. Clear the selection to decide this one alone.`;
      const buttons = Object.keys(decisions).map((which) => button(which));
      return bar(buttons, text);
    }
    const isPending = record.status === "pending_review";
    const canApprove = Boolean(checks) && !checks.cannot_approve;
    const approve = (isPending || canApprove) && button("approve", Boolean(checks?.cannot_approve));
    const decline = !record.cannot_reject && [button("request-changes"), button("reject")];
    return (approve || decline) && bar([approve, decline], isPending && approvalStatus(checks));
  }

  decisionButton(which, disabled) {
    const { label, key } = decisions[which];
    const { size } = this.page.state.selected;
    const shortcut = h("kbd.keys", { "aria-hidden": "true" }, key);
    return button([label, size > 0 && ` (${size} selected)`, shortcut], () => this.page.act(which), {
      id: which,
      class: which === "approve" ? "primary" : null,
      disabled,
      "aria-keyshortcuts": key,
      "aria-describedby": "why",
    });
  }
}
