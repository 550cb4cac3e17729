// The playground: a tool is called as the agent would call it, and its answer and records are shown.
import { api, session } from "./api.js";
import { wholeChange } from "./change.js";
import { actions, card, copyable, empty, field, fieldset, fill, folded, h } from "./dom.js";
import { link, note, pageLink, problem, select } from "./dom.js";
import { evidenceCard, reviewURL, rowTable, stateBadge } from "./proposal.js";

function argumentControl(name, schema, required) {
  if (schema.type === "array") return h("textarea.code", { name: `list:${name}`, required, rows: 3 });
  const attributes = { name: `argument:${name}`, required };
  if (schema.enum) return select(["", ...schema.enum.map(String)], attributes);
  if (schema.type === "boolean") return select(["", "true", "false"], attributes);
  return h("input", { ...attributes, autocomplete: "off", inputmode: schema.type === "number" ? "decimal" : null });
}

function listHint({ properties, enum: choices = ["…"] } = {}) {
  const item = properties ? Object.fromEntries(Object.keys(properties).map((name) => [name, "…"])) : choices[0];
  return `A JSON list, such as ${JSON.stringify([item])}.`;
}

function argumentHint({ type, items, description, minimum, maximum }) {
  const parts = [
    description,
    type === "array" && listHint(items),
    minimum != null && `At least ${minimum}.`,
    maximum != null && `At most ${maximum}.`,
  ];
  return parts.filter(Boolean).join(" ");
}

function argumentFields({ properties, required = [] }) {
  const requiredFirst = new Set([...required, ...Object.keys(properties)]);
  return [...requiredFirst].map((name) => {
    const schema = properties[name];
    return field(name, argumentControl(name, schema, required.includes(name)), argumentHint(schema));
  });
}

function trustedField([name, value]) {
  return field(name, h("input", { name: `trusted:${name}`, required: true, value }));
}

function toolInputs(tool) {
  const fromTheModel = argumentFields(tool.inputSchema);
  const caution = `This makes a real proposal as ${session.actor}, so someone else must approve it.`;
  return [
    note(tool.description),
    fromTheModel.length > 0 && fieldset("From the model", fromTheModel),
    fieldset("Trusted values", Object.entries(tool.trusted).map(trustedField)),
    !tool.annotations.readOnlyHint && h("p.muted.small", {}, caution),
  ];
}

// valuesUnder picks the filled fields whose names have the prefix.
// Every value goes as text, which the server converts only where nothing is lost.
function valuesUnder(prefix, values) {
  const filled = Object.entries(values).filter(([name, value]) => name.startsWith(prefix) && value !== "");
  return Object.fromEntries(filled.map(([name, value]) => [name.slice(prefix.length), value]));
}

function modelsView({ isError, structuredContent: payload }) {
  if (isError) return problem({ message: payload.message, next: `\`${payload.code}\`` });
  if (payload.data) return rowTable(payload.data);
  return h("pre", {}, JSON.stringify(payload, null, 2));
}

function reviewersView(proposal, view) {
  return [
    h("p", {}, h("strong", {}, view.title), " ", stateBadge(proposal)),
    wholeChange(view),
    actions(link("Open in review", reviewURL(proposal.proposal_id)), h("span.muted", {}, "The database is unchanged.")),
  ];
}

function outcome({ envelope, evidence, evidence_tables, proposal, view }) {
  return [
    card("What the model gets", modelsView(envelope.result)),
    proposal && card("Proposal, as a reviewer sees it", reviewersView(proposal, view)),
    evidence && evidenceCard(evidence, evidence_tables),
    card("", folded("Raw JSON-RPC envelope", copyable("the envelope", JSON.stringify(envelope, null, 2)))),
  ];
}

function nothingRun() {
  const text = "Fill in the arguments and run the tool, to see its result and the evidence that it leaves.";
  return card("", empty("Nothing has run yet", text));
}

export async function playground(page) {
  const { tools } = await api("tools");
  if (tools.length === 0) {
    const text = "Connect a database and import a table first.";
    fill(page, empty("No tools to try", text, pageLink("Connect a source", "sources")));
    return;
  }
  const names = tools.map((tool) => tool.name);
  const picker = select(names, { onchange: showTool });
  const inputs = h("div.stack");
  const result = h("div.stack", { "aria-live": "polite" });
  const entered = {}; // kept when the tool changes

  function showTool() {
    fill(inputs, toolInputs(tools[picker.selectedIndex]));
    for (const input of inputs.querySelectorAll("[name]")) {
      input.value = entered[input.name] ?? input.value;
    }
    fill(result, nothingRun());
  }

  async function run(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    Object.assign(entered, values);
    const call = {
      tool: picker.value,
      arguments: valuesUnder("argument:", values),
      lists: valuesUnder("list:", values),
      trusted: valuesUnder("trusted:", values),
    };
    fill(result, await api("playground", call).then(outcome, problem));
  }

  const submit = h("button.primary", { type: "submit" }, "Run");
  const form = h("form.card", { onsubmit: run }, field("Tool", picker), inputs, actions(submit));
  fill(page, h("h1", {}, "Playground"), h("div.split", {}, form, result));
  showTool();
}
