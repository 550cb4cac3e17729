// The sources page: the state of each source, and the wizard that adds tables.
import { api, session } from "./api.js";
import { chosen, missingBinding, missingColumns, missingMode, revealed, specOf } from "./choices.js";
import { contract } from "./contract.js";
import { actions, badge, button, card, code, field, fill, h } from "./dom.js";
import { note, plural, problem, prose, sentence, table } from "./dom.js";
import { bindStep, tablesStep, templateStep } from "./wizard.js";

const stateMeanings = {
  credentials_missing: "Its variable is not set.",
  connection_failed: "It cannot be reached.",
  permission_error: "The reader lacks a grant, or can write.",
  mapping_required: "No table is imported, or one no longer matches.",
  live_read_ready: "Agents can read. To let them propose, add a change below.",
  writeback_not_configured: "Approval stays off until the write URL or the handler is set.",
  writeback_dry_run_required: "Approval stays off until the writer passes its checks.",
  writeback_enabled: "Approved changes can be applied.",
  proposal_ready: "A proposal is waiting for review.",
};

function sourceState(name, { report, error }) {
  const state = report?.sources.find((source) => source.name === name)?.state;
  if (state) return [badge(state, state), " ", stateMeanings[state]];
  return h("span.muted", {}, error ? "Not checked" : "Checking…");
}

const failedCheck = ({ name, message, fix }) => problem({ message: `${name}: ${message}`, next: fix }, "warn");

function connectedCard(configured) {
  const element = h("div.stack");
  function draw({ report, error }) {
    const rows = Object.entries(configured).map(([name, source]) => [
      `${name} (${source.engine})`,
      code(source.read_url_env),
      sourceState(name, { report, error }),
    ]);
    fill(
      element,
      table(["Source", "Reads with", "State"], rows),
      error && problem(error),
      report?.checks.filter((check) => !check.ok).map(failedCheck),
      actions(button("Check again", runDoctor, { id: "check-again" })),
    );
  }
  async function runDoctor() {
    draw({});
    try {
      draw({ report: await api("sources/doctor", {}) });
    } catch (error) {
      draw({ error });
    }
  }
  runDoctor();
  return card("Connected", element);
}

function variableInput(state) {
  const likely = Object.keys(state.variables).find((name) => !name.includes("WRITE"));
  return h("input", {
    id: "variable",
    list: "variables",
    required: true,
    autocomplete: "off",
    spellcheck: "false",
    pattern: "[A-Z_][A-Z0-9_]*",
    title: "The variable's name, in capitals",
    value: state.variable ?? likely ?? "",
  });
}

function inspectionNotice({ engine, server_version, tables, warnings }, error) {
  const [version] = server_version.split(" ");
  const found = `Connected to ${engine} ${version}. It can read ${plural(tables.length, "table")}; no row was read.`;
  return h(
    `div.notice.${tables.length > 0 ? "good" : "warn"}`,
    { role: "status" },
    h("span", {}, found),
    !error && warnings.map((text) => h("span", {}, prose(text))),
  );
}

const noVariable = {
  message: "No variable here holds a database URL",
  next: "Export one, or name a file with `--env-file`, and start `countersign ui` again.",
};

function sourceStep(state, redraw) {
  const variable = variableInput(state);
  const markers = h("input", { id: "markers", value: state.markers, placeholder: "diagnosis, nickname" });
  async function test(event) {
    event.preventDefault();
    event.submitter.disabled = true;
    state.variable = variable.value;
    state.markers = markers.value;
    state.tables = new Map();
    try {
      state.test = await api("sources/test", { variable: state.variable, markers: state.markers });
    } catch (error) {
      state.test = { problem: error };
    }
    redraw();
  }
  const { state: status, problem: error, inspection } = state.test ?? {};
  const suggestions = Object.entries(state.variables).map(([name, engine]) => h("option", { value: name }, engine));
  return h(
    "form.stack",
    { onsubmit: test },
    note(
      "Start with staging or a replica, and a user that can only read. The URL stays in the environment of ",
      code("countersign ui"),
      ".",
    ),
    suggestions.length === 0 && problem(noVariable, "info"),
    h(
      "div.fields",
      {},
      field("Variable that holds the read URL", variable),
      field("Further words that flag a column (optional)", markers),
    ),
    h("datalist", { id: "variables" }, suggestions),
    actions(h("button", { type: "submit", id: "test" }, "Test and inspect"), status && badge(status, status)),
    error && problem(error),
    inspection && inspectionNotice(inspection, error),
  );
}

function missingSource(state) {
  const hasTables = state.test?.inspection?.tables.length > 0;
  return hasTables ? "" : "test a source to go on";
}

function contractStep(state) {
  const element = h("div.stack", {}, note("Checking…"));
  function offerToReplace(error) {
    if (!error.next?.includes("--force")) return null;
    return actions(button("Replace the tools of the same name", () => show({ replace: true })));
  }
  function show({ replace }) {
    const specs = chosen(state).map((choice) => specOf(state, choice));
    const request = { specs, reveal: revealed(state), replace };
    contract(element, "sources/import", request, { saved: state.saved, adjust: offerToReplace });
  }
  show({ replace: false });
  return element;
}

// A step's `missing` says what keeps it from being complete.
const steps = [
  { title: "Source", content: sourceStep, missing: missingSource },
  { title: "Tables", content: tablesStep, missing: missingColumns },
  { title: "Trusted values", content: bindStep, missing: missingBinding },
  { title: "Template", content: templateStep, missing: missingMode },
  { title: "Contract", content: contractStep, missing: () => "" },
];

function progress(current) {
  const items = steps.map(({ title }, i) => {
    return h(i < current ? "li.done" : "li", { "aria-current": i === current && "step" }, title);
  });
  return h("ol.steps", { "aria-label": "Steps" }, items);
}

function drawWizard(element, state) {
  const { title, content, missing } = steps[state.step];
  const isLast = state.step === steps.length - 1;
  const lacking = missing(state);
  const redraw = () => drawWizard(element, state);
  function move(by) {
    state.step += by;
    redraw();
    element.querySelector("h2").focus();
  }
  const onward = { id: "continue", class: "primary", disabled: Boolean(lacking), "aria-describedby": "lacking" };
  const foot = h(
    "div.actions.foot",
    {},
    state.step > 0 && button("Back", () => move(-1), { id: "back" }),
    !isLast && button("Continue", () => move(1), onward),
    h("span.muted", { id: "lacking" }, lacking && sentence(lacking)),
  );
  const heading = h("h2", { tabindex: -1 }, `${state.step + 1}. ${title}`);
  const body = h(isLast ? "section.stack" : "section.card", {}, heading, content(state, redraw), foot);
  fill(element, progress(state.step), body);
}

export async function sources(page) {
  const connected = h("div");
  const wizard = h("div.stack");
  const showConnected = (listing) => fill(connected, listing.sources && connectedCard(listing.sources));
  const listing = await api("sources");
  const state = {
    ...listing,
    step: 0,
    tables: new Map(), // of choices, by schema.table
    markers: "",
    namespace: "source",
    mode: session.mode === "review" ? "review" : "shadow",
    tenantEnv: "SYNAPSOR_TENANT_ID",
    principalEnv: "SYNAPSOR_PRINCIPAL",
    writeEnv: "SYNAPSOR_DATABASE_WRITE_URL",
    saved: async () => showConnected(await api("sources")),
  };
  fill(page, h("h1", {}, "Sources"), connected, wizard);
  showConnected(listing);
  drawWizard(wizard, state);
}
