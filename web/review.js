import { api, newest, session } from "./api.js";
import { decide, decisions } from "./decide.js";
import { button, card, cell, empty, facts, fill, h, link, modal, problem, prose, select, sentence, time, words } from "./dom.js";
import { diff, evidenceCard, isShadow, stateBadge, target, timeline, titleOf } from "./proposal.js";

const states = ["approved", "pending_worker", "outcome_unknown", "applied", "conflict", "failed", "rejected", "canceled", "expired"];
const views = [["pending_review", "Needs review"], ["", "All"], ...states.map((state) => [state, sentence(words(state)).slice(0, -1)]), ["shadow", "Shadow"]];
const shortcuts = [["j k", "Next and previous proposal"], ["x", "Select it, to decide several at once"], ["a", "Approve"], ["c", "Request changes"], ["r", "Reject"], ["/", "Search"], ["?", "This list"]];

export async function review(page, signal, firstID) {
  const filter = { view: session.mode === "shadow" ? "shadow" : "pending_review", capability: "", search: "" };
  const selected = new Set();
  let cursors = [""]; // where each page up to this one starts
  let listed = { proposals: [] };
  let openID;
  const [newestList, newestDetail] = [newest(), newest()];
  const [list, bulk, pager, detail] = [h("div.list"), h("div.bulk"), h("div.pager"), h("div.detail")];

  function loadList() {
    const state = filter.view === "shadow" ? { mode: "shadow" } : { state: filter.view, mode: filter.view === "pending_review" ? "review_required" : "" };
    const query = new URLSearchParams({ ...state, capability: filter.capability, search: filter.search, after: cursors.at(-1) });
    return newestList(api(`proposals?${query}`), (result) => {
      listed = result;
      if (!listed.proposals.length && cursors.length > 1) return turn(cursors.slice(0, -1));
      for (const id of selected) if (!ids().includes(id)) selected.delete(id);
      drawList();
      if (!openID && listed.proposals.length) open(ids()[0], false);
    }, (error) => fill(list, problem(error)));
  }
  const ids = () => listed.proposals.map((proposal) => proposal.proposal_id);
  const turn = (to) => ((cursors = to), loadList());
  const filterBy = (name) => (event) => ((filter[name] = event.target.value), turn([""]));

  function toggle(id) {
    if (!selected.delete(id)) selected.add(id);
    drawList();
  }

  function row(proposal) {
    const { proposal_id: id, change_set: change } = proposal;
    const summary = Object.entries(change.patch ?? {}).map(([column, value]) => `${column} → ${cell(value).slice(0, 80)}`).join(", ");
    return h(`li.row.${id === openID ? "open" : ""}`, {},
      h("input", { type: "checkbox", id: `pick-${id}`, checked: selected.has(id), "aria-label": `Select ${titleOf(proposal)}`, onchange: () => toggle(id) }),
      h("a", { id: `open-${id}`, href: `#/review/${encodeURIComponent(id)}`, "aria-current": String(id === openID) },
        h("span.head", {}, h("strong", {}, proposal.action ? titleOf(proposal) : "Damaged record"), stateBadge(proposal)),
        h("code.summary", {}, summary),
        proposal.action && h("span.muted.small", {}, `${proposal.tenant_id} · ${change.principal.id} · `, time(proposal.created_at))));
  }

  function nothingListed() {
    if (session.config_error?.code === "CONFIG_NOT_FOUND") return empty("No tools yet", "Connect a database, and choose what the agent may read and propose.", link("Connect a source", "#/sources"));
    if (filter.search || filter.capability || states.includes(filter.view)) return empty("Nothing matches", "Change the search or the filters above.");
    if (!session.capabilities.length) return empty("The agent can only read", "Add a change that it may propose, and its proposals will wait here.", link("Add a proposal tool", "#/sources"));
    return empty("Nothing is waiting", "New proposals appear here by themselves. You can make one as the agent would.", link("Open the playground", "#/playground"));
  }

  function drawList() {
    const all = listed.proposals.length > 0 && selected.size === listed.proposals.length;
    const selectAll = () => (all ? selected.clear() : ids().forEach((id) => selected.add(id)), drawList());
    fill(list, listed.proposals.length ? h("ul", { "aria-label": "Proposals" }, listed.proposals.map(row)) : nothingListed());
    fill(bulk, listed.proposals.length > 0 && [
      h("label.check", {}, h("input", { type: "checkbox", id: "pick-all", checked: all, onchange: selectAll }), h("span", {}, selected.size ? `${selected.size} selected` : "Select all")),
      selected.size ? h("div.actions", {}, Object.entries(decisions).map(([which, { label }]) => button(label, () => act(which, [...selected]), { id: `bulk-${which}`, "aria-label": `${label} selected` })))
        : button("Keys", showShortcuts, { class: "quiet keys", id: "keys" })]);
    fill(pager, (cursors.length > 1 || listed.next_after) && [
      button("Newer", () => turn(cursors.slice(0, -1)), { id: "newer", disabled: cursors.length === 1 }), h("span.muted", {}, `Page ${cursors.length}`),
      button("Older", () => turn([...cursors, listed.next_after]), { id: "older", disabled: !listed.next_after })]);
  }

  // On a narrow screen the detail takes the list's place, once someone has asked for it.
  function open(id, asked) {
    page.classList.toggle("reading", Boolean(id && asked));
    if (!id || id === openID) return;
    openID = id;
    fill(detail);
    drawList();
    document.getElementById(`open-${id}`)?.scrollIntoView({ block: "nearest" });
    return loadDetail();
  }

  function loadDetail() {
    const path = `proposals/${encodeURIComponent(openID)}`;
    const fail = (error) => fill(detail, back(), problem(error));
    return newestDetail(api(path), (record) => {
      if (!detail.firstChild) drawDetail(record);
      return newestDetail(api(`${path}/checks`), (checks) => drawDetail(record, checks), fail);
    }, fail);
  }

  const back = () => h("a.back", { href: "#/review" }, "← Queue");

  function drawDetail({ proposal, events, evidence, timeline: lines, approvals, cannot_reject, version_move }, checks) {
    const id = proposal.proposal_id;
    const blocked = { approve: !checks || checks.cannot_approve, reject: cannot_reject, "request-changes": cannot_reject };
    const next = { approved: `Approved, and not yet written. Run \`countersign apply ${id}\`.`,
      outcome_unknown: `This may have been written. Settle it with \`countersign apply ${id}\`, or \`countersign proposals resolve\`.` }[proposal.state];
    fill(detail, back(),
      h("header", {}, h("h1", {}, titleOf(proposal), " ", stateBadge(proposal)),
        h("p.muted", {}, `${proposal.change_set.principal.id} proposed this `, time(proposal.created_at), " with ", h("code", {}, proposal.action))),
      h("div.actions", {}, Object.entries(decisions).map(([which, { label, key }]) =>
        button([label, h("kbd.keys", { "aria-hidden": "true" }, key)], () => act(which, [id]),
          { id: which, class: which === "approve" ? "primary" : null, disabled: Boolean(blocked[which]), "aria-keyshortcuts": key, "aria-describedby": "why-not" }))),
      h("p.muted.small", { id: "why-not" }, !checks ? "Checking the row and the writer…" : checks.cannot_approve
        ? ["Approval is off. ", sentence(checks.cannot_approve.message), " ", !cannot_reject && !next && prose(checks.cannot_approve.next)] : "Approving writes nothing. It lets apply write exactly this, once."),
      next && h("div.notice.info", {}, h("span", {}, prose(next))),
      card("Change", diff(proposal.change_set, version_move),
        checks?.row && !isShadow(proposal) && h(`p.freshness.${checks.stale ? "bad" : checks.unchanged ? "good" : "warn"}`, {}, `Row now: ${checks.row}.`)),
      h("div.columns", {}, card("Target", target(proposal, approvals)), evidenceCard(evidence)),
      card("Replay", timeline(events, lines), h("div.actions", {}, button("Download as JSON", () => download(id), { id: "download" }), h("code.small.muted", {}, id))));
  }

  async function download(id) {
    const href = URL.createObjectURL(new Blob([JSON.stringify(await api(`replay/${id}`), null, 2)], { type: "application/json" }));
    h("a", { href, download: `replay_${id}.json` }).click();
    URL.revokeObjectURL(href);
  }

  async function act(which, chosen) {
    const following = ids().slice(ids().indexOf(openID) + 1);
    const decided = await decide(which, chosen);
    decided.forEach((id) => selected.delete(id));
    await loadList();
    const next = decided.includes(openID) && !ids().includes(openID) && (following.find((id) => ids().includes(id)) ?? ids()[0]);
    if (next) location.hash = `#/review/${next}`;
    else if (openID) await loadDetail();
  }

  function showShortcuts() {
    const dialog = modal("Keys", facts(shortcuts.map(([keys, effect]) => [keys.split(" ").map((key) => h("kbd", {}, key)), effect])), h("div.actions", {}, button("Close", () => dialog.close())));
  }

  function move(step) {
    const id = ids()[ids().indexOf(openID) + step];
    if (!id) return;
    history.replaceState(null, "", `#/review/${id}`);
    open(id, page.classList.contains("reading"));
  }

  const search = h("input", { type: "search", placeholder: "Search row, tenant, tool or id", "aria-label": "Search proposals" });
  let typing;
  search.addEventListener("input", (event) => (clearTimeout(typing), (typing = setTimeout(filterBy("search"), 150, event))));
  const keys = { j: () => move(1), k: () => move(-1), x: () => ids().includes(openID) && toggle(openID), "/": () => search.focus(), "?": showShortcuts };
  for (const [which, { key }] of Object.entries(decisions)) keys[key] = () => (selected.size || openID) && act(which, selected.size ? [...selected] : [openID]);
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && event.target === search) search.blur();
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog") || event.target.matches("textarea, select, input:not([type=checkbox])")) return;
    if (Object.hasOwn(keys, event.key)) event.preventDefault(), keys[event.key]();
  }, { signal });

  fill(page, h("section.queue", { "aria-label": "Queue" },
    h("div.filters", {}, search, select(views, { value: filter.view, "aria-label": "State", onchange: filterBy("view") }),
      select([["", "All tools"], ...session.capabilities], { "aria-label": "Tool", onchange: filterBy("capability") })), bulk, list, pager), detail);

  // The revision moves with every event. Expiry and a stale row are not events, so now and then all is loaded anyway.
  let revision = await api("revision");
  let ticks = 0;
  let outdated = false; // the detail waits while someone is selecting its text
  const timer = setInterval(async () => {
    if (document.hidden) return;
    const now = await api("revision").catch(() => -1);
    if (now !== revision || ++ticks % 20 === 0) {
      [revision, outdated] = [now, true];
      await loadList();
    }
    if (outdated && openID && getSelection().isCollapsed) (outdated = false), await loadDetail();
  }, 1500);
  signal.addEventListener("abort", () => clearInterval(timer));
  if (signal.aborted) clearInterval(timer);
  open(firstID, true);
  await loadList();
  return (id) => open(id, true);
}
