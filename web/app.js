// The frame around every page: the navigation, who is reviewing, and the tour.
import { hasPage, mayOfferEnrolment, moveToLocalhost, needsSignIn, refreshSession, session, signOut } from "./api.js";
import { actions, badge, button, capitalized, fill, h, modal, problem, toast, words } from "./dom.js";
import { isAtLoopbackAddress } from "./passkey.js";

// Each module exports a function of its own name, which fills an element and lives until its signal aborts.
// That may return a function that takes a new #/page/ARGUMENT. A page that the server lacks is never loaded.
const pages = {
  review: () => import("./review.js"),
  tasks: () => import("./tasks.js"),
  insights: () => import("./insights.js"),
  sources: () => import("./sources.js"),
  playground: () => import("./playground.js"),
  workflow: () => import("./workflow.js"),
  enrol: () => import("./signin.js"),
};

let current = {};

const navigationLinks = () => document.querySelectorAll("nav a");
const pageOf = (link) => link.hash.slice("#/".length);

function decoded(argument) {
  try {
    return argument && decodeURIComponent(argument);
  } catch {
    return argument; // It was typed by hand, with a bare %.
  }
}

async function route() {
  for (const dialog of document.querySelectorAll("dialog:not(.tour)")) dialog.close();
  const [, wanted, encoded] = location.hash.split("/");
  const argument = decoded(encoded);
  const name = Object.hasOwn(pages, wanted) ? wanted : "review";
  if (name === current.name && current.follow) {
    await current.follow(argument);
    return;
  }
  current.leave?.abort();
  current = { name, leave: new AbortController() };
  const element = emptyPage(name);
  try {
    await start(current, element, argument);
  } catch (error) {
    fill(element, problem(error));
  }
}

function emptyPage(name) {
  const element = h(`div.page.${name}`);
  fill(document.getElementById("page"), element);
  document.title = `${capitalized(name)} · Countersign`;
  for (const link of navigationLinks()) {
    link.setAttribute("aria-current", pageOf(link) === name ? "page" : "false");
  }
  return element;
}

async function start(page, element, argument) {
  const { signal } = page.leave;
  const isEnrolling = page.name === "enrol";
  const hasSession = await showSession();
  if (signal.aborted) return;
  if (!hasSession && !isEnrolling) {
    element.className = "page signin";
    document.title = "Sign in · Countersign";
    const { signIn } = await import("./signin.js");
    await signIn(element);
    return;
  }
  if (!isEnrolling && !hasPage(page.name)) {
    location.replace("#/review");
    return;
  }
  const module = await pages[page.name]();
  if (signal.aborted) return;
  page.follow = await module[page.name](element, signal, argument);
}

// The local app moves before anything can be clicked or typed, since what a page remembers stays with its origin.
function shouldMoveToLocalhost() {
  const mayUsePasskey = current.name === "enrol" || session.passkeys.length > 0 || mayOfferEnrolment();
  return mayUsePasskey && isAtLoopbackAddress() && session.owns_localhost;
}

function reviewerLine({ actor, signs, team, tenants }) {
  if (!team) return h("span", {}, `${actor}, ${signs ? "signing" : "unverified"}`);
  const leave = () => signOut().catch((error) => toast(`You are still signed in: ${error.message}.`));
  const who = tenants ? `${actor}, for ${tenants.join(", ")}` : actor;
  return [h("span.who", { title: who }, who), button("Sign out", leave)];
}

// showSession reports whether there is one. Only a team's server can be without.
async function showSession() {
  try {
    await refreshSession();
  } catch (error) {
    if (!needsSignIn(error)) throw error;
    for (const link of navigationLinks()) link.hidden = true;
    return false;
  }
  if (shouldMoveToLocalhost()) await moveToLocalhost();
  const { mode, config_error: error } = session;
  fill(document.getElementById("session"), mode && badge("mode", `${words(mode)} mode`), reviewerLine(session));
  const isBroken = error && error.code !== "CONFIG_NOT_FOUND";
  fill(document.getElementById("banner"), isBroken && problem(error));
  for (const link of navigationLinks()) {
    link.hidden = !hasPage(pageOf(link));
  }
  return true;
}

const tourTexts = {
  review:
    "What agents propose waits here, with its diff, its evidence, and whether the row has changed since. " +
    "Approving never applies anything. Press ? for the keys.",
  tasks:
    "A task is a piece of work for an agent. Add one here, and follow it from the queue, " +
    "through what it proposes, to its end.",
  insights: "See how proposals ended, and in shadow mode how often the agent agreed with your people.",
  sources:
    "Connect a database by the name of its environment variable, and choose the tables and columns " +
    "that the agent gets. No URL reaches this page.",
  playground: "Call a tool as the agent would, and see exactly what comes back and what is recorded.",
  workflow:
    "Each tool's path from trusted values to a write, drawn from the config. A path that skips a guard is refused.",
};

function tour(stop) {
  const stops = Object.keys(tourTexts).filter(hasPage);
  const page = stops[stop];
  const isLast = stop === stops.length - 1;
  function next() {
    dialog.close();
    if (isLast) location.hash = "#/review";
    else tour(stop + 1);
  }
  location.hash = `#/${page}`;
  const dialog = modal(
    `${capitalized(page)} (${stop + 1} of ${stops.length})`,
    h("p", {}, tourTexts[page]),
    actions(
      button(isLast ? "Done" : "Next", next, { class: "primary", autofocus: true }),
      !isLast && button("Skip the tour", () => dialog.close()),
    ),
  );
  dialog.classList.add("tour");
}

addEventListener("hashchange", route);
addEventListener("configsaved", showSession);
await route();

// The CSRF value is new with each process, so a reload does not start the tour again.
if (session.tour && sessionStorage.getItem("toured") !== session.csrf_token) {
  sessionStorage.setItem("toured", session.csrf_token);
  tour(0);
}
