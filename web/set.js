// A step with many rows: a digest of each column, in which the odd one out shows, and then the rows themselves.
import { badge, broken, button, code, h, plural, redraw, table } from "./dom.js";
import { bound } from "./form.js";
import { remembered } from "./state.js";
import { inlineChange } from "./values.js";

const rowsAtFirst = 10;

// What each reader has asked to see of a set, by the id of its proposal and step.
function askedOf(id) {
  const { sets } = remembered("sets", { sets: new Map() });
  if (!sets.has(id)) sets.set(id, { search: "", only: null, all: false });
  return sets.get(id);
}

// Digest

function valueButton({ value, rows }, where, set) {
  const only = { ...where, value };
  const isChosen = JSON.stringify(only) === JSON.stringify(set.asked.only);
  function toggle(event) {
    set.asked.only = isChosen ? null : only;
    set.refresh(event);
  }
  const count = rows === set.step.rows.length ? "in all" : `× ${rows.toLocaleString("en")}`;
  const attributes = { class: "value", "aria-pressed": String(isChosen), title: "Show the rows that have this" };
  return button([code(value), " ", h("span.muted", {}, count)], toggle, attributes);
}

function spreadCell({ values = [], others, least, most } = {}, where, set) {
  const count = others && plural(others, values.length > 0 ? "other value" : "different value");
  const range = least && [values.length > 0 ? "; all from " : ", from ", code(least), " to ", code(most)];
  const buttons = values.map((value) => valueButton(value, where, set));
  return h("div.values", {}, buttons, count && h("span", {}, count, range));
}

function digestRow({ column, written, before, after }, set) {
  const now = spreadCell(before, { column, side: "before" }, set);
  if (!written) return [h("span.muted", {}, column), now, h("span.muted", {}, "stays")];
  const next = after ? spreadCell(after, { column, side: "after" }, set) : h("span.muted", {}, "deleted");
  return [h("strong", {}, column), before ? now : h("span.muted", {}, "new"), next];
}

function totalLine({ column, before, after, change }) {
  return h("p.total", {}, `Total of ${column}: `, code(before), " → ", code(after), " ", h("strong", {}, change));
}

function digest(set) {
  const rows = (set.step.digest ?? []).map((column) => digestRow(column, set));
  return h("div.digest", {}, set.step.totals?.map(totalLine), table(["Column", "Before", "After"], rows));
}

// Rows

function hasValue(row, { column, side, value }, contextNames = []) {
  const written = row.columns?.find(({ name }) => name === column);
  if (!written) return row.context?.[contextNames.indexOf(column)] === value;
  return written[side] === value || (side === "after" && written.note === value);
}

function rowText({ key = [], columns = [], guards = [], context = [] }) {
  const written = columns.flatMap(({ before, after }) => [before, after]);
  const named = [...key, ...guards].map(({ value }) => value);
  return [...named, ...written, ...context].join(" ").toLowerCase();
}

// Stale rows come first.
function matchingRows({ step, asked }) {
  const search = asked.search.trim().toLowerCase();
  const isAsked = (row) => !asked.only || hasValue(row, asked.only, step.context);
  const rows = step.rows.filter((row) => isAsked(row) && (!search || rowText(row).includes(search)));
  return [...rows.filter((row) => row.stale), ...rows.filter((row) => !row.stale)];
}

function rowCells({ key = [], columns = [], guards = [], context = [], stale }) {
  const plain = ({ value }) => code(broken(value));
  const unwritten = context.map((value) => h("code.muted", {}, broken(value)));
  const cells = [...key.map(plain), ...columns.map(inlineChange), ...guards.map(plain), ...unwritten];
  if (stale) cells[0] = [cells[0], " ", badge("conflict", "stale")];
  return cells;
}

function members(set) {
  const { step, asked } = set;
  const rows = matchingRows(set);
  const isShort = step.rows.length <= 2 * rowsAtFirst;
  const shown = asked.all || isShort ? rows : rows.slice(0, rowsAtFirst);
  function toggle(event) {
    asked.all = !asked.all;
    set.refresh(event);
  }
  const search = { type: "search", placeholder: "Find a row", "aria-label": "Find a row", after: set.refresh };
  const which = asked.only && [" where ", code(`${asked.only.column} has ${asked.only.value}`)];
  const hasMore = !isShort && rows.length > rowsAtFirst;
  const tools = h(
    "div.actions",
    {},
    !isShort && h("input", bound(asked, "search", search)),
    h("span.muted", {}, `${shown.length.toLocaleString("en")} of ${plural(rows.length, "row")}`, which),
    hasMore && button(asked.all ? "Show fewer" : "Show all", toggle, { class: "quiet" }),
  );
  const headings = [...step.headings, ...(step.context ?? [])];
  return h("div.members", {}, (!isShort || which) && tools, table(headings, shown.map(rowCells)));
}

// manyRows draws itself again when its reader narrows it. `beside` makes what stands next to the digest.
export function manyRows(step, id, beside) {
  const content = () => [h("div.beside", {}, digest(set), beside?.()), members(set)];
  const refresh = (event) => redraw(event.currentTarget.closest(".set"), content());
  const set = { step, asked: askedOf(id), refresh };
  return h("div.set", {}, content());
}
