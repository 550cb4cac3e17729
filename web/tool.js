// How a tool is made and reshaped, so that its patch, its arguments and its limits stay in step.
// A part is what has a target: the tool itself, or one of its steps. `found` is a table as the catalog has it.
import { exact } from "./place.js";

export const listOf = (value) => [value ?? []].flat();
const oneOrList = (items) => (items.length === 1 ? items[0] : items);

export const partsOf = (root) => root.value.steps?.map((_, i) => root.at("steps", i)) ?? [root];
export const kindOf = (part) => part.operation?.kind ?? "update";
export const columnOf = (found, name) => found?.columns.find((column) => column.name === name);

export const tableIn = (tables, { schema, table } = {}) =>
  tables?.find((found) => found.schema === schema && found.name === table);

export const argumentOrigins = ["from_arg", "add_from_arg", "subtract_from_arg"];
const itemsOf = (part) => part.operation?.batch?.items_from_arg;

// portable turns any name of the database into one that an argument, a step or a tool may have.
export const portable = (name) => name.replace(/\W+/g, "_").replace(/^(?=\d)/, "_");

export function freeName(wanted, taken) {
  let name = portable(wanted);
  for (let n = 2; taken.includes(name); n++) name = `${portable(wanted)}_${n}`;
  return name;
}

// declare adds an argument, or a field of an item, and gives its name.
function declare(declared, wanted, rules) {
  const name = freeName(wanted, declared.names);
  declared.at(name).put(structuredClone(rules));
  return name;
}

// mentions lists each object and key that names an argument.
function mentions(root) {
  return partsOf(root).flatMap(({ value: part }) => [
    [part.lookup, "id_from_arg"],
    [part.operation?.batch, "items_from_arg"],
    ...Object.values(part.patch ?? {}).flatMap((binding) => argumentOrigins.map((origin) => [binding, origin])),
  ]);
}

// inputsUsed gives the places of the arguments, and of the fields of items, that something takes.
function inputsUsed(root) {
  const names = mentions(root).flatMap(([holder, key]) => listOf(holder?.[key]));
  const fields = partsOf(root).flatMap(({ value: part }) => {
    const patched = Object.values(part.patch ?? {}).flatMap((binding) => listOf(binding.from_item));
    return [...listOf(part.lookup?.id_from_item), ...patched].map((name) => [itemsOf(part), "fields", name]);
  });
  return [...fields.map((path) => root.at("args", ...path)), ...names.map((name) => root.at("args", name))];
}

// tidying makes an edit, and then removes the arguments that only it has left unused, and the lane's like columns.
export function tidying(root, edit) {
  const before = inputsUsed(root);
  edit();
  const stillUsed = inputsUsed(root).map((input) => input.key);
  for (const input of before) {
    if (!stillUsed.includes(input.key)) input.put(undefined);
  }
  const patched = partsOf(root).flatMap((part) => part.at("patch").names);
  const lane = root.at("approval", "policy", "columns");
  for (const column of lane.names) {
    if (!patched.includes(column)) lane.at(column).put(undefined);
  }
}

export function renameArgument(root, from, to) {
  const renamed = (name) => (name === from ? to : name);
  for (const [holder, key] of mentions(root)) {
    if (holder?.[key]) holder[key] = Array.isArray(holder[key]) ? holder[key].map(renamed) : renamed(holder[key]);
  }
  const entries = Object.entries(root.value.args).map(([name, rules]) => [renamed(name), rules]);
  root.value.args = Object.fromEntries(entries);
}

export const originOf = (binding) => binding.generate ?? Object.keys(binding).find((key) => key !== "clearable");

// sharedAmount is the argument of a difference that the tool has already: a transfer moves one amount.
function sharedAmount(root) {
  const bindings = partsOf(root).flatMap((part) => Object.values(part.value.patch ?? {}));
  return bindings.map((binding) => binding.add_from_arg ?? binding.subtract_from_arg).find(Boolean);
}

// newBinding declares the argument that it needs. An argument that the column had stays, with its limits.
function newBinding(root, part, column, origin) {
  const rules = column.argument ?? { type: "string" };
  const old = part.at("patch", column.name).value ?? {};
  if (origin === "now" || origin === "uuid") return { generate: origin };
  if (origin === "fixed") return { fixed: rules.type === "number" ? exact("0") : "" };
  if (origin === "from_context") return { from_context: "principal" };
  if (origin === "from_step") return { from_step: root.value.steps[0].name };
  if (origin === "from_item") {
    return { from_item: declare(root.at("args", itemsOf(part.value), "fields"), column.name, rules) };
  }
  const earlier = argumentOrigins.map((key) => old[key]).find(Boolean);
  if (earlier) return { [origin]: earlier };
  if (origin === "from_arg") return { from_arg: declare(root.at("args"), column.name, rules) };
  return {
    [origin]: sharedAmount(root) ?? declare(root.at("args"), "amount", { type: "number", minimum: exact("0") }),
  };
}

export function setColumn(root, part, column, origin = itemsOf(part.value) ? "from_item" : "from_arg") {
  tidying(root, () => part.at("patch", column.name).put(newBinding(root, part, column, origin)));
  const allowed = part.at("allowed_columns");
  allowed.put([...new Set([...listOf(allowed.value), column.name])]);
}

export function removeColumn(root, part, name) {
  tidying(root, () => part.at("patch", name).put(undefined));
  part.at("numeric_bounds", name).put(undefined);
  part.at("transition_guards", name).put(undefined);
  const allowed = listOf(part.value.allowed_columns).filter((other) => other !== name);
  part.at("allowed_columns").put(allowed.length > 0 ? allowed : undefined);
}

// scopeColumns get their values from the session.
export function scopeColumns(target = {}) {
  return [...listOf(target.tenant_via ? [] : target.tenant_key), ...Object.keys(target.scope ?? {})];
}

export function guardFor(part, found) {
  const isFree = (name) => !listOf(part.target?.primary_key).includes(name);
  const column = found?.suggestions.conflict_columns.find(isFree);
  return column ? { column } : { weak_guard_ack: true };
}

// shownBy gives the columns of a table that another tool on it shows.
function shownBy(model, found) {
  const properties = Object.entries(model.translation?.properties ?? {});
  const shown = model.visible_columns ?? properties.map(([name, { internal }]) => internal ?? name);
  return [...new Set(shown)].filter((name) => columnOf(found, name));
}

// targetOf confines a new part as its model is. A key that the model takes from the session becomes part of the scope.
function targetOf({ target, lookup }) {
  const copy = structuredClone(target);
  const open = listOf(target.primary_key).find((name) => !scopeColumns(target).includes(name));
  if (lookup?.id_from_context) copy.scope = { ...copy.scope, [open]: lookup.id_from_context };
  return copy;
}

// newTarget guesses the tenant's column only from those that other tools have.
function newTarget(found, tenantKeys) {
  const key = found.primary_key?.length > 0 ? found.primary_key : [found.columns[0].name];
  const target = { schema: found.schema, table: found.name, primary_key: oneOrList(key) };
  const tenant = tenantKeys.find((name) => columnOf(found, name));
  return tenant ? { ...target, tenant_key: tenant } : target;
}

// findRows gives a part the arguments that name its row, or its list of rows.
function findRows(root, part, { kind, isSet }) {
  const { target } = part.value;
  const key = listOf(target.primary_key).filter((name) => !scopeColumns(target).includes(name));
  const argumentFor = (name) => (name === "id" ? `${target.table.replace(/s$/, "")}_id` : name);
  const declareKey = (declared) => key.map((name) => declare(declared, argumentFor(name), { type: "string" }));
  const args = root.at("args");
  if (isSet && (kind === "insert" || key.length > 1)) {
    const items = declare(args, "items", { type: "object_array" });
    part.at("operation", "batch").put({ items_from_arg: items });
    if (kind !== "insert") part.at("lookup").put({ id_from_item: oneOrList(declareKey(args.at(items, "fields"))) });
    return;
  }
  if (kind === "insert") return;
  if (key.length === 0) {
    part.at("lookup").put({});
    return;
  }
  const names = isSet ? [declare(args, `${argumentFor(key[0])}s`, { type: "string_array" })] : declareKey(args);
  part.at("lookup").put({ id_from_arg: oneOrList(names) });
}

function giveRequiredColumns(root, part, found) {
  const { target } = part.value;
  const given = [...scopeColumns(target), ...Object.keys(target.where ?? {})];
  for (const column of found.columns) {
    if (!column.required || given.includes(column.name)) continue;
    const isNewKey = column.data_type === "uuid" && target.primary_key === column.name;
    setColumn(root, part, column, isNewKey ? "uuid" : undefined);
  }
}

// fillPart makes a new part what was chosen. With a model, which is a part on the same table, it reaches the rows
// and shows the columns that the model does, and no others.
export function fillPart(root, part, chosen, found, { model, tenantKeys }) {
  const { kind } = chosen;
  const isSet = chosen.isSet && kind !== "read";
  part.at("target").put(model ? targetOf(model) : newTarget(found, tenantKeys));
  if (kind === "insert" || kind === "delete") part.at("operation", "kind").put(kind);
  if (isSet) part.at("operation").put({ ...part.value.operation, cardinality: "set", max_rows: exact("100") });
  findRows(root, part, { kind, isSet });
  part.at("visible_columns").put(model ? shownBy(model, found) : [...found.suggestions.default_visible_columns]);
  if (kind === "read") return;
  if (kind === "insert") {
    giveRequiredColumns(root, part, found);
    return;
  }
  if (kind === "difference") setColumn(root, part, columnOf(found, chosen.column), "add_from_arg");
  part.at("conflict_guard").put(structuredClone(model?.conflict_guard) ?? guardFor(part.value, found));
}

const numberType = /^(tiny|small|medium|big)?int(eger|\d)?\b|^(numeric|decimal|real|double|float|money)/i;

// holdsAmounts is true of a column of numbers that is no key.
export function holdsAmounts(found, name) {
  const keys = [...listOf(found?.primary_key), ...listOf(found?.foreign_keys).flatMap((key) => key.columns)];
  const column = columnOf(found, name);
  return numberType.test(column?.data_type ?? "") && column.argument?.type !== "boolean" && !keys.includes(name);
}
