// The playground: a tool is called as the agent would call it, and its answer and records are shown.
// Each tool has an address, #/playground/NAME.
import { api, session } from "./api.js";
import { wholeChange } from "./change.js";
import { actions, button, card, cell, code, copyable, empty, field, fieldset, fill, folded, h } from "./dom.js";
import { link, note, pageLink, plural, problem, redraw, select } from "./dom.js";
import { bound } from "./form.js";
import { evidenceCard, reviewURL, rowTable, stateBadge } from "./proposal.js";
import { freshQuery, linesOf, queryArguments, queryFields, rowsOf, tickList } from "./query.js";
import { remembered } from "./state.js";
import { waiter } from "./wait.js";

// Arguments

function argumentHint({ description, minimum, maximum, maxItems }) {
  const parts = [
    description,
    minimum != null && `At least ${minimum}.`,
    maximum != null && `At most ${maximum}.`,
    maxItems && `Up to ${maxItems}.`,
  ];
  return parts.filter(Boolean).join(" ");
}

function listField(name, schema, form, { required, draw }) {
  const { items } = schema;
  if (items.enum) return fieldset(name, tickList(items.enum.map(String), form, name, draw));
  if (!items.properties) {
    const lines = h("textarea", bound(form, name, { required, rows: 3 }));
    return field(`${name}, one to a line`, lines, argumentHint(schema));
  }
  if (!Array.isArray(form[name])) form[name] = required ? [{}] : [];
  const fieldsOf = (item) => argumentFields(items, item, draw);
  return fieldset(name, rowsOf("item", form[name], { fieldsOf, fresh: () => ({}), draw, most: schema.maxItems }));
}

function argumentField(name, schema, form, { required, draw }) {
  if (schema.type === "array") return listField(name, schema, form, { required, draw });
  const attributes = { ...bound(form, name, { required, autocomplete: "off" }), value: form[name] ?? "" };
  const listed = schema.type === "boolean" ? ["true", "false"] : schema.enum?.map(String);
  const inputmode = schema.type === "number" && "decimal";
  const control = listed ? select(["", ...listed], attributes) : h("input", { ...attributes, inputmode });
  return field(required ? name : `${name} (optional)`, control, argumentHint(schema));
}

function argumentFields({ properties, required = [] }, form, draw) {
  const requiredFirst = [...new Set([...required, ...Object.keys(properties)])];
  return requiredFirst.map((name) =>
    argumentField(name, properties[name], form, { required: required.includes(name), draw }),
  );
}

function argumentOf({ type, items }, entered) {
  if (type !== "array") return entered;
  if (items.properties) return entered?.map((item) => argumentsOf(items, item));
  return items.enum ? entered : linesOf(entered);
}

// argumentsOf leaves out what is empty. Every value goes as text, which the server converts only where nothing is lost.
function argumentsOf({ properties }, form) {
  const entries = Object.entries(properties).map(([name, schema]) => [name, argumentOf(schema, form[name])]);
  return Object.fromEntries(entries.filter(([, value]) => value?.length > 0));
}

// Answers

// relatedRows is one of a row's included lists.
function relatedRows(row, name) {
  if (row[name].length === 0) return h("div.muted", {}, `${name}: none`);
  const cut = row[`${name}_has_more`] ? ", and there are more" : "";
  return folded(`${name}: ${plural(row[name].length, "row")}${cut}`, rowsTable(row[name]));
}

const ownValues = (row, included) =>
  Object.entries(row).filter(([key]) => !included.some((name) => key === name || key === `${name}_has_more`));

// rowsTable puts a row's included lists beneath it, where a wide row cannot push them out of sight.
function rowsTable(rows, included = []) {
  const columns = ownValues(rows[0], included).map(([name]) => name);
  function lines(row) {
    const values = columns.map((name) => h("td", {}, code(cell(row[name]))));
    const lists = included.map((name) => relatedRows(row, name));
    const beneath = lists.length > 0 && h("tr.related", {}, h("td", { colspan: columns.length }, lists));
    return [h("tr.own", {}, values), beneath];
  }
  const headings = columns.map((name) => h("th", { scope: "col" }, name));
  const head = h("thead", {}, h("tr", {}, headings));
  return h("div.scroll.found", {}, h("table", {}, head, h("tbody", {}, rows.map(lines))));
}

// pageOfRows takes a run, with the tokens of its pages so far, and a function that repeats it with other tokens.
function pageOfRows({ rows, next_page_token: next }, { call, tokens }, turnTo) {
  return [
    rows.length > 0 ? rowsTable(rows, call.arguments.include) : note("No row matches."),
    actions(
      h("span.muted", {}, `Page ${tokens.length + 1}: ${plural(rows.length, "row")}`),
      tokens.length > 0 && button("Previous page", () => turnTo(tokens.slice(0, -1)), { id: "previous-page" }),
      next && button("Next page", () => turnTo([...tokens, next]), { id: "next-page" }),
    ),
  ];
}

function oneRow({ data }, included = []) {
  return [rowTable(Object.fromEntries(ownValues(data, included))), included.map((name) => relatedRows(data, name))];
}

function modelsView({ isError, structuredContent: payload }, run, turnTo) {
  if (isError) return problem({ message: payload.message, next: `\`${payload.code}\`` });
  if (Array.isArray(payload.rows)) return pageOfRows(payload, run, turnTo);
  if (payload.data) return oneRow(payload, run.call.arguments.include);
  return h("pre", {}, JSON.stringify(payload, null, 2));
}

function reviewersView(proposal, view) {
  return [
    h("p", {}, h("strong", {}, view.title), " ", stateBadge(proposal)),
    wholeChange(view, proposal.proposal_id),
    actions(link("Open in review", reviewURL(proposal.proposal_id)), h("span.muted", {}, "The database is unchanged.")),
  ];
}

function outcome(tool, run, turnTo) {
  const text = "Fill in the arguments and run the tool, to see its result and the evidence that it leaves.";
  if (!run) return card("", empty("Nothing has run yet", text));
  if (run.error) {
    const mayHaveProposed = !run.error.code && !tool.annotations.readOnlyHint;
    return [problem(run.error), mayHaveProposed && note("The proposal may have been made all the same; see Review.")];
  }
  const { envelope, evidence, evidence_tables, proposal, view } = run.result;
  return [
    proposal && card("Proposal, as a reviewer sees it", reviewersView(proposal, view)),
    card("What the model gets", modelsView(envelope.result, run, turnTo)),
    evidence && !tool.properties && evidenceCard(evidence, evidence_tables),
    card(
      "",
      folded("The arguments, as the agent would send them", copyable("the arguments", JSON.stringify(run.sent))),
      folded("Raw JSON-RPC envelope", copyable("the envelope", JSON.stringify(envelope, null, 2))),
    ),
  ];
}

// The page

// Each tool's last run. Rows of a database stay out of the browser's storage, so a reload drops these.
const runs = new Map();
const waiters = new Map();
let drawPage = () => {};

// waiterOf lets a tool go on running while another is shown, or another page.
function waiterOf({ name }) {
  if (!waiters.has(name))
    waiters.set(
      name,
      waiter(() => drawPage(), null, 60),
    );
  return waiters.get(name);
}

// The form may be longer than the window, or stand above the result.
function showResultOf({ name }) {
  document.getElementById(`result of ${name}`)?.firstChild.scrollIntoView({ block: "nearest" });
}

async function runTool(tool, call, tokens = []) {
  const wait = waiterOf(tool);
  if (wait.isRunning()) return;
  const sent = { ...call.arguments, page_token: tokens.at(-1) };
  const pending = wait.ask("playground", { ...call, arguments: sent });
  drawPage();
  showResultOf(tool);
  runs.set(tool.name, { ...(await pending), call, tokens, sent });
  drawPage();
  showResultOf(tool);
}

function formOf(state, tool) {
  const key = `${tool.properties ? "query" : "arguments"} of ${tool.name}`;
  if (!state.forms.has(key)) state.forms.set(key, tool.properties ? freshQuery() : {});
  return state.forms.get(key);
}

// Tools share a trusted value where they get it from the same place.
const trustedValue = (state, { origin, value }) => state.trusted.get(origin) ?? value;

function trustedField(state, input) {
  function oninput(event) {
    state.trusted.set(input.origin, event.target.value);
  }
  const control = h("input", { value: trustedValue(state, input), oninput, autocomplete: "off" });
  return field(input.name, control, `In place of ${input.origin}. The model cannot set it.`);
}

function toolPicker(state, { tools, compact }, current) {
  const mostWithoutSearch = 20;
  const wanted = state.find.trim().toLowerCase();
  const names = tools.map(({ name }) => name).filter((name) => name === current || name.toLowerCase().includes(wanted));
  const oninput = (event) => location.assign(`#/playground/${encodeURIComponent(event.target.value)}`);
  const search = h("input", bound(state, "find", { type: "search", after: drawPage }));
  const hint = compact && "The agent's list is compact: it looks this tool up, and then makes the same call.";
  return [
    tools.length > mostWithoutSearch && field(`Narrow the ${tools.length} tools`, search),
    field("Tool", select(names, { value: current, oninput }), hint),
  ];
}

function toolForm(state, listing, tool) {
  const form = formOf(state, tool);
  const inputs = tool.properties ? queryFields(tool, form, drawPage) : argumentFields(tool.inputSchema, form, drawPage);
  function onsubmit(event) {
    event.preventDefault();
    runTool(tool, {
      tool: tool.name,
      arguments: tool.properties ? queryArguments(tool, form) : argumentsOf(tool.inputSchema, form),
      trusted: Object.fromEntries(tool.trusted.map((input) => [input.name, trustedValue(state, input)])),
    });
  }
  const trusted = tool.trusted.map((input) => trustedField(state, input));
  const caution = `This makes a real proposal as ${session.actor}, so someone else must approve it.`;
  return h(
    "form.card",
    { onsubmit },
    toolPicker(state, listing, tool.name),
    h("div.stack", { id: `inputs of ${tool.name}` }, note(tool.description), inputs),
    trusted.length > 0 && fieldset("Trusted values", trusted),
    !tool.annotations.readOnlyHint && h("p.muted.small", {}, caution),
    actions(h("button.primary", { type: "submit" }, "Run")),
  );
}

export async function playground(page, signal, name) {
  const listing = await api("tools");
  const { tools } = listing;
  if (tools.length === 0) {
    const text = "Connect a database and import a table first.";
    fill(page, empty("No tools to try", text, pageLink("Connect a source", "sources")));
    return null;
  }
  if (signal.aborted) return null;
  const state = remembered("playground", { tool: "", find: "", forms: new Map(), trusted: new Map() });
  let tool;
  drawPage = () => {
    if (signal.aborted) return;
    const run = runs.get(tool.name);
    const turnTo = (tokens) => runTool(tool, run.call, tokens);
    const answer = waiterOf(tool).progress(`Running ${tool.name}`) ?? outcome(tool, run, turnTo);
    const result = h("div.stack", { id: `result of ${tool.name}`, "aria-live": "polite" }, answer);
    redraw(page, h("h1", {}, "Playground"), h("div.split", {}, toolForm(state, listing, tool), result));
  };
  function show(wanted) {
    tool = tools.find((one) => one.name === (wanted || state.tool)) ?? tools[0];
    state.tool = tool.name;
    history.replaceState(null, "", `#/playground/${encodeURIComponent(tool.name)}`);
    drawPage();
  }
  show(name);
  return show;
}
