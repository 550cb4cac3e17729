// The wizard's choices for each table, and the specs that they become. The server checks every one of them again.
import { session } from "./api.js";

export const everyRow = "(none)"; // in place of a tenant column

export const nameOf = (table) => `${table.schema}.${table.name}`;
export const columnsOf = (table) => table.columns.map((column) => column.name);
export const isSupported = (table, name) => !table.suggestions.unsupported_columns.includes(name);

// snakeCase gives a name that suits an argument or a variable. A letter outside ASCII becomes its code.
export function snakeCase(name) {
  const words = name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();
  const code = (letter) => `u${letter.codePointAt(0).toString(16)}`;
  return words.replace(/[^ -~]/gu, code).replace(/\W/g, "_");
}

export function isFlagged(table, name) {
  return isSupported(table, name) && !table.suggestions.default_visible_columns.includes(name);
}

function likelyKey(table) {
  if (table.primary_key.length > 0) return table.primary_key;
  return columnsOf(table).filter((name) => name.toLowerCase() === "id");
}

// choiceFor starts from the server's suggestions. A column that the table's other tools hide starts hidden,
// any other flagged one starts undecided, and nothing starts writable.
export function choiceFor(table, start) {
  const shown = new Map();
  for (const name of table.suggestions.default_visible_columns) shown.set(name, true);
  for (const name of start.hidden_earlier) shown.set(name, false);
  return {
    table,
    start,
    key: likelyKey(table),
    shown,
    tenant: start.tenant_column,
    version: start.version_column,
    scope: "",
    changes: new Map(), // what the agent may propose, by column
  };
}

export const chosen = (state) => [...state.tables.values()];
export const proposes = (state) => chosen(state).some((choice) => choice.changes.size > 0);

const visible = ({ table, shown }) => columnsOf(table).filter((name) => shown.get(name));
const undecided = ({ table, shown }) => columnsOf(table).filter((name) => isFlagged(table, name) && !shown.has(name));

// What keeps a step from being complete

export function missingColumns(state) {
  const choices = chosen(state);
  if (choices.length === 0) return "choose a table";
  const open = choices.find((choice) => undecided(choice).length > 0);
  if (open) return `allow or keep out ${undecided(open).join(", ")} in ${open.table.name}`;
  const blank = choices.find((choice) => visible(choice).length === 0);
  if (blank) return `show a column of ${blank.table.name}`;
  const keyless = choices.find((choice) => choice.key.length === 0);
  if (keyless) return `choose the key of ${keyless.table.name}`;
  return "";
}

export function missingBinding(state) {
  const unbound = chosen(state).find((choice) => !choice.tenant);
  return unbound ? `choose the tenant column of ${unbound.table.name}` : "";
}

export function missingMode(state) {
  const wouldWakeOtherTools = proposes(state) && state.has_proposal_tools && session.mode === "read_only";
  if (!wouldWakeOtherTools) return "";
  return (
    "the config's read_only mode hides its other proposal tools, " +
    "so change that in the file first, or remove the changes here"
  );
}

// Templates

export const neededColumns = ({ spec }) => [...Object.keys(spec.patch ?? {}), ...Object.keys(spec.scope ?? {})];

export function firstFit(state, template) {
  const fits = ({ table }) => neededColumns(template).every((name) => columnsOf(table).includes(name));
  return chosen(state).find(fits);
}

// useTemplate starts the tools over from a template. It leaves the choice of columns alone.
export function useTemplate(state, template) {
  const { spec } = template;
  state.template = template.id;
  state.namespace = spec.namespace;
  for (const choice of chosen(state)) {
    choice.changes = new Map();
    choice.toolName = undefined;
  }
  const choice = firstFit(state, template);
  choice.scope = Object.keys(spec.scope ?? {}).find((name) => name !== choice.tenant) ?? choice.scope;
  choice.toolName = spec.proposal_tool_name?.split(".")[1];
  for (const [name, binding] of Object.entries(spec.patch ?? {})) {
    const { minimum = "", maximum = "" } = spec.numeric_bounds?.[name] ?? {};
    choice.changes.set(name, {
      how: binding.from_arg ? "agent" : "fixed",
      argument: binding.from_arg,
      value: String(binding.fixed ?? ""),
      minimum,
      maximum,
      guard: spec.transition_guards?.[name],
    });
  }
}

// Specs

const survivesAsNumber = (text) => String(Number(text)) === text;

// exactNumber goes into JSON as it was typed. The server refuses text that is no JSON number.
function exactNumber(text) {
  if (survivesAsNumber(text)) return Number(text);
  const isDecimal = /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text);
  if (isDecimal && JSON.rawJSON) return JSON.rawJSON(text);
  return text;
}

// A number that JavaScript would change stays text, which the column's type reads exactly.
function typed(text) {
  const isKeyword = ["null", "true", "false"].includes(text);
  const isExactNumber = survivesAsNumber(text) && Number.isFinite(Number(text));
  return isKeyword || isExactNumber ? JSON.parse(text) : text;
}

function bindingOf(change, name) {
  if (change.how === "fixed") return { fixed: typed(change.value) };
  return { from_arg: change.argument ?? `new_${snakeCase(name)}` };
}

function boundsOf(change) {
  const given = ["minimum", "maximum"].filter((limit) => change[limit] !== "");
  if (change.how !== "agent" || given.length === 0) return null;
  return Object.fromEntries(given.map((limit) => [limit, exactNumber(change[limit])]));
}

// byColumn leaves out a column for which describe returns nothing.
function byColumn(changes, describe) {
  const entries = [...changes].map(([name, change]) => [name, describe(change, name)]);
  return Object.fromEntries(entries.filter(([, description]) => description));
}

function readSpec(state, choice) {
  const spec = {
    engine: state.test.inspection.engine,
    mode: "read_only",
    read_url_env: state.variable,
    schema: choice.table.schema,
    table: choice.table.name,
    primary_key: choice.key,
    namespace: state.namespace,
    visible_columns: visible(choice),
    trusted_context: { tenant_id_env: state.tenantEnv, principal_env: state.principalEnv },
  };
  if (choice.tenant === everyRow) spec.single_tenant_dev = true;
  else spec.tenant_key = choice.tenant;
  if (choice.scope) spec.scope = { [choice.scope]: snakeCase(choice.scope) };
  return spec;
}

export function specOf(state, choice) {
  const spec = readSpec(state, choice);
  if (choice.changes.size === 0) return spec;
  return {
    ...spec,
    mode: state.mode,
    conflict_column: choice.version || undefined,
    write_url_env: state.mode === "review" ? state.writeEnv : undefined,
    proposal_tool_name: choice.toolName && `${state.namespace}.${choice.toolName}`,
    transition_guards: byColumn(choice.changes, (change) => change.guard),
    patch: byColumn(choice.changes, bindingOf),
    numeric_bounds: byColumn(choice.changes, boundsOf),
  };
}

// revealed names the columns that were hidden earlier, and that the person has now chosen to show.
export function revealed(state) {
  return chosen(state).flatMap(({ table, start, shown }) => {
    const names = start.hidden_earlier.filter((name) => shown.get(name));
    return names.map((name) => `${nameOf(table)}.${name}`);
  });
}
