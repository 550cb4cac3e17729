// The sources page: the state of each source, the config's mode, and the wizard that adds tables.
import { api } from "./api.js";
import { unusedName, usedVariables } from "./choices.js";
import { configDiff, FirstReviewer, otherFiles } from "./contract.js";
import { actions, badge, button, card, code, copyable, field, fill, folded, h, modal, note, plural } from "./dom.js";
import { problem, redraw, select, time, toast, words } from "./dom.js";
import { bound, checkedField, focusRefused, oneAtATime } from "./form.js";
import { modes, writerFlaw } from "./limits.js";
import { question, waiter } from "./wait.js";
import { startWizard } from "./wizard.js";

const stateMeanings = {
  credentials_missing: "Its variable is not set.",
  connection_failed: "It cannot be reached.",
  permission_error: "The reader lacks a grant, or can write.",
  mapping_required: "No table is imported, or one no longer matches.",
  live_read_ready: "Agents can read, and nothing is set to be applied.",
  writeback_not_configured: "Approval stays off until the write URL or the handler is set.",
  writeback_dry_run_required: "Approval stays off until the writer passes its checks.",
  writeback_enabled: "Approved changes can be applied.",
  proposal_ready: "A proposal is waiting for review.",
};

// grantsDialog gives the SQL for today's tools, which a new tool or review mode adds to.
async function grantsDialog(name) {
  const content = h("div.stack", {}, note("Working out the grants…"));
  const dialog = modal(`Grants for ${name}`, content, actions(button("Close", () => dialog.close())));
  const about = note("The least that its reader and its writer need. Have an administrator run it, and check again.");
  try {
    fill(content, about, copyable("the grants", await api(`grants/${name}`)));
  } catch (error) {
    fill(content, problem(error));
  }
}

function sourceRow([name, source], report) {
  const state = report?.sources.find((checked) => checked.name === name)?.state;
  const grants = button("Grants…", () => grantsDialog(name), { class: "quiet", "aria-label": `Grants for ${name}` });
  return h(
    "li",
    {},
    h("div", {}, h("strong", {}, name), h("small.block", {}, `${source.engine}, `, code(source.read_url_env))),
    h("div", {}, state ? [badge(state, state), " ", stateMeanings[state]] : h("span.muted", {}, "Not checked"), grants),
  );
}

function failedChecks({ checks }) {
  const mostUnfolded = 2;
  const failed = checks.filter((check) => !check.ok);
  const notices = failed.map(({ name, message, fix }) =>
    problem({ message: `${name}: ${message}`, next: fix }, "warn"),
  );
  if (failed.length <= mostUnfolded) return notices;
  return folded(`${failed.length} checks failed`, h("div.stack", {}, notices));
}

function connectedCard({ listing, checkup, checking, checkAgain, changeMode }) {
  const { result: report, error } = checkup;
  const rows = Object.entries(listing.sources).map((entry) => sourceRow(entry, report));
  const modeButton = button(`Change from ${words(listing.mode)} mode…`, changeMode, { id: "change-mode" });
  return card(
    "In the config",
    h("ul.plan", {}, rows),
    error && problem(error),
    report && failedChecks(report),
    actions(
      button("Check again", checkAgain, { id: "check-again" }),
      listing.proposal_tools.length > 0 && modeButton,
      report && h("span.muted", {}, "Checked ", time(report.checked_at)),
      checking.progress("Checking"),
    ),
  );
}

// The mode

const modeEffects = {
  read_only: "The agent no longer sees these tools.",
  shadow: "What the agent proposes is recorded, and can never be approved or applied.",
  review: "What the agent proposes from now on can be approved, and then written to the database.",
};

// startingWriters suggests a write variable for each source that would need one.
function startingWriters(listing) {
  const writers = {};
  for (const name of listing.writing_sources.filter((source) => !listing.sources[source].write_url_env)) {
    writers[name] = unusedName("SYNAPSOR_DATABASE_WRITE_URL", [...usedVariables(listing), ...Object.values(writers)]);
  }
  return writers;
}

function writerFields(listing, writers, after) {
  return Object.keys(writers).map((source) => {
    const others = Object.entries(writers).filter(([name]) => name !== source);
    const error = writerFlaw([...usedVariables(listing), ...others.map(([, variable]) => variable)])(writers[source]);
    const input = h("input", bound(writers, source, { after, autocomplete: "off" }));
    return checkedField(`Variable that holds the write URL of ${source}`, input, { error });
  });
}

function modePreview({ summary, diff, other_files }, mode) {
  const tools = summary.map((line) => h("li", {}, line));
  return [
    h(
      "div.notice.warn",
      {},
      h("strong", {}, `This changes ${plural(tools.length, "proposal tool")}.`),
      modeEffects[mode],
    ),
    h("ul.plain", {}, tools),
    configDiff(diff),
    otherFiles(other_files),
  ];
}

// modeDialog shows what another mode would change, and saves just that.
function modeDialog({ listing, signal, configChanged }) {
  const others = [...modes, ["read_only", "Read only: hide the proposal tools"]].filter(([id]) => id !== listing.mode);
  const choice = { mode: others[0][0], writers: startingWriters(listing) };
  const element = h("div.stack");
  const dialog = modal("Change the mode", element);
  const previews = question("sources/mode", draw, signal);
  const request = () => ({ mode: choice.mode, writers: choice.mode === "review" ? choice.writers : {} });
  const firstReviewer = new FirstReviewer();
  let refusal = null;

  async function save(preview) {
    if (focusRefused(element)) return;
    try {
      const entry = await firstReviewer.entry(preview);
      await api("sources/mode", { ...request(), save: preview.hash, first_reviewer: entry });
    } catch (error) {
      refusal = error;
      previews.forget();
      draw();
      return;
    }
    dialog.close();
    toast(`The config is now in ${words(choice.mode)} mode.`);
    dispatchEvent(new Event("configsaved"));
    await configChanged();
  }

  function draw() {
    const fields = choice.mode === "review" ? writerFields(listing, choice.writers, draw) : [];
    const isRefused = fields.some((one) => one.querySelector("[aria-invalid=true]"));
    const { result, error } = isRefused ? {} : previews.about(request());
    const confirm = oneAtATime(() => save(result));
    redraw(
      element,
      field("New mode", select(others, bound(choice, "mode", { after: draw }))),
      fields,
      result ? modePreview(result, choice.mode) : !isRefused && !error && note("Working out the change…"),
      firstReviewer.fields(result),
      (error ?? refusal) && problem(error ?? refusal),
      actions(
        button(`Switch to ${words(choice.mode)} mode`, confirm, { class: "primary", disabled: !result }),
        button("Cancel", () => dialog.close()),
      ),
    );
  }
  draw();
}

async function fetchListing() {
  const listing = await api("sources");
  return { ...listing, sources: listing.sources ?? {} };
}

export async function sources(element, signal, step) {
  const connected = h("div.stack");
  const page = { listing: await fetchListing(), signal, checkup: {}, checking: waiter(draw, signal, 60) };
  const isConnected = () => Object.keys(page.listing.sources).length > 0;

  function draw() {
    redraw(connected, isConnected() && [connectedCard(page), h("h2", {}, "Add to the config")]);
  }
  async function check({ afresh }) {
    if (!isConnected()) return;
    const pending = page.checking.ask("sources/doctor", { afresh });
    page.checkup = {};
    draw();
    page.checkup = (await pending) ?? page.checkup;
    draw();
  }
  page.checkAgain = oneAtATime(() => check({ afresh: true }));
  page.changeMode = () => modeDialog(page);
  page.configChanged = async () => {
    page.listing = await fetchListing();
    check({ afresh: false });
    await wizard.relist(page.listing);
  };

  const wizardElement = h("div.stack.wizard");
  fill(element, h("h1", {}, "Sources"), connected, wizardElement);
  const wizard = startWizard(wizardElement, page);
  check({ afresh: false });
  wizard.show(step);
  return wizard.show;
}
