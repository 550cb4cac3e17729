// The wizard that makes tools of a database: its steps and their order, its first step, and its last.
// Each step has an address, #/sources/STEP, so the browser's Back goes to the one before.
import { api } from "./api.js";
import { freshState, identifierFlaw, importRequest, inspecting, namesOf, storable, variableFlaw } from "./choices.js";
import { contract } from "./contract.js";
import { actions, badge, button, card, code, copyable, field, fill, h, note, plural } from "./dom.js";
import { problem, prose, redraw, sentence, warning } from "./dom.js";
import { bound, checkedField, confirmed, focusRefused, oneAtATime } from "./form.js";
import { nameField, rowsStep, toolsStep } from "./limits.js";
import { fromText, remembered, toText } from "./state.js";
import { missingTables, tablesStep, withoutFlags } from "./tables.js";
import { question, waiter } from "./wait.js";

// The source

const isTested = (wizard) => wizard.tested === JSON.stringify(inspecting(wizard));

// test inspects the database. Unless it is asked afresh, the server may answer with what it found earlier.
async function test(wizard, { afresh = false } = {}) {
  if (variableFlaw(wizard.state.variable)) return;
  const asked = inspecting(wizard);
  const pending = wizard.testing.ask("sources/test", { ...asked, afresh });
  wizard.draw();
  const answer = await pending;
  if (!answer) return;
  wizard.test = answer.result ?? { problem: answer.error };
  wizard.tested = JSON.stringify(asked);
  for (const asker of Object.values(wizard.questions)) asker.forget();
  wizard.draw();
}

function inspectionNotice({ engine, server_version, tables, warnings }, inspectsOnly) {
  const [version] = server_version.split(" ");
  const found = `Connected to ${engine} ${version}. It can read ${plural(tables.length, "table")}; no row was read.`;
  const administrator =
    "This user can write, so it only inspects. The tools read as another, and the last step gives the SQL for that.";
  const remarks = warnings.filter((text) => !text.includes("not read-only") && !text.includes("--schema"));
  return h(
    `div.notice.${tables.length > 0 ? "good" : "warn"}`,
    { role: "status" },
    h("strong", {}, found),
    [inspectsOnly && administrator, ...remarks].map((text) => text && h("span", {}, prose(text))),
  );
}

function readerFields(wizard) {
  const { state, listing } = wizard;
  const writers = Object.values(listing.sources).map((source) => source.write_url_env);
  const readerFlaw = (name) =>
    [state.variable, ...writers].includes(name) ? "that variable's user can write" : variableFlaw(name);
  const sourceFlaw = (name) =>
    Object.hasOwn(listing.sources, name) ? "the config has a source of that name" : identifierFlaw(name);
  const { source, isNewSource } = namesOf(wizard);
  const hint = isNewSource ? "It need not be set yet." : `The source ${source} reads with it, and gets the tools.`;
  return h(
    "div.fields",
    { id: "reader-fields" },
    wizard.test.inspects_only && nameField(wizard, "Variable that the tools read with", "reader", readerFlaw, hint),
    isNewSource && nameField(wizard, "Name of the new source", "source", sourceFlaw),
  );
}

function testOutcome(wizard) {
  if (wizard.testing.isRunning()) return wizard.testing.progress(`Inspecting the database in ${wizard.state.variable}`);
  if (!isTested(wizard)) return null;
  const { problem: error, inspection, inspects_only } = wizard.test;
  if (error) return problem(error);
  return [inspectionNotice(inspection, inspects_only), readerFields(wizard)];
}

const noVariable = {
  message: "No variable here holds a database URL",
  next: "Export one, or name a file with `--env-file`, and start `countersign ui` again.",
};

function sourceStep(wizard) {
  const { state, listing, draw } = wizard;
  const plain = { after: draw, autocomplete: "off", spellcheck: "false" };
  const variable = h("input", bound(state, "variable", { ...plain, list: "variables" }));
  const markers = h("input", bound(state, "markers", { ...plain, placeholder: "diagnosis, nickname" }));
  const suggestions = Object.entries(listing.variables).map(([name, engine]) => h("option", { value: name }, engine));
  const status = isTested(wizard) && !wizard.testing.isRunning() && wizard.test.problem && wizard.test.state;
  const error = state.variable ? variableFlaw(state.variable) : wizard.isPressed && "name a variable";
  return h(
    "form.stack",
    { onsubmit: oneAtATime(() => test(wizard, { afresh: true })) },
    note("Name the variable that holds a reader's URL, or an administrator's, which is used only to inspect."),
    suggestions.length === 0 && problem(noVariable, "info"),
    h(
      "div.fields",
      {},
      checkedField("Variable that holds the URL", variable, { error, hint: "The URL never reaches this page." }),
      field("Further words that flag a column (optional)", markers, "A flagged column is kept from the agent."),
    ),
    h("datalist", { id: "variables" }, suggestions),
    actions(h("button", { type: "submit", id: "test" }, "Test and inspect"), status && badge(status)),
    testOutcome(wizard),
  );
}

function missingSource(wizard) {
  const isUsable = isTested(wizard) && !wizard.test.problem && wizard.test.inspection.tables.length > 0;
  return isUsable ? "" : "a source that passes the test is needed";
}

// The contract

// grantsCard is for an administrator's inspection, after which the reader may lack something, or not exist.
function grantsCard({ missing }, { reader }) {
  if (!missing) return null;
  if (!missing.sql) return card("Grants", note(`${missing.reader} has all that these tools need.`));
  const forNewReader = [
    " with a password of its own in place of each ",
    code("CHANGE_ME_…"),
    ". Then set ",
    code(reader),
    " to the URL of ",
  ];
  return card(
    "Before the tools work",
    h(
      "p",
      {},
      "Have an administrator run this",
      missing.reader_connects ? " for " : forNewReader,
      code(missing.reader),
      ".",
    ),
    copyable("the missing grants", missing.sql.join("\n")),
  );
}

function showContract(wizard, { replace = false } = {}) {
  const element = h("div.stack", {}, h("div.working", { role: "status" }, "Making the tools…"));
  const names = namesOf(wizard);
  function adjust(error) {
    if (!error.next?.includes("--force")) return null;
    const again = () => showContract(wizard, { replace: true });
    return [note("Choose another namespace in the step before, or:"), actions(button("Replace that tool", again))];
  }
  async function saved() {
    const { variable, markers, isWhole } = wizard.state;
    Object.assign(wizard.state, freshState(), { variable, markers, isWhole, step: "tables" });
    wizard.isSaved = true;
    wizard.draw();
    await wizard.configChanged();
  }
  fill(wizard.contractElement, element);
  const options = { saved, adjust, reword: withoutFlags, beforeSaving: (preview) => grantsCard(preview, names) };
  contract(element, "sources/import", { ...importRequest(wizard), replace }, options);
}

// The frame

// A step is complete when it has no refused field, and `missing` says nothing.
const steps = [
  { id: "source", title: "Source", content: sourceStep, missing: missingSource },
  { id: "tables", title: "Tables", content: tablesStep, missing: missingTables },
  { id: "rows", title: "Rows", content: rowsStep, missing: () => "" },
  { id: "tools", title: "Tools", content: toolsStep, missing: () => "" },
  { id: "contract", title: "Check and save", content: () => null, missing: () => "" },
];

const addressOf = (place) => `#/sources/${steps[place].id}`;

// isComplete builds the step out of sight, which asks the server whatever it depends on.
async function isComplete(wizard, { content, missing }) {
  content(wizard);
  await Promise.all(Object.values(wizard.questions).map((asker) => asker.settled()));
  return !missing(wizard) && !h("div", {}, content(wizard)).querySelector("[aria-invalid=true]");
}

// reachable gives that place, or else the first one before it that is not complete.
async function reachable(wizard, wanted) {
  if (wanted > 0 && (!isTested(wizard) || wizard.test.problem)) await test(wizard);
  for (let place = 0; place < wanted; place++) {
    if (!(await isComplete(wizard, steps[place]))) return place;
  }
  return wanted;
}

function progress(current) {
  const item = ({ title }, place) => {
    if (place < current) return h("li.done", {}, h("a", { href: addressOf(place) }, title));
    return h("li", { "aria-current": place === current && "step" }, title);
  };
  return h("ol.steps", { "aria-label": "Steps" }, steps.map(item));
}

async function startOver(wizard) {
  if (!(await confirmed("Start over?", "The choices that you have not saved are dropped.", "Start over"))) return;
  Object.assign(wizard.state, freshState(), { variable: wizard.state.variable });
  location.hash = addressOf(0);
  wizard.draw();
}

function foot(wizard) {
  const { place } = wizard;
  const go = (to) => () => location.assign(addressOf(to));
  if (wizard.isSaved) return actions(button("Add another table", go(1)), button("Add another database", go(0)));
  async function onward() {
    const isOpen = (await reachable(wizard, place + 1)) <= place;
    if (wizard.place !== place || wizard.signal.aborted) return;
    wizard.isPressed = isOpen;
    wizard.draw();
    if (isOpen) focusRefused(wizard.stepElement);
    else location.assign(addressOf(place + 1));
  }
  const lacking = steps[place].missing(wizard);
  const primary = { id: "continue", class: "primary" };
  return [
    wizard.isPressed && lacking && warning(lacking),
    actions(
      place > 0 && button("Back", go(place - 1), { id: "back" }),
      place < steps.length - 1 && button("Continue", oneAtATime(onward), primary),
      place > 0 && !wizard.isPressed && lacking && h("span.muted", {}, sentence(lacking)),
      place > 0 && button("Start over", () => startOver(wizard), { id: "start-over", class: "quiet last" }),
    ),
  ];
}

function draw(wizard) {
  if (wizard.signal.aborted) return;
  const { id, title, content } = steps[wizard.place];
  const heading = h("h2", { tabindex: -1 }, `${wizard.place + 1}. ${title}`);
  const body = h(id === "contract" ? "section" : "section.card", { id: `step-${id}` }, heading, content(wizard));
  redraw(wizard.stepElement, progress(wizard.place), body);
  // While the page finds its way back to a later step, Continue would lead from the wrong one.
  redraw(wizard.footElement, wizard.isPlaced && foot(wizard));
  keepChoices(wizard);
}

// keepChoices gives the server a copy, from which a new tab starts. It sends one at a time, so the newest comes last.
async function keepChoices(wizard) {
  const { state } = wizard;
  const hasChoices = state.tables.size > 0 || state.database.tenancy !== "" || state.database.decisions.length > 0;
  const choices = hasChoices ? toText(storable(state)) : "";
  if (wizard.isKeeping || choices === wizard.kept) return;
  wizard.isKeeping = true;
  wizard.kept = choices;
  await api("sources/choices", { choices }).catch(() => {}); // This tab still has them.
  wizard.isKeeping = false;
  keepChoices(wizard);
}

// show goes to a step, or as near to it as the choices allow.
async function show(wizard, id) {
  wizard.visits += 1;
  const { visits } = wizard;
  const asked = steps.findIndex((step) => step.id === (id ?? wizard.state.step));
  const place = await reachable(wizard, Math.max(asked, 0));
  if (visits !== wizard.visits || wizard.signal.aborted) return;
  Object.assign(wizard, { place, isPlaced: true, isPressed: false, isSaved: false });
  wizard.state.step = steps[place].id;
  history.replaceState(null, "", addressOf(place));
  fill(wizard.contractElement);
  if (wizard.state.step === "contract") showContract(wizard);
  wizard.draw();
  if (visits > 1) wizard.stepElement.querySelector("h2").focus();
}

function likelyVariable({ sources, variables }) {
  const configured = Object.values(sources).map((source) => source.read_url_env);
  return [...configured, ...Object.keys(variables)].find((name) => variables[name] && !name.includes("WRITE")) ?? "";
}

// startWizard takes the page's `listing` and `signal`, and its functions `changeMode` and `configChanged`.
export function startWizard(element, page) {
  const state = remembered("sources", { ...freshState(), ...fromText(page.listing.choices) }, storable);
  state.variable ??= likelyVariable(page.listing);
  const wizard = { ...page, state, place: 0, visits: 0, draw: () => draw(wizard) };
  const asker = (path) => question(`sources/${path}`, wizard.draw, page.signal);
  Object.assign(wizard, {
    kept: "",
    testing: waiter(wizard.draw, page.signal, 20),
    questions: { plan: asker("plan"), paths: asker("paths"), filters: asker("values"), changes: asker("values") },
    stepElement: h("div.stack"),
    contractElement: h("div"),
    footElement: h("div.stack"),
  });
  fill(element, wizard.stepElement, wizard.contractElement, wizard.footElement);
  wizard.draw();
  return {
    show: (id) => show(wizard, id),
    // relist takes up a changed config.
    async relist(listing) {
      wizard.listing = listing;
      if (isTested(wizard)) await test(wizard);
      if (state.step === "contract") showContract(wizard);
      wizard.draw();
    },
  };
}
