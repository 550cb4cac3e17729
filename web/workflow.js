// One capability as a graph. The page edits a copy, the server judges it, and only the config is ever saved.
import { api, newest } from "./api.js";
import { contract } from "./contract.js";
import { button, card, check, empty, field, fill, h, link, problem, select, svg } from "./dom.js";

const about = {
  binding: "Takes the tenant and other trusted values from the server's environment.",
  read: "Reads one row by its key, within the trusted scope.",
  capability: "The tool that the model calls, and all that it may send.",
  evidence: "Records what was read before the model sees it. It is always on.",
  proposal: "Records an exact change, and the values that it must still find.",
  approval: "A person, a quorum or a policy agrees to that exact change.",
  writeback: "Writes it once, through the guarded writer or your handler.",
  replay: "Keeps the history. Showing it runs nothing again.",
  end: "The path ends.",
};
const [width, height, across, down] = [150, 58, 190, 112];
const parse = (text) => { try { return JSON.parse(text); } catch { return undefined; } };

function caption(step, settings) {
  const value = (key) => parse(settings[key]);
  const approval = value("approval");
  return { binding: value("context") ?? "trusted_context", read: value("target")?.table, capability: value("name")?.split?.(".").at(-1), evidence: "always",
    proposal: Object.keys(value("patch") ?? {}).join(", ") || "no patch yet", approval: approval?.mode === "policy" ? "policy" : approval?.required_role ?? "a person",
    writeback: value("executor") ?? "sql_update" }[step] ?? "";
}

export async function workflow(page, signal) {
  let server = await api("workflows");
  if (!Object.keys(server.workflows).length) return void fill(page, empty("No workflow yet", "Each tool gets one. Connect a database and import a table first.", link("Connect a source", "#/sources")));
  let capability, graph, current;
  let places = {};
  const [toolbar, palette, canvas, inspector, verdict, preview] = [h("div.fields"), h("div.actions"), h("div.canvas"), h("section.card.inspector"), h("div.stack", { "aria-live": "polite" }), h("div.stack")];
  const latest = newest();
  const inOrder = (steps) => server.steps.filter((step) => steps.includes(step));
  const hasEdge = (from, to) => graph.edges.some((edge) => edge[0] === from && edge[1] === to);

  function chain(steps, settings = {}) {
    graph = { ...graph, nodes: steps, edges: steps.slice(1).map((step, i) => [steps[i], step]), settings: { ...graph.settings, ...settings } };
    places = {};
    changed();
  }
  const without = (...dropped) => server.steps.filter((step) => !dropped.includes(step));
  // It starts with no bounds, which the server refuses until each column that the model chooses has been thought about.
  const greenLane = () => (parse(graph.settings.approval)?.policy ? graph.settings.approval
    : JSON.stringify({ ...parse(graph.settings.approval), mode: "policy", policy: { max_count_per_day: 10, columns: {} } }));
  const presets = {
    "As in the config": () => load(capability),
    "Read only": () => chain(without("proposal", "approval", "writeback")),
    "Shadow proposal": () => chain(without("approval", "writeback")),
    "Proposal with approval": () => chain(server.steps, { approval: JSON.stringify({ ...parse(graph.settings.approval), mode: "human", policy: undefined }) }),
    "Green lane": () => chain(server.steps, { approval: greenLane() }),
  };

  function load(name) {
    capability = name;
    graph = structuredClone(server.workflows[name]);
    places = {};
    fill(toolbar, field("Tool", select(Object.keys(server.workflows), { id: "tool", value: name, onchange: (event) => load(event.target.value) })),
      field("Preset", select(Object.keys(presets), { id: "preset", onchange: (event) => presets[event.target.value]() })));
    changed();
  }

  // A new step goes between its neighbours. A removed one leaves them joined, for the server to judge.
  function toggleStep(step) {
    const present = graph.nodes.includes(step);
    const order = inOrder([...graph.nodes, step]);
    const [before, after] = [order[order.indexOf(step) - 1], order[order.indexOf(step) + 1]];
    graph.nodes = order.filter((other) => !present || other !== step);
    graph.edges = graph.edges.filter((edge) => !edge.includes(step) && !(edge[0] === before && edge[1] === after));
    graph.edges.push(...(present ? [[before, after]] : [[before, step], [step, after]]).filter((edge) => edge[0] && edge[1]));
    current = step;
    places = {};
    changed();
  }

  function toggleEdge(from, to) {
    graph.edges = hasEdge(from, to) ? graph.edges.filter((edge) => edge[0] !== from || edge[1] !== to) : [...graph.edges, [from, to]];
    changed();
  }

  function changed() {
    if (!graph.nodes.includes(current)) current = graph.nodes[0];
    fill(palette, server.steps.map((step) => button(`${graph.nodes.includes(step) ? "✓" : "+"} ${step}`, () => toggleStep(step), { id: `palette-${step}`, class: "chip", "aria-label": step, "aria-pressed": String(graph.nodes.includes(step)) })));
    drawCanvas();
    drawInspector();
    validate();
  }

  function validate() {
    fill(preview);
    const request = { capability, workflow: graph };
    async function saved() {
      server = await api("workflows");
      const outcome = [...preview.children];
      load(parse(graph.settings.name));
      fill(preview, outcome);
    }
    latest(api("workflows", request), ({ diff }) => fill(verdict, h("div.notice.good", {}, h("strong", {}, "Valid."), h("span", {}, graph.nodes.includes("writeback") ? "Every path to the write passes binding, evidence and approval." : "No path reaches a write.")),
      diff.some((line) => line[0] !== " ") && h("div.actions", {}, button("Review the change to the config", () => contract(preview, "workflows", request, { saved }).then(() => preview.scrollIntoView()), { class: "primary" }))),
    (error) => fill(verdict, problem(error)));
  }

  // Steps wind down the canvas in rows that alternate in direction, until someone moves them.
  function placeOf(step) {
    const perRow = Math.max(Math.floor((canvas.clientWidth - 8) / across), 1);
    const index = graph.nodes.indexOf(step);
    const row = Math.floor(index / perRow);
    const margin = (canvas.clientWidth - perRow * across + across - width) / 2;
    return places[step] ?? { x: margin + (row % 2 ? perRow - 1 - (index % perRow) : index % perRow) * across, y: 36 + row * down };
  }

  function arrow([from, to]) {
    const [a, b] = [placeOf(from), placeOf(to)];
    const [dx, dy] = [b.x - a.x, b.y - a.y];
    const inset = Math.min((width / 2 + 5) / Math.abs(dx), (height / 2 + 5) / Math.abs(dy));
    const [x1, y1, x2, y2] = [a.x + width / 2 + dx * inset, a.y + height / 2 + dy * inset, b.x + width / 2 - dx * inset, b.y + height / 2 - dy * inset];
    const bend = Math.abs(graph.nodes.indexOf(to) - graph.nodes.indexOf(from)) > 1 ? 110 / Math.hypot(dx, dy) : 0; // around the steps between
    return Number.isFinite(inset) && svg("path", { d: `M${x1} ${y1} Q${(x1 + x2) / 2 + dy * bend} ${(y1 + y2) / 2 - dx * bend} ${x2} ${y2}`, "marker-end": "url(#head)" });
  }

  function drawCanvas() {
    const arrows = svg("svg", { "aria-hidden": "true" });
    const drawArrows = () => {
      fill(arrows, svg("marker", { id: "head", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" }, svg("polygon", { points: "0,0 8,4 0,8" })), graph.edges.map(arrow));
      canvas.style.height = `${Math.max(120, ...graph.nodes.map((step) => placeOf(step).y + height + 36))}px`;
    };
    fill(canvas, arrows, graph.nodes.map((step) => node(step, drawArrows)));
    drawArrows();
  }

  function node(step, drawArrows) {
    const element = button([h("strong", {}, step), h("small", {}, caption(step, graph.settings))], () => ((current = step), drawCanvas(), drawInspector()),
      { id: `node-${step}`, class: `node ${step}`, "aria-label": `${step} step`, "aria-pressed": String(step === current) });
    const put = ({ x, y }) => Object.assign(element.style, { left: `${x}px`, top: `${y}px` });
    function nudge(dx, dy) {
      const { x, y } = placeOf(step);
      put((places[step] = { x: Math.min(Math.max(x + dx, 0), canvas.clientWidth - width), y: Math.max(y + dy, 0) }));
      drawArrows();
    }
    element.onpointerdown = (event) => element.setPointerCapture(event.pointerId);
    element.onpointermove = (event) => element.hasPointerCapture(event.pointerId) && nudge(event.movementX, event.movementY);
    element.onkeydown = (event) => {
      const by = { ArrowLeft: [-16, 0], ArrowRight: [16, 0], ArrowUp: [0, -16], ArrowDown: [0, 16] }[event.key];
      if (by) event.preventDefault(), nudge(...by);
    };
    put(placeOf(step));
    return element;
  }

  function setting(key) {
    const text = graph.settings[key] ?? "";
    const edit = (encode) => ({ id: `setting-${key}`, spellcheck: "false", onchange: ({ target: { value } }) => ((graph.settings[key] = value.trim() && encode(value)), drawCanvas(), validate()) });
    if (Object.hasOwn(server.choices, key)) return field(key, select([["", "(the default)"], ...(server.choices[key] ?? [])], { ...edit(JSON.stringify), value: parse(text) ?? "" }));
    if (key === "name" || key === "description") return field(key, h("input", { ...edit(JSON.stringify), value: parse(text) ?? "" }), key === "name" && "A new name saves a copy.");
    if (key.endsWith("_columns")) return field(key, h("textarea", { ...edit((list) => JSON.stringify(list.split(/[\s,]+/).filter(Boolean))), rows: 2, value: parse(text)?.join(", ") ?? "" }));
    return field(`${key} (JSON)`, h("textarea.code", { ...edit(String), rows: Math.min(2 + Math.ceil(text.length / 36), 9), value: text.replace(/("(?:\\.|[^"\\])*")|([:,])(?! )/g, (_, string, mark) => string ?? `${mark} `) }));
  }

  const drawInspector = () => fill(inspector, !current ? h("p.muted", {}, "Add a step from the palette.") : [h("h2", {}, `Step: ${current}`), h("p.muted", {}, about[current]), (server.keys[current] ?? []).map(setting),
    current !== "end" && h("fieldset", {}, h("legend", {}, "Leads to"), h("div.actions", {}, graph.nodes.slice(graph.nodes.indexOf(current) + 1).map((step) =>
      check(step, { id: `edge-${step}`, checked: hasEdge(current, step), onchange: () => toggleEdge(current, step) }))))]);

  fill(page, h("h1", {}, "Workflow"), h("div.split.reversed", {}, h("div.stack", {}, card("", toolbar, h("fieldset", {}, h("legend", {}, "Palette"), palette), canvas), verdict), inspector), preview);
  load(Object.keys(server.workflows).find((name) => server.workflows[name].nodes.includes("proposal")) ?? Object.keys(server.workflows)[0]);
  addEventListener("resize", drawCanvas, { signal });
}
