// The insights page: how proposals ended, and how the agent compares with people in shadow mode.
import { api, watchLedger } from "./api.js";
import { badge, card, cell, code, empty, fill, folded, h, note, pageLink, plural, problem } from "./dom.js";
import { redraw, svg, table, words } from "./dom.js";
import { reviewURL } from "./proposal.js";

const statesByOutcome = {
  applied: ["applied"],
  waiting: ["pending_review", "approved", "pending_worker"],
  declined: ["rejected", "canceled", "expired"],
  conflict: ["conflict"],
  failed_or_unknown: ["failed", "outcome_unknown"],
};
const outcomes = Object.keys(statesByOutcome);

// In pixels, from the chart's top.
const baseline = 190;
const tallestBar = 165;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

// tally turns the server's counts by day and state into one day's counts by outcome.
function tally(date, counts) {
  const byOutcome = {};
  for (const [outcome, states] of Object.entries(statesByOutcome)) {
    const matching = counts.filter(({ day, state }) => day === date && states.includes(state));
    byOutcome[outcome] = sum(matching.map(({ count }) => count));
  }
  return { date, byOutcome, total: sum(Object.values(byOutcome)) };
}

function bar({ date, byOutcome, total }, index, days) {
  const highest = Math.max(...days.map((day) => day.total));
  const left = `${((index + 0.18) * 100) / days.length}%`;
  const middle = `${((index + 0.5) * 100) / days.length}%`;
  const width = `${64 / days.length}%`;
  const parts = [];
  let top = baseline;
  for (const [outcome, count] of Object.entries(byOutcome)) {
    if (count === 0) continue;
    const height = (count / highest) * tallestBar;
    top -= height;
    const tooltip = svg("title", {}, `${date}: ${count} ${words(outcome)}`);
    parts.push(svg("rect", { class: outcome, x: left, width, y: top, height }, tooltip));
  }
  const labelClass = index % 3 === 1 ? "day" : "day minor"; // a narrow screen hides the minor ones
  return [
    parts,
    total > 0 && svg("text", { x: middle, y: top - 6 }, total),
    svg("text", { class: labelClass, x: middle, y: baseline + 18 }, date.slice("YYYY-".length)),
  ];
}

function chart(days) {
  const label = "Proposals for each day, by outcome. The table below has the numbers.";
  const axis = svg("line", { x1: 0, x2: "100%", y1: baseline, y2: baseline });
  const attributes = { class: "chart", width: "100%", height: 215, role: "img", "aria-label": label };
  return svg("svg", attributes, axis, days.map(bar));
}

function legend(days) {
  const entries = outcomes.map((outcome) => {
    const count = sum(days.map((day) => day.byOutcome[outcome]));
    return h("li", {}, h(`span.swatch.${outcome}`), `${words(outcome)} `, h("strong", {}, count));
  });
  return h("ul.legend", {}, entries);
}

function outcomeReport({ days: dates, counts }) {
  const days = dates.map((date) => tally(date, counts));
  const busyDays = days.filter((day) => day.total > 0);
  if (busyDays.length === 0) {
    const text = "Each is counted here by how it ended. Shadow proposals are counted in the report below.";
    return empty("No proposals for review in the last 14 days", text, pageLink("Open the playground", "playground"));
  }
  const rows = busyDays.map((day) => [day.date, ...Object.values(day.byOutcome)]);
  return [chart(days), legend(days), folded("As a table", table(["Day (UTC)", ...outcomes.map(words)], rows))];
}

function agreementTiles(report) {
  const compared = report.with_human_action;
  const share = (count) => (compared ? `${Math.round((100 * count) / compared)}%` : "–");
  const tile = (figure, label) => h("div.tile", {}, h("strong", {}, figure), h("span.muted", {}, label));
  return h(
    "div.tiles",
    {},
    tile(share(report.exact_matches), "exact match"),
    tile(share(report.partial_matches), "partial match"),
    tile(share(report.mismatches), "mismatch"),
    tile(`${compared} of ${report.total_shadow_proposals}`, "have a human action"),
  );
}

// A long value is folded, so that the columns stay side by side.
function value(patch = {}, name) {
  const longestUnfolded = 120;
  if (!Object.hasOwn(patch, name)) return h("span.muted", {}, "–");
  const text = cell(patch[name]);
  if (text.length <= longestUnfolded) return code(text);
  return folded(
    [code(`${text.slice(0, 40)}…`), ` ${plural(text.length, "character")}`],
    h("pre", { tabindex: 0 }, text),
  );
}

// The values on which the two disagree come first.
function comparisonTable({ agent_patch: agent, human_patch: person, matching_columns: matching }) {
  const mostListed = 8;
  const agreed = new Set(matching);
  const names = Object.keys({ ...agent, ...person }).sort((a, b) => agreed.has(a) - agreed.has(b));
  const rows = names.slice(0, mostListed).map((name) => {
    const differs = person && !agreed.has(name) && badge("partial_match", "differs");
    return [[code(name), " ", differs], value(agent, name), value(person, name)];
  });
  const unlisted = names.length - mostListed;
  const rest = unlisted > 0 && note(`${plural(unlisted, "more value")}: see `, code("countersign shadow compare"), ".");
  return [table(["Column", "Agent", "Person"], rows), rest];
}

function comparison(compared, title) {
  const { proposal_id: id, status } = compared;
  const heading = h("h3", {}, h("a", { href: reviewURL(id) }, title), " ", badge(status));
  return h("section.comparison", { id: `shadow-${id}` }, heading, comparisonTable(compared));
}

function shadowReport(report) {
  if (!report.total_shadow_proposals) {
    const text =
      "In `shadow` mode the agent proposes while people work as before, and nothing is applied. " +
      "Choose that mode when you add a tool.";
    return empty("No shadow proposals", text, pageLink("Add a tool", "sources"));
  }
  const command = code("countersign shadow record-human-action ID --patch FILE");
  const listed = report.comparisons.length;
  return [
    agreementTiles(report),
    report.no_human_action > 0 && note("Record what a person did with ", command, "."),
    report.comparisons.map((compared) => comparison(compared, report.titles[compared.proposal_id])),
    listed < report.total_shadow_proposals && note(`These are the newest ${plural(listed, "proposal")}.`),
  ];
}

// liveCard keeps up with the ledger by itself, so that a slow report does not hold up the other.
function liveCard(title, path, report, signal) {
  const content = h("div.stack", {}, note("Loading…"));
  watchLedger(signal, async () => redraw(content, await api(path, null, signal).then(report, problem)));
  return card(title, content);
}

export function insights(page, signal) {
  fill(
    page,
    h("h1", {}, "Insights"),
    liveCard("Proposals by outcome, last 14 days", "outcomes", outcomeReport, signal),
    liveCard("Shadow report", "shadow", shadowReport, signal),
  );
}
