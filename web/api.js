// The only file that talks to the server.

export const keepToken = (token) => localStorage.setItem("token", token);

// The token moves from the address bar to this origin's storage, which other ports cannot read.
const givenToken = new URLSearchParams(location.search).get("token");
if (givenToken) {
  keepToken(givenToken);
  history.replaceState(null, "", location.pathname + location.hash);
}

// session is the server's summary: the mode, who is reviewing, the pages that it has, and the CSRF value.
export const session = {};

const notAnswering = {
  message: "countersign is not answering",
  next: "Run `countersign ui` again, and open the URL that it prints.",
};

const teamNotAnswering = { ...notAnswering, next: "Check your connection, and try again." };

const tooSlow = { message: "there was no answer in time", next: "Check that the database is up, and try again." };

async function send(path, body, signal) {
  const request = {
    signal,
    headers: {
      "x-synapsor-ui-token": localStorage.getItem("token") ?? "",
      "x-synapsor-csrf": session.csrf_token ?? "",
    },
  };
  if (body) {
    request.method = "POST";
    request.body = JSON.stringify(body);
  }
  try {
    const response = await fetch(`/api/${path}`, request);
    const text = await response.text();
    return { status: response.status, ok: response.ok, text, result: JSON.parse(text) };
  } catch (error) {
    if (error.name === "TimeoutError") throw tooSlow;
    throw session.team ? teamNotAnswering : notAnswering;
  }
}

// api sends a POST when there is a body. It throws the server's error, which has a message and a next step.
// A signal, such as AbortSignal.timeout's, ends the wait.
export const api = async (path, body, signal) => (await exchange(path, body, signal)).result;

// apiText is for what is saved as a file, where a number must keep all its digits.
export const apiText = async (path) => (await exchange(path)).text;

async function exchange(path, body, signal) {
  let answer = await send(path, body, signal);
  // A server that was started again has another CSRF value, and has refused the request before reading it.
  if (body && answer.status === 403 && session.csrf_token) {
    await refreshSession();
    answer = await send(path, body, signal);
  }
  // The session has ended. Nothing of it stays on the screen, and a typed reason is there after signing in again.
  if (session.team && !answer.ok && needsSignIn(answer.result.error)) location.reload();
  if (!answer.ok) throw answer.result.error;
  return answer;
}

export const needsSignIn = (error) => error?.code === "SIGN_IN_REQUIRED";

export async function refreshSession() {
  Object.assign(session, await api("summary"));
}

export async function signOut() {
  await api("sign-out", {});
  localStorage.removeItem("token");
  location.reload();
}

// moveToLocalhost opens this page again under that name. It never resolves.
export function moveToLocalhost() {
  const there = new URL(location);
  there.hostname = "localhost";
  there.searchParams.set("token", localStorage.getItem("token"));
  location.replace(there);
  return new Promise(() => {});
}

// The wizard enrols the first reviewer as it first puts a tool under review.
export function mayOfferEnrolment() {
  const hasReview = session.mode === "review" && session.capabilities.length > 0;
  return hasPage("sources") && !session.signs && !hasReview;
}

export const hasPage = (name) => session.pages.includes(name);

// newest makes a loader in which a slow answer never replaces a later one.
export function newest() {
  let latest = 0;
  return async function load(answer, show, fail) {
    latest += 1;
    const mine = latest;
    let result;
    try {
      result = await answer;
    } catch (error) {
      if (mine === latest) await fail(error);
      return;
    }
    if (mine === latest) await show(result);
  };
}

// poll calls the function again and again while the tab is visible, and when it comes back into view, until the
// signal aborts. After a slow call it rests for longer, so that a page never keeps the server or a source busy.
export function poll(signal, refresh, milliseconds = 1500) {
  if (signal.aborted) return;
  let ticksToSkip = 0;
  async function tick() {
    ticksToSkip -= 1;
    if (document.hidden || ticksToSkip >= 0) return;
    ticksToSkip = Infinity;
    const started = performance.now();
    try {
      await refresh();
    } finally {
      ticksToSkip = Math.floor((4 * (performance.now() - started)) / milliseconds);
    }
  }
  const timer = setInterval(tick, milliseconds);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", tick, { signal });
}

// watchLedger calls the function now, and after every event. Expiry is no event, so now and then it calls it anyway.
export async function watchLedger(signal, load) {
  const quietPollsToALoad = 20;
  let known;
  let quietPolls = 0;
  async function look() {
    const revision = await api("revision").catch(() => -1);
    quietPolls += 1;
    if (revision === known && quietPolls < quietPollsToALoad) return;
    known = revision;
    quietPolls = 0;
    await load();
  }
  await look();
  poll(signal, look);
}
