// Lays out the server's view of a change. Every value, total and sentence in it is worked out there.
import { broken, code, facts, h, note, table } from "./dom.js";

// marked picks out the part of a long text that lies between the ends that it shares with the other.
function marked(text, shared) {
  if (!shared) return broken(text);
  const characters = [...text];
  const part = (from, to) => broken(characters.slice(from, to).join(""));
  const start = shared[0];
  const end = characters.length - shared[1];
  return [part(0, start), h("mark", {}, part(start, end)), part(end)];
}

function diffLine(kind, sign, label, content) {
  const forEyes = h("span.sign", { "aria-hidden": "true" }, sign);
  const forScreenReaders = h("span.unseen", {}, label);
  return h(`div.line.${kind}`, {}, forEyes, forScreenReaders, code(content));
}

function sides({ before, after, shared }) {
  if (before === after) return diffLine("same", "=", "unchanged", broken(before));
  return [
    before && diffLine("removed", "−", "before", marked(before, shared)),
    after && diffLine("added", "+", "after", marked(after, shared)),
  ];
}

const remark = (text) => text && [" ", h("span.badge.remark", {}, text)];

function columnChange(column) {
  const name = h("div.column", {}, column.name, remark(column.note));
  return h("div.change", {}, name, h("div.sides", {}, sides(column)));
}

function oneRow({ columns = [], guards = [] }) {
  const guard = ({ name, value }) => note("Only if ", code(name), " is still ", code(broken(value)), ".");
  return [h("div.diff", {}, columns.map(columnChange)), guards.map(guard)];
}

function tableCell({ before, after, note: said, shared }) {
  if (!before && !after) return [h("span.muted", {}, "not set"), remark(said)];
  if (before === after) return [code(broken(before)), remark("unchanged")];
  return [
    before && h("code.removed", {}, marked(before, shared)),
    before && after && " → ",
    after && h("code.added", {}, marked(after, shared)),
    remark(said),
  ];
}

function tableRow({ key = [], columns = [], guards = [], stale }) {
  const plain = ({ value }) => code(broken(value));
  const cells = [...key.map(plain), ...columns.map(tableCell), ...guards.map(plain)];
  if (stale) cells[0] = [cells[0], " ", h("span.badge.conflict", {}, "stale")];
  return cells;
}

function totalsTable(totals) {
  const lines = totals.map(({ column, before, after, change }) => [column, code(before), code(after), code(change)]);
  return h("div.totals", {}, table(["Total of", "Before", "After", "Change"], lines));
}

// What holds for all of a set comes first, since its table may be a thousand rows long.
function step({ heading, notes = [], totals, headings, rows }) {
  const said = notes.map((text) => note(text));
  const title = heading && h("h3", {}, heading);
  if (!headings) return h("section.step", {}, title, oneRow(rows[0]), said);
  const members = h("div.members", {}, table(headings, rows.map(tableRow)));
  return h("section.step", {}, title, said, totals && totalsTable(totals), members);
}

// agentsWords is framed and labelled, and the text inside is quoted, so that none of it can pass for the page's own.
function agentsWords(values) {
  if (values.length === 0) return null;
  const quoted = facts(values.map(({ name, value }) => [name, code(broken(value))]));
  const caption = "The agent's words, which nobody has checked";
  return h("figure.words", { "aria-label": caption }, h("figcaption", {}, caption), h("blockquote", {}, quoted));
}

// The rationale comes before a change that may be long. The arguments, which may be as long, come after it.
export function wholeChange({ warning, one_row, steps, rationale, arguments: given = [] }) {
  const reason = rationale ? [{ name: "rationale", value: rationale }] : [];
  if (one_row) return [steps.map(step), agentsWords([...reason, ...given])];
  const warned = warning && h("div.notice.bad", {}, h("strong", {}, warning));
  return [warned, agentsWords(reason), steps.map(step), agentsWords(given)];
}

// freshness takes the server's checks.
export function freshness({ heading, row, rows, stale, unchanged }) {
  let tone = "warn";
  if (stale) tone = "bad";
  else if (unchanged) tone = "good";
  const lines = rows?.map((line) => h("li", {}, line));
  const which = lines && h("ul", { tabindex: 0, "aria-label": "Rows that have changed" }, lines);
  return h(`div.freshness.${tone}`, {}, h("p", {}, `${heading}: ${row}.`), which);
}
