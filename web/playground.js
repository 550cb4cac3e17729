import { api, session } from "./api.js";
import { card, cell, copyable, empty, field, fill, h, link, problem, select, table } from "./dom.js";
import { diff, evidenceCard, stateBadge, titleOf } from "./proposal.js";

function control(name, schema, required) {
  const attributes = { name: `argument:${name}`, required };
  if (schema.enum || schema.type === "boolean") return select(["", ...(schema.enum ?? [true, false]).map(String)], attributes);
  return h("input", { ...attributes, autocomplete: "off", inputmode: schema.type === "number" ? "decimal" : null });
}

function outcome({ envelope, evidence, proposal, version_move }) {
  const payload = envelope.result.structuredContent;
  return [
    card("What the model gets", envelope.result.isError ? problem({ message: payload.message, next: `\`${payload.code}\`` })
      : payload.data ? table(["Column", "Value"], Object.entries(payload.data).map(([column, value]) => [column, h("code", {}, cell(value))]))
        : h("pre", {}, JSON.stringify(payload, null, 2))),
    proposal && card("Proposal, as a reviewer sees it", h("p", {}, h("strong", {}, titleOf(proposal)), " ", stateBadge(proposal)), diff(proposal.change_set, version_move),
      h("div.actions", {}, link("Open in review", `#/review/${proposal.proposal_id}`), h("span.muted", {}, "The database is unchanged."))),
    evidence && evidenceCard(evidence),
    card("", h("details", {}, h("summary", {}, "Raw JSON-RPC envelope"), copyable("the envelope", JSON.stringify(envelope, null, 2)))),
  ];
}

export async function playground(page) {
  const { tools } = await api("tools");
  if (!tools.length) return void fill(page, empty("No tools to try", "Connect a database and import a table first.", link("Connect a source", "#/sources")));
  const [inputs, result] = [h("div.stack"), h("div.stack", { "aria-live": "polite" })];
  const entered = {}; // kept when the tool changes
  let tool;

  function choose(name) {
    tool = tools.find((other) => other.name === name);
    const { properties, required = [] } = tool.inputSchema;
    const hint = ({ description, minimum, maximum }) => [description, minimum != null && `At least ${minimum}.`, maximum != null && `At most ${maximum}.`].filter(Boolean).join(" ");
    fill(inputs, h("p.muted", {}, tool.description),
      Object.keys(properties).length > 0 && h("fieldset", {}, h("legend", {}, "From the model"),
        [...new Set([...required, ...Object.keys(properties)])].map((key) => field(key, control(key, properties[key], required.includes(key)), hint(properties[key])))),
      h("fieldset", {}, h("legend", {}, "Trusted values"), Object.entries(tool.trusted).map(([key, value]) => field(key, h("input", { name: `trusted:${key}`, required: true, value })))),
      !tool.annotations.readOnlyHint && h("p.muted.small", {}, `This makes a real proposal as ${session.actor}, so someone else must approve it.`));
    for (const input of inputs.querySelectorAll("[name]")) input.value = entered[input.name] ?? input.value;
    fill(result, card("", empty("Nothing has run yet", "Fill in the arguments and run the tool, to see its result and the evidence that it leaves.")));
  }

  // Every value goes as text, which the server converts only where nothing is lost.
  async function run(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    Object.assign(entered, values);
    const group = (prefix) => Object.fromEntries(Object.entries(values).filter(([key, value]) => key.startsWith(prefix) && value !== "").map(([key, value]) => [key.slice(prefix.length), value]));
    fill(result, await api("playground", { tool: tool.name, arguments: group("argument:"), trusted: group("trusted:") }).then(outcome, problem));
  }

  fill(page, h("h1", {}, "Playground"), h("div.split", {},
    h("form.card", { onsubmit: run }, field("Tool", select(tools.map((t) => t.name), { onchange: (event) => choose(event.target.value) })), inputs, h("div.actions", {}, h("button.primary", { type: "submit" }, "Run"))), result));
  choose(tools[0].name);
}
