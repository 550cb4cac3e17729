// The wizard's choices, and the requests that they become. The server checks every one of them again.
// A wizard has the server's `listing`, the last `test` of a database, and the `state`, which is all that is chosen.

export const freshState = () => ({
  step: "source",
  variable: null,
  markers: "",
  names: {}, // those that the person has typed; see namesOf
  isWhole: false,
  find: "",
  tables: new Map(), // of choices, by schema.table
  template: "",
  mode: "shadow",
  database: { tenancy: "", tenantTable: "", tenantKey: "", decisions: [], filters: [], find: "", only: "", page: 0 },
});

// storable leaves out a connection string that was pasted where a name belongs, since it may hold a password.
export function storable(state) {
  const ifName = (text) => (/[:=]/.test(text) ? "" : text);
  const names = Object.fromEntries(Object.entries(state.names).map(([key, text]) => [key, ifName(text)]));
  return { ...state, variable: ifName(state.variable), markers: ifName(state.markers), names };
}

export const nameOf = (table) => `${table.schema}.${table.name}`;
export const columnsOf = (table) => table.columns.map((column) => column.name);
export const columnIn = (table, name) => table.columns.find((column) => column.name === name);
export const isSupported = (table, name) => !table.suggestions.unsupported_columns.includes(name);
export const supportedColumns = (table) => columnsOf(table).filter((name) => isSupported(table, name));
export const isFlagged = (table, name) =>
  isSupported(table, name) && !table.suggestions.default_visible_columns.includes(name);

// snakeCase gives a name that suits an argument or a variable. A letter outside ASCII becomes its code.
export function snakeCase(name) {
  const words = name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();
  const code = (letter) => `u${letter.codePointAt(0).toString(16)}`;
  return words.replace(/[^ -~]/gu, code).replace(/\W/g, "_");
}

// Tables

// A scoping is how a table belongs to the tenant: by a column, through parents, or not at all.
export const ownColumn = (name) => ({ id: `column ${name}`, tenant_key: name });
export const everyRow = { id: "none" };

export function throughParents({ tenant_key, tenant_via }) {
  const hops = tenant_via.map(({ column, table }) => `${[column].flat().join()} → ${table}.`);
  const text = hops.join("") + tenant_key;
  return { id: `path ${text}`, text, tenant_key, tenant_via };
}

function startingScoping({ present, tenant_column }) {
  if (!present) return tenant_column ? ownColumn(tenant_column) : null;
  if (present.tenant_via) return throughParents(present);
  return present.tenant_key ? ownColumn(present.tenant_key) : everyRow;
}

const asFilter = ([column, value]) => ({ column, how: value === null ? "null" : "fixed", value: String(value ?? "") });

// choiceFor starts from the table's present tools, or else from the server's suggestions. Nothing starts writable.
export const choiceFor = (start) => ({
  key: [start.present?.primary_key ?? start.key].flat(),
  decided: new Map(), // whether to show a column, where the person has said
  hasSearch: true,
  scoping: startingScoping(start),
  scope: Object.keys(start.present?.scope ?? {})[0] ?? "",
  filters: Object.entries(start.present?.where ?? {}).map(asFilter),
  version: start.version_column,
  changes: new Map(), // what the agent may propose, by column
});

// chosen gives each ticked table that the last test found, with its choice and the server's suggestions.
export function chosen({ state, test }) {
  const found = test.inspection.tables.filter((table) => state.tables.has(nameOf(table)));
  return found.map((table) => ({ table, choice: state.tables.get(nameOf(table)), start: test.starts[nameOf(table)] }));
}

export const proposes = (wizard) =>
  !wizard.state.isWhole && chosen(wizard).some(({ choice }) => choice.changes.size > 0);

// isShown is undefined for a flagged column that nobody has decided on. One that other tools hide starts hidden.
export function isShown({ table, choice, start }, name) {
  if (choice.decided.has(name)) return choice.decided.get(name);
  if (start.hidden_earlier.includes(name)) return false;
  return isFlagged(table, name) ? undefined : true;
}

const visible = (picked) => supportedColumns(picked.table).filter((name) => isShown(picked, name));

export function missingColumns(wizard) {
  for (const picked of chosen(wizard)) {
    const { table, choice } = picked;
    const undecided = supportedColumns(table).filter((name) => isShown(picked, name) === undefined);
    if (undecided.length > 0) return `allow or keep out ${undecided.join(", ")} in ${table.name}`;
    if (visible(picked).length === 0) return `show a column of ${table.name}`;
    if (choice.key.length === 0) return `choose the key of ${table.name}`;
  }
  return chosen(wizard).length === 0 ? "choose a table" : "";
}

// Names

export function unusedName(usual, taken) {
  let name = usual;
  for (let number = 2; taken.includes(name); number++) name = `${usual}_${number}`;
  return name;
}

export const usedVariables = ({ sources }) =>
  Object.values(sources).flatMap((source) => [source.read_url_env, source.write_url_env]);

function readerOf({ state, test, listing }) {
  if (!test.inspects_only) return test.reader;
  const usual = unusedName("SYNAPSOR_DATABASE_READ_URL", [...usedVariables(listing), state.variable]);
  return state.names.reader ?? (test.reader || usual);
}

// namesOf gives what the config has settled, or else what the person has typed, or else what suits the config.
export function namesOf(wizard) {
  const { state, test, listing } = wizard;
  const reader = readerOf(wizard);
  const [settledName, settled] = Object.entries(listing.sources).find(([, one]) => one.read_url_env === reader) ?? [];
  const newName = state.names.source ?? unusedName(`local_${test.inspection.engine}`, Object.keys(listing.sources));
  const template = !state.isWhole && listing.templates.find(({ id }) => id === state.template);
  const hasNamesakes = !settled && Object.values(test.starts).some((start) => start.has_tools);
  const usualNamespace = (hasNamesakes && newName) || template?.spec?.namespace || listing.namespace || "source";
  const newWriter = state.names.writer ?? unusedName("SYNAPSOR_DATABASE_WRITE_URL", usedVariables(listing));
  return {
    reader,
    source: settledName ?? newName,
    isNewSource: !settled,
    writer: settled?.write_url_env ?? newWriter,
    isNewWriter: !settled?.write_url_env,
    namespace: state.names.namespace ?? usualNamespace,
    tenantEnv: state.names.tenantEnv ?? listing.tenant_env,
    principalEnv: state.names.principalEnv ?? listing.principal_env,
  };
}

export function variableFlaw(name) {
  if (/^[A-Z_][A-Z0-9_]*$/.test(name)) return "";
  if (name.includes("://")) return "give the name of a variable that holds the URL, and not the URL";
  return "use capitals, digits and _, and start with a letter";
}

export const identifierFlaw = (name) =>
  /^[A-Za-z_]\w*$/.test(name) ? "" : "use letters, digits and _, and start with a letter";

// The mode is the whole config's, so it is free only until that has a proposal tool.
export const modeOf = ({ state, listing }) => (listing.proposal_tools.length > 0 ? listing.mode : state.mode);

// Templates

export const neededColumns = ({ spec }) => [...Object.keys(spec.patch ?? {}), ...Object.keys(spec.scope ?? {})];

export function firstFit(wizard, template) {
  return chosen(wizard).find(({ table }) => neededColumns(template).every((name) => columnIn(table, name)));
}

export const newChange = () => ({ how: "agent", value: "", minimum: "", maximum: "" });

// dropTemplate takes back what the template filled in, but for what the person has edited since.
function dropTemplate(choice) {
  if (choice.scope === choice.templateScope) choice.scope = "";
  choice.templateScope = null;
  choice.toolName = null;
  choice.changes = new Map([...choice.changes].filter(([, change]) => !change.isTemplates));
}

// useTemplate replaces the last template's choices with another's or, given none, only drops them.
export function useTemplate(wizard, template) {
  wizard.state.tables.forEach(dropTemplate);
  wizard.state.template = template?.id ?? "";
  if (!template) return;
  const { spec } = template;
  const { choice } = firstFit(wizard, template);
  if (!choice.scope) {
    choice.templateScope = Object.keys(spec.scope ?? {}).find((name) => name !== choice.scoping?.tenant_key);
    choice.scope = choice.templateScope ?? "";
  }
  choice.toolName = spec.proposal_tool_name?.split(".")[1];
  for (const [name, binding] of Object.entries(spec.patch ?? {})) {
    if (choice.changes.has(name)) continue;
    choice.changes.set(name, {
      isTemplates: true,
      how: binding.from_arg ? "agent" : "fixed",
      argument: binding.from_arg,
      value: String(binding.fixed ?? ""),
      minimum: String(spec.numeric_bounds?.[name]?.minimum ?? ""),
      maximum: String(spec.numeric_bounds?.[name]?.maximum ?? ""),
      guard: spec.transition_guards?.[name],
    });
  }
}

// Values

export const isDecimal = (text) => /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text);
const survivesAsNumber = (text) => isDecimal(text) && String(Number(text)) === text;

export const holdsNumbers = ({ data_type, argument }) =>
  argument?.type === "number" || /^(\w*int(eger)?|numeric|decimal|real|float|double)\b/i.test(data_type);

// exactNumber goes into JSON as it was typed.
const exactNumber = (text) => (survivesAsNumber(text) || !JSON.rawJSON ? Number(text) : JSON.rawJSON(text));

// valueFor types a fixed value or a filter's by its column. A number that JavaScript would change stays text,
// which the column's type reads exactly.
export function valueFor(column, { how, value }) {
  if (how === "null") return null;
  if (column.argument?.type === "boolean" && ["true", "false"].includes(value)) return value === "true";
  const isNumeric = holdsNumbers(column) || !column.data_type;
  return isNumeric && survivesAsNumber(value) ? Number(value) : value;
}

// Requests

function bindingOf(table, change, name) {
  if (change.how === "agent") return { from_arg: change.argument ?? `new_${snakeCase(name)}` };
  return { fixed: valueFor(columnIn(table, name), change) };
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

// whereOf takes a function that finds a column by its name, and one that spells the name.
function whereOf(filters, find, spell = (name) => name) {
  if (filters.length === 0) return undefined;
  return Object.fromEntries(filters.map((filter) => [spell(filter.column), valueFor(find(filter.column), filter)]));
}

const commonChoices = (names) => ({
  read_url_env: names.reader,
  source_name: names.source,
  namespace: names.namespace,
  trusted_context: names.tenantEnv ? { tenant_id_env: names.tenantEnv, principal_env: names.principalEnv } : undefined,
});

// scopeOf keeps all of the present tools' scope, and the names of its values, unless another column is chosen.
function scopeOf({ choice, start }) {
  if (!choice.scope) return undefined;
  const present = start.present?.scope ?? {};
  return Object.hasOwn(present, choice.scope) ? present : { [choice.scope]: snakeCase(choice.scope) };
}

function specOf(wizard, picked) {
  const { table, choice } = picked;
  const names = namesOf(wizard);
  const read = {
    ...commonChoices(names),
    engine: wizard.test.inspection.engine,
    mode: "read_only",
    schema: table.schema,
    table: table.name,
    primary_key: choice.key,
    visible_columns: visible(picked),
    search: choice.hasSearch,
    tenant_key: choice.scoping.tenant_key,
    tenant_via: choice.scoping.tenant_via,
    single_tenant_dev: !choice.scoping.tenant_key,
    scope: scopeOf(picked),
    where: whereOf(choice.filters, (name) => columnIn(table, name)),
  };
  if (choice.changes.size === 0) return read;
  return {
    ...read,
    mode: modeOf(wizard),
    conflict_column: choice.version || undefined,
    write_url_env: modeOf(wizard) === "review" ? names.writer : undefined,
    proposal_tool_name: choice.toolName ? `${names.namespace}.${choice.toolName}` : undefined,
    transition_guards: byColumn(choice.changes, (change) => change.guard),
    patch: byColumn(choice.changes, (change, name) => bindingOf(table, change, name)),
    numeric_bounds: byColumn(choice.changes, boundsOf),
  };
}

// inspecting names the test that a request builds on.
export const inspecting = ({ state }) => ({ variable: state.variable, markers: state.markers });

export const anyColumn = ({ test }, name) => test.inspection.tables.map((one) => columnIn(one, name)).find(Boolean);

// planRequest asks what would become of each table. It has only the names that decide that, and no flawed one.
export function planRequest(wizard) {
  const { tenancy, tenantTable, tenantKey, decisions } = wizard.state.database;
  const { reader, source, namespace, tenantEnv } = namesOf(wizard);
  const database = {
    read_url_env: reader,
    source_name: source,
    namespace: identifierFlaw(namespace) ? "" : namespace,
    trusted_context: { tenant_id_env: variableFlaw(tenantEnv) ? "" : tenantEnv },
    tenant_table: tenancy === "table" ? tenantTable : "",
    tenant_key: tenancy === "column" ? tenantKey : "",
    single_tenant_dev: tenancy === "none",
  };
  return { ...inspecting(wizard), database, decisions };
}

// A dot in a column's name must not be taken for the one after a table's.
const quoted = (name) => `"${name.replaceAll('"', '""')}"`;

export function importRequest(wizard) {
  if (wizard.state.isWhole) {
    const request = planRequest(wizard);
    const where = whereOf(wizard.state.database.filters, (name) => anyColumn(wizard, name), quoted);
    return { ...request, database: { ...request.database, ...commonChoices(namesOf(wizard)), where } };
  }
  const reveal = chosen(wizard).flatMap(({ table, choice, start }) => {
    const names = start.hidden_earlier.filter((name) => choice.decided.get(name));
    return names.map((name) => `${nameOf(table)}.${name}`);
  });
  return { ...inspecting(wizard), specs: chosen(wizard).map((picked) => specOf(wizard, picked)), reveal };
}
