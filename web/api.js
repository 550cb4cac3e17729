// The token moves from the address bar to this origin's storage, which other ports cannot read.
const given = new URLSearchParams(location.search).get("token");
if (given) {
  localStorage.setItem("token", given);
  history.replaceState(null, "", location.pathname + location.hash);
}

// session is the server's summary: the mode, who is reviewing, and the CSRF value.
export const session = {};

// api sends a POST when there is a body. It throws the server's error, which has a message and a next step.
export async function api(path, body) {
  const headers = { "x-synapsor-ui-token": localStorage.getItem("token") ?? "", "x-synapsor-csrf": session.csrf_token ?? "" };
  const response = await fetch(`/api/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers }).catch(() => {
    throw { message: "countersign is not answering", next: "Run `countersign ui` again, and open the URL that it prints." };
  });
  const result = await response.json();
  if (!response.ok) throw result.error;
  return result;
}

export const refreshSession = async () => Object.assign(session, await api("summary"));

// newest wraps a loader, so that a slow answer never replaces a later one.
export function newest() {
  let latest = 0;
  return async (promise, show, fail) => {
    const mine = ++latest;
    await promise.then((result) => mine === latest && show(result), (error) => mine === latest && fail(error));
  };
}
