// How one proposal is shown, on every page.
import { badge, card, cell, facts, h, table, time, words } from "./dom.js";

export const isShadow = (proposal) => proposal.change_set.mode === "shadow";
export const stateBadge = (proposal) => (isShadow(proposal) && proposal.state === "pending_review" ? badge("shadow") : badge(proposal.state));
export const titleOf = (proposal) => `${words(proposal.business_object)} ${proposal.object_id}`;

// marked picks out the part of a long text that differs from the other.
function marked(text, other) {
  const [a, b] = [[...text], [...other]];
  let start = 0;
  let end = 0;
  while (start < a.length && a[start] === b[start]) start++;
  while (end < Math.min(a.length, b.length) - start && a.at(-1 - end) === b.at(-1 - end)) end++;
  if (start + end < 12) return text;
  return [a.slice(0, start).join(""), h("mark", {}, a.slice(start, a.length - end).join("")), a.slice(a.length - end).join("")];
}

function diffLine(kind, sign, label, content) {
  return h(
    `div.line.${kind}`,
    {},
    h("span.sign", { "aria-hidden": "true" }, sign),
    h("span.unseen", {}, label),
    h("code", {}, content),
  );
}

function columnChange(column, old, next) {
  const sides =
    old === next
      ? diffLine("same", "=", "unchanged", old)
      : [diffLine("removed", "−", "before", marked(old, next)), diffLine("added", "+", "after", marked(next, old))];
  return h("div.change", {}, h("div.column", {}, column), h("div.sides", {}, sides));
}

// diff shows every column that apply writes: those of the patch, and the version if apply moves it.
export function diff({ before, patch }, versionMove) {
  const changes = Object.keys(patch).map((column) => columnChange(column, cell(before[column]), cell(patch[column])));
  if (versionMove) changes.push(columnChange(versionMove.column, cell(versionMove.before), versionMove.after));
  return h("div.diff", {}, changes);
}

export function target(proposal, approvals) {
  const { source, before, patch, approval, evidence, writeback } = proposal.change_set;
  const equalities = (pairs) => pairs.length > 0 && pairs.map(([column, value]) => h("code.block", {}, `${column} = ${cell(value)}`));
  return facts([
    ["Table", h("code", {}, `${source.schema}.${source.table} in ${source.source_id}`)],
    ["Row", equalities([source.primary_key].flat().map((part) => [part.column, part.value]))],
    ["Tenant", proposal.tenant_id],
    ["Only if", equalities(Object.entries(before).filter(([column]) => !Object.hasOwn(patch, column)))],
    ["Task", evidence.task],
    ["Drafted as", evidence.items.find((item) => item.kind === "object")?.id],
    ["Reverts", evidence.reverts && h("a", { href: `#/review/${encodeURIComponent(evidence.reverts)}` }, evidence.reverts)],
    ["Written by", writeback.executor === "sql_update" ? "the guarded writer" : `the handler ${writeback.executor}`],
    ["Role", approval.required_role],
    ["Approvals", approvals],
    ["Expires", approval.expires_at && time(approval.expires_at)],
    ["Hash", h("code.small", {}, proposal.proposal_hash)],
  ]);
}

export const evidenceCard = (evidence) =>
  card("Evidence: what the agent read",
    table(["Column", "Value"], Object.entries(evidence.data ?? {}).map(([column, value]) => [column, h("code", {}, cell(value))])),
    facts([["Read", [time(evidence.created_at), ` by ${evidence.principal}`]], ["Query", h("code.small", {}, evidence.query_fingerprint)], ["Evidence", h("code.small", {}, evidence.bundle_id)]]));

export const timeline = (events, lines) =>
  h("ol.timeline", {}, events.map(({ created_at, payload: { receipt, details } }, i) =>
    h("li", {}, h("div", {}, lines[i], " ", h("span.muted", {}, time(created_at))),
      receipt && h("code.small.block", {}, `${receipt.rows_affected} written, receipt ${receipt.receipt_hash}`),
      details && h("code.small.block", {}, JSON.stringify(details)))));
