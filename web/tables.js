// The wizard's step that chooses tables: some, column by column, or all that can be scoped.
import { choiceFor, chosen, columnsOf, isFlagged, isShown, isSupported, missingColumns } from "./choices.js";
import { nameOf, planRequest } from "./choices.js";
import { actions, badge, button, check, code, field, fieldset, folded, h } from "./dom.js";
import { note, plural, problem, radioCard, select, sentence, table, warning } from "./dom.js";
import { bound, checkedField, confirmed } from "./form.js";

// withoutFlags drops the advice of an error that is meant for the command line.
export function withoutFlags({ message, next = "" }) {
  const sentences = next.split(/(?<=\.) /).filter((text) => !/--\w|`countersign /.test(text));
  return { message, next: sentences.join(" ") };
}

// Some tables

function keyBox({ table: found, choice }, name, draw) {
  const isInKey = choice.key.includes(name);
  function onchange() {
    choice.key = isInKey ? choice.key.filter((other) => other !== name) : [...choice.key, name];
    draw();
  }
  const disabled = !isSupported(found, name);
  return h("input", { type: "checkbox", checked: isInKey, disabled, "aria-label": `${name} is in the key`, onchange });
}

// A flagged column gets two radio buttons, so that it can start undecided.
function visibilityControl(picked, name, draw) {
  if (!isSupported(picked.table, name)) return h("span.muted", {}, "Not supported");
  const shown = isShown(picked, name);
  const setTo = (value) => () => {
    picked.choice.decided.set(name, value);
    draw();
  };
  if (!isFlagged(picked.table, name)) {
    return check("Show", { checked: shown, "aria-label": `Show ${name}`, onchange: setTo(!shown) });
  }
  const radio = (label, value) =>
    check(label, {
      type: "radio",
      name: `${nameOf(picked.table)}.${name}`,
      checked: shown === value,
      "aria-label": `${label} ${name}`,
      onchange: setTo(value),
    });
  return actions(radio("Keep out", false), radio("Allow", true));
}

function columnLabel({ table: found, start }, { name, suggestions, data_type }) {
  const flag = isFlagged(found, name) && badge("flagged", suggestions.sensitive ? "sensitive" : "large or binary");
  const earlier = start.hidden_earlier.includes(name) && badge("flagged", "hidden earlier");
  return [code(name), " ", h("span.muted.small", {}, data_type), " ", flag, " ", earlier];
}

function columnChoices(picked, draw) {
  const name = nameOf(picked.table);
  const rows = picked.table.columns.map((column) => [
    columnLabel(picked, column),
    keyBox(picked, column.name, draw),
    visibilityControl(picked, column.name, draw),
  ]);
  const columns = fieldset(name, table(["Column", "Key", "For the agent"], rows));
  return h("div.column-choices", { id: `columns of ${name}` }, columns);
}

function tableBox({ state, test, draw }, found) {
  const name = nameOf(found);
  function onchange() {
    if (!state.tables.delete(name)) state.tables.set(name, choiceFor(test.starts[name]));
    draw();
  }
  const label = [name, found.type === "view" && " (view)", test.starts[name].has_tools && [" ", badge("has_tools")]];
  return h("div", { id: `table ${name}` }, check(label, { checked: state.tables.has(name), onchange }));
}

const includesText = (text, wanted) => text.toLowerCase().includes(wanted.trim().toLowerCase());

function someTables(wizard) {
  const mostListed = 60;
  const { state, test, draw } = wizard;
  const { tables } = test.inspection;
  const matches = tables.filter((found) => includesText(nameOf(found), state.find));
  const unlisted = matches.length - mostListed;
  const unseen = [...state.tables.keys()].filter((name) => !Object.hasOwn(test.starts, name));
  const search = h("input", bound(state, "find", { type: "search", after: draw }));
  const hint = !test.inspects_only && "For a table that this user cannot see yet, test an administrator's variable.";
  return [
    field(`Search ${plural(tables.length, "table")}`, search, hint),
    h(
      "div.picker",
      {},
      matches.slice(0, mostListed).map((found) => tableBox(wizard, found)),
      unlisted > 0 && h("span.muted", {}, `and ${unlisted} more: search to find them`),
      matches.length === 0 && h("span.muted", {}, "No table has that in its name."),
    ),
    unseen.length > 0 && warning(`${state.variable} cannot see ${unseen.join(", ")}, so this import leaves that out`),
    chosen(wizard).map((picked) => columnChoices(picked, draw)),
  ];
}

// The whole database

function tenancyFields({ state: { database }, test, listing, draw }) {
  const { tables } = test.inspection;
  const tenancies = [
    ["", listing.has_tenant ? "As in the config's other tools" : "Choose…"],
    ["table", "The rows of one table"],
    ["column", "The values of a column"],
    ["none", "There are no tenants"],
  ];
  const picker = (label, key, names) => {
    const control = select([["", "Choose…"], ...names], bound(database, key, { id: key, after: draw }));
    return checkedField(label, control);
  };
  const columns = () => [...new Set(tables.flatMap(columnsOf))].sort();
  const keyed = () => tables.filter((found) => test.starts[nameOf(found)].key.length === 1).map(nameOf);
  return h(
    "div.fields",
    {},
    field("Who are the tenants?", select(tenancies, bound(database, "tenancy", { after: draw }))),
    database.tenancy === "table" && picker("Table of tenants", "tenantTable", keyed()),
    database.tenancy === "column" && picker("Tenant column", "tenantKey", columns()),
  );
}

function isTenantChosen({ state: { database }, listing }) {
  const answers = { "": listing.has_tenant, table: database.tenantTable, column: database.tenantKey, none: true };
  return Boolean(answers[database.tenancy]);
}

function decisionList({ state: { database }, draw }) {
  const entry = (decision) => {
    function undo() {
      database.decisions = database.decisions.filter((other) => other !== decision);
      draw();
    }
    return h(
      "li",
      {},
      decision.label,
      button("Undo", undo, { class: "quiet", "aria-label": `Undo: ${decision.label}` }),
    );
  };
  const { length } = database.decisions;
  return length > 0 && fieldset(`Your decisions (${length})`, h("ul.decided", {}, database.decisions.map(entry)));
}

function decide({ state: { database }, draw }, decisions) {
  const isNew = ({ label }) => !database.decisions.some((made) => made.label === label);
  database.decisions.push(...decisions.filter(isNew));
  draw();
}

const statusWords = { added: "gets tools", kept: "has tools", left_out: "left out" };

function plannedRow(wizard, planned) {
  const isLeftOut = planned.status === "left_out";
  const offer = (decision) => button(decision.label, () => decide(wizard, [decision]));
  const offers = planned.options.length > 0 && actions(planned.options.map(offer));
  const withheld = planned.withheld_columns?.join(", ");
  return h(
    "li",
    { id: `planned ${planned.schema}.${planned.table}` },
    h(
      "div",
      {},
      h("strong", {}, planned.name),
      planned.is_view ? " (view) " : " ",
      badge(planned.status, statusWords[planned.status]),
    ),
    h(
      "div.about",
      {},
      isLeftOut
        ? h("span", {}, sentence(planned.reason))
        : h("span", {}, planned.tenant_key && "By ", code(planned.scope.replaceAll(" > ", " → "))),
      withheld && h("span.muted.small", {}, `Kept from the agent: ${withheld}`),
      isLeftOut ? offers : offers && folded("Change", offers),
    ),
  );
}

function pager({ state: { database }, draw }, { first, shown, total }) {
  const turn = (label, by, disabled) => {
    function onclick() {
      database.page += by;
      draw();
    }
    return button(label, onclick, { disabled });
  };
  const place = h("span.muted", {}, `${first + 1} to ${first + shown} of ${total}`);
  return actions(turn("Previous", -1, first === 0), turn("Next", 1, first + shown === total), place);
}

// shareAllButton leaves views alone: they have no foreign keys, so nothing shows whose rows they hold.
function shareAllButton(wizard, listed) {
  const shares = listed
    .filter(({ is_view }) => !is_view)
    .flatMap(({ options }) => options.filter(({ kind }) => kind === "share"));
  async function share() {
    const names = shares.map(({ value }) => value).join(", ");
    const text = `No foreign key leads from these to a tenant, but they may still hold a tenant's data: ${names}.`;
    if (await confirmed("Let every tenant read all of these?", text, "Share them")) decide(wizard, shares);
  }
  return shares.length > 1 && h("p", {}, button(`Share the ${shares.length} tables that lead to no tenant…`, share));
}

function planList(wizard, plan) {
  const pageSize = 25;
  const { database } = wizard.state;
  const having = (status) => plan.filter((planned) => planned.status === status);
  const counted = Object.entries(statusWords).map(([status, text]) => [status, `${text}: ${having(status).length}`]);
  const isWanted = ({ name, status }) => includesText(name, database.find) && ["", status].includes(database.only);
  const matches = plan.filter(isWanted).sort((a, b) => a.name.localeCompare(b.name, "en"));
  database.page = Math.max(Math.min(database.page, Math.ceil(matches.length / pageSize) - 1), 0);
  const first = database.page * pageSize;
  const rows = matches.slice(first, first + pageSize).map((planned) => plannedRow(wizard, planned));
  function after() {
    database.page = 0;
    wizard.draw();
  }
  const outcome =
    `New tools for ${having("added").length} of ${plural(plan.length, "table")}; ` +
    `${having("kept").length} with tools already, and ${having("left_out").length} left out.`;
  return [
    h("div.notice.info", { role: "status" }, h("strong", {}, outcome), h("span", {}, scopeMeaning)),
    h(
      "div.fields",
      { id: "plan-filters" },
      field("Search the tables", h("input", bound(database, "find", { type: "search", after }))),
      field("Show", select([["", "all tables"], ...counted], bound(database, "only", { after }))),
    ),
    rows.length > 0 ? h("ul.plan", { "aria-label": "Tables" }, rows) : note("No table matches."),
    matches.length > pageSize && pager(wizard, { first, shown: rows.length, total: matches.length }),
    database.only === "left_out" && shareAllButton(wizard, matches),
  ];
}

const scopeMeaning = "A table's scope leads, through its parents, to the column that must equal the session's tenant.";

function wholeDatabase(wizard) {
  if (!isTenantChosen(wizard)) return tenancyFields(wizard);
  const { plan } = wizard.questions;
  const { result, earlier, error } = plan.about(planRequest(wizard));
  function tryAgain() {
    plan.forget();
    wizard.draw();
  }
  return [
    tenancyFields(wizard),
    wizard.state.database.tenancy === "none" && warning("the agent can reach every row of every table"),
    h("div.stack", { id: "plan" }, (result ?? earlier) && planList(wizard, result ?? earlier)),
    error && problem(withoutFlags(error)),
    error && actions(button("Try again", tryAgain)),
    decisionList(wizard),
    plan.progress("Working out each table's scope"),
  ];
}

export function missingTables(wizard) {
  if (!wizard.state.isWhole) return missingColumns(wizard);
  if (!isTenantChosen(wizard)) return "say who the tenants are";
  const { result, error } = wizard.questions.plan.about(planRequest(wizard));
  if (error) return "change the choice that was refused, or try again";
  return !result || result.some(({ status }) => status === "added") ? "" : "no table would get new tools";
}

export function tablesStep(wizard) {
  const { state, draw } = wizard;
  function extent(isWhole) {
    function onchange() {
      state.isWhole = isWhole;
      draw();
    }
    return { name: "extent", checked: state.isWhole === isWhole, onchange };
  }
  return [
    h(
      "div.options.two",
      {},
      radioCard("Some tables", "Choose their columns, and what the agent may propose.", extent(false)),
      radioCard("The whole database", "A read and a search for every table that can be scoped.", extent(true)),
    ),
    state.isWhole
      ? h("div.stack", { id: "whole" }, wholeDatabase(wizard))
      : h("div.stack", { id: "some" }, someTables(wizard)),
  ];
}
