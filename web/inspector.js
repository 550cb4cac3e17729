// The form of each step of a workflow. Those of the proposal and its approval are in patch.js and lane.js.
import { actions, button, check, code, facts, folded, h, note } from "./dom.js";
import { checkedField } from "./form.js";
import { approvalFields } from "./lane.js";
import { columnAdder, proposalFields } from "./patch.js";
import { exact, remover, textOf } from "./place.js";
import { columnOf, listOf, renameArgument, tableIn, tidying } from "./tool.js";

export const about = {
  binding: "Takes the tenant and other trusted values from the session, and never from the agent.",
  read: "Which rows the tool reaches, and which of their columns the agent sees.",
  capability: "The tool that the agent calls, and all that it may send.",
  evidence: "Records what was read before the agent sees it. It is always on.",
  proposal: "Records an exact change, and the values that it must still find.",
  approval: "A person, a quorum or a policy agrees to that exact change.",
  writeback: "Writes it once, through the guarded writer or your handler.",
  replay: "Keeps the history. Showing it runs nothing again.",
  end: "The path ends.",
};

const keysOfStep = {
  binding: ["context"],
  read: ["source", "target", "lookup", "visible_columns", "translation", "include", "max_rows"],
  capability: ["name", "description", "args", "kind", "validation_engine", "accepts_object"],
  proposal: ["operation", "patch", "allowed_columns", "numeric_bounds", "transition_guards", "conflict_guard", "steps"],
  approval: ["approval"],
  writeback: ["executor"],
};

// whereIs gives the step whose form has a path's field, and the number of its part. Either may be undefined.
export function whereIs(path) {
  const [, part, key] = path.match(/^(?:steps\[(\d+)\]\.)?(\w*)/);
  if (part && key === "name") return { step: "proposal", part: Number(part) };
  const step = Object.keys(keysOfStep).find((name) => keysOfStep[name].includes(key));
  return { step, part: part && Number(part) };
}

// Which rows

function tenantPath(target, tables, found) {
  const via = target.at("tenant_via");
  const hops = listOf(via.value);
  const home = target.value?.schema;
  const last = hops.length > 0 ? tableIn(tables, { schema: home, ...hops.at(-1) }) : found;
  const changeTo = (path) =>
    via.reshaping(() => {
      via.put(path.length > 0 ? path : undefined);
      target.at("tenant_key").put(undefined);
    });
  function hopLine({ column, table, key }, i) {
    const line = [code(listOf(column).join(", ")), " → ", code(`${table}.${listOf(key).join(", ")}`)];
    return h("li", {}, line, i === hops.length - 1 && remover(`the path to ${table}`, changeTo(hops.slice(0, -1))));
  }
  function extension({ columns, referenced_schema: schema, referenced_table: table, referenced_columns: key }) {
    const hop = { column: columns, ...(schema !== home && { schema }), table, key };
    if (columns.length === 1) Object.assign(hop, { column: columns[0], key: key[0] });
    return button(`+ ${columns.join(", ")} → ${table}`, changeTo([...hops, hop]), { class: "chip" });
  }
  const extensions = hops.length < 3 ? listOf(last?.foreign_keys).map(extension) : [];
  const label = hops.length > 0 ? `Tenant column, in ${hops.at(-1).table}` : "Tenant column";
  return [
    hops.length > 0 && via.group("The tenant is found through", h("ol.plain", {}, hops.map(hopLine))),
    target.at("tenant_key").column(label, last, { none: "None" }),
    extensions.length > 0 && folded("Find the tenant through a reference", actions(extensions)),
  ];
}

function conditions(where, found) {
  function condition(name) {
    const remove = where.reshaping(() => where.at(name).put(undefined));
    const value = where.at(name).cell(`${name} must be`, columnOf(found, name));
    return h("div.removable", { id: `where ${name}` }, value, remover(`the condition on ${name}`, remove));
  }
  const add = (column) => where.at(column.name).put(column.nullable ? null : "");
  const adder = columnAdder(where, found, { verb: "Require", except: where.names, add });
  return where.group("Only rows where", where.names.map(condition), folded("Add a condition", adder));
}

// lookupField lets steps share the argument that names a row.
function lookupField(root, part) {
  const { id_from_arg: args, id_from_item: fields, id_from_context: trusted } = part.value.lookup ?? {};
  if (root.value.steps && typeof args === "string") {
    const place = part.at("lookup", "id_from_arg");
    const choose = (chosen) => tidying(root, () => place.put(chosen));
    return place.choice("Argument that names the row", root.at("args").names, { choose });
  }
  const namedBy = trusted ? `the session's ${trusted}` : listOf(args ?? fields).join(", ");
  return namedBy && note(`Rows are named by ${namedBy}.`);
}

function targetFields({ root, part, tables, found }) {
  const target = part.at("target");
  const { primary_key: key, tenant_key: tenant, single_tenant_dev: isShared, scope = {} } = target.value ?? {};
  const scoped = Object.entries(scope).map(([column, value]) => [code(column), ` holds the session's ${value}. `]);
  const keyPlace = target.at("primary_key");
  const keyField = Array.isArray(key) ? keyPlace.group("Key", code(key.join(", "))) : keyPlace.column("Key", found);
  return [
    h("div.fields", {}, target.at("schema").text("Schema"), target.at("table").text("Table"), keyField),
    lookupField(root, part),
    tenantPath(target, tables, found),
    (!tenant || isShared) && target.at("single_tenant_dev").tick("Every tenant shares every row of this table"),
    scoped.length > 0 && target.at("scope").group("Further scope", h("p", {}, scoped)),
    conditions(target.at("where"), found),
  ];
}

// Which columns

function visibleColumns(visible, found) {
  const shown = listOf(visible.value);
  const store = (names) => visible.put(names.length > 0 ? names : undefined);
  function box(name) {
    const toggle = ({ target }) => store(target.checked ? [...shown, name] : shown.filter((other) => other !== name));
    const isSensitive = columnOf(found, name)?.suggestions.sensitive;
    const label = [name, isSensitive && [" ", h("span.badge.flagged", {}, "sensitive")]];
    return check(label, { id: `show ${name}`, checked: shown.includes(name), oninput: visible.reshaping(toggle) });
  }
  const names = new Set([...listOf(found?.columns).map(({ name }) => name), ...shown]);
  const add = ({ name }) => store([...shown, name]);
  const adder = !found && columnAdder(visible, found, { verb: "Show", except: shown, add });
  return visible.group("The agent sees", h("div.ticks", {}, [...names].map(box)), adder);
}

function labelRows(labels) {
  return labels.rows("Labels", ["Stored value", "Word for the agent"], {
    toRows: Object.entries,
    fromRows: Object.fromEntries,
  });
}

function labelsInBrief(labels = {}) {
  const pairs = Object.entries(labels).map(([stored, word]) => `${stored} = ${word}`);
  return pairs.length > 0 && h("span.muted", {}, ` · ${pairs.join(", ")}`);
}

function searchFields(root) {
  const properties = root.at("translation", "properties");
  function property(name) {
    const place = properties.at(name);
    const { internal, labels } = place.value;
    const title = [code(name), internal && internal !== name && ` from ${internal}`, labelsInBrief(labels)];
    const fields = [place.at("description").lines("Description"), labelRows(place.at("labels"))];
    const remove = place.reshaping(() => place.put(undefined));
    return h(
      "div.removable",
      { id: `property ${name}` },
      folded(title, h("div.stack", {}, fields)),
      remover(name, remove),
    );
  }
  return [
    root.at("translation").group("The agent sees and searches by", properties.names.map(property)),
    root.at("max_rows").number("Most rows on a page", "100 if it is empty."),
  ];
}

function includes(include) {
  function line(name) {
    const { search, on } = include.at(name).value;
    const links = Object.entries(on).map(([property, column]) => `its ${property} is this row's ${column}`);
    const remove = include.reshaping(() => include.at(name).put(undefined));
    const text = h("p", {}, code(name), ": the rows of ", code(search), ` where ${links.join(" and ")}`);
    return h("div.removable", { id: `include ${name}` }, text, remover(`the list ${name}`, remove));
  }
  return include.value && include.group("Related rows that the agent may ask for", include.names.map(line));
}

function readFields(view) {
  const { root, part, found } = view;
  return [
    targetFields(view),
    root.value.translation ? searchFields(root) : visibleColumns(part.at("visible_columns"), found),
    includes(root.at("include")),
  ];
}

// What the agent sends

const scalarTypes = [
  ["string", "Text"],
  ["number", "Number"],
  ["boolean", "True or false"],
];

function allowedValues(rules) {
  const typed = { number: exact, boolean: (text) => text === "true" }[rules.value.type] ?? String;
  return rules.at("enum").rows("Allowed values", ["Value"], {
    toRows: (values) => values.map((value) => [textOf(value)]),
    fromRows: (rows) => rows.map(([text]) => typed(text)),
  });
}

// limitsOf offers those that the type can have, and any other that is set.
function limitsOf(rules) {
  const { type } = rules.value;
  const limit = (key, label, types) => {
    const place = rules.at(key);
    return (types.includes(type) || place.value !== undefined) && place.number(label);
  };
  return [
    limit("minimum", "Lowest", ["number"]),
    limit("maximum", "Highest", ["number"]),
    limit("max_length", "Most characters", ["string", "string_array"]),
    limit("max_items", "Most items", []),
  ];
}

// renamer renames as the name is typed, whenever that is free. Until then the draft keeps the text.
function renamer(root, name, position) {
  const { typed } = root.form.draft;
  const key = `name of argument ${position}`;
  const isFree = (wanted) => wanted !== "" && !root.at("args").names.includes(wanted) && Number.isNaN(Number(wanted));
  function oninput({ target }) {
    typed[key] = target.value;
    if (isFree(target.value)) renameArgument(root, name, target.value);
    root.form.edited();
  }
  const value = typed[key] ?? name;
  const error = value !== name && `It is still called ${name}. Give it a name that no other argument has.`;
  return checkedField("Name", h("input", { value, oninput, autocomplete: "off" }), { error });
}

function argumentFields(rules, nameField) {
  const { type, enum: allowed, labels } = rules.value;
  const isList = type?.endsWith("_array");
  const fields = rules.at("fields");
  const more = [allowedValues(rules), labelRows(rules.at("labels"))];
  const isOpen = Boolean(allowed || labels);
  const title = [code(rules.path.at(-1)), isList && " (a list)"];
  const content = [
    h("div.fields", {}, nameField, !isList && rules.at("type").choice("Type", scalarTypes), limitsOf(rules)),
    rules.at("description").lines("What the agent is told of it"),
    !isList && rules.at("required").tick("The agent must give it", true),
    fields.names.map((name) => argumentFields(fields.at(name))),
    !fields.value && h("details", { open: isOpen }, h("summary", {}, "Allowed values and labels"), more),
  ];
  // It has no id, so that it keeps the focus while it is renamed.
  return h("fieldset.boxed", {}, h("legend", {}, title), rules.refusalLine(), content);
}

function capabilityFields({ root }) {
  const args = root.at("args");
  const isNew = !root.form.draft.drawn_from;
  const kept = [
    ["Validator", root.value.validation_engine && "It has one, which is kept as it is."],
    ["Drafts", root.value.accepts_object && "It takes a drafted object."],
  ];
  return [
    root
      .at("name")
      .text("Name", isNew ? "Such as billing.waive_fee." : "A new name saves a copy, and keeps this tool."),
    root.at("description").lines("Description", "What the agent is told. If it is empty, one is written for you."),
    args.names.length > 0 && h("h3", {}, "Arguments"),
    args.names.map((name, i) => argumentFields(args.at(name), renamer(root, name, i))),
    facts(kept),
  ];
}

function bindingFields({ root, server }) {
  return root.at("context").choice("Trusted context", [["", "The config's default"], ...server.contexts]);
}

function writebackFields({ root, server }) {
  return root.at("executor").choice("Written by", [["", "The guarded SQL writer"], ...server.executors]);
}

// Each takes the tool's root, the part in view and its table, the source's tables, and the server's lists.
export const fieldsOfStep = {
  binding: bindingFields,
  read: readFields,
  capability: capabilityFields,
  proposal: proposalFields,
  approval: approvalFields,
  writeback: writebackFields,
};
