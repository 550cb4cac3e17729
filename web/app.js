import { refreshSession, session } from "./api.js";
import { badge, button, fill, h, modal, problem, words } from "./dom.js";
import { insights } from "./insights.js";
import { playground } from "./playground.js";
import { review } from "./review.js";
import { sources } from "./sources.js";
import { tasks } from "./tasks.js";
import { workflow } from "./workflow.js";

// A page fills its element, and lives until its signal aborts. It may return a function that takes a new #/page/ARGUMENT.
const pages = { review, tasks, insights, sources, playground, workflow };
let current = {};

async function route() {
  const [, wanted, argument] = location.hash.split("/");
  const name = Object.hasOwn(pages, wanted) ? wanted : "review";
  if (name === current.name && current.follow) return current.follow(argument);
  current.leave?.abort();
  const page = (current = { name, leave: new AbortController() });
  const element = h(`div.page.${name}`);
  fill(document.getElementById("page"), element);
  document.title = `${name[0].toUpperCase()}${name.slice(1)} · Countersign`;
  for (const a of document.querySelectorAll("nav a")) a.setAttribute("aria-current", a.hash === `#/${name}` ? "page" : "false");
  try {
    await showSession();
    if (!page.leave.signal.aborted) page.follow = await pages[name](element, page.leave.signal, argument);
  } catch (error) {
    fill(element, problem(error));
  }
}

async function showSession() {
  const { mode, actor, signs, config_error: error } = await refreshSession();
  fill(document.getElementById("session"), mode && badge("mode", `${words(mode)} mode`), h("span", {}, signs ? `${actor}, signing` : `${actor}, unverified`));
  fill(document.getElementById("banner"), error && error.code !== "CONFIG_NOT_FOUND" && problem(error));
}

const tourStops = [
  ["review", "Review", "What agents propose waits here, with its diff, its evidence, and whether the row has changed since. Approving never applies anything. Press ? for the keys."],
  ["insights", "Insights", "See how proposals ended, and in shadow mode how often the agent agreed with your people."],
  ["sources", "Sources", "Connect a database by the name of its environment variable, and choose the tables and columns that the agent gets. No URL reaches this page."],
  ["playground", "Playground", "Call a tool as the agent would, and see exactly what comes back and what is recorded."],
  ["workflow", "Workflow", "Each tool's path from trusted values to a write, drawn from the config. A path that skips a guard is refused."],
];

function tour(stop) {
  const [page, title, text] = tourStops[stop];
  const last = stop === tourStops.length - 1;
  location.hash = `#/${page}`;
  function next() {
    dialog.close();
    if (last) location.hash = "#/review";
    else tour(stop + 1);
  }
  const dialog = modal(`${title} (${stop + 1} of ${tourStops.length})`, h("p", {}, text),
    h("div.actions", {}, button(last ? "Done" : "Next", next, { class: "primary", autofocus: true }), !last && button("Skip the tour", () => dialog.close())));
  dialog.classList.add("tour");
}

addEventListener("hashchange", route);
addEventListener("configsaved", showSession);
await route();
if (session.tour && sessionStorage.getItem("toured") !== session.csrf_token) {
  sessionStorage.setItem("toured", session.csrf_token);
  tour(0);
}
