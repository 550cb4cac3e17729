// The review page: the queue, its filters and its keys. detail.js shows the open proposal.
import { api, newest, poll, session } from "./api.js";
import { decide, decisions } from "./decide.js";
import { Detail } from "./detail.js";
import { actions, button, capitalized, check, empty, facts, fill, h } from "./dom.js";
import { modal, pageLink, problem, select, time, words } from "./dom.js";
import { reviewURL, stateBadge } from "./proposal.js";

const laterStates = [
  "approved",
  "pending_worker",
  "outcome_unknown",
  "applied",
  "conflict",
  "failed",
  "rejected",
  "canceled",
  "expired",
];

const views = [
  ["pending_review", "Needs review"],
  ["", "All"],
  ...laterStates.map((state) => [state, capitalized(words(state))]),
  ["shadow", "Shadow"],
];

const shortcuts = [
  ["j k", "Next and previous proposal"],
  ["x", "Select it, to decide several at once"],
  ["a", "Approve"],
  ["c", "Request changes"],
  ["r", "Reject"],
  ["/", "Search"],
  ["?", "This list"],
];

function showShortcuts() {
  const keyCaps = (keys) => keys.split(" ").map((key) => h("kbd", {}, key));
  const rows = shortcuts.map(([keys, effect]) => [keyCaps(keys), effect]);
  const dialog = modal("Keys", facts(rows), actions(button("Close", () => dialog.close())));
}

function isShortcut(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  return !hasModifier && !isTyping && !document.querySelector("dialog");
}

function viewQuery(view) {
  if (view === "shadow") return { mode: "shadow" };
  if (view === "pending_review") return { state: view, mode: "review_required" };
  return { state: view, mode: "" };
}

function rowContent(proposal, { title, summary }) {
  const change = proposal.change_set;
  const isWhole = Boolean(proposal.action);
  return [
    h("span.head", {}, h("strong", {}, title), stateBadge(proposal)),
    h("code.summary", {}, summary),
    isWhole &&
      h("span.muted.small", {}, `${proposal.tenant_id} · ${change.principal.id} · `, time(proposal.created_at)),
  ];
}

function nothingListed(filter) {
  if (session.config_error?.code === "CONFIG_NOT_FOUND") {
    const text = "Connect a database, and choose what the agent may read and propose.";
    return empty("No tools yet", text, pageLink("Connect a source", "sources"));
  }
  if (filter.search || filter.capability || laterStates.includes(filter.view)) {
    return empty("Nothing matches", "Change the search or the filters above.");
  }
  if (session.capabilities.length === 0) {
    const text = "Add a change that it may propose, and its proposals will wait here.";
    return empty("The agent can only read", text, pageLink("Add a proposal tool", "sources"));
  }
  const text = "New proposals appear here by themselves. You can make one as the agent would.";
  return empty("Nothing is waiting", text, pageLink("Open the playground", "playground"));
}

class ReviewPage {
  filter = { view: session.mode === "shadow" ? "shadow" : "pending_review", capability: "", search: "" };
  cursors = [""]; // where each page up to this one starts
  listed = { proposals: [] };
  selected = new Set();
  openID;
  loading; // the latest load of the list
  newest = newest();

  search = h("input", {
    type: "search",
    placeholder: "Search row, tenant, tool or id",
    "aria-label": "Search proposals",
  });
  bulk = h("div.bulk");
  list = h("div.list");
  pager = h("div.pager");
  detail = new Detail((which, ids) => this.act(which, ids));

  constructor(element) {
    this.element = element;
    const queue = h("section.queue", { "aria-label": "Queue" }, this.filters(), this.bulk, this.list, this.pager);
    fill(element, queue, this.detail.element);
  }

  ids() {
    return this.listed.proposals.map((proposal) => proposal.proposal_id);
  }

  // Loading

  filters() {
    const filterBy = (name) => (event) => {
      this.filter[name] = event.target.value;
      this.turnTo([""]);
    };
    let typing;
    this.search.addEventListener("input", (event) => {
      clearTimeout(typing);
      typing = setTimeout(filterBy("search"), 150, event);
    });
    const tools = [["", "All tools"], ...session.capabilities];
    return h(
      "div.filters",
      {},
      this.search,
      select(views, { value: this.filter.view, "aria-label": "State", onchange: filterBy("view") }),
      select(tools, { "aria-label": "Tool", onchange: filterBy("capability") }),
    );
  }

  async turnTo(cursors) {
    this.cursors = cursors;
    await this.loadList();
  }

  // loadList ends once the list is current, even if a later load has taken this one's place.
  async loadList() {
    const { view, capability, search } = this.filter;
    const query = new URLSearchParams({ ...viewQuery(view), capability, search, after: this.cursors.at(-1) });
    this.loading = this.newest(
      api(`proposals?${query}`),
      (listed) => this.showList(listed),
      (error) => fill(this.list, problem(error)),
    );
    let awaited;
    while (awaited !== this.loading) {
      awaited = this.loading;
      await awaited;
    }
  }

  async showList(listed) {
    this.listed = listed;
    const ids = this.ids();
    if (ids.length === 0 && this.cursors.length > 1) {
      this.turnTo(this.cursors.slice(0, -1)); // loadList waits for it
      return;
    }
    for (const id of this.selected) {
      if (!ids.includes(id)) this.selected.delete(id);
    }
    this.drawList();
    if (!this.openID && ids.length > 0) this.open(ids[0], { asked: false });
  }

  // The revision moves with every event. Expiry and a stale row are not events, so now and then all is loaded anyway.
  async watch(signal) {
    const quietPollsToAReload = 20;
    let revision = await api("revision");
    let quietPolls = 0;
    let detailIsOutdated = false;
    poll(signal, async () => {
      const now = await api("revision").catch(() => -1);
      if (now === revision) quietPolls += 1;
      if (now !== revision || quietPolls === quietPollsToAReload) {
        revision = now;
        quietPolls %= quietPollsToAReload;
        detailIsOutdated = true;
        await this.loadList();
      }
      const isSelectingText = !getSelection().isCollapsed;
      if (detailIsOutdated && this.openID && !isSelectingText) {
        detailIsOutdated = false;
        await this.detail.load(this.openID);
      }
    });
  }

  // Drawing

  drawList() {
    const rows = this.listed.proposals.map((proposal) => this.row(proposal));
    const hasRows = rows.length > 0;
    const hasOtherPages = this.cursors.length > 1 || this.listed.next_after;
    fill(this.list, hasRows ? h("ul", { "aria-label": "Proposals" }, rows) : nothingListed(this.filter));
    fill(this.bulk, hasRows && [this.selectAllBox(), this.bulkActions()]);
    fill(this.pager, hasOtherPages && this.pageButtons());
  }

  row(proposal) {
    const id = proposal.proposal_id;
    const label = this.listed.labels[id];
    const isOpen = id === this.openID;
    const box = h("input", {
      type: "checkbox",
      id: `pick-${id}`,
      checked: this.selected.has(id),
      "aria-label": `Select ${label.title}`,
      onchange: () => this.toggle(id),
    });
    const link = { id: `open-${id}`, href: reviewURL(id), "aria-current": String(isOpen) };
    return h(isOpen ? "li.row.open" : "li.row", {}, box, h("a", link, rowContent(proposal, label)));
  }

  selectAllBox() {
    const count = this.selected.size;
    const hasAll = count === this.listed.proposals.length;
    const onchange = () => {
      this.selected = new Set(hasAll ? [] : [...this.selected, ...this.ids()]);
      this.drawList();
    };
    return check(count > 0 ? `${count} selected` : "Select all", { id: "pick-all", checked: hasAll, onchange });
  }

  bulkActions() {
    if (this.selected.size === 0) return button("Keys", showShortcuts, { class: "quiet keys", id: "keys" });
    const buttons = Object.entries(decisions).map(([which, { label }]) => {
      const onclick = () => this.act(which, [...this.selected]);
      return button(label, onclick, { id: `bulk-${which}`, "aria-label": `${label} selected` });
    });
    return actions(buttons);
  }

  pageButtons() {
    const newer = () => this.turnTo(this.cursors.slice(0, -1));
    const older = () => this.turnTo([...this.cursors, this.listed.next_after]);
    return [
      button("Newer", newer, { id: "newer", disabled: this.cursors.length === 1 }),
      h("span.muted", {}, `Page ${this.cursors.length}`),
      button("Older", older, { id: "older", disabled: !this.listed.next_after }),
    ];
  }

  // Acting

  // On a narrow screen the detail takes the list's place, once someone has asked for it.
  async open(id, { asked }) {
    this.element.classList.toggle("reading", Boolean(id && asked));
    if (!id || id === this.openID) return;
    this.openID = id;
    this.detail.clear();
    this.drawList();
    document.getElementById(`open-${id}`)?.scrollIntoView({ block: "nearest" });
    await this.detail.load(id);
  }

  move(step) {
    const ids = this.ids();
    const id = ids[ids.indexOf(this.openID) + step];
    if (!id) return;
    history.replaceState(null, "", `#/review/${id}`);
    this.open(id, { asked: this.element.classList.contains("reading") });
  }

  toggle(id) {
    if (this.selected.has(id)) this.selected.delete(id);
    else this.selected.add(id);
    this.drawList();
  }

  // act goes on to the next proposal if the decision has taken the open one off the list.
  async act(which, chosen) {
    const following = this.ids().slice(this.ids().indexOf(this.openID) + 1);
    const decided = await decide(which, chosen);
    for (const id of decided) this.selected.delete(id);
    await this.loadList();
    const remaining = this.ids();
    const openOneHasLeft = decided.includes(this.openID) && !remaining.includes(this.openID);
    const next = following.find((id) => remaining.includes(id)) ?? remaining[0];
    if (openOneHasLeft && next) location.hash = `#/review/${next}`;
    else if (this.openID) await this.detail.load(this.openID);
  }

  // Keys

  onKey(event) {
    if (event.key === "Escape" && event.target === this.search) this.search.blur();
    const action = this.keyActions().get(event.key);
    if (!action || !isShortcut(event)) return;
    event.preventDefault();
    action();
  }

  keyActions() {
    return new Map([
      ["j", () => this.move(1)],
      ["k", () => this.move(-1)],
      ["x", () => this.toggleOpenOne()],
      ["/", () => this.search.focus()],
      ["?", showShortcuts],
      ...Object.entries(decisions).map(([which, { key }]) => [key, () => this.actOnChoice(which)]),
    ]);
  }

  toggleOpenOne() {
    if (this.ids().includes(this.openID)) this.toggle(this.openID);
  }

  actOnChoice(which) {
    if (this.selected.size > 0) this.act(which, [...this.selected]);
    else if (this.openID) this.act(which, [this.openID]);
  }
}

export async function review(element, signal, firstID) {
  const page = new ReviewPage(element);
  const follow = (id) => page.open(id, { asked: true });
  addEventListener("keydown", (event) => page.onKey(event), { signal });
  await page.watch(signal);
  follow(firstID);
  await page.loadList();
  return follow;
}
