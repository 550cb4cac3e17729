// Requests that reach a database, and so may be slow: each shows its progress, can be stopped, and has a time limit.
import { api } from "./api.js";
import { button, h } from "./dom.js";

// waiter runs one request at a time, and calls `draw` as the seconds pass. It stops when the signal aborts.
export function waiter(draw, signal, limitInSeconds) {
  let running = null;
  const seconds = () => Math.floor((Date.now() - running.started) / 1000);

  function end(error) {
    if (!running) return;
    running.error = error;
    running.controller.abort();
  }

  function tick() {
    if (running && seconds() >= limitInSeconds) {
      end({ message: `there was no answer in ${limitInSeconds} seconds`, next: "Check that the database is up." });
    }
    draw();
  }

  // ask resolves to a result or an error, or to null if a later request has taken its place.
  async function ask(path, body) {
    end();
    const mine = { controller: new AbortController(), started: Date.now() };
    running = mine;
    const timer = setInterval(tick, 1000);
    const answer = await api(path, body, mine.controller.signal).then(
      (result) => ({ result }),
      (error) => ({ error: mine.error ?? error }),
    );
    clearInterval(timer);
    if (running !== mine) return null;
    running = null;
    return answer;
  }

  function progress(doing) {
    if (!running) return null;
    const stop = button("Stop", () => end({ message: "you stopped waiting for the answer" }));
    const elapsed = h("span.muted", { "aria-hidden": "true" }, seconds() > 0 && `${seconds()} s`);
    return h("div.working", { role: "status" }, h("span", {}, `${doing}…`), elapsed, stop);
  }

  signal?.addEventListener("abort", () => end({ message: "the page was left" }));
  return { ask, progress, isRunning: () => running !== null };
}

// question keeps the server's answer to something that a page shows, and asks again whenever the body changes.
export function question(path, draw, signal) {
  const wait = waiter(draw, signal, 120);
  let askedBody = null;
  let answer = {};
  let pending = null;
  async function ask(body) {
    answer = { earlier: answer.result ?? answer.earlier };
    const received = await wait.ask(path, body);
    if (!received) return;
    answer = received;
    draw();
  }
  return {
    // about gives a result or an error or, while there is neither, the earlier result.
    about(body) {
      if (JSON.stringify(body) !== askedBody) {
        askedBody = JSON.stringify(body);
        pending = ask(body);
      }
      return answer;
    },
    forget() {
      askedBody = null;
    },
    settled: () => pending,
    progress: wait.progress,
  };
}
