// The insights page: how proposals ended, and how the agent compares with people in shadow mode.
import { api } from "./api.js";
import { badge, card, code, empty, fill, folded, h, note, pageLink, plural, svg, table, words } from "./dom.js";
import { equalities, reviewURL } from "./proposal.js";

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
    const text = "Make one as the agent would, and its outcome will be counted here.";
    return empty("No proposals in the last 14 days", text, pageLink("Open the playground", "playground"));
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

function patch(values = {}) {
  const mostUnfolded = 6;
  const pairs = Object.entries(values);
  if (pairs.length > mostUnfolded) return folded(plural(pairs.length, "value"), equalities(pairs));
  return equalities(pairs);
}

function comparisonRow({ proposal_id: id, status, agent_patch, human_patch }) {
  return [h("a", { href: reviewURL(id) }, id.slice(0, 12)), badge(status), patch(agent_patch), patch(human_patch)];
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
    table(["Proposal", "Result", "Agent", "Person"], report.comparisons.map(comparisonRow)),
    listed < report.total_shadow_proposals && note(`These are the newest ${plural(listed, "proposal")}.`),
  ];
}

export async function insights(page) {
  const [byDay, shadow] = await Promise.all([api("outcomes"), api("shadow")]);
  fill(
    page,
    h("h1", {}, "Insights"),
    card("Proposals by outcome, last 14 days", outcomeReport(byDay)),
    card("Shadow report", shadowReport(shadow)),
  );
}
