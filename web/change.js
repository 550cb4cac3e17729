// Lays out the server's view of a change. Every value, total and sentence in it is worked out there.
import { broken, code, facts, folded, h, note, plural } from "./dom.js";
import { manyRows } from "./set.js";
import { inlineChange, marked, remark } from "./values.js";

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

function columnChange(column) {
  const name = h("div.column", {}, column.name, remark(column.note));
  return h("div.change", {}, name, h("div.sides", {}, sides(column)));
}

const smallNote = (...children) => h("p.muted.small", {}, children);

// restOfRow is what else the agent read of a step's only row.
function restOfRow({ context: names, rows: [row] }) {
  if (!names) return null;
  const values = names.map((name, i) => h("span", {}, h("span.muted", {}, name), " ", code(row.context[i])));
  return h("p.rest", {}, h("span.muted", {}, "Also in this row:"), values);
}

// A change with several steps must fit on a screen, so a step gives each column one line.
function oneRow(step) {
  const { columns = [], guards = [] } = step.rows[0];
  const guard = ({ name, value }) => smallNote("Only if ", code(name), " is still ", code(broken(value)), ".");
  return [facts(columns.map((column) => [column.name, inlineChange(column)])), restOfRow(step), guards.map(guard)];
}

function stepSection(step, id, beside) {
  const body = step.headings ? manyRows(step, id, beside) : oneRow(step);
  const notes = step.notes?.map((text) => smallNote(text));
  return h("section.step", {}, h("h3", {}, step.heading), body, notes);
}

function givenArgument({ name, value }) {
  const longestUnfolded = 80;
  const whole = code(broken(value));
  return [name, value.length > longestUnfolded ? folded(plural(value.length, "character"), whole) : whole];
}

// agentsWords is framed and labelled, so that none of it can pass for the page's own.
function agentsWords({ rationale, arguments: given = [] }) {
  if (!rationale && given.length === 0) return null;
  const caption = "The agent's words, which nobody has checked";
  return h(
    "figure.words",
    { "aria-label": caption },
    h("figcaption", {}, caption),
    rationale ? h("blockquote", {}, JSON.parse(rationale)) : note("It gave no rationale."),
    given.length > 0 && facts(given.map(givenArgument)),
  );
}

function stepsOf({ one_row, steps, net = [] }, id, isOneOfMany) {
  if (one_row && isOneOfMany) return oneRow(steps[0]);
  if (one_row) return [h("div.diff", {}, steps[0].rows[0].columns.map(columnChange)), restOfRow(steps[0])];
  const sums = net.map((line) => h("p.total", {}, line));
  return [sums, steps.map((step, i) => stepSection(step, `${id} ${i}`))];
}

// wholeChange sets the agent's words beside the change. The id is the proposal's.
// One of many takes less room, and has the agent's words only if they give a reason.
export function wholeChange(view, id = "", { isOneOfMany } = {}) {
  const warning = view.warning && h("div.notice.bad", {}, h("strong", {}, view.warning));
  const words = () => (view.rationale || !isOneOfMany) && agentsWords(view);
  const isOneSet = view.steps.length === 1 && view.steps[0].headings;
  if (isOneSet) return h("div.whole", {}, warning, stepSection(view.steps[0], `${id} 0`, words));
  return h("div.whole", {}, warning, h("div.beside", {}, h("div.parts", {}, stepsOf(view, id, isOneOfMany)), words()));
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
