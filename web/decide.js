// The dialog in which one or several proposals are decided. It shows each diff, and sends the hash of what it showed.
import { api, session } from "./api.js";
import { button, field, fill, h, modal, plural, problem, toast } from "./dom.js";
import { diff, titleOf } from "./proposal.js";

export const decisions = {
  approve: { label: "Approve", key: "a", done: "Approved" },
  "request-changes": { label: "Request changes", key: "c", done: "Sent back" },
  reject: { label: "Reject", key: "r", done: "Rejected" },
};

async function load(id, which) {
  try {
    const approving = which === "approve";
    const [detail, checks] = await Promise.all([api(`proposals/${id}`), approving ? api(`proposals/${id}/checks`) : {}]);
    return {
      id,
      proposal: detail.proposal,
      versionMove: detail.version_move,
      stale: checks.stale && checks.row,
      error: approving ? checks.cannot_approve : detail.cannot_reject,
    };
  } catch (error) {
    return { id, error };
  }
}

const entry = ({ id, proposal, versionMove, stale, error }) =>
  h("div.entry", {}, h("h3", {}, proposal ? `${titleOf(proposal)}, tenant ${proposal.tenant_id}` : id),
    proposal && [h("p.muted.small", {}, `${proposal.action} · ${id}`), diff(proposal.change_set, versionMove)],
    stale && problem({ message: stale }, "warn"), error && problem(error));

// decide resolves to the ids that were decided.
export async function decide(which, ids) {
  const { label, done } = decisions[which];
  const reason = h("textarea", { rows: 2, required: which !== "approve", autofocus: true }); // there at once, so that no typing is lost
  const content = h("div.stack", {}, h("p.muted", {}, "Checking…"), field("Reason", reason));
  const dialog = modal(`${label}: ${plural(ids.length, "proposal")}`, content);
  const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
  const decided = [];
  let items = [];
  let short = 0; // of a quorum
  for (const id of ids) items.push(await load(id, which));

  async function submit(event) {
    event.preventDefault();
    form.querySelector("[type=submit]").disabled = true;
    for (const item of items.filter((item) => !item.error)) {
      await api(`proposals/${item.id}/${which}`, { confirm: which, reason: reason.value, proposal_hash: item.proposal.proposal_hash })
        .then(({ state }) => (decided.push(item.id), (short += state === "pending_review")), (error) => Object.assign(item, { error, failed: true }));
    }
    if (decided.length) toast(`${done} ${plural(decided.length, "proposal")}.${short ? ` ${short} still ${short > 1 ? "need" : "needs"} another reviewer.` : which === "approve" ? " Nothing is written until it is applied." : ""}`);
    items = items.filter((item) => item.failed);
    if (items.length) draw();
    else dialog.close();
  }

  const form = h("form", { onsubmit: submit, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.querySelector("[type=submit]").click() });
  function draw() {
    const ready = items.filter((item) => !item.error).length;
    fill(form, h("div.entries", { tabindex: 0, role: "region", "aria-label": "Changes" }, items.map(entry)),
      ready > 0 && field(which === "approve" ? "Reason (optional)" : "Reason", reason, "The agent can read it."),
      h("div.actions", {}, h(`button.${which === "approve" ? "primary" : "danger"}`, { type: "submit", disabled: !ready },
        `${label}${ids.length > 1 ? ` ${ready}` : ""}${which === "approve" && session.signs ? " and sign" : ""} as ${session.actor}`),
      button("Cancel", () => dialog.close()), ready > 0 && h("span.muted.small.keys", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter"), " confirms")));
    (ready ? reason : form.querySelector("[type=button]")).focus();
  }
  fill(content, form);
  draw();
  await closed;
  return decided;
}
