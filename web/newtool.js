// The choices from which a new tool, or a new step of one, is made.
import { api } from "./api.js";
import { check, h, radioCard, select } from "./dom.js";
import { bound, checkedField } from "./form.js";
import { Place } from "./place.js";
import { fillPart, freeName, holdsAmounts, listOf, portable } from "./tool.js";

const kinds = {
  read: ["Read", "Shows one row."],
  update: ["Update", "Sets columns of a row."],
  difference: ["Add or subtract", "Moves a number by an amount, from whatever it is by then."],
  insert: ["Insert", "Makes a new row."],
  delete: ["Delete", "Removes a row."],
};

const verbs = { read: "inspect", update: "update", difference: "adjust", insert: "insert", delete: "delete" };

export const noChoices = () => ({ kind: "update", table: "", column: "", isSet: false, hasSteps: false });

const fullName = (found) => `${found.schema}.${found.name}`;
const chosenTable = (chosen, tables) => tables.find((found) => fullName(found) === chosen.table);
const amountsOf = (found) => listOf(found?.columns).flatMap(({ name }) => (holdsAmounts(found, name) ? [name] : []));

// missingChoices has what to say at each field that cannot stay as it is.
export function missingChoices(chosen, tables) {
  const found = chosenTable(chosen, tables);
  if (!found) return { table: "Choose a table." };
  if (chosen.kind !== "read" && !found.writable)
    return { table: "This can only be read: it is a view, or has no key." };
  if (chosen.kind !== "difference" || amountsOf(found).includes(chosen.column)) return {};
  return { column: amountsOf(found).length > 0 ? "Choose a column." : "This table has no column of amounts." };
}

// choiceFields calls `after` at each change. A step is never a read, and cannot have steps.
export function choiceFields(chosen, tables, { isStep, onlyReads, errors, after }) {
  const isOffered = (kind) => (kind === "read" ? !isStep : !onlyReads);
  function option(kind) {
    const [title, text] = kinds[kind];
    const attributes = bound(chosen, "kind", { after, name: "kind" });
    return radioCard(title, text, { ...attributes, value: kind, checked: chosen.kind === kind });
  }
  const picker = (key, label, choices) => {
    const control = select([["", "Choose one"], ...choices], bound(chosen, key, { after }));
    return checkedField(label, control, { error: errors[key] });
  };
  const tick = (key, label) => check(label, bound(chosen, key, { after, type: "checkbox" }));
  const amounts = chosen.kind === "difference" && picker("column", "Column", amountsOf(chosenTable(chosen, tables)));
  const options = h("div.kinds", {}, Object.keys(kinds).filter(isOffered).map(option));
  return [
    h("fieldset", {}, h("legend", {}, "What it does"), options),
    h("div.fields", {}, picker("table", "Table", tables.map(fullName)), amounts),
    chosen.kind !== "read" && tick("isSet", "A set of rows in one proposal"),
    chosen.kind !== "read" && !isStep && tick("hasSteps", "Further steps follow, and all commit together"),
  ];
}

// precedentsFor gives what a new part takes after: the config's tenant columns, and as a model a tool on its table.
async function precedentsFor(server, source, found) {
  const onSource = server.tools.filter((tool) => tool.source === source);
  const isOnIt = ({ schema, table }) => schema === found.schema && table === found.name;
  const onTable = onSource.filter(({ tables }) => tables.some(isOnIt));
  const closest = onTable.find(({ kind }) => kind === "proposal") ?? onTable[0];
  const { tool } = closest ? await api(`workflows/${closest.name}`) : {};
  return {
    neighbour: closest ?? onSource[0] ?? server.tools[0],
    model: tool?.steps?.find(({ target }) => isOnIt(target)) ?? tool,
    approval: tool?.approval,
    tenantKeys: server.tools.map(({ tenant_key: key }) => key).filter((key) => key !== "id"),
  };
}

function addPart(root, chosen, found, precedents) {
  const { steps } = root.value;
  const taken = steps.map(({ name }) => name);
  steps.push({ name: freeName(`${verbs[chosen.kind]}_${found.name}`, taken) });
  fillPart(root, root.at("steps", steps.length - 1), chosen, found, precedents);
}

// addStep takes after an earlier step on the table, since two steps must agree on how its rows are found.
export async function addStep(root, chosen, tables, server) {
  const found = chosenTable(chosen, tables);
  const earlier = root.value.steps.find(({ target }) => target?.schema === found.schema && target.table === found.name);
  const precedents = await precedentsFor(server, root.value.source, found);
  addPart(root, chosen, found, { ...precedents, model: earlier ?? precedents.model });
}

export async function newTool(source, chosen, tables, server) {
  const found = chosenTable(chosen, tables);
  const precedents = await precedentsFor(server, source, found);
  const { name: neighbourName, context } = precedents.neighbour;
  const [namespace] = neighbourName.split(".");
  const isRead = chosen.kind === "read";
  const taken = server.tools.map(({ name }) => name.slice(`${namespace}.`.length));
  const action = freeName(`${isRead ? "" : "propose_"}${verbs[chosen.kind]}_${portable(found.name)}`, taken);
  const tool = { name: `${namespace}.${action}`, kind: isRead ? "read" : "proposal", source };
  if (context) tool.context = context;
  const root = new Place({ draft: { tool } });
  for (const key of isRead ? [] : ["required_role", "quorum", "expires_after"]) {
    root.at("approval", key).put(precedents.approval?.[key]);
  }
  if (chosen.hasSteps && !isRead) {
    tool.steps = [];
    addPart(root, chosen, found, precedents);
    return tool;
  }
  fillPart(root, root, chosen, found, precedents);
  return tool;
}
