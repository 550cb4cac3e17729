// How one proposal is shown, on every page. change.js shows its change.
import { broken, card, cell, code, facts, folded, h, table, time } from "./dom.js";
import { deed, statusBadge } from "./standing.js";

export const reviewURL = (id) => `#/review/${encodeURIComponent(id)}`;

// stateBadge is for a proposal that has just been made.
export const stateBadge = ({ state, change_set }) => statusBadge(change_set.mode === "shadow" ? "shadow" : state);

function namedValues(values) {
  return values?.map(({ name, value }) => h("code.block", {}, `${name} = ${broken(value)}`));
}

export function target({ proposal, view, approvals }) {
  const { source, approval, evidence, writeback } = proposal.change_set;
  const row = view.one_row;
  const draft = evidence.items.find((item) => item.kind === "object");
  const writer = writeback.executor === "sql_update" ? "the guarded writer" : `the handler ${writeback.executor}`;
  return facts([
    row ? ["Table", code(`${row.table} in ${source.source_id}`)] : ["Source", code(source.source_id)],
    ["Row", namedValues(row?.key)],
    ["Tenant", proposal.tenant_id],
    ["Only if", namedValues(row?.guards)],
    ["Task", evidence.task],
    ["Drafted as", draft?.id],
    ["Reverts", evidence.reverts && h("a", { href: reviewURL(evidence.reverts) }, evidence.reverts)],
    ["Written by", writer],
    ["Role", approval.required_role],
    ["Approvals", approvals],
    ["Expires", approval.expires_at && time(approval.expires_at)],
    ["Hash", h("code.small", {}, proposal.proposal_hash)],
  ]);
}

export function rowTable(row) {
  const rows = Object.entries(row).map(([column, value]) => [column, code(cell(value))]);
  return table(["Column", "Value"], rows);
}

function stepEvidence({ caption, headings, rows }) {
  if (!rows) return h("p.muted", {}, caption);
  const mostUnfolded = 10;
  // A thousand rows cost the page little as one text.
  const asText = () => [headings, ...rows].map((values) => values.join(", ")).join("\n");
  if (rows.length > mostUnfolded) return folded(caption, h("pre", { tabindex: 0 }, asText()));
  const lines = rows.map((values) => values.map((value) => code(broken(value))));
  return [h("p.muted", {}, caption), table(headings, lines)];
}

// Only the evidence of steps, a set or a row with labels has tables.
export function evidenceCard(evidence, tables) {
  const read = tables ? tables.map(stepEvidence) : rowTable(evidence.data ?? {});
  const origin = facts([
    ["Read", [time(evidence.created_at), ` by ${evidence.principal}`]],
    ["Query", h("code.small", {}, evidence.query_fingerprint)],
    ["Evidence", h("code.small", {}, evidence.bundle_id)],
  ]);
  return card("Evidence: what the agent read", read, origin);
}

function timelineEntry(record, index) {
  const event = record.events[index];
  const { receipt, details } = event.payload;
  return h(
    "li",
    {},
    h("div", {}, h("span.muted.when", {}, time(event.created_at)), deed(record, index)),
    receipt && h("code.small.block", {}, `${receipt.rows_affected} written, receipt ${receipt.receipt_hash}`),
    details && h("code.small.block", {}, JSON.stringify(details)),
  );
}

export function timeline(record) {
  const entries = record.events.map((_, index) => timelineEntry(record, index));
  return h("ol.timeline", {}, entries);
}
