// The only file that talks to the server.

// The token moves from the address bar to this origin's storage, which other ports cannot read.
const givenToken = new URLSearchParams(location.search).get("token");
if (givenToken) {
  localStorage.setItem("token", givenToken);
  history.replaceState(null, "", location.pathname + location.hash);
}

// session is the server's summary: the mode, who is reviewing, the pages that it has, and the CSRF value.
export const session = {};

const notAnswering = {
  message: "countersign is not answering",
  next: "Run `countersign ui` again, and open the URL that it prints.",
};

// api sends a POST when there is a body. It throws the server's error, which has a message and a next step.
export async function api(path, body) {
  const request = {
    headers: {
      "x-synapsor-ui-token": localStorage.getItem("token") ?? "",
      "x-synapsor-csrf": session.csrf_token ?? "",
    },
  };
  if (body) {
    request.method = "POST";
    request.body = JSON.stringify(body);
  }
  let response;
  try {
    response = await fetch(`/api/${path}`, request);
  } catch {
    throw notAnswering;
  }
  const result = await response.json();
  if (!response.ok) throw result.error;
  return result;
}

export async function refreshSession() {
  Object.assign(session, await api("summary"));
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

// poll calls the function again and again while the tab is visible, until the signal aborts.
export function poll(signal, refresh) {
  if (signal.aborted) return;
  const timer = setInterval(() => {
    if (!document.hidden) refresh();
  }, 1500);
  signal.addEventListener("abort", () => clearInterval(timer));
}
