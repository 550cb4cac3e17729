// The review page's list: its filters, its pages, its marks and the selection.
import { api, session } from "./api.js";
import { decisions } from "./decide.js";
import { actions, badge, button, check, empty, h, pageLink, plural, problem, redraw, select, time } from "./dom.js";
import { bound } from "./form.js";
import { reviewURL } from "./proposal.js";
import { aboutIDs, standings, statusBadge, statusNames } from "./standing.js";

const awaitsWrite = ({ status }) => status === "pending_review" || status === "approved";

function nothingListed({ status, capability, search }) {
  if (session.config_error?.code === "CONFIG_NOT_FOUND") {
    const text = "Connect a database, and choose what the agent may read and propose.";
    return empty("No tools yet", text, pageLink("Connect a source", "sources"));
  }
  if (search || capability || !["", "pending_review", "shadow"].includes(status)) {
    return empty("Nothing matches", "Change the search or the filters above.");
  }
  if (session.capabilities.length === 0) {
    const text = "Add a change that it may propose, and its proposals will wait here.";
    return empty("The agent can only read", text, pageLink("Add a proposal tool", "sources"));
  }
  const text = "New proposals appear here by themselves. You can make one as the agent would.";
  return empty("Nothing is waiting", text, pageLink("Open the playground", "playground"));
}

export class Queue {
  listed; // the page that is shown
  error;
  loading; // the latest load of the list
  query; // that load's

  // These take longer than the list, and follow it.
  total;
  rivals = {}; // by id
  stale = new Set();
  checked = new Set();
  following = new AbortController();
  isAnnotating = false;
  isAnnotated = false;

  bulk = h("div.bulk");
  list = h("div.list", { onscroll: () => this.keepPlace() });
  decisions = h("div.bulk"); // under the list, so that no row moves when it appears
  pager = h("div.pager");

  constructor(page) {
    this.page = page;
    this.state = page.state;
    const parts = [this.filters(), this.bulk, this.list, this.decisions, this.pager];
    this.element = h("section.queue", { "aria-label": "Queue" }, parts);
  }

  ids() {
    return this.listed?.entries.map(({ id }) => id) ?? [];
  }

  filters() {
    const { filter } = this.state;
    const after = () => this.turnTo([""]);
    let typing;
    function afterAPause() {
      clearTimeout(typing);
      typing = setTimeout(after, 150);
    }
    const naming = { placeholder: "Search title, row, tenant, tool or id", "aria-label": "Search proposals" };
    const onkeydown = (event) => this.leaveSearch(event);
    this.search = h("input", bound(filter, "search", { type: "search", ...naming, onkeydown, after: afterAPause }));
    const statuses = Object.entries(statusNames).toSpliced(1, 0, ["", "All"]);
    const tools = [...new Set([...session.capabilities, filter.capability])].filter(Boolean);
    return h(
      "div.filters",
      {},
      this.search,
      select(statuses, bound(filter, "status", { "aria-label": "State", after })),
      select([["", "All tools"], ...tools], bound(filter, "capability", { "aria-label": "Tool", after })),
    );
  }

  // Enter keeps the search and Escape drops it. Both give the keys back to the list.
  leaveSearch({ key }) {
    if (key !== "Enter" && key !== "Escape") return;
    this.search.blur();
    if (key === "Enter") return;
    this.state.filter.search = "";
    this.search.value = "";
    this.turnTo([""]);
  }

  // Loading

  async turnTo(cursors) {
    this.state.cursors = cursors;
    this.state.scroll = 0;
    await this.load();
    this.restorePlace();
  }

  // turn goes one page on or back, and reports whether there was one.
  async turn(step) {
    const { cursors } = this.state;
    const next = this.listed?.next_after;
    const canTurn = step > 0 ? next && !cursors.includes(next) : cursors.length > 1;
    if (!canTurn) return false;
    await this.turnTo(step > 0 ? [...cursors, next] : cursors.slice(0, -1));
    return true;
  }

  // load ends once the list is current, even if a later load has taken this one's place.
  async load() {
    this.loading = this.loadPage();
    let awaited;
    while (awaited !== this.loading) {
      awaited = this.loading;
      await awaited;
    }
  }

  async loadPage() {
    const { filter, cursors } = this.state;
    const query = new URLSearchParams({ ...filter, after: cursors.at(-1) });
    if (String(query) !== String(this.query)) this.startAfresh();
    this.query = query;
    const answer = await api(`queue?${query}`).catch((error) => ({ error }));
    if (query !== this.query) return;
    this.error = answer.error;
    if (answer.entries?.length === 0 && cursors.length > 1) {
      cursors.pop();
      await this.loadPage();
      return;
    }
    if (!answer.error) this.take(answer, String(query));
    this.isAnnotated = false;
    this.page.draw();
    this.annotate();
  }

  take(answer, query) {
    const isAnother = query !== this.listed?.query || this.ids().length === 0;
    this.listed = { ...answer, query };
    if (isAnother) this.page.showAnotherList();
  }

  // startAfresh drops what was still being found out about another list.
  startAfresh() {
    this.following.abort();
    this.following = new AbortController();
    this.total = null;
  }

  // annotate adds what is slow to find out. A busy ledger changes the list faster than that, so rounds do not overlap.
  async annotate() {
    if (this.isAnnotating) return;
    this.isAnnotating = true;
    while (!this.isAnnotated && !this.page.signal.aborted) {
      this.isAnnotated = true;
      const unchecked = this.openIDs().filter((id) => !this.checked.has(id));
      await Promise.allSettled([this.loadTotalAndRivals(), this.checkRows(unchecked)]);
    }
    this.isAnnotating = false;
  }

  async loadTotalAndRivals() {
    const { signal } = this.following;
    this.total = await api(`queue/total?${this.query}`, null, signal);
    this.draw();
    const ids = this.openIDs();
    this.rivals = ids.length > 0 ? await api(`queue/rivals?${aboutIDs(ids)}`, null, signal) : {};
    this.page.draw();
  }

  openIDs() {
    return this.listed?.entries.filter(awaitsWrite).map(({ id }) => id) ?? [];
  }

  // checkRows asks the source. No event says that a row has changed, so the page also calls it now and then.
  async checkRows(ids = this.openIDs()) {
    const signal = AbortSignal.any([this.following.signal, this.page.signal]);
    for await (const found of standings(ids, signal)) this.noteStandings(found);
  }

  noteStandings(found) {
    for (const { id, staleness } of found) {
      this.checked.add(id);
      if (staleness) this.stale.add(id);
      else this.stale.delete(id);
    }
    this.draw();
  }

  // A narrow screen hides the list while a proposal is read, and a hidden list forgets where it was.
  keepPlace() {
    if (this.list.checkVisibility()) this.state.scroll = this.list.scrollTop;
  }

  restorePlace() {
    this.list.scrollTop = this.state.scroll;
  }

  // Drawing

  draw() {
    const rows = this.listed?.entries.map((entry) => this.row(entry));
    const content = rows?.length > 0 ? h("ul", { "aria-label": "Proposals" }, rows) : nothingListed(this.state.filter);
    redraw(this.list, this.error && problem(this.error), rows && content);
    redraw(this.bulk, (rows?.length > 0 || this.state.selected.size > 0) && this.selectionBar());
    redraw(this.decisions, this.state.selected.size > 0 && this.decisionBar());
    redraw(this.pager, rows?.length > 0 && this.pageBar());
  }

  row(entry) {
    const { id, title, summary, tenant, proposer, created_at: createdAt, status } = entry;
    const isOpen = id === this.state.openID;
    const box = h("input", {
      type: "checkbox",
      checked: this.state.selected.has(id),
      "aria-label": `Select ${title}`,
      onchange: () => this.page.toggle([id]),
    });
    const marks = awaitsWrite(entry) && [
      this.stale.has(id) && badge("conflict", "stale"),
      this.rivals[id] && badge("flagged", "shared row"),
    ];
    // The address may name it already, and then following the link would do nothing.
    const reopen = () => location.hash === reviewURL(id) && this.page.follow(id);
    const link = h(
      "a",
      { href: reviewURL(id), "aria-current": String(isOpen), onclick: reopen },
      h("span.head", {}, h("strong", {}, title), statusBadge(status)),
      h("code.summary", {}, summary),
      h("span.about", {}, createdAt && h("span.muted.small", {}, `${tenant} · ${proposer} · `, time(createdAt)), marks),
    );
    return h(isOpen ? "li.row.open" : "li.row", { id: `row-${id}` }, box, link);
  }

  selectionBar() {
    const { selected } = this.state;
    const ids = this.ids();
    const here = ids.filter((id) => selected.has(id)).length;
    const attributes = { checked: here > 0 && here === ids.length, onchange: () => this.page.toggle(ids) };
    const all = check("Select all", { ...attributes, disabled: ids.length === 0 });
    if (selected.size === 0) return [all, button("Keys", () => this.page.showKeys(), { class: "quiet keys" })];
    const stale = [...selected].filter((id) => this.stale.has(id)).length;
    const count = [
      h("strong", {}, `${selected.size} selected`),
      selected.size > here && `, ${selected.size - here} not shown`,
      stale > 0 && `, ${stale} stale`,
    ];
    return [all, h("span.count", { role: "status" }, count)];
  }

  decisionBar() {
    const { selected } = this.state;
    const clear = button("Clear", () => this.page.toggle([...selected]), { class: "quiet", id: "clear" });
    const buttons = Object.entries(decisions).map(([which, { label }]) =>
      button(label, () => this.page.act(which), { "aria-label": `${label} selected` }),
    );
    return actions(buttons, clear);
  }

  pageBar() {
    const page = this.state.cursors.length;
    const hasOlder = Boolean(this.listed.next_after);
    const total = this.total && `${this.total.whole ? "" : "Over "}${plural(this.total.count, "proposal")}`;
    if (page === 1 && !hasOlder) return h("span.muted", {}, total);
    return [
      button("Newer", () => this.turn(-1), { id: "newer", disabled: page === 1 }),
      h("span.muted", {}, total && `${total} · `, `page ${page}`),
      button("Older", () => this.turn(1), { id: "older", disabled: !hasOlder }),
    ];
  }
}
