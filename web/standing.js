// How a proposal stands now: asking the server, and saying it in the page's words.
import { api, session } from "./api.js";
import { badge, copyable, h, prose } from "./dom.js";

const idsInARequest = 50;

export const aboutIDs = (ids) => new URLSearchParams(ids.slice(0, idsInARequest).map((id) => ["id", id]));

// standings gives them a few at a time, since the server answers for as many as it can check in a moment.
export async function* standings(ids, signal) {
  let rest = ids;
  while (rest.length > 0) {
    const found = await api(`queue/standings?${aboutIDs(rest)}`, null, signal);
    yield found;
    rest = rest.slice(found.length);
  }
}

export const statusNames = {
  pending_review: "Needs review",
  approved: "Approved",
  pending_worker: "With a worker",
  outcome_unknown: "Outcome unknown",
  applied: "Applied",
  conflict: "Conflict",
  failed: "Failed",
  changes_requested: "Changes requested",
  rejected: "Rejected",
  canceled: "Cancelled",
  expired: "Expired",
  shadow: "Shadow",
};

export const statusBadge = (status) => badge(status, statusNames[status]?.toLowerCase());

// Each has its tone, and the kind of event that brought it about.
const explanations = {
  approved: ["info", "Approved, and not yet written.", "proposal_approved"],
  pending_worker: ["info", "A worker has its job, and has not yet said how that ended.", "writeback_job_recorded"],
  outcome_unknown: ["warn", "This may have been written. Nobody knows yet.", "writeback_outcome_unknown"],
  applied: ["good", "This has been written.", "writeback_applied"],
  conflict: ["warn", "Nothing was written, because a row had changed. The agent can propose it anew."],
  failed: ["bad", "Nothing was written, because the write failed.", "writeback_failed"],
  changes_requested: ["", "Sent back. The agent can read why, and propose anew.", "changes_requested"],
  rejected: ["", "Rejected. It will never be written.", "proposal_rejected"],
  canceled: ["", "Cancelled. It will never be written.", "proposal_canceled"],
  expired: ["", "It expired before it was written. The agent can propose it anew."],
  shadow: ["", "A shadow proposal is only compared with what people did. It is never approved or written."],
};

// deed says who did what in one of a record's events, and quotes their reason.
export function deed({ events, timeline }, index) {
  const { reason, receipt, safe_error_code: ownCode } = events[index].payload;
  const errorCode = receipt?.safe_error_code || ownCode;
  return [timeline[index], errorCode && ` [${errorCode}]`, reason && h("blockquote.reason", {}, reason)];
}

function nextStep({ status, apply_command: command }) {
  const resolve = "Apply finds out, where it can. Otherwise look at the row, and use `countersign proposals resolve`.";
  if (status === "approved") return copyable("the command", command);
  return status === "outcome_unknown" && [h("span", {}, prose(resolve)), copyable("the command", command)];
}

// statusNotice is nothing for a proposal that waits for review.
export function statusNotice(record, { withNextStep } = {}) {
  if (!explanations[record.status]) return null;
  const [tone, text, kind] = explanations[record.status];
  const cause = record.events.findLastIndex((event) => event.kind === kind);
  return h(
    `div.notice.${tone || "over"}`,
    { role: "status" },
    h("strong", {}, text),
    cause >= 0 && h("span", {}, deed(record, cause)),
    withNextStep && !session.team && nextStep(record),
  );
}
