// One tool as a graph, with a form for each step. The page edits a draft, the server judges it at each edit,
// and only the config is ever saved.
import { api, newest } from "./api.js";
import { Canvas, chain, joins, toggleEdge, toggleStep } from "./canvas.js";
import { configDiff, contract } from "./contract.js";
import { actions, button, capitalized, card, check, empty, field, fieldset, fill, folded, h } from "./dom.js";
import {
  link,
  modal,
  note,
  pageLink,
  plural,
  problem,
  prose,
  redraw,
  select,
  sentence,
  toast,
  warning,
} from "./dom.js";
import { bound, confirmed, focusRefused, oneAtATime, refusalLine } from "./form.js";
import { about, fieldsOfStep, whereIs } from "./inspector.js";
import { closeLane, hasLane, mayHaveLane, openLane } from "./lane.js";
import { addStep, choiceFields, missingChoices, newTool, noChoices } from "./newtool.js";
import { changeCaption } from "./patch.js";
import { Place } from "./place.js";
import { remembered } from "./state.js";
import { guardFor, kindOf, partsOf, tableIn, tidying } from "./tool.js";

const newToolID = "new"; // no tool's name, since those have a dot
const pauseBeforeCheck = 150; // milliseconds
const addressOf = (id) => `#/workflow/${encodeURIComponent(id)}`;

// A key that is taken out and put back comes last, which is no edit.
function withKeysInOrder(_, value) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, value[key]]));
}

// A draft is a tool and its graph as the server gave them, and as they have been edited since.
const contentOf = ({ tool, nodes, edges }) => JSON.stringify([tool, nodes, edges.toSorted()], withKeysInOrder);
const draftOf = (edit) => ({ ...edit, opened: edit.drawn_from && contentOf(edit), typed: {}, part: 0 });
const isEdited = (draft) => contentOf(draft) !== draft.opened;
const requestFor = ({ tool, nodes, edges, drawn_from, base }) => ({ tool, nodes, edges, drawn_from, base });

const toggle = (label, isOn, onclick) => button(label, onclick, { class: "chip", "aria-pressed": String(isOn) });

function caption(step, tool) {
  const captions = {
    binding: tool.context ?? "the session",
    read: [...new Set((tool.steps ?? [tool]).map(({ target }) => target?.table))].join(", "),
    capability: tool.name?.split(".").at(-1),
    evidence: "always",
    proposal: tool.steps ? plural(tool.steps.length, "step") : changeCaption(tool),
    approval: hasLane(tool) ? "green lane" : (tool.approval?.required_role ?? "a person"),
    writeback: tool.executor ?? "guarded SQL",
  };
  return captions[step];
}

class WorkflowPage {
  state = remembered("workflow", {
    drafts: new Map(), // by the tool's name, or by a number for a new one
    id: "", // of the draft in view, or newToolID
    lastDraft: "",
    step: "capability",
    filter: "",
    chosen: noChoices(), // for a new tool
    source: "",
    count: 0, // of the new tools so far
  });

  server; // the answer of GET /api/workflows
  catalogs = new Map(); // by source: its tables, or the error in their place
  verdict; // of the draft in view, as it was last checked
  checked; // the content that was
  saved; // the name of the tool that was just saved
  opening = newest();
  checking = newest();

  toolbar = h("div.toolbar");
  body = h("div.stack");
  presetRow = h("div.actions.presets", { role: "group", "aria-label": "Presets" });
  shape = h("div.stack");
  inspector = h("section.card.inspector");
  bar = h("div.verdict", { role: "region", "aria-label": "Verdict" });
  canvas = new Canvas({
    caption: (step) => caption(step, this.draft.tool),
    onSelect: (step) => this.inspect(step),
  });
  graph = card("", this.presetRow, this.canvas.element, this.shape);
  editor = h("div.stack", {}, h("div.split", {}, this.graph, this.inspector), this.bar);

  constructor(element, server) {
    this.server = server;
    fill(element, this.toolbar, this.body);
  }

  get draft() {
    return this.state.drafts.get(this.state.id);
  }

  // root is a fresh form's, in which no problem has been shown yet.
  get root() {
    return new Place({ draft: this.draft, unshown: this.problemsInView(), edited: () => this.edited() });
  }

  get tables() {
    return this.catalogs.get(this.draft?.tool.source ?? this.state.source)?.tables;
  }

  // Opening

  // follow shows what the address names. With no name, that is what was in view last.
  async follow(id) {
    const { state, server } = this;
    const isKnown = (name) => state.drafts.has(name) || server.tools.some((tool) => tool.name === name);
    if (!id) {
      const first = server.tools.find(({ kind }) => kind === "proposal") ?? server.tools[0];
      id = isKnown(state.lastDraft) ? state.lastDraft : first.name;
      history.replaceState(null, "", addressOf(id));
    }
    for (const [name, draft] of state.drafts) {
      if (!draft.isTouched || !isEdited(draft)) state.drafts.delete(name);
    }
    Object.assign(this, { verdict: undefined, checked: undefined });
    state.id = id;
    this.drawToolbar();
    if (!this.draft) fill(this.body, note("Loading…"));
    const show = () => (id === newToolID ? this.showNewTool() : this.showDraft());
    await this.opening(this.fetch(id), show, (error) => fill(this.body, problem(error)));
  }

  async fetch(id) {
    const { drafts } = this.state;
    if (id === newToolID || drafts.has(id)) return;
    const edit = await api(`workflows/${encodeURIComponent(id)}`);
    if (!drafts.has(id)) drafts.set(id, draftOf(edit));
  }

  async fetchCatalog(source) {
    if (this.catalogs.get(source)?.tables) return;
    this.catalogs.set(source, await api(`catalog/${source}`).catch((error) => ({ error })));
  }

  showDraft() {
    this.state.lastDraft = this.state.id;
    fill(this.body, this.editor);
    this.canvas.forgetMoves();
    this.draw();
    this.check();
    this.fetchCatalog(this.draft.tool.source).then(() => this.draw());
  }

  async showNewTool() {
    const { state, server } = this;
    const onlyReads = server.mode === "read_only";
    if (onlyReads) state.chosen.kind = "read";
    if (!server.sources.includes(state.source)) state.source = server.tools[0].source;
    fill(this.body, note("Looking at the database…"));
    await this.fetchCatalog(state.source);
    if (state.id !== newToolID) return;
    const sources = select(server.sources, bound(state, "source", { id: "source", after: () => this.showNewTool() }));
    const { error } = this.catalogs.get(state.source);
    const form = error
      ? [problem(error), actions(button("Try again", () => this.showNewTool()))]
      : this.choiceForm(state.chosen, { onlyReads }, () => this.startTool(), link("Cancel", "#/workflow"));
    const why = onlyReads && note("Read-only mode hides the config's proposal tools. Change the mode under Sources.");
    fill(this.body, card("New tool", why, server.sources.length > 1 && field("Source", sources), form));
  }

  choiceForm(chosen, options, start, cancel) {
    const { tables } = this;
    const fields = h("div.stack");
    let wasSubmitted = false;
    function after() {
      const errors = wasSubmitted ? missingChoices(chosen, tables) : {};
      redraw(fields, choiceFields(chosen, tables, { ...options, errors, after }));
    }
    const onsubmit = oneAtATime(async () => {
      wasSubmitted = true;
      after();
      if (!focusRefused(fields)) await start().catch((error) => fields.append(problem(error)));
    });
    after();
    return h("form.stack", { onsubmit }, fields, actions(h("button.primary", { type: "submit" }, "Continue"), cancel));
  }

  async startTool() {
    const { state } = this;
    const tool = await newTool(state.source, state.chosen, this.tables, this.server);
    state.count += 1;
    const id = `${newToolID}-${state.count}`;
    state.drafts.set(id, draftOf({ tool, isTouched: true, ...this.graphFor(tool.kind === "proposal") }));
    state.step = tool.kind === "proposal" ? "proposal" : "read";
    state.chosen = noChoices();
    location.replace(addressOf(id));
  }

  askForStep() {
    const chosen = noChoices();
    const add = async () => {
      await addStep(this.root, chosen, this.tables, this.server);
      this.draft.part = this.draft.tool.steps.length - 1;
      dialog.close();
      this.edited();
    };
    const cancel = button("Cancel", () => dialog.close());
    const dialog = modal("Add a step", this.choiceForm(chosen, { isStep: true }, add, cancel));
  }

  // Editing

  graphFor(proposes) {
    const isWritten = proposes && this.server.mode === "review";
    const dropped = [...(proposes ? [] : ["proposal"]), ...(isWritten ? [] : ["approval", "writeback"])];
    return chain(this.server.steps.filter((step) => !dropped.includes(step)));
  }

  // presets are those that the config's mode and the tool allow. None of them takes a limit out of the draft.
  presets() {
    const { root, draft } = this;
    const { mode } = this.server;
    const proposes = draft.nodes.includes("proposal");
    const isLane = hasLane(draft.tool);
    const mayRead = !draft.tool.steps && kindOf(draft.tool) !== "insert" && !draft.tool.operation?.max_rows;
    const preset = (label, isOn, step, change) => ({ label, isOn, step, change });
    if (draft.tool.kind === "search" || mode === "read_only") return [];
    const all = [
      mayRead && preset("Read only", !proposes, "read"),
      mode === "shadow" && preset("Shadow proposal", proposes, "proposal"),
      mode === "review" && preset("A person approves", proposes && !isLane, "approval", closeLane),
      mode === "review" && mayHaveLane(root) && preset("Green lane", proposes && isLane, "approval", openLane),
    ];
    return all.filter(Boolean);
  }

  takePreset({ step, change }) {
    const { root, draft } = this;
    const proposes = step !== "read";
    const hasNoChange = proposes && kindOf(draft.tool) === "update" && !draft.tool.patch && !draft.tool.steps;
    Object.assign(draft, this.graphFor(proposes));
    if (hasNoChange) draft.tool.conflict_guard ??= guardFor(draft.tool, tableIn(this.tables, draft.tool.target));
    change?.(root);
    this.canvas.forgetMoves();
    this.state.step = hasNoChange ? "proposal" : step;
    this.edited();
  }

  inspect(step) {
    this.state.step = step;
    this.draw();
    const { top } = this.inspector.getBoundingClientRect();
    const isOutOfSight = top < 0 || top > innerHeight / 2;
    if (isOutOfSight) this.inspector.scrollIntoView();
  }

  edited() {
    this.saved = undefined;
    this.draft.isTouched = true;
    this.draw();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.check(), pauseBeforeCheck);
  }

  async discard() {
    const { state, draft } = this;
    const text = `Your unsaved edits to ${draft.tool.name ?? "this tool"} will be lost. The config stays as it is.`;
    if (!(await confirmed("Discard your edits?", text, "Discard"))) return;
    state.drafts.delete(state.id);
    await this.follow(draft.drawn_from);
  }

  // Judging and saving

  async check() {
    const { draft } = this;
    if (!draft) return;
    const content = contentOf(draft);
    const show = (verdict) => {
      if (draft !== this.draft) return;
      Object.assign(this, { verdict, checked: content });
      this.draw();
    };
    const fail = (error) => {
      const isOnlyOutdated = error.code === "CONFIG_MISMATCH" && draft === this.draft && !isEdited(draft);
      return isOnlyOutdated ? this.follow(this.state.id) : show({ error, problems: [] });
    };
    clearTimeout(this.timer);
    await this.checking(api("workflows/check", requestFor(draft)), show, fail);
  }

  problemsInView() {
    return (this.verdict?.problems ?? []).filter(({ path }) => {
      const { step, part = this.draft.part } = whereIs(path);
      return step === this.state.step && part === this.draft.part;
    });
  }

  showProblem({ path }) {
    const { step, part = this.draft.part } = whereIs(path);
    this.draft.part = part;
    this.inspect(step ?? this.state.step);
    const refused = this.inspector.querySelector("[aria-invalid=true]");
    refused?.closest("details")?.toggleAttribute("open", true);
    refused?.scrollIntoView({ block: "center" });
    focusRefused(this.inspector);
  }

  review = oneAtATime(async () => {
    const { id } = this.state;
    await this.check();
    if (id !== this.state.id || !this.verdict || this.verdict.error) return;
    if (this.verdict.problems.length > 0) {
      this.showProblem(this.verdict.problems[0]);
      return;
    }
    const request = structuredClone(requestFor(this.draft));
    const preview = h("div.stack", {}, note("Trying the tool on its database…"));
    const back = button("Back to editing", () => dialog.close());
    const dialog = modal("Review the change", actions(back), preview);
    dialog.classList.add("review-change");
    await contract(preview, "workflows", request, { saved: () => this.afterSave(id, request.tool.name, dialog) });
  });

  async afterSave(id, name, dialog) {
    dialog.close();
    this.state.drafts.delete(id);
    this.server = await api("workflows");
    if (!this.toolbar.isConnected) return;
    this.saved = name;
    history.replaceState(null, "", addressOf(name));
    await this.follow(name);
    this.bar.querySelector("a")?.focus();
  }

  // askToDelete shows what deleting the tool in view would change, and saves just that.
  async askToDelete() {
    const { drawn_from: name, base } = this.draft;
    const request = { drawn_from: name, base };
    const content = h("div.stack", {}, note("Working out the change…"));
    const dialog = modal(`Delete ${name}?`, content);
    const cancel = button("Cancel", () => dialog.close());
    const refuse = (error) => {
      fill(content, problem(error), actions(cancel));
    };
    const preview = await api("workflows/delete", request).catch(refuse);
    if (!preview) return;
    const save = () => api("workflows/delete", { ...request, save: preview.hash });
    const confirm = oneAtATime(() => save().then(() => this.afterDelete(name, dialog), refuse));
    const yes = button("Delete, and keep a backup", confirm, { class: "danger" });
    fill(content, preview.summary.map(warning), configDiff(preview.diff), actions(yes, cancel));
    cancel.focus();
  }

  async afterDelete(name, dialog) {
    dialog.close();
    toast(`Deleted ${name}.`);
    dispatchEvent(new Event("configsaved"));
    this.state.drafts.delete(name);
    this.server = await api("workflows");
    if (this.toolbar.isConnected) await this.follow();
  }

  // Drawing

  draw() {
    const { draft, state } = this;
    if (!draft || !this.editor.isConnected) return;
    if (!draft.nodes.includes(state.step)) state.step = draft.nodes[0];
    const refused = (this.verdict?.problems ?? []).map(({ path }) => whereIs(path).step);
    this.canvas.draw(draft, state.step, refused);
    this.drawToolbar();
    redraw(this.presetRow, this.presetButtons());
    redraw(this.shape, this.shapeControls());
    redraw(this.inspector, this.stepForm());
    redraw(this.bar, this.verdictLine(), this.barButtons());
  }

  // A list of a thousand tools is drawn only when it would differ.
  drawToolbar() {
    const { state, server } = this;
    const unsaved = [...state.drafts].filter(([, draft]) => isEdited(draft));
    const others = unsaved.filter(([id]) => id !== state.id).map(([id, { tool }]) => [id, tool.name ?? id]);
    const shown = JSON.stringify([state.id, state.filter, server.tools.length, others]);
    if (shown === this.shownInToolbar) return;
    this.shownInToolbar = shown;
    const words = state.filter.toLowerCase().split(/\s+/);
    const namesOf = ({ name, tables }) => [name, ...tables.map(({ table }) => table)].join(" ").toLowerCase();
    const matches = (tool) => words.every((word) => namesOf(tool).includes(word));
    const names = server.tools.filter(matches).map(({ name }) => name);
    const current = !names.includes(state.id) && [state.id, state.id.includes(".") ? state.id : "A new tool"];
    const go = (id) => id && location.assign(addressOf(id));
    const onchange = ({ target }) => go(target.value);
    const picker = select([current, ...names].filter(Boolean), { value: state.id, onchange, "aria-label": "Tool" });
    const finder = h("input", {
      ...bound(state, "filter", { type: "search", after: () => this.drawToolbar() }),
      onkeydown: ({ key }) => key === "Enter" && go(names[0]),
      placeholder: `Find among ${plural(server.tools.length, "tool")}`,
      "aria-label": "Find a tool",
    });
    const found = state.filter && h("small", { role: "status" }, `${names.length} found`);
    const links = others.map(([id, name]) => h("a", { href: addressOf(id) }, name));
    const pending = links.length > 0 && h("p.unsaved", {}, "Unsaved edits in", links);
    const start = link("New tool", addressOf(newToolID));
    redraw(this.toolbar, h("h1", {}, "Workflow"), picker, finder, found, start, pending);
  }

  presetButtons() {
    return this.presets().map((preset) => toggle(preset.label, preset.isOn, () => this.takePreset(preset)));
  }

  shapeControls() {
    const { draft, server } = this;
    const steps = server.steps.map((step) => {
      const onclick = this.root.reshaping(() => toggleStep(draft, step, server.steps));
      return toggle(step, draft.nodes.includes(step), onclick);
    });
    const from = this.state.step;
    const edges = draft.nodes.slice(draft.nodes.indexOf(from) + 1).map((to) => {
      const oninput = this.root.reshaping(() => toggleEdge(draft, from, to));
      return check(to, { id: `edge-${to}`, checked: draft.edges.some(joins(from, to)), oninput });
    });
    const leadsTo = edges.length > 0 && fieldset(`${capitalized(from)} leads to`, actions(edges));
    return folded("Change the graph", h("div.stack", {}, fieldset("Palette", actions(steps)), leadsTo));
  }

  // partTabs choose among the steps of a change, which the graph's read and proposal have one form for each of.
  partTabs(root) {
    const { draft } = this;
    const { steps } = draft.tool;
    const tab = ({ name }, i) => {
      const onclick = root.reshaping(() => Object.assign(draft, { part: i }));
      return toggle(`${i + 1}. ${name ?? ""}`, i === draft.part, onclick);
    };
    const remove = root.reshaping(() => {
      tidying(root, () => steps.splice(draft.part, 1));
      draft.part = 0;
    });
    const add = button("Add a step", () => this.askForStep(), { class: "quiet", disabled: !this.tables });
    return actions(steps.map(tab), add, steps.length > 1 && button("Remove this step", remove, { class: "quiet" }));
  }

  stepForm() {
    const { root, draft, tables, server, verdict } = this;
    const { step } = this.state;
    if (!step) return note("Add a step from the palette.");
    const part = partsOf(root)[draft.part];
    const found = tableIn(tables, part.value.target);
    const fields = fieldsOfStep[step]?.({ root, part, found, tables, server, verdict });
    const hasParts = draft.tool.steps && (step === "read" || step === "proposal");
    const rest = [...new Set(root.form.unshown.map(({ message }) => sentence(message)))];
    return [
      h("div", {}, h("h2", {}, capitalized(step)), note(about[step])),
      hasParts && this.partTabs(root),
      rest.map(refusalLine),
      h("div.stack", { id: `form ${this.state.id} ${step} ${draft.part}` }, fields),
    ];
  }

  verdictLine() {
    const { verdict, draft } = this;
    if (!verdict) return note("Checking…");
    if (verdict.error) return problem(verdict.error);
    const [first, ...others] = verdict.problems;
    if (first) {
      const { step } = whereIs(first.path);
      const show = step && button("Show me", () => this.showProblem(first), { class: "quiet" });
      const more = others.length > 0 && ` And ${others.length} more.`;
      const title = step ? `${capitalized(step)} needs a correction.` : "This cannot be saved.";
      const text = h("span", {}, prose(sentence(first.message)), more);
      return h("div.notice.bad", {}, h("strong", {}, title, show), text);
    }
    if (!verdict.met_its_tables) {
      return warning("the database is out of reach, so names and values are not checked against the table");
    }
    const isCurrent = this.checked === contentOf(draft);
    const isJustSaved = this.saved === this.state.id;
    const restingTitle = isJustSaved ? "Saved, with a backup." : "As in the config.";
    const editedTitle = isCurrent ? "Valid, and not saved yet." : "Checking…";
    const warnings = verdict.warnings.filter(({ code }) => code !== "UNKNOWN_FIELD"); // The preview has those.
    const isRisky = verdict.lane_is_open || warnings.length > 0;
    const title = h("strong", {}, isEdited(draft) ? editedTitle : restingTitle);
    const caution = ({ path, code, message }) => (code === "LIMIT_DROPPED" ? `This drops ${path}.` : sentence(message));
    const cautions = warnings.map((found) => h("span", {}, caution(found)));
    return h(`div.notice.${isRisky ? "warn" : "good"}`, {}, title, cautions, h("span.gist", {}, verdict.summary));
  }

  barButtons() {
    const { draft } = this;
    if (!isEdited(draft)) {
      const tryIt = link("Try it in the playground", `#/playground/${encodeURIComponent(draft.drawn_from)}`);
      const remove = button("Delete…", () => this.askToDelete(), { id: "delete" });
      return actions(remove, tryIt);
    }
    const discard = button("Discard", () => this.discard(), { id: "discard" });
    return actions(discard, button("Review and save", this.review, { id: "review", class: "primary" }));
  }
}

export async function workflow(element, signal, id) {
  const server = await api("workflows");
  if (signal.aborted) return undefined;
  if (server.tools.length === 0) {
    const text = "Each tool gets one. Connect a database and import a table first.";
    fill(element, empty("No workflow yet", text, pageLink("Connect a source", "sources")));
    return undefined;
  }
  const page = new WorkflowPage(element, server);
  addEventListener("resize", () => page.draw(), { signal });
  addEventListener("focus", () => page.check(), { signal }); // The config may have been edited elsewhere.
  page.follow(id);
  return (next) => page.follow(next);
}
