// A change to the config, as the wizard and the workflow page both show and save it.
import { api } from "./api.js";
import { actions, button, card, code, copyable, field, fill, folded, h } from "./dom.js";
import { note, pageLink, plural, problem, select, toast, warning } from "./dom.js";

const lineKinds = { "+": "added", "-": "removed", " ": "same" };
const contextLines = 3;

// hasChanges takes lines of the server's diff, each of which starts with its sign.
export const hasChanges = (lines) => lines.some((line) => !line.startsWith(" "));

function configDiff(lines) {
  const isNearAChange = (i) => hasChanges(lines.slice(Math.max(i - contextLines, 0), i + contextLines + 1));
  const rows = lines.map((line, i) => {
    const sign = line[0];
    if (isNearAChange(i)) return h(`div.line.${lineKinds[sign]}`, {}, h("span.sign", {}, sign), code(line.slice(1)));
    const startsAGap = i === 0 || isNearAChange(i - 1);
    return startsAGap && h("div.line.gap", {}, h("span.sign", {}, "⋯"));
  });
  return h("div.diff.file", { tabindex: 0, role: "region", "aria-label": "Change to the config" }, rows);
}

// A line of the summary starts with a tool's name.
function summaryLine(line) {
  const [name] = line.split(" ");
  return h("li", {}, code(name), line.slice(name.length));
}

function summaryCard(preview) {
  return card(
    "What the agent gets",
    h("ul.plain", {}, preview.summary.map(summaryLine)),
    note("It never gets SQL, a credential, the choice of tenant, or a way to approve."),
    preview.warnings.map(({ tool, path, message }) => warning(`${tool ?? path}: ${message}`)),
  );
}

function blockedCard({ blocked, grants }) {
  const next = "Have an administrator run this. Then start `countersign ui` with the reader's URL.";
  const reason = problem({ message: blocked.message, next });
  return card("First, a read-only credential", reason, copyable("the SQL", grants));
}

function copyCard({ config, blocked, grants, clients }) {
  const snippet = h("div");
  const picker = select(Object.keys(clients), { value: "claude-desktop", onchange: showClient });
  function showClient() {
    fill(snippet, copyable(`the ${picker.value} entry`, clients[picker.value]));
  }
  showClient();
  return card(
    "To copy",
    folded("The whole config", copyable("the config", config)),
    !blocked && folded("The least grants for a reader and a writer", copyable("the SQL", grants)),
    field("MCP client", picker),
    snippet,
  );
}

// otherFiles shows all that a save writes besides the config.
function otherFiles(files) {
  const entries = Object.entries(files).map(([path, text]) => folded(path, h("pre", {}, text)));
  const title = `It also creates or extends ${plural(entries.length, "file")}`;
  return entries.length > 0 ? folded(title, h("div.stack", {}, entries)) : note("No other file is changed.");
}

function showSaved(outcome, written) {
  dispatchEvent(new Event("configsaved"));
  toast("Saved. Restart the MCP server to give the agent these tools.");
  const files = h("span", {}, `Wrote ${written.join(", ")}.`);
  const notice = h("div.notice.good", { role: "status" }, h("strong", {}, "Saved."), files);
  const tryIt = pageLink("Try it in the playground", "playground");
  fill(outcome, notice, actions(tryIt));
  tryIt.focus();
}

// contract previews a request, and saves exactly what it previewed. `adjust` can offer a way out of an error.
export async function contract(element, path, request, { saved, adjust } = {}) {
  let preview;
  try {
    preview = await api(path, request);
  } catch (error) {
    fill(element, problem(error), adjust?.(error));
    return;
  }

  async function save(event) {
    event.target.disabled = true;
    try {
      const { written } = await api(path, { ...request, save: preview.hash });
      showSaved(outcome, written);
      saved?.();
    } catch (error) {
      const again = button("Preview again", () => contract(element, path, request, { saved, adjust }));
      fill(outcome, problem(error), actions(again));
    }
  }

  const isChange = hasChanges(preview.diff);
  const canSave = isChange && !preview.blocked;
  const saveButton = button("Save, and keep a backup", save, { class: "primary", disabled: !canSave });
  const outcome = h("div.stack", {}, actions(saveButton));
  const change = isChange ? configDiff(preview.diff) : note("The config has all of this already.");
  fill(
    element,
    summaryCard(preview),
    preview.blocked && blockedCard(preview),
    card(`Change to ${preview.path}`, change, otherFiles(preview.other_files), outcome),
    copyCard(preview),
  );
}
