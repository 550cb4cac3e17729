// The wizard's steps that limit the agent: which rows it reaches, and what it may propose.
import { anyColumn, chosen, columnIn, everyRow, firstFit, holdsNumbers, identifierFlaw } from "./choices.js";
import { inspecting, isDecimal, modeOf, nameOf, namesOf, neededColumns, newChange, ownColumn } from "./choices.js";
import { proposes, snakeCase, supportedColumns, usedVariables, useTemplate, valueFor } from "./choices.js";
import { throughParents, variableFlaw } from "./choices.js";
import { actions, button, check, field, fieldset, folded, h, note, problem, radioCard } from "./dom.js";
import { select, warning, words } from "./dom.js";
import { bound, checkedField } from "./form.js";

// nameField edits one of namesOf's names. `flawOf` says what is wrong with one.
export function nameField(wizard, label, key, flawOf, hint) {
  const value = namesOf(wizard)[key];
  function oninput(event) {
    wizard.state.names[key] = event.target.value;
    wizard.draw();
  }
  const input = h("input", { id: key, value, oninput, autocomplete: "off", spellcheck: "false" });
  return checkedField(label, input, { hint, error: flawOf(value) });
}

// checkedByColumns builds a step twice: once to learn which values it holds, and once with the server's verdicts.
// `build` gets a function that gives the flaw of a value for a column, in the table of that name or in any.
function checkedByColumns(wizard, asker, build) {
  const values = [];
  build((table, column, value) => {
    values.push({ table, column: column.name, value });
  });
  const { result = [], error } = values.length > 0 ? asker.about({ ...inspecting(wizard), values }) : {};
  const flaws = result.values();
  const content = build((_, column) => {
    const flaw = flaws.next().value;
    return flaw && `${column.name} must be ${flaw}`;
  });
  return [content, error && problem(error)];
}

// valueField edits a fixed value or a filter's.
function valueField(label, column, holder, { flaw, after }) {
  const listed = column.argument?.type === "boolean" ? ["true", "false"] : column.argument?.enum;
  const attributes = bound(holder, "value", { after, autocomplete: "off" });
  const control = listed ? select([["", "Choose…"], ...listed], attributes) : h("input", attributes);
  return checkedField(label, control, { hint: !listed && column.data_type, error: flaw });
}

// Rows

const comparisons = [
  ["fixed", "is this value"],
  ["null", "is null"],
];

// filterRows takes the filters of one table, or of all, with the `names` of its columns and a way to `find` one.
function filterRows({ draw }, filters, { table, names, find, flawOf }) {
  function row(filter, place) {
    const column = find(filter.column);
    const isRepeated = filters.findIndex((other) => other.column === filter.column) < place;
    const columnFlaw = (!column && "choose a column") || (isRepeated && "that column has a filter already");
    const valueFlaw = column && flawOf(table, column, valueFor(column, filter));
    function remove() {
      filters.splice(place, 1);
      draw();
    }
    const columns = select([["", "Choose…"], ...names], bound(filter, "column", { after: draw }));
    const comparison = select(comparisons, bound(filter, "how", { after: draw }));
    return h(
      "div.line-of-fields",
      {},
      checkedField("Only rows whose", columns, { error: columnFlaw }),
      checkedField("Condition", comparison, { error: filter.how === "null" && valueFlaw }),
      column && filter.how === "fixed" && valueField("Value", column, filter, { flaw: valueFlaw, after: draw }),
      button("Remove", remove, { class: "quiet", "aria-label": `Remove the filter on ${filter.column}` }),
    );
  }
  function add() {
    filters.push({ column: "", how: "fixed", value: "" });
    draw();
  }
  return [filters.map(row), actions(button("Add a row filter", add))];
}

// pathsRequest lets a chosen table's own tenant column say what the tenant is, unless the config does.
function pathsRequest(wizard) {
  const { reader, tenantEnv } = namesOf(wizard);
  const database = {
    read_url_env: reader,
    trusted_context: { tenant_id_env: variableFlaw(tenantEnv) ? "" : tenantEnv },
  };
  const model = chosen(wizard).find(({ choice }) => choice.scoping?.tenant_key && !choice.scoping.tenant_via);
  const isSettled = wizard.listing.has_tenant && tenantEnv === wizard.listing.tenant_env;
  if (model && !isSettled) {
    const { tenant_key: column } = model.choice.scoping;
    if (model.choice.key.join() === column) database.tenant_table = nameOf(model.table);
    else database.tenant_key = column;
  }
  const targets = chosen(wizard).map(({ table, choice }) => {
    const { tenant_key, tenant_via } = choice.scoping ?? {};
    return { schema: table.schema, table: table.name, tenant_key, tenant_via };
  });
  return { ...inspecting(wizard), database, targets };
}

function scopingField({ draw }, { table, choice, start }, { paths = [], flaw } = {}) {
  const parents = paths.map((path) => ({ ...path, ...throughParents(path) }));
  choice.scoping ??= parents.find((path) => path.suggested) ?? null;
  const current = choice.scoping;
  if (current?.tenant_via && !parents.some(({ id }) => id === current.id)) parents.push(current);
  const own = supportedColumns(table).map(ownColumn);
  function oninput(event) {
    choice.scoping = [...parents, ...own, everyRow].find(({ id }) => id === event.target.value);
    draw();
  }
  const entry = ({ id, text, tenant_key }) => h("option", { value: id }, text ?? tenant_key);
  const control = h(
    "select",
    { value: current?.id ?? "", oninput },
    h("option", { value: "", disabled: true }, "Choose…"),
    parents.length > 0 &&
      h("optgroup", { id: `paths ${nameOf(table)}`, label: "Through its parents" }, parents.map(entry)),
    h("optgroup", { label: "A column of its own" }, own.map(entry)),
    h("option", { value: everyRow.id }, "None: every tenant reads every row"),
  );
  const why = paths.length > 1 ? `it has ${paths.length} paths to a tenant, which may disagree` : start.why_no_tenant;
  const error = current ? flaw : ["choose one", why].filter(Boolean).join(": ");
  const hint = current?.optional && "A row whose reference is null belongs to no tenant, and is never shown.";
  return checkedField("Its tenant", control, { error, hint });
}

const scopeVariable = ({ scope }) => `SYNAPSOR_${snakeCase(scope).toUpperCase()}`;

function rowsOfTable(wizard, picked, reach, flawOf) {
  const { table, choice } = picked;
  const names = supportedColumns(table);
  const tenant = scopingField(wizard, picked, reach);
  const ownTenant = !choice.scoping?.tenant_via && choice.scoping?.tenant_key;
  const further = select([["", "None"], ...names], bound(choice, "scope", { after: wizard.draw }));
  const hint = choice.scope && `Its value comes from ${scopeVariable(choice)}.`;
  const error = choice.scope === ownTenant && "that is the tenant column";
  return fieldset(
    nameOf(table),
    h("div.fields", {}, tenant, checkedField("A further column that must match", further, { hint, error })),
    choice.scoping?.id === everyRow.id && warning(`the agent can reach every row of ${table.name}`),
    filterRows(wizard, choice.filters, { table: nameOf(table), names, find: (name) => columnIn(table, name), flawOf }),
  );
}

function rowsOfDatabase(wizard, flawOf) {
  const names = [...new Set(wizard.test.inspection.tables.flatMap(supportedColumns))].sort();
  return fieldset(
    "Row filters",
    note("A filter holds for every table that has its column, as in: only rows whose deleted_at is null."),
    filterRows(wizard, wizard.state.database.filters, { names, find: (name) => anyColumn(wizard, name), flawOf }),
  );
}

function trustedFields(wizard) {
  if (wizard.listing.provider !== "environment") {
    return note(`The tenant and the principal come from ${wizard.listing.provider}, as for the config's other tools.`);
  }
  const { tenantEnv } = namesOf(wizard);
  const principalFlaw = (name) => (name === tenantEnv ? "that is the tenant's variable" : variableFlaw(name));
  return [
    note("The tenant comes from the MCP server's environment, and never from the model. Every call is held to it."),
    h(
      "div.fields",
      {},
      nameField(wizard, "Variable that holds the tenant", "tenantEnv", variableFlaw),
      nameField(wizard, "Variable that holds the principal", "principalEnv", principalFlaw),
    ),
  ];
}

export function rowsStep(wizard) {
  const { paths, filters } = wizard.questions;
  if (wizard.state.isWhole) {
    return [trustedFields(wizard), checkedByColumns(wizard, filters, (flawOf) => rowsOfDatabase(wizard, flawOf))];
  }
  const { result, earlier, error } = paths.about(pathsRequest(wizard));
  const reachOf = ({ table }) => (result ?? earlier)?.[nameOf(table)];
  const build = (flawOf) => chosen(wizard).map((picked) => rowsOfTable(wizard, picked, reachOf(picked), flawOf));
  return [trustedFields(wizard), checkedByColumns(wizard, filters, build), error && problem(error)];
}

// Changes

function boundFields(name, change, after) {
  const limit = (key, label, flaw) => {
    const input = h("input", bound(change, key, { after, inputmode: "decimal", autocomplete: "off" }));
    const isNumber = change[key] === "" || isDecimal(change[key]);
    return checkedField(`${label} of ${name}`, input, { error: isNumber ? flaw : "give a number, such as 12.5" });
  };
  const hasBoth = change.minimum !== "" && change.maximum !== "";
  const isReversed = hasBoth && Number(change.minimum) > Number(change.maximum);
  return [limit("minimum", "Minimum", isReversed && "it is above the maximum"), limit("maximum", "Maximum")];
}

// guardField shows the moves between states that a template allows.
function guardField(column, change, flawOf, after) {
  const moves = Object.entries(change.guard.allowed);
  const [error] = moves.flat(2).map(flawOf).filter(Boolean);
  function oninput() {
    change.guard = null;
    after();
  }
  const text = moves.map(([from, to]) => `${from} → ${to.join(" or ")}`).join("; ");
  const control = select([text, "Any"], { value: text, oninput });
  return checkedField(`Allowed moves of ${column.name}`, control, { error });
}

const choosers = [
  ["agent", "The agent chooses"],
  ["fixed", "A fixed value"],
  ["null", "Null"],
];

function changeRow({ draw }, { table, choice }, name, flawOf) {
  const change = choice.changes.get(name);
  const column = columnIn(table, name);
  function after() {
    change.isTemplates = false;
    draw();
  }
  const flawOfValue = (value) => flawOf(nameOf(table), column, value);
  const flaw = column && change.how !== "agent" && flawOfValue(valueFor(column, change));
  const isWritable = writableColumns({ table, choice }).includes(name);
  const error = isWritable ? change.how === "null" && flaw : "this column cannot be changed here, so untick it";
  return h(
    "div.line-of-fields",
    { id: `change ${nameOf(table)}.${name}` },
    checkedField(`New ${name}`, select(choosers, bound(change, "how", { after })), { error }),
    column && [
      change.how === "fixed" && valueField(`Value of ${name}`, column, change, { flaw, after }),
      change.how === "agent" && holdsNumbers(column) && boundFields(name, change, after),
      change.guard && guardField(column, change, flawOfValue, after),
    ],
  );
}

// writableColumns leaves out those that say which row it is, and whose.
function writableColumns({ table, choice }) {
  const { tenant_via: path, tenant_key: tenant } = choice.scoping ?? {};
  const owning = path ? path[0].column : tenant;
  const fixed = [choice.key, owning, choice.scope, choice.filters.map(({ column }) => column)].flat();
  return supportedColumns(table).filter((name) => !columnIn(table, name).generated && !fixed.includes(name));
}

function changeBox({ draw }, { changes }, name) {
  function onchange() {
    if (!changes.delete(name)) changes.set(name, newChange());
    draw();
  }
  return check(name, { checked: changes.has(name), "aria-label": `Change ${name}`, onchange });
}

function toolsOfTable(wizard, picked, flawOf) {
  const { table, choice } = picked;
  const writable = writableColumns(picked);
  const changed = [...choice.changes.keys()];
  const offered = new Set([...writable.filter((name) => name !== choice.version), ...changed]);
  const boxes = [...offered].map((name) => changeBox(wizard, choice, name));
  const versions = [["", "None: compare the whole row"], ...writable.filter((name) => !changed.includes(name))];
  const version = select(versions, bound(choice, "version", { after: wizard.draw }));
  const search = bound(choice, "hasSearch", { type: "checkbox", after: wizard.draw });
  return fieldset(
    nameOf(table),
    check("A search, to find and total rows without knowing a key", search),
    boxes.length > 0 && [
      h("span.muted.small", {}, "Columns that the agent may propose to change. With none, it only reads."),
      actions(boxes),
    ],
    changed.map((name) => changeRow(wizard, picked, name, flawOf)),
    changed.length > 0 &&
      h("div.line-of-fields", {}, field("Version column", version, "Apply refuses a row whose version has moved.")),
  );
}

function templateOptions(wizard) {
  const { state, listing, draw } = wizard;
  function radio(template) {
    function onchange() {
      useTemplate(wizard, template);
      draw();
    }
    return { name: "template", checked: state.template === (template?.id ?? ""), onchange };
  }
  const fitting = listing.templates.filter((template) => firstFit(wizard, template));
  const others = listing.templates.filter((template) => !fitting.includes(template));
  const scoped = chosen(wizard).find(({ choice }) => choice.scope && choice.scope === choice.templateScope);
  const lacking = (template) => h("li", {}, `${template.title} needs ${neededColumns(template).join(", ")}.`);
  return fieldset(
    "Template",
    h(
      "div.options",
      {},
      radioCard("None", "Only what you choose above.", radio(null)),
      fitting.map((template) => radioCard(template.title, template.summary, radio(template))),
    ),
    scoped && note(`In ${scoped.table.name}, ${scoped.choice.scope} must match ${scopeVariable(scoped.choice)}.`),
    others.length > 0 && folded(`${others.length} do not fit these tables`, h("ul.plain", {}, others.map(lacking))),
  );
}

export const modes = [
  ["shadow", "Shadow: record proposals, and never apply them"],
  ["review", "Review: apply what is approved"],
];

// writerFlaw takes the variables that are in use for something else.
export const writerFlaw = (taken) => (name) =>
  taken.includes(name) ? "that variable is in use; the writer needs its own" : variableFlaw(name);

function modeFields(wizard) {
  const { state, listing, draw } = wizard;
  const { reader, isNewWriter } = namesOf(wizard);
  const isSettled = listing.proposal_tools.length > 0;
  const change = button(`${words(modeOf(wizard))}: change…`, wizard.changeMode, { "aria-label": "Change the mode" });
  const hint = isSettled && "It is the same for all of the config's tools.";
  const error = modeOf(wizard) === "read_only" && "read only mode hides every proposal tool, so change it first";
  const mode = isSettled ? change : select(modes, bound(state, "mode", { after: draw }));
  const flawOf = writerFlaw([...usedVariables(listing), reader]);
  return [
    checkedField("Mode", mode, { hint, error }),
    modeOf(wizard) === "review" &&
      isNewWriter &&
      nameField(wizard, "Variable that holds the write URL", "writer", flawOf),
  ];
}

export function toolsStep(wizard) {
  const hint = `Tools get names such as ${namesOf(wizard).namespace}.find_orders.`;
  const namespace = nameField(wizard, "Namespace of the tools", "namespace", identifierFlaw, hint);
  const names = h("div.fields", {}, namespace, proposes(wizard) && modeFields(wizard));
  if (wizard.state.isWhole) {
    return [
      note("Each table gets a read and a search. To allow a change, add that table on its own afterwards."),
      names,
    ];
  }
  const build = (flawOf) => chosen(wizard).map((picked) => toolsOfTable(wizard, picked, flawOf));
  return [checkedByColumns(wizard, wizard.questions.changes, build), names, templateOptions(wizard)];
}
