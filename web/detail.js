// The review page's other half: the one proposal that is open.
import { api, newest } from "./api.js";
import { freshness, wholeChange } from "./change.js";
import { decisions } from "./decide.js";
import { actions, button, card, code, fill, h, note, problem, prose, sentence, time } from "./dom.js";
import { evidenceCard, isShadow, stateBadge, target, timeline } from "./proposal.js";

const backLink = () => h("a.back", { href: "#/review" }, "← Queue");

function header({ proposal, view }) {
  const proposer = proposal.change_set.principal.id;
  return h(
    "header",
    {},
    h("h1", {}, view.title, " ", stateBadge(proposal)),
    note(`${proposer} proposed this `, time(proposal.created_at), " with ", code(proposal.action)),
  );
}

// nextStep says what to do with a proposal that waits for the command line.
function nextStep({ state, proposal_id: id }) {
  const apply = `\`countersign apply ${id}\``;
  switch (state) {
    case "approved":
      return `Approved, and not yet written. Run ${apply}.`;
    case "outcome_unknown":
      return `This may have been written. Settle it with ${apply}, or \`countersign proposals resolve\`.`;
    default:
      return "";
  }
}

function isBlocked(which, record, checks) {
  if (which === "approve") return !checks || Boolean(checks.cannot_approve);
  return Boolean(record.cannot_reject);
}

function approvalStatus(record, checks) {
  if (!checks) return "Checking the row and the writer…";
  const obstacle = checks.cannot_approve;
  if (!obstacle) return "Approving writes nothing. It lets apply write exactly this, once.";
  const isUndecided = !record.cannot_reject && !nextStep(record.proposal);
  return ["Approval is off. ", sentence(obstacle.message), " ", isUndecided && prose(obstacle.next)];
}

// A change to many rows may be long, so how they stand comes before it.
function changeCard(record, checks) {
  const view = checks?.view ?? record.view;
  const now = checks?.row && !isShadow(record.proposal) && freshness(checks);
  if (view.one_row) return card("Change", wholeChange(view), now);
  return card("Change", now, wholeChange(view));
}

// keepingPlace redraws, and leaves open and scrolled what the reader had opened and scrolled.
function keepingPlace(element, redraw) {
  const parts = () => [...element.querySelectorAll("details, .scroll, .freshness ul")];
  const places = parts().map(({ open, scrollLeft, scrollTop }) => ({ open, scrollLeft, scrollTop }));
  redraw();
  const redrawn = parts();
  if (redrawn.length === places.length) redrawn.forEach((part, i) => Object.assign(part, places[i]));
}

async function downloadReplay(id) {
  const replay = await api(`replay/${id}`);
  const file = new Blob([JSON.stringify(replay, null, 2)], { type: "application/json" });
  const href = URL.createObjectURL(file);
  h("a", { href, download: `replay_${id}.json` }).click();
  URL.revokeObjectURL(href);
}

function replayCard(record) {
  const id = record.proposal.proposal_id;
  const download = button("Download as JSON", () => downloadReplay(id), { id: "download" });
  return card("Replay", timeline(record.events, record.timeline), actions(download, h("code.small.muted", {}, id)));
}

export class Detail {
  element = h("div.detail");
  newest = newest();

  // act is called with a decision and a list of ids.
  constructor(act) {
    this.act = act;
  }

  clear() {
    fill(this.element);
  }

  // The checks go to the source, so an empty pane is drawn once without them.
  async load(id) {
    const path = `proposals/${encodeURIComponent(id)}`;
    const fail = (error) => fill(this.element, backLink(), problem(error));
    const show = async (record) => {
      if (!this.element.firstChild) this.draw(record);
      await this.newest(
        api(`${path}/checks`),
        (checks) => keepingPlace(this.element, () => this.draw(record, checks)),
        fail,
      );
    };
    await this.newest(api(path), show, fail);
  }

  draw(record, checks) {
    const { proposal } = record;
    const next = nextStep(proposal);
    fill(
      this.element,
      backLink(),
      header(record),
      actions(Object.keys(decisions).map((which) => this.decisionButton(which, record, checks))),
      h("p.muted.small", { id: "why-not" }, approvalStatus(record, checks)),
      next && h("div.notice.info", {}, h("span", {}, prose(next))),
      changeCard(record, checks),
      h("div.columns", {}, card("Target", target(record)), evidenceCard(record.evidence, record.evidence_tables)),
      replayCard(record),
    );
  }

  decisionButton(which, record, checks) {
    const { label, key } = decisions[which];
    const shortcut = h("kbd.keys", { "aria-hidden": "true" }, key);
    return button([label, shortcut], () => this.act(which, [record.proposal.proposal_id]), {
      id: which,
      class: which === "approve" ? "primary" : null,
      disabled: isBlocked(which, record, checks),
      "aria-keyshortcuts": key,
      "aria-describedby": "why-not",
    });
  }
}
