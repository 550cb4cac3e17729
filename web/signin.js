// The two pages that need no session: signing in to a team's server, and enrolling a passkey.
import { api, session } from "./api.js";
import { actions, button, card, copyable, field, fill, h, link, note, problem, prose } from "./dom.js";
import { bound, oneAtATime } from "./form.js";
import { localOrigin, makePasskey, signInWithPasskey } from "./passkey.js";
import { remembered } from "./state.js";

// expectedOrigin is the one that passkeys belong to. It throws if this page was opened at another.
async function expectedOrigin() {
  const isLocalApp = session.pages && !session.team;
  if (isLocalApp) return localOrigin;
  const { origin } = await api("sign-in");
  if (origin === location.origin) return origin;
  throw { message: "passkeys work only at this server's public address", next: `Open ${origin}/${location.hash}` };
}

// signIn loads the same address again once it has a session, so a link to a proposal still leads there.
export async function signIn(page) {
  await expectedOrigin();
  const outcome = h("div");
  async function attempt() {
    fill(outcome);
    try {
      await signInWithPasskey();
      location.reload();
    } catch (error) {
      fill(outcome, problem(error));
    }
  }
  const start = button("Sign in with a passkey", oneAtATime(attempt), { class: "primary" });
  const content = [
    note("Changes that agents propose wait here for your review."),
    actions(start),
    outcome,
    note("New here, or on a new device? ", h("a", { href: "#/enrol" }, "Enrol a passkey")),
  ];
  fill(page, card("Sign in", content));
  start.focus();
}

const listOf = (text) => [...new Set(text.split(",").map((item) => item.trim()))].filter(Boolean);

export async function enrol(page) {
  const origin = await expectedOrigin();
  const state = remembered("enrolment", { name: session.actor ?? "", roles: "local_reviewer", tenants: "" });
  const draw = () => fill(page, state.entry ? enrolled(state, draw) : enrolmentForm(state, origin, draw));
  draw();
}

function enrolmentForm(state, origin, draw) {
  const outcome = h("div");
  async function submit() {
    fill(outcome);
    const name = state.name.trim();
    const tenants = listOf(state.tenants);
    try {
      const passkeys = [await makePasskey(name, origin)];
      state.entry = { name, roles: listOf(state.roles), tenants: tenants.length > 0 ? tenants : undefined, passkeys };
      draw();
    } catch (error) {
      fill(outcome, problem(error));
    }
  }
  const input = (key, more) => h("input", bound(state, key, { autocapitalize: "none", spellcheck: "false", ...more }));
  const form = h(
    "form.stack",
    { onsubmit: oneAtATime(submit) },
    field(
      "Your name",
      input("name", { required: true, pattern: ".*\\S.*" }),
      "The record shows it with each decision.",
    ),
    field("Roles", input("roles"), "With commas between them. A tool can require one."),
    field("Tenants", input("tenants"), "With commas between them. Leave it empty for all."),
    actions(h("button.primary", { type: "submit" }, "Create a passkey"), link("Cancel", "#/review")),
    outcome,
  );
  const text = "Your device makes a key that only you can use. You get its public half, to be added to the config.";
  return card("Enrol a passkey", note(text), form);
}

function enrolled(state, draw) {
  function startAgain() {
    state.entry = null;
    draw();
  }
  const text =
    "It grants nothing yet. Give this entry to whoever keeps the config, to add to `reviewers`. " +
    "If you are listed already, they add only the passkey to your `passkeys`. It holds no secret.";
  return card(
    "Your passkey is made",
    h("p", {}, prose(text)),
    copyable("the entry", JSON.stringify(state.entry, null, 2)),
    actions(link("Done", "#/review"), button("Enrol another", startAgain)),
  );
}
