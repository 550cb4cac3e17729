// A change to the config, as the wizard and the workflow page both show and save it.
import { api } from "./api.js";
import { button, card, copyable, field, fill, h, link, problem, select, toast } from "./dom.js";

function configDiff(lines) {
  const changed = (i) => lines.slice(Math.max(i - 3, 0), i + 4).some((line) => line[0] !== " ");
  const kinds = { "+": "added", "-": "removed", " ": "same" };
  return h("div.diff.file", { tabindex: 0, role: "region", "aria-label": "Change to the config" }, lines.map((line, i) => changed(i)
    ? h(`div.line.${kinds[line[0]]}`, {}, h("span.sign", {}, line[0]), h("code", {}, line.slice(1)))
    : (i === 0 || changed(i - 1)) && h("div.line.gap", {}, h("span.sign", {}, "⋯"))));
}

// contract previews a request, and saves exactly what it previewed. `adjust` can offer a way out of an error.
export async function contract(element, path, request, { saved, adjust } = {}) {
  let preview;
  try {
    preview = await api(path, request);
  } catch (error) {
    return fill(element, problem(error), adjust?.(error));
  }
  const changes = preview.diff.some((line) => line[0] !== " ");
  const outcome = h("div.stack");
  const snippet = h("div");
  const showClient = (name) => fill(snippet, copyable(`the ${name} entry`, preview.clients[name]));
  showClient("claude-desktop");

  async function save(event) {
    event.target.disabled = true;
    try {
      const { written } = await api(path, { ...request, save: preview.hash });
      dispatchEvent(new Event("configsaved"));
      toast("Saved. Restart the MCP server to give the agent these tools.");
      fill(outcome, h("div.notice.good", { role: "status" }, h("strong", {}, "Saved."), h("span", {}, `Wrote ${written.join(", ")}.`)), h("div.actions", {}, link("Try it in the playground", "#/playground")));
      outcome.querySelector("a").focus();
      saved?.();
    } catch (error) {
      fill(outcome, problem(error), h("div.actions", {}, button("Preview again", () => contract(element, path, request, { saved, adjust }))));
    }
  }

  fill(element,
    card("What the agent gets", h("ul.plain", {}, preview.summary.map((line) => h("li", {}, h("code", {}, line.split(" ")[0]), line.slice(line.indexOf(" "))))),
      h("p.muted", {}, "It never gets SQL, a credential, the choice of tenant, or a way to approve."), preview.warnings.map((w) => problem({ message: `${w.path}: ${w.message}` }, "warn"))),
    preview.blocked && card("First, a read-only credential", problem({ message: preview.blocked.message, next: "Have an administrator run this. Then start `countersign ui` with the reader's URL." }),
      copyable("the SQL", preview.grants)),
    card(`Change to ${preview.path}`, changes ? configDiff(preview.diff) : h("p.muted", {}, "The config has all of this already."),
      fill(outcome, h("div.actions", {}, button("Save, and keep a backup", save, { class: "primary", disabled: !changes || Boolean(preview.blocked) })))),
    card("To copy", h("details", {}, h("summary", {}, "The whole config"), copyable("the config", preview.config)),
      !preview.blocked && h("details", {}, h("summary", {}, "The least grants for a reader and a writer"), copyable("the SQL", preview.grants)),
      field("MCP client", select(Object.keys(preview.clients), { value: "claude-desktop", onchange: (event) => showClient(event.target.value) })), snippet));
}
