// How one proposal is shown, on every page. change.js shows its change.
import { badge, broken, card, cell, code, facts, folded, h, table, time } from "./dom.js";

export const isShadow = (proposal) => proposal.change_set.mode === "shadow";
export const reviewURL = (id) => `#/review/${encodeURIComponent(id)}`;

export function stateBadge(proposal) {
  if (isShadow(proposal) && proposal.state === "pending_review") return badge("shadow");
  return badge(proposal.state);
}

// equalities takes pairs of a column and its value.
export function equalities(pairs) {
  if (pairs.length === 0) return null;
  return pairs.map(([column, value]) => h("code.block", {}, `${column} = ${cell(value)}`));
}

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
  const lines = rows.map((values) => values.map((value) => code(broken(value))));
  const mostUnfolded = 10;
  if (rows.length > mostUnfolded) return folded(caption, table(headings, lines));
  return [h("p.muted", {}, caption), table(headings, lines)];
}

// Only the evidence of steps or a set has tables.
export function evidenceCard(evidence, tables) {
  const read = tables ? tables.map(stepEvidence) : rowTable(evidence.data ?? {});
  const origin = facts([
    ["Read", [time(evidence.created_at), ` by ${evidence.principal}`]],
    ["Query", h("code.small", {}, evidence.query_fingerprint)],
    ["Evidence", h("code.small", {}, evidence.bundle_id)],
  ]);
  return card("Evidence: what the agent read", read, origin);
}

function timelineEntry(event, line) {
  const { receipt, details } = event.payload;
  return h(
    "li",
    {},
    h("div", {}, line, " ", h("span.muted", {}, time(event.created_at))),
    receipt && h("code.small.block", {}, `${receipt.rows_affected} written, receipt ${receipt.receipt_hash}`),
    details && h("code.small.block", {}, JSON.stringify(details)),
  );
}

// timeline takes the server's line of words for each event.
export function timeline(events, lines) {
  const entries = events.map((event, i) => timelineEntry(event, lines[i]));
  return h("ol.timeline", {}, entries);
}
