// One capability as a graph. The page edits a copy, the server judges it, and only the config is ever saved.
import { api, newest } from "./api.js";
import { Canvas } from "./canvas.js";
import { contract, hasChanges } from "./contract.js";
import { actions, button, card, check, copyable, empty, field, fieldset, fill, folded, h } from "./dom.js";
import { note, pageLink, problem, select } from "./dom.js";

const about = {
  binding: "Takes the tenant and other trusted values from the server's environment.",
  read: "Reads each row by its key, within the trusted scope.",
  capability: "The tool that the model calls, and all that it may send.",
  evidence: "Records what was read before the model sees it. It is always on.",
  proposal: "Records an exact change, and the values that it must still find.",
  approval: "A person, a quorum or a policy agrees to that exact change.",
  writeback: "Writes it once, through the guarded writer or your handler.",
  replay: "Keeps the history. Showing it runs nothing again.",
  end: "The path ends.",
};

// parse reads a setting, which is JSON text that someone may be halfway through editing.
function parse(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function changeCaption({ kind = "update", cardinality, max_rows: most }, patch) {
  if (cardinality === "set") return `${kind} up to ${most} rows`;
  if (kind !== "update") return `${kind} a row`;
  return Object.keys(patch).join(", ") || "no patch yet";
}

function caption(step, settings) {
  const value = (key) => parse(settings[key]);
  switch (step) {
    case "binding":
      return value("context") ?? "trusted_context";
    case "read":
      return value("target")?.table;
    case "capability":
      return value("name")?.split?.(".").at(-1);
    case "evidence":
      return "always";
    case "proposal":
      return changeCaption(value("operation") ?? {}, value("patch") ?? {});
    case "approval":
      if (value("approval")?.mode === "policy") return "policy";
      return value("approval")?.required_role ?? "a person";
    case "writeback":
      return value("executor") ?? "sql_update";
    default:
      return "";
  }
}

function humanApproval(setting) {
  return JSON.stringify({ ...parse(setting), mode: "human", policy: undefined });
}

// A new policy has no bounds, which the server refuses until each column that the model chooses has been thought about.
function policyApproval(setting) {
  const approval = parse(setting);
  if (approval?.policy) return setting;
  return JSON.stringify({ ...approval, mode: "policy", policy: { max_count_per_day: 10, columns: {} } });
}

// spaced puts a space after each colon and comma outside a string, so that the text can wrap.
function spaced(json) {
  return json.replace(/("(?:\\.|[^"\\])*")|([:,])(?! )/g, (_, string, mark) => string ?? `${mark} `);
}

const encodeList = (text) => JSON.stringify(text.split(/[\s,]+/).filter(Boolean));

// settingField edits one key of the config, and passes its new JSON text to store.
function settingField(key, text, choices, store) {
  const editing = (encode) => ({
    id: `setting-${key}`,
    spellcheck: "false",
    onchange: ({ target }) => store(target.value.trim() === "" ? "" : encode(target.value)),
  });
  if (Object.hasOwn(choices, key)) {
    const options = [["", "(the default)"], ...(choices[key] ?? [])];
    return field(key, select(options, { ...editing(JSON.stringify), value: parse(text) ?? "" }));
  }
  if (key === "name" || key === "description") {
    const input = h("input", { ...editing(JSON.stringify), value: parse(text) ?? "" });
    return field(key, input, key === "name" && "A new name saves a copy.");
  }
  if (key.endsWith("_columns")) {
    return field(key, h("textarea", { ...editing(encodeList), rows: 2, value: parse(text)?.join(", ") ?? "" }));
  }
  const rows = Math.min(2 + Math.ceil(text.length / 36), 9);
  return field(`${key} (JSON)`, h("textarea.code", { ...editing(String), rows, value: spaced(text) }));
}

// fixedTools shows those that a graph cannot hold, as the config has them.
function fixedTools(tools) {
  const entries = Object.entries(tools).map(([name, { reason, summary, config }]) =>
    folded(name, h("div.stack", {}, note(reason), summary && h("p", {}, summary), copyable(name, config))),
  );
  return entries.length > 0 && card("Tools to edit in the config file", entries);
}

const joins = (from, to) => (edge) => edge[0] === from && edge[1] === to;

class WorkflowPage {
  capability; // the name of the tool that the graph was drawn from
  graph;
  current; // the step in the inspector
  newest = newest();

  toolbar = h("div.fields");
  palette = h("div.actions");
  inspector = h("section.card.inspector");
  verdict = h("div.stack", { "aria-live": "polite" });
  preview = h("div.stack");
  canvas = new Canvas({
    caption: (step) => caption(step, this.graph.settings),
    onSelect: (step) => this.inspect(step),
  });

  // server is the answer of GET /api/workflows.
  constructor(element, server) {
    this.server = server;
    const editor = card("", this.toolbar, fieldset("Palette", this.palette), this.canvas.element);
    const split = h("div.split.reversed", {}, h("div.stack", {}, editor, this.verdict), this.inspector);
    fill(element, h("h1", {}, "Workflow"), split, this.preview, fixedTools(server.fixed));
  }

  // Editing

  load(name) {
    this.capability = name;
    this.graph = structuredClone(this.server.workflows[name]);
    this.drawToolbar();
    this.rearranged();
  }

  presets() {
    return {
      "As in the config": () => this.load(this.capability),
      "Read only": () => this.chainWithout("proposal", "approval", "writeback"),
      "Shadow proposal": () => this.chainWithout("approval", "writeback"),
      "Proposal with approval": () => this.chainWith(humanApproval),
      "Green lane": () => this.chainWith(policyApproval),
    };
  }

  // chainWithout makes the graph one line through all the other steps.
  chainWithout(...dropped) {
    const steps = this.server.steps.filter((step) => !dropped.includes(step));
    this.graph.nodes = steps;
    this.graph.edges = steps.slice(1).map((step, i) => [steps[i], step]);
    this.rearranged();
  }

  chainWith(approvalFrom) {
    this.graph.settings.approval = approvalFrom(this.graph.settings.approval);
    this.chainWithout();
  }

  // A new step goes between its neighbours. A removed one leaves them joined, for the server to judge.
  toggleStep(step) {
    const { graph } = this;
    const order = this.server.steps.filter((other) => other === step || graph.nodes.includes(other));
    const before = order[order.indexOf(step) - 1];
    const after = order[order.indexOf(step) + 1];
    const isBypass = joins(before, after);
    graph.edges = graph.edges.filter((edge) => !edge.includes(step) && !isBypass(edge));
    if (graph.nodes.includes(step)) {
      graph.nodes = order.filter((other) => other !== step);
      this.join(before, after);
    } else {
      graph.nodes = order;
      this.join(before, step);
      this.join(step, after);
    }
    this.current = step;
    this.rearranged();
  }

  join(from, to) {
    if (from && to) this.graph.edges.push([from, to]);
  }

  toggleEdge(from, to) {
    const at = this.graph.edges.findIndex(joins(from, to));
    if (at < 0) this.join(from, to);
    else this.graph.edges.splice(at, 1);
    this.changed();
  }

  setSetting(key, text) {
    this.graph.settings[key] = text;
    this.drawCanvas();
    this.validate();
  }

  inspect(step) {
    this.current = step;
    this.drawCanvas();
    this.drawInspector();
  }

  rearranged() {
    this.canvas.forgetMoves();
    this.changed();
  }

  changed() {
    const { nodes } = this.graph;
    const chips = this.server.steps.map((step) => this.chip(step));
    fill(this.palette, chips);
    this.inspect(nodes.includes(this.current) ? this.current : nodes[0]);
    this.validate();
  }

  // Judging and saving

  validate() {
    fill(this.preview);
    const request = { capability: this.capability, workflow: this.graph };
    this.newest(
      api("workflows", request),
      ({ diff }) => this.showValid(request, diff),
      (error) => fill(this.verdict, problem(error)),
    );
  }

  showValid(request, diff) {
    const why = this.graph.nodes.includes("writeback")
      ? "Every path to the write passes binding, evidence and approval."
      : "No path reaches a write.";
    const review = button("Review the change to the config", () => this.review(request), { class: "primary" });
    const notice = h("div.notice.good", {}, h("strong", {}, "Valid."), h("span", {}, why));
    fill(this.verdict, notice, hasChanges(diff) && actions(review));
  }

  async review(request) {
    await contract(this.preview, "workflows", request, { saved: () => this.reloadSaved() });
    this.preview.scrollIntoView();
  }

  // Loading clears the preview, which by now says what was written.
  async reloadSaved() {
    this.server = await api("workflows");
    const outcome = [...this.preview.children];
    this.load(parse(this.graph.settings.name));
    fill(this.preview, outcome);
  }

  // Drawing

  drawToolbar() {
    const presets = this.presets();
    const tool = select(Object.keys(this.server.workflows), {
      id: "tool",
      value: this.capability,
      onchange: () => this.load(tool.value),
    });
    const preset = select(Object.keys(presets), { id: "preset", onchange: () => presets[preset.value]() });
    fill(this.toolbar, field("Tool", tool), field("Preset", preset));
  }

  chip(step) {
    const isPresent = this.graph.nodes.includes(step);
    return button(`${isPresent ? "✓" : "+"} ${step}`, () => this.toggleStep(step), {
      id: `palette-${step}`,
      class: "chip",
      "aria-label": step,
      "aria-pressed": String(isPresent),
    });
  }

  drawCanvas() {
    this.canvas.draw(this.graph, this.current);
  }

  drawInspector() {
    const step = this.current;
    if (!step) {
      fill(this.inspector, note("Add a step from the palette."));
      return;
    }
    const settings = (this.server.keys[step] ?? []).map((key) => {
      const store = (text) => this.setSetting(key, text);
      return settingField(key, this.graph.settings[key] ?? "", this.server.choices, store);
    });
    const edges = step !== "end" && fieldset("Leads to", actions(this.edgeBoxes(step)));
    fill(this.inspector, h("h2", {}, `Step: ${step}`), note(about[step]), settings, edges);
  }

  edgeBoxes(from) {
    const { nodes, edges } = this.graph;
    const later = nodes.slice(nodes.indexOf(from) + 1);
    return later.map((to) => {
      const onchange = () => this.toggleEdge(from, to);
      return check(to, { id: `edge-${to}`, checked: edges.some(joins(from, to)), onchange });
    });
  }
}

export async function workflow(element, signal) {
  const server = await api("workflows");
  const names = Object.keys(server.workflows);
  if (names.length === 0 && Object.keys(server.fixed).length > 0) {
    fill(element, h("h1", {}, "Workflow"), fixedTools(server.fixed));
    return;
  }
  if (names.length === 0) {
    const text = "Each tool gets one. Connect a database and import a table first.";
    fill(element, empty("No workflow yet", text, pageLink("Connect a source", "sources")));
    return;
  }
  const page = new WorkflowPage(element, server);
  const firstThatProposes = names.find((name) => server.workflows[name].nodes.includes("proposal"));
  page.load(firstThatProposes ?? names[0]);
  addEventListener("resize", () => page.drawCanvas(), { signal });
}
