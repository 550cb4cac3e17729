// The sources page: the state of each source, and the wizard that adds tables.
import { api, session } from "./api.js";
import { contract } from "./contract.js";
import { badge, button, card, field, fill, h, plural, problem, prose, sentence, table } from "./dom.js";
import { bindStep, missing, revealed, specsOf, tablesStep, templateStep } from "./wizard.js";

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

function sourceStates(configured) {
  const element = h("div.stack");
  const draw = (report, error) => fill(element,
    table(["Source", "Reads with", "State"], Object.entries(configured).map(([name, source]) => {
      const state = report?.sources.find((s) => s.name === name)?.state;
      return [`${name} (${source.engine})`, h("code", {}, source.read_url_env), state ? [badge(state, state), " ", stateMeanings[state]] : h("span.muted", {}, error ? "Not checked" : "Checking…")];
    })),
    error && problem(error), report?.checks.filter((c) => !c.ok).map((c) => problem({ message: `${c.name}: ${c.message}`, next: c.fix }, "warn")),
    h("div.actions", {}, button("Check again", load, { id: "check-again" })));
  const load = () => (draw(), api("sources/doctor", {}).then(draw, (error) => draw(null, error)));
  load();
  return card("Connected", element);
}

function sourceStep(state, redraw) {
  const names = Object.keys(state.variables);
  const variable = h("input", { id: "variable", list: "variables", required: true, autocomplete: "off", spellcheck: "false", pattern: "[A-Z_][A-Z0-9_]*",
    title: "The variable's name, in capitals", value: state.variable ?? names.find((name) => !name.includes("WRITE")) ?? "" });
  const markers = h("input", { id: "markers", value: state.markers, placeholder: "diagnosis, nickname" });
  async function test(event) {
    event.preventDefault();
    event.submitter.disabled = true;
    Object.assign(state, { variable: variable.value, markers: markers.value, tables: new Map() });
    state.test = await api("sources/test", { variable: state.variable, markers: state.markers }).catch((error) => ({ problem: error }));
    redraw();
  }
  const { state: status, problem: error, inspection } = state.test ?? {};
  return h("form.stack", { onsubmit: test },
    h("p.muted", {}, "Start with staging or a replica, and a user that can only read. The URL stays in the environment of ", h("code", {}, "countersign ui"), "."),
    names.length === 0 && problem({ message: "No variable here holds a database URL", next: "Export one, or name a file with `--env-file`, and start `countersign ui` again." }, "info"),
    h("div.fields", {}, field("Variable that holds the read URL", variable), field("Further words that flag a column (optional)", markers)),
    h("datalist", { id: "variables" }, names.map((name) => h("option", { value: name }, state.variables[name]))),
    h("div.actions", {}, h("button", { type: "submit", id: "test" }, "Test and inspect"), status && badge(status, status)),
    error && problem(error),
    inspection && h(`div.notice.${inspection.tables.length ? "good" : "warn"}`, { role: "status" },
      h("span", {}, `Connected to ${inspection.engine} ${inspection.server_version.split(" ")[0]}. It can read ${plural(inspection.tables.length, "table")}; no row was read.`),
      !error && inspection.warnings.map((warning) => h("span", {}, prose(warning)))));
}

function contractStep(state) {
  const element = h("div.stack", {}, h("p.muted", {}, "Checking…"));
  const show = (replace) => contract(element, "sources/import", { specs: specsOf(state), reveal: revealed(state), replace }, { saved: state.saved,
    adjust: (error) => error.next?.includes("--force") && h("div.actions", {}, button("Replace the tools of the same name", () => show(true))) });
  show(false);
  return element;
}

const steps = [["Source", sourceStep], ["Tables", tablesStep], ["Trusted values", bindStep], ["Template", templateStep], ["Contract", contractStep]];

export async function sources(page) {
  const state = { ...(await api("sources")), step: 0, tables: new Map(), markers: "", namespace: "source", mode: session.mode === "review" ? "review" : "shadow",
    tenantEnv: "SYNAPSOR_TENANT_ID", principalEnv: "SYNAPSOR_PRINCIPAL", writeEnv: "SYNAPSOR_DATABASE_WRITE_URL" };
  const [connected, wizard] = [h("div"), h("div.stack")];
  const showConnected = (configured) => fill(connected, configured && sourceStates(configured));
  state.saved = async () => showConnected((await api("sources")).sources);

  function go(step) {
    state.step = step;
    draw();
    wizard.querySelector("h2").focus();
  }
  function draw() {
    const [title, content] = steps[state.step];
    const lacking = missing(state, state.step);
    const last = state.step === steps.length - 1;
    const heading = h("h2", { tabindex: -1 }, `${state.step + 1}. ${title}`);
    const actions = h("div.actions.foot", {}, state.step > 0 && button("Back", () => go(state.step - 1), { id: "back" }),
      !last && button("Continue", () => go(state.step + 1), { id: "continue", class: "primary", disabled: Boolean(lacking), "aria-describedby": "lacking" }),
      h("span.muted", { id: "lacking" }, lacking && sentence(lacking)));
    fill(wizard, h("ol.steps", { "aria-label": "Steps" }, steps.map(([name], i) => h(`li.${i < state.step ? "done" : ""}`, { "aria-current": i === state.step && "step" }, name))),
      h(last ? "section.stack" : "section.card", {}, heading, content(state, draw), actions));
  }
  fill(page, h("h1", {}, "Sources"), connected, wizard);
  showConnected(state.sources);
  draw();
}
