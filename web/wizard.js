// The wizard's choices for each table, and the specs that they become. The server checks every one of them again.
import { session } from "./api.js";
import { badge, button, check, field, fill, h, plural, problem, select, table, words } from "./dom.js";

const nameOf = (t) => `${t.schema}.${t.name}`;
const columnsOf = (t) => t.columns.map((column) => column.name);
const isSupported = (t, name) => !t.suggestions.unsupported_columns.includes(name);
const isFlagged = (t, name) => isSupported(t, name) && !t.suggestions.default_visible_columns.includes(name);
const snakeCase = (name) => name.replace(/([a-z0-9])([A-Z])/g, "$1_$2").toLowerCase();
const everyRow = "(none)";

// choiceFor starts from the server's suggestions. A column that the table's other tools hide starts hidden,
// any other flagged one starts undecided, and nothing starts writable.
function choiceFor(t, start) {
  const shown = new Map(t.suggestions.default_visible_columns.map((name) => [name, true]));
  for (const name of start.hidden_earlier) shown.set(name, false);
  const key = t.primary_key.length ? t.primary_key : columnsOf(t).filter((name) => name.toLowerCase() === "id");
  return { table: t, start, key, shown, tenant: start.tenant_column, version: start.version_column, scope: "", changes: new Map() };
}

const chosen = (state) => [...state.tables.values()];
const undecided = (c) => columnsOf(c.table).filter((name) => isFlagged(c.table, name) && !c.shown.has(name));
const visible = (c) => columnsOf(c.table).filter((name) => c.shown.get(name));
const proposes = (state) => chosen(state).some((c) => c.changes.size);

// missing says what keeps a step from being complete.
export function missing(state, step) {
  const first = (test, say) => chosen(state).filter(test).map(say)[0];
  return [
    () => !state.test?.inspection?.tables.length && "test a source to go on",
    () => (!state.tables.size && "choose a table") || first((c) => undecided(c).length, (c) => `allow or keep out ${undecided(c).join(", ")} in ${c.table.name}`) ||
      first((c) => !visible(c).length, (c) => `show a column of ${c.table.name}`) || first((c) => !c.key.length, (c) => `choose the key of ${c.table.name}`),
    () => first((c) => !c.tenant, (c) => `choose the tenant column of ${c.table.name}`),
    () => proposes(state) && state.has_proposal_tools && session.mode === "read_only" && "the config's read_only mode hides its other proposal tools, so change that in the file first, or remove the changes here",
  ][step]?.();
}

// bound is a control that keeps target[key] in step with itself.
const bound = (target, key, id, after, attributes) => ({ id, value: target[key], ...attributes, oninput: (event) => ((target[key] = event.target.value), after?.()) });

function columnChoices(c, redraw) {
  const t = c.table;
  const rows = t.columns.map(({ name, data_type, suggestions }) => {
    const id = `${nameOf(t)}.${name}`;
    const set = (value) => () => (c.shown.set(name, value), redraw());
    const radio = (label, value) => h("label.check", {}, h("input", { type: "radio", name: id, id: `${id}-${value}`, checked: c.shown.get(name) === value, "aria-label": `${label} ${name}`, onchange: set(value) }), h("span", {}, label));
    const inKey = h("input", { type: "checkbox", id: `${id}-key`, checked: c.key.includes(name), disabled: !isSupported(t, name), "aria-label": `${name} is part of the key`,
      onchange: () => ((c.key = c.key.includes(name) ? c.key.filter((other) => other !== name) : [...c.key, name]), redraw()) });
    const control = !isSupported(t, name) ? h("span.muted", {}, "Not supported") : isFlagged(t, name) ? h("div.actions", {}, radio("Keep out", false), radio("Allow", true))
      : check("Show", { id, checked: c.shown.get(name), "aria-label": `Show ${name}`, onchange: set(!c.shown.get(name)) });
    const flag = isFlagged(t, name) && badge("flagged", suggestions.sensitive ? "sensitive" : "large or binary");
    const earlier = c.start.hidden_earlier.includes(name) && badge("flagged", "hidden earlier");
    return [[h("code", {}, name), " ", flag, " ", earlier], h("span.muted", {}, data_type), inKey, control];
  });
  return h("div.stack", {}, h("h3", {}, nameOf(t)), table(["Column", "Type", "Key", "For the agent"], rows));
}

export function tablesStep(state, redraw) {
  const picker = h("div.picker");
  function drawPicker() {
    const found = state.test.inspection.tables.filter((t) => nameOf(t).toLowerCase().includes((state.find ?? "").toLowerCase()));
    const toggle = (t) => () => (state.tables.delete(nameOf(t)) || state.tables.set(nameOf(t), choiceFor(t, state.test.starts[nameOf(t)])), redraw());
    fill(picker, found.slice(0, 60).map((t) => check(`${nameOf(t)}${t.type === "view" ? " (view)" : ""}`, { id: `table-${nameOf(t)}`, checked: state.tables.has(nameOf(t)), onchange: toggle(t) })),
      found.length > 60 && h("span.muted", {}, `and ${found.length - 60} more: search to find them`), !found.length && h("span.muted", {}, "No table has that in its name."));
  }
  drawPicker();
  return h("div.stack", {}, h("p.muted", {}, "Choose only what the agent needs. Each flagged column takes a decision of its own."),
    field(`Search ${plural(state.test.inspection.tables.length, "table")}`, h("input", bound(state, "find", "find", drawPicker, { type: "search" }))), picker, chosen(state).map((c) => columnChoices(c, redraw)));
}

export function bindStep(state, redraw) {
  return h("div.stack", {}, h("p.muted", {}, "These values come from the MCP server's environment, and never from the model. Every read and write is held to them."),
    h("div.fields", {}, field("Variable that holds the tenant", h("input", bound(state, "tenantEnv", "tenant-env"))), field("Variable that holds the principal", h("input", bound(state, "principalEnv", "principal-env")))),
    chosen(state).map((c) => {
      const columns = columnsOf(c.table).filter((name) => isSupported(c.table, name));
      return h("fieldset", {}, h("legend", {}, nameOf(c.table)),
        h("div.fields", {}, field("Tenant column", select([["", "Choose…"], ...columns, [everyRow, "None: a single tenant"]], bound(c, "tenant", `tenant-${nameOf(c.table)}`, redraw))),
          field("A further column that must match (optional)", select([["", "None"], ...columns.filter((name) => name !== c.tenant)], bound(c, "scope", `scope-${nameOf(c.table)}`, redraw)),
            c.scope && `Its value comes from SYNAPSOR_${snakeCase(c.scope).toUpperCase()}.`)),
        c.start.why_no_tenant && problem({ message: c.start.why_no_tenant }, "warn"),
        c.tenant === everyRow && problem({ message: `The agent can reach every row of ${c.table.name}` }, "warn"));
    }));
}

const needs = ({ spec }) => [...Object.keys(spec.patch ?? {}), ...Object.keys(spec.scope ?? {})];
const fits = (template, c) => needs(template).every((name) => columnsOf(c.table).includes(name));

// useTemplate starts the tools over from a template. It leaves the choice of columns alone.
function useTemplate(state, template) {
  const { spec } = template;
  Object.assign(state, { template: template.id, namespace: spec.namespace });
  const first = chosen(state).find((c) => fits(template, c));
  for (const c of chosen(state)) Object.assign(c, { changes: new Map(), toolName: undefined });
  Object.assign(first, { scope: Object.keys(spec.scope ?? {}).find((name) => name !== first.tenant) ?? first.scope, toolName: spec.proposal_tool_name?.split(".")[1] });
  for (const [name, binding] of Object.entries(spec.patch ?? {})) {
    const { minimum = "", maximum = "" } = spec.numeric_bounds?.[name] ?? {};
    first.changes.set(name, { how: binding.from_arg ? "agent" : "fixed", argument: binding.from_arg, value: String(binding.fixed ?? ""), minimum, maximum, guard: spec.transition_guards?.[name] });
  }
}

function changeChoices(c, redraw) {
  const t = c.table;
  const open = t.columns.filter(({ name, generated }) => !generated && isSupported(t, name) && ![...c.key, c.tenant, c.scope].includes(name));
  const rows = [...c.changes].map(([name, change]) => {
    const id = `${nameOf(t)}.${name}`;
    const input = (key, label, attributes) => h("input", bound(change, key, `${id}-${key}`, null, { "aria-label": `${label} of ${name}`, placeholder: label, ...attributes }));
    const isNumber = /^(\w*int(eger)?|numeric|decimal|real|float|double)\b/i.test(t.columns.find((column) => column.name === name).data_type);
    return [h("code", {}, name), select([["agent", "The agent chooses"], ["fixed", "A fixed value"]], bound(change, "how", `${id}-how`, redraw, { "aria-label": `Who chooses ${name}` })),
      [change.how === "fixed" ? input("value", "Value") : isNumber && h("div.actions.pair", {}, input("minimum", "Minimum", { type: "number", step: "any" }), input("maximum", "Maximum", { type: "number", step: "any" })),
        change.guard && h("span.muted.small", {}, Object.entries(change.guard.allowed).map(([from, to]) => `${from} → ${to.join(" or ")}`).join("; "))],
      button("Remove", () => (c.changes.delete(name), redraw()), { class: "quiet", "aria-label": `Remove ${name}` })];
  });
  const column = select([["", "Choose a column…"], ...open.map(({ name }) => name).filter((name) => !c.changes.has(name) && name !== c.version)], { id: `add-${nameOf(t)}` });
  const addChange = () => column.value && (c.changes.set(column.value, { how: "agent", value: "", minimum: "", maximum: "" }), redraw());
  return h("fieldset", {}, h("legend", {}, nameOf(t)), rows.length ? table(["Column", "New value", "Limits or value", "Remove"], rows) : h("p.muted", {}, "Read-only."),
    h("div.fields", {}, h("div.actions.pair.adder", {}, field("Let the agent propose a change to", column), button("Add", addChange, { id: `add-button-${nameOf(t)}` })),
      rows.length > 0 && field("Version column", select([["", "None: compare the whole row"], ...open.map((column) => column.name)], bound(c, "version", `version-${nameOf(t)}`, redraw)))));
}

export function templateStep(state, redraw) {
  const option = (template) => {
    const usable = chosen(state).some((c) => fits(template, c));
    return h("label.option", {}, h("input", { type: "radio", name: "template", id: template.id, checked: state.template === template.id, disabled: !usable, onchange: () => (useTemplate(state, template), redraw()) }),
      h("span", {}, h("strong", {}, template.title), h("small", {}, usable ? template.summary : `Needs a table with ${needs(template).join(", ")}.`)));
  };
  const group = (legend, mode) => h("fieldset", {}, h("legend", {}, legend), h("div.options", {}, state.templates.filter(({ spec }) => spec.mode === mode).map(option)));
  return h("div.stack", {}, h("p.muted", {}, "Start read-only unless you mean to allow a change. A template only fills in what follows it."),
    group("Read-only templates", "read_only"), group("Templates with a proposal", "review"), chosen(state).map((c) => changeChoices(c, redraw)),
    h("div.fields", {}, field("Namespace of the tools", h("input", bound(state, "namespace", "namespace"))),
      proposes(state) && field("Mode", select([["shadow", "Shadow: record, and never apply"], ["review", "Review: apply what a person approves"]], bound(state, "mode", "mode", redraw, { disabled: state.has_proposal_tools })),
        state.has_proposal_tools && `The config's other proposal tools are in ${words(session.mode)} mode.`),
      proposes(state) && state.mode === "review" && field("Variable that holds the write URL", h("input", bound(state, "writeEnv", "write-env")))));
}

// exactNumber goes into JSON as it was typed. The server refuses text that is no JSON number.
const exactNumber = (text) => (String(Number(text)) === text ? Number(text) : /^-?(0|[1-9]\d*)(\.\d+)?$/.test(text) && JSON.rawJSON ? JSON.rawJSON(text) : text);

// A number that JavaScript would change stays text, which the column's type reads exactly.
const typed = (text) => (["null", "true", "false"].includes(text) || (text !== "" && String(Number(text)) === text && Number.isFinite(Number(text))) ? JSON.parse(text) : text);

// revealed names the columns that were hidden earlier, and that the person has now chosen to show.
export const revealed = (state) => chosen(state).flatMap((c) =>
  c.start.hidden_earlier.filter((name) => c.shown.get(name)).map((name) => `${nameOf(c.table)}.${name}`));

export const specsOf = (state) => chosen(state).map((c) => {
  const spec = { engine: state.test.inspection.engine, mode: "read_only", read_url_env: state.variable, schema: c.table.schema, table: c.table.name, primary_key: c.key,
    namespace: state.namespace, visible_columns: visible(c), trusted_context: { tenant_id_env: state.tenantEnv, principal_env: state.principalEnv },
    ...(c.tenant === everyRow ? { single_tenant_dev: true } : { tenant_key: c.tenant }), ...(c.scope && { scope: { [c.scope]: snakeCase(c.scope) } }) };
  if (!c.changes.size) return spec;
  const each = (value) => Object.fromEntries([...c.changes].map(([name, change]) => [name, value(name, change)]).filter((entry) => entry[1]));
  const limits = (change) => Object.fromEntries(["minimum", "maximum"].filter((key) => change[key] !== "").map((key) => [key, exactNumber(change[key])]));
  return { ...spec, mode: state.mode, conflict_column: c.version || undefined, write_url_env: state.mode === "review" ? state.writeEnv : undefined,
    proposal_tool_name: c.toolName && `${state.namespace}.${c.toolName}`, transition_guards: each((_, change) => change.guard),
    patch: each((name, change) => (change.how === "fixed" ? { fixed: typed(change.value) } : { from_arg: change.argument ?? `new_${snakeCase(name)}` })),
    numeric_bounds: each((_, change) => change.how === "agent" && Object.keys(limits(change)).length && limits(change)) };
});
