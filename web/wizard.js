// The wizard's three middle steps, whose controls edit the choices of choices.js.
import { session } from "./api.js";
import { choiceFor, chosen, columnsOf, everyRow, firstFit, isFlagged, isSupported } from "./choices.js";
import { nameOf, neededColumns, proposes, snakeCase, useTemplate } from "./choices.js";
import { actions, badge, button, check, code, field, fieldset, fill, h } from "./dom.js";
import { note, plural, select, table, warning, words } from "./dom.js";
import { bound } from "./form.js";

const columnID = (choice, name) => `${nameOf(choice.table)}.${name}`;

// Tables

function keyBox(choice, name, redraw) {
  const isInKey = choice.key.includes(name);
  function onchange() {
    choice.key = isInKey ? choice.key.filter((other) => other !== name) : [...choice.key, name];
    redraw();
  }
  return h("input", {
    type: "checkbox",
    id: `${columnID(choice, name)}-key`,
    checked: isInKey,
    disabled: !isSupported(choice.table, name),
    "aria-label": `${name} is part of the key`,
    onchange,
  });
}

// A flagged column gets two radio buttons, so that it can start undecided.
function visibilityControl(choice, name, redraw) {
  if (!isSupported(choice.table, name)) return h("span.muted", {}, "Not supported");
  const id = columnID(choice, name);
  const isShown = choice.shown.get(name);
  const setTo = (value) => () => {
    choice.shown.set(name, value);
    redraw();
  };
  if (!isFlagged(choice.table, name)) {
    return check("Show", { id, checked: isShown, "aria-label": `Show ${name}`, onchange: setTo(!isShown) });
  }
  const radio = (label, value) =>
    check(label, {
      type: "radio",
      name: id,
      id: `${id}-${value}`,
      checked: isShown === value,
      "aria-label": `${label} ${name}`,
      onchange: setTo(value),
    });
  return actions(radio("Keep out", false), radio("Allow", true));
}

function columnLabel(choice, { name, suggestions }) {
  const reason = suggestions.sensitive ? "sensitive" : "large or binary";
  const flag = isFlagged(choice.table, name) && badge("flagged", reason);
  const earlier = choice.start.hidden_earlier.includes(name) && badge("flagged", "hidden earlier");
  return [code(name), " ", flag, " ", earlier];
}

function columnChoices(choice, redraw) {
  const rows = choice.table.columns.map((column) => [
    columnLabel(choice, column),
    h("span.muted", {}, column.data_type),
    keyBox(choice, column.name, redraw),
    visibilityControl(choice, column.name, redraw),
  ]);
  const headings = ["Column", "Type", "Key", "For the agent"];
  return h("div.stack", {}, h("h3", {}, nameOf(choice.table)), table(headings, rows));
}

function tableBox(state, found, redraw) {
  const name = nameOf(found);
  function onchange() {
    if (state.tables.has(name)) state.tables.delete(name);
    else state.tables.set(name, choiceFor(found, state.test.starts[name]));
    redraw();
  }
  const label = found.type === "view" ? `${name} (view)` : name;
  return check(label, { id: `table-${name}`, checked: state.tables.has(name), onchange });
}

export function tablesStep(state, redraw) {
  const mostListed = 60;
  const { tables } = state.test.inspection;
  const picker = h("div.picker");
  function drawPicker() {
    const wanted = (state.find ?? "").toLowerCase();
    const matches = tables.filter((found) => nameOf(found).toLowerCase().includes(wanted));
    const unlisted = matches.length - mostListed;
    fill(
      picker,
      matches.slice(0, mostListed).map((found) => tableBox(state, found, redraw)),
      unlisted > 0 && h("span.muted", {}, `and ${unlisted} more: search to find them`),
      matches.length === 0 && h("span.muted", {}, "No table has that in its name."),
    );
  }
  drawPicker();
  const search = h("input", bound(state, "find", { id: "find", type: "search", after: drawPicker }));
  return h(
    "div.stack",
    {},
    note("Choose only what the agent needs. Each flagged column takes a decision of its own."),
    field(`Search ${plural(tables.length, "table")}`, search),
    picker,
    chosen(state).map((choice) => columnChoices(choice, redraw)),
  );
}

// Trusted values

function scopeChoices(choice, redraw) {
  const name = nameOf(choice.table);
  const columns = columnsOf(choice.table).filter((column) => isSupported(choice.table, column));
  const tenant = select(
    [["", "Choose…"], ...columns, [everyRow, "None: a single tenant"]],
    bound(choice, "tenant", { id: `tenant-${name}`, after: redraw }),
  );
  const further = select(
    [["", "None"], ...columns.filter((column) => column !== choice.tenant)],
    bound(choice, "scope", { id: `scope-${name}`, after: redraw }),
  );
  const origin = choice.scope && `Its value comes from SYNAPSOR_${snakeCase(choice.scope).toUpperCase()}.`;
  return fieldset(
    name,
    h(
      "div.fields",
      {},
      field("Tenant column", tenant),
      field("A further column that must match (optional)", further, origin),
    ),
    choice.start.why_no_tenant && warning(choice.start.why_no_tenant),
    choice.tenant === everyRow && warning(`The agent can reach every row of ${choice.table.name}`),
  );
}

export function bindStep(state, redraw) {
  return h(
    "div.stack",
    {},
    note(
      "These values come from the MCP server's environment, and never from the model. " +
        "Every read and write is held to them.",
    ),
    h(
      "div.fields",
      {},
      field("Variable that holds the tenant", h("input", bound(state, "tenantEnv", { id: "tenant-env" }))),
      field("Variable that holds the principal", h("input", bound(state, "principalEnv", { id: "principal-env" }))),
    ),
    chosen(state).map((choice) => scopeChoices(choice, redraw)),
  );
}

// Template

function holdsNumbers(choice, name) {
  const column = choice.table.columns.find((other) => other.name === name);
  return /^(\w*int(eger)?|numeric|decimal|real|float|double)\b/i.test(column.data_type);
}

function valueInputs(choice, name, change) {
  function input(key, label, attributes) {
    const naming = { id: `${columnID(choice, name)}-${key}`, "aria-label": `${label} of ${name}`, placeholder: label };
    return h("input", bound(change, key, { ...naming, ...attributes }));
  }
  if (change.how === "fixed") return input("value", "Value");
  if (!holdsNumbers(choice, name)) return null;
  const number = { type: "number", step: "any" };
  return h("div.actions.pair", {}, input("minimum", "Minimum", number), input("maximum", "Maximum", number));
}

function transitions(guard) {
  const moves = Object.entries(guard.allowed).map(([from, to]) => `${from} → ${to.join(" or ")}`);
  return h("span.muted.small", {}, moves.join("; "));
}

const choosers = [
  ["agent", "The agent chooses"],
  ["fixed", "A fixed value"],
];

function changeRow(choice, name, redraw) {
  const change = choice.changes.get(name);
  const who = { id: `${columnID(choice, name)}-how`, "aria-label": `Who chooses ${name}`, after: redraw };
  function remove() {
    choice.changes.delete(name);
    redraw();
  }
  return [
    code(name),
    select(choosers, bound(change, "how", who)),
    [valueInputs(choice, name, change), change.guard && transitions(change.guard)],
    button("Remove", remove, { class: "quiet", "aria-label": `Remove ${name}` }),
  ];
}

function writableColumns(choice) {
  const identifying = [...choice.key, choice.tenant, choice.scope];
  const stored = choice.table.columns.filter((column) => !column.generated).map((column) => column.name);
  return stored.filter((name) => isSupported(choice.table, name) && !identifying.includes(name));
}

function changeAdder(choice, redraw) {
  const free = writableColumns(choice).filter((name) => !choice.changes.has(name) && name !== choice.version);
  const column = select([["", "Choose a column…"], ...free], { id: `add-${nameOf(choice.table)}` });
  function add() {
    if (!column.value) return;
    choice.changes.set(column.value, { how: "agent", value: "", minimum: "", maximum: "" });
    redraw();
  }
  const addButton = button("Add", add, { id: `add-button-${nameOf(choice.table)}` });
  return h("div.actions.pair.adder", {}, field("Let the agent propose a change to", column), addButton);
}

function versionField(choice, redraw) {
  const columns = [["", "None: compare the whole row"], ...writableColumns(choice)];
  const attributes = bound(choice, "version", { id: `version-${nameOf(choice.table)}`, after: redraw });
  return field("Version column", select(columns, attributes));
}

function changeChoices(choice, redraw) {
  const rows = [...choice.changes.keys()].map((name) => changeRow(choice, name, redraw));
  const hasChanges = rows.length > 0;
  return fieldset(
    nameOf(choice.table),
    hasChanges ? table(["Column", "New value", "Limits or value", "Remove"], rows) : note("Read-only."),
    h("div.fields", {}, changeAdder(choice, redraw), hasChanges && versionField(choice, redraw)),
  );
}

function templateOption(state, template, redraw) {
  const isUsable = Boolean(firstFit(state, template));
  function onchange() {
    useTemplate(state, template);
    redraw();
  }
  const radio = h("input", {
    type: "radio",
    name: "template",
    id: template.id,
    checked: state.template === template.id,
    disabled: !isUsable,
    onchange,
  });
  const about = isUsable ? template.summary : `Needs a table with ${neededColumns(template).join(", ")}.`;
  return h("label.option", {}, radio, h("span", {}, h("strong", {}, template.title), h("small", {}, about)));
}

function templateOptions(state, mode, redraw) {
  const templates = state.templates.filter(({ spec }) => spec.mode === mode);
  const options = templates.map((template) => templateOption(state, template, redraw));
  return h("div.options", {}, options);
}

const modes = [
  ["shadow", "Shadow: record, and never apply"],
  ["review", "Review: apply what a person approves"],
];

function modeFields(state, redraw) {
  const isSettled = state.has_proposal_tools;
  const mode = select(modes, bound(state, "mode", { id: "mode", disabled: isSettled, after: redraw }));
  const writeVariable = h("input", bound(state, "writeEnv", { id: "write-env" }));
  return [
    field("Mode", mode, isSettled && `The config's other proposal tools are in ${words(session.mode)} mode.`),
    state.mode === "review" && field("Variable that holds the write URL", writeVariable),
  ];
}

export function templateStep(state, redraw) {
  const namespace = field("Namespace of the tools", h("input", bound(state, "namespace", { id: "namespace" })));
  return h(
    "div.stack",
    {},
    note("Start read-only unless you mean to allow a change. A template only fills in what follows it."),
    fieldset("Read-only templates", templateOptions(state, "read_only", redraw)),
    fieldset("Templates with a proposal", templateOptions(state, "review", redraw)),
    chosen(state).map((choice) => changeChoices(choice, redraw)),
    h("div.fields", {}, namespace, proposes(state) && modeFields(state, redraw)),
  );
}
