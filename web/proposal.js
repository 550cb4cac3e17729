// How one proposal is shown, on every page.
import { badge, card, cell, code, facts, h, table, time, words } from "./dom.js";

export const isShadow = (proposal) => proposal.change_set.mode === "shadow";
export const titleOf = (proposal) => `${words(proposal.business_object)} ${proposal.object_id}`;
export const reviewURL = (id) => `#/review/${encodeURIComponent(id)}`;

export function stateBadge(proposal) {
  if (isShadow(proposal) && proposal.state === "pending_review") return badge("shadow");
  return badge(proposal.state);
}

// Texts that share fewer characters than this, at their two ends, are shown with no mark.
const leastShared = 12;

// marked picks out the part of a long text that differs from the other.
function marked(text, other) {
  const ours = [...text];
  const theirs = [...other];
  const shorter = Math.min(ours.length, theirs.length);
  let prefix = 0;
  while (prefix < shorter && ours[prefix] === theirs[prefix]) prefix += 1;
  let suffix = 0;
  while (prefix + suffix < shorter && ours.at(-1 - suffix) === theirs.at(-1 - suffix)) suffix += 1;
  if (prefix + suffix < leastShared) return text;
  const part = (from, to) => ours.slice(from, to).join("");
  const end = ours.length - suffix;
  return [part(0, prefix), h("mark", {}, part(prefix, end)), part(end)];
}

function diffLine(kind, sign, label, content) {
  const forEyes = h("span.sign", { "aria-hidden": "true" }, sign);
  const forScreenReaders = h("span.unseen", {}, label);
  return h(`div.line.${kind}`, {}, forEyes, forScreenReaders, code(content));
}

function sides(old, next) {
  if (old === next) return diffLine("same", "=", "unchanged", old);
  return [diffLine("removed", "−", "before", marked(old, next)), diffLine("added", "+", "after", marked(next, old))];
}

function columnChange(column, old, next) {
  return h("div.change", {}, h("div.column", {}, column), h("div.sides", {}, sides(old, next)));
}

// diff shows every column that apply writes: those of the patch, and the version if apply moves it.
export function diff({ before, patch }, versionMove) {
  const changes = Object.keys(patch).map((column) => columnChange(column, cell(before[column]), cell(patch[column])));
  if (versionMove) changes.push(columnChange(versionMove.column, cell(versionMove.before), versionMove.after));
  return h("div.diff", {}, changes);
}

// equalities takes pairs of a column and its value.
export function equalities(pairs) {
  if (pairs.length === 0) return null;
  return pairs.map(([column, value]) => h("code.block", {}, `${column} = ${cell(value)}`));
}

export function target(proposal, approvals) {
  const { source, before, patch, approval, evidence, writeback } = proposal.change_set;
  const key = [source.primary_key].flat().map((part) => [part.column, part.value]);
  const guarded = Object.entries(before).filter(([column]) => !Object.hasOwn(patch, column));
  const draft = evidence.items.find((item) => item.kind === "object");
  const writer = writeback.executor === "sql_update" ? "the guarded writer" : `the handler ${writeback.executor}`;
  return facts([
    ["Table", code(`${source.schema}.${source.table} in ${source.source_id}`)],
    ["Row", equalities(key)],
    ["Tenant", proposal.tenant_id],
    ["Only if", equalities(guarded)],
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

export function evidenceCard(evidence) {
  const origin = facts([
    ["Read", [time(evidence.created_at), ` by ${evidence.principal}`]],
    ["Query", h("code.small", {}, evidence.query_fingerprint)],
    ["Evidence", h("code.small", {}, evidence.bundle_id)],
  ]);
  return card("Evidence: what the agent read", rowTable(evidence.data ?? {}), origin);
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
