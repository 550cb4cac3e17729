// The review page: its state, its keys, and what a decision acts on. queue.js and detail.js draw its two halves.
import { poll, session, watchLedger } from "./api.js";
import { decide, decisions } from "./decide.js";
import { Detail } from "./detail.js";
import { actions, button, facts, fill, h, modal } from "./dom.js";
import { reviewURL } from "./proposal.js";
import { Queue } from "./queue.js";
import { remembered } from "./state.js";

const shortcuts = [
  ["j k", "Next and previous proposal"],
  ["x", "Select it. While any is selected, every decision is about those"],
  ["a", "Approve"],
  ["c", "Request changes"],
  ["r", "Reject"],
  ["/", "Search. Enter keeps it, and Esc drops it"],
  ["?", "This list"],
];

const hasDialog = () => Boolean(document.querySelector("dialog[open]"));

function isShortcut(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const isTyping = event.target.matches("textarea, input:not([type=checkbox])");
  return !hasModifier && !isTyping && !hasDialog();
}

function rememberedState() {
  return remembered("review", {
    filter: { status: session.mode === "shadow" ? "shadow" : "pending_review", capability: "", search: "" },
    cursors: [""], // where each page up to this one starts
    scroll: 0,
    selected: new Set(),
    openID: "",
  });
}

class ReviewPage {
  state = rememberedState();
  isNamed = false; // the address names the open proposal
  keysDone = Promise.resolve();

  constructor(element, signal) {
    this.element = element;
    this.signal = signal;
    this.queue = new Queue(this);
    this.detail = new Detail(this);
    fill(element, this.queue.element, this.detail.element);
  }

  async start(id) {
    const { signal, queue, detail } = this;
    addEventListener("keydown", (event) => this.onKey(event), { signal });
    signal.addEventListener("abort", () => detail.loading.abort());
    if (id) this.follow(id);
    await watchLedger(signal, async () => {
      await queue.load();
      if (!hasDialog()) detail.refresh();
    });
    queue.restorePlace();
    // A dialog checks its own proposals.
    poll(signal, () => hasDialog() || detail.refresh(), 4000);
    poll(signal, () => hasDialog() || queue.checkRows().catch(() => {}), 15000);
  }

  // showAnotherList opens its first proposal, unless the address names one or the open one is in it. An update of the
  // same list never does that, since a proposal must not be swapped for another while it is read.
  showAnotherList() {
    const ids = this.queue.ids();
    const wanted = ids.includes(this.state.openID) ? this.state.openID : ids[0];
    if (wanted && !this.isNamed && !this.signal.aborted) this.open(wanted);
  }

  draw() {
    this.queue.draw();
    this.detail.drawTop();
  }

  open(id) {
    if (id === this.detail.id) return;
    this.state.openID = id;
    this.detail.open(id);
    scrollTo(0, 0);
  }

  // follow takes the id in the address. On a narrow screen that proposal takes the list's place.
  follow(id) {
    this.isNamed = Boolean(id);
    this.element.classList.toggle("reading", Boolean(id));
    if (id) this.open(id);
    this.draw();
    this.queue.restorePlace();
    scrollTo(0, 0);
  }

  // move goes on to the next page at the end of this one.
  async move(step) {
    const { queue } = this;
    const place = queue.ids().indexOf(this.state.openID);
    let id = queue.ids()[place < 0 ? 0 : place + step];
    if (!id && (await queue.turn(step))) id = queue.ids().at(step > 0 ? 0 : -1);
    if (id) this.goTo(id);
  }

  goTo(id) {
    if (this.signal.aborted) return;
    history.replaceState(null, "", reviewURL(id));
    this.isNamed = true;
    this.open(id);
    this.draw();
    document.getElementById(`row-${id}`)?.scrollIntoView({ block: "nearest" });
  }

  // toggle selects them all, or none if all were.
  toggle(ids) {
    const { selected } = this.state;
    const hadAll = ids.every((id) => selected.has(id));
    for (const id of ids) {
      if (hadAll) selected.delete(id);
      else selected.add(id);
    }
    this.draw();
  }

  // Every button and key decides the same proposals: those that are selected, or else the one that is open.
  targets() {
    if (this.state.selected.size > 0) return [...this.state.selected];
    return this.detail.id ? [this.detail.record?.proposal.proposal_id ?? this.detail.id] : [];
  }

  // act goes on to the next proposal if the decision has taken the open one off the list, and the reviewer has
  // not opened another meanwhile.
  async act(which) {
    const { queue, detail, state } = this;
    const targets = this.targets();
    if (targets.length === 0) return;
    const openID = detail.id;
    const following = queue.ids().slice(queue.ids().indexOf(openID) + 1);
    const settled = await decide(which, targets);
    for (const id of settled) state.selected.delete(id);
    if (this.signal.aborted) return;
    queue.checked.clear();
    await queue.load();
    const remaining = queue.ids();
    const hasLeft = detail.id === openID && settled.includes(openID) && !remaining.includes(openID);
    const next = following.find((id) => remaining.includes(id)) ?? remaining[0];
    if (hasLeft && next) this.goTo(next);
    else await detail.refresh();
  }

  // Keys take their turn, so that one which follows the turn of a page means a proposal on the new page.
  onKey(event) {
    const action = this.keyActions().get(event.key);
    if (!action || !isShortcut(event)) return;
    event.preventDefault();
    this.keysDone = this.keysDone.then(() => hasDialog() || action());
  }

  keyActions() {
    const open = (which) => () => {
      this.act(which);
    };
    return new Map([
      ["j", () => this.move(1)],
      ["k", () => this.move(-1)],
      ["x", () => this.toggle(this.queue.ids().filter((id) => id === this.detail.id))],
      ["/", () => this.queue.search.focus()],
      ["?", () => this.showKeys()],
      ...Object.entries(decisions).map(([which, { key }]) => [key, open(which)]),
    ]);
  }

  showKeys() {
    const keyCaps = (keys) => keys.split(" ").map((key) => h("kbd", {}, key));
    const rows = shortcuts.map(([keys, effect]) => [keyCaps(keys), effect]);
    const dialog = modal("Keys", facts(rows), actions(button("Close", () => dialog.close())));
  }
}

export async function review(element, signal, firstID) {
  const page = new ReviewPage(element, signal);
  await page.start(firstID);
  return (id) => page.follow(id);
}
