// A change to the config, as the wizard and the workflow page both show and save it.
import { api, session } from "./api.js";
import { actions, button, card, check, code, copyable, field, fill, folded, h } from "./dom.js";
import { link, note, plural, problem, select, toast, warning } from "./dom.js";
import { bound } from "./form.js";
import { canUsePasskeys, localOrigin, makePasskey } from "./passkey.js";

const lineKinds = { "+": "added", "-": "removed", " ": "same" };
const contextLines = 3;
const mostChangedLines = 2000; // More cost the page little as one text.

// hasChanges takes lines of the server's diff, each of which starts with its sign.
export const hasChanges = (lines) => lines.some((line) => !line.startsWith(" "));

export function configDiff(lines) {
  const isNearAChange = (i) => hasChanges(lines.slice(Math.max(i - contextLines, 0), i + contextLines + 1));
  const isLong = lines.filter((line) => !line.startsWith(" ")).length > mostChangedLines;
  if (isLong) return h("pre", { tabindex: 0, role: "region", "aria-label": "Change to the config" }, lines.join("\n"));
  const rows = lines.map((line, i) => {
    const sign = line[0];
    if (isNearAChange(i)) return h(`div.line.${lineKinds[sign]}`, {}, h("span.sign", {}, sign), code(line.slice(1)));
    const startsAGap = i === 0 || isNearAChange(i - 1);
    return startsAGap && h("div.line.gap", {}, h("span.sign", {}, "⋯"));
  });
  return h("div.diff.file", { tabindex: 0, role: "region", "aria-label": "Change to the config" }, rows);
}

// A line of the summary that is about a tool starts with its name.
const toolOf = (line) => line.match(/^\w+\.[\w.-]+(?= )/)?.[0] ?? "";

function summaryLine(line) {
  const name = toolOf(line);
  return h("li", {}, name && code(name), line.slice(name.length));
}

function summaryList(lines) {
  const mostUnfolded = 16;
  const list = h("ul.plain", {}, lines.map(summaryLine));
  if (lines.length <= mostUnfolded) return list;
  return folded(`${plural(lines.filter(toolOf).length, "tool")}, and what each reaches`, list);
}

// warningList says once what many tools are warned of.
function warningList(warnings) {
  const mostNamed = 3;
  return [...Map.groupBy(warnings, ({ message }) => message)].map(([message, alike]) => {
    const names = alike.slice(0, mostNamed).map(({ tool, path }) => tool ?? path);
    const others = alike.length > mostNamed ? ` and ${alike.length - mostNamed} more` : "";
    return warning(`${names.join(", ")}${others}: ${message}`);
  });
}

function summaryCard(preview) {
  return card(
    "What the agent gets",
    summaryList(preview.summary),
    note("It never gets SQL, a credential, the choice of tenant, or a way to approve."),
    warningList(preview.warnings),
  );
}

function copyCard({ config, grants, clients }) {
  const snippet = h("div");
  const picker = select(Object.keys(clients), { value: "claude-desktop", onchange: showClient });
  function showClient() {
    fill(snippet, copyable(`the ${picker.value} entry`, clients[picker.value]));
  }
  showClient();
  return card(
    "To copy",
    folded("The whole config", copyable("the config", config)),
    folded("The least grants for a reader and a writer", copyable("the SQL", grants)),
    field("MCP client", picker),
    snippet,
  );
}

// otherFiles shows all that a save writes besides the config.
export function otherFiles(files) {
  const entries = Object.entries(files).map(([path, text]) => folded(path, h("pre", {}, text)));
  const title = `It also creates or extends ${plural(entries.length, "file")}`;
  return entries.length > 0 ? folded(title, h("div.stack", {}, entries)) : note("No other file is changed.");
}

// FirstReviewer enrols the operator with the change that first puts a tool under review, unless they decline.
export class FirstReviewer {
  choice = { enrols: canUsePasskeys(), name: session.actor };
  passkey; // kept, so that a refused save does not make another

  fields(preview) {
    if (!preview?.offers_enrolment) return null;
    const why = "Unsigned, an approval is only a name, which an agent with a shell could type too.";
    if (!canUsePasskeys()) return note(`${why} To sign yours with a passkey, open this page at localhost.`);
    return h(
      "div.stack",
      {},
      check(
        "Sign my approvals with a passkey, as the first reviewer",
        bound(this.choice, "enrols", { type: "checkbox" }),
      ),
      note(`${why} Saving makes the passkey, and lists it in the config. You then approve on the Review page.`),
      field("Your name as a reviewer", h("input", bound(this.choice, "name"))),
    );
  }

  // entry is undefined if there is nobody to enrol.
  async entry(preview) {
    if (!preview.offers_enrolment || !this.choice.enrols) return undefined;
    const name = this.choice.name.trim();
    if (!name) throw { message: "give your name as a reviewer" };
    try {
      this.passkey ??= await makePasskey(name, localOrigin);
    } catch (error) {
      throw { ...error, next: "Nothing was saved. Try again, or untick the passkey to save without one." };
    }
    return { name, passkeys: [this.passkey] };
  }
}

function showSaved(outcome, { written, summary }) {
  dispatchEvent(new Event("configsaved"));
  toast("Saved. A running MCP server takes up the change by itself.");
  const files = h("span", {}, `Wrote ${written.join(", ")}.`);
  const notice = h("div.notice.good", { role: "status" }, h("strong", {}, "Saved."), files);
  const tryIt = link("Try it in the playground", `#/playground/${summary.map(toolOf).findLast(Boolean) ?? ""}`);
  fill(outcome, notice, actions(tryIt));
  tryIt.focus();
}

// contract previews a request, and saves exactly what it previewed. `adjust` can offer a way out of an error,
// `reword` puts one in the page's words, and `beforeSaving` adds what a person must know first.
export async function contract(element, path, request, options = {}) {
  const { saved, adjust, beforeSaving, reword = (error) => error } = options;
  options.firstReviewer ??= new FirstReviewer();
  const { firstReviewer } = options;
  let preview;
  try {
    preview = await api(path, request);
  } catch (error) {
    fill(element, problem(reword(error)), adjust?.(error));
    return;
  }

  async function save(event) {
    event.target.disabled = true;
    try {
      const entry = await firstReviewer.entry(preview);
      showSaved(outcome, await api(path, { ...request, save: preview.hash, first_reviewer: entry }));
      saved?.();
    } catch (error) {
      const again = button("Preview again", () => contract(element, path, request, options));
      fill(outcome, problem(reword(error)), actions(again));
    }
  }

  const isChange = hasChanges(preview.diff);
  const canSave = isChange && !preview.blocked;
  const saveButton = button("Save, and keep a backup", save, { class: "primary", disabled: !canSave });
  const outcome = h("div.stack", {}, canSave && firstReviewer.fields(preview), actions(saveButton));
  const change = isChange ? configDiff(preview.diff) : note("The config has all of this already.");
  fill(
    element,
    summaryCard(preview),
    preview.blocked ? problem(preview.blocked) : beforeSaving?.(preview),
    card(`Change to ${preview.path}`, change, otherFiles(preview.other_files), outcome),
    copyCard(preview),
  );
}
