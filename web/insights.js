import { api } from "./api.js";
import { badge, card, cell, empty, fill, h, link, plural, svg, table, words } from "./dom.js";

const outcomes = {
  applied: ["applied"],
  waiting: ["pending_review", "approved", "pending_worker"],
  declined: ["rejected", "canceled", "expired"],
  conflict: ["conflict"],
  failed_or_unknown: ["failed", "outcome_unknown"],
};

function chart({ days, counts }) {
  const count = (outcome, day) => counts.reduce((sum, c) => sum + (outcomes[outcome].includes(c.state) && (!day || c.day === day) ? c.count : 0), 0);
  const names = Object.keys(outcomes);
  const total = (day) => names.reduce((sum, outcome) => sum + count(outcome, day), 0);
  if (!total()) return empty("No proposals in the last 14 days", "Make one as the agent would, and its outcome will be counted here.", link("Open the playground", "#/playground"));
  const highest = Math.max(...days.map(total));
  const [floor, height] = [190, 165];
  const bars = days.map((day, i) => {
    const [left, middle] = [`${((i + 0.18) * 100) / days.length}%`, `${((i + 0.5) * 100) / days.length}%`];
    let top = floor;
    const parts = names.filter((outcome) => count(outcome, day)).map((outcome) => {
      const size = (count(outcome, day) / highest) * height;
      return svg("rect", { class: outcome, x: left, width: `${64 / days.length}%`, y: (top -= size), height: size }, svg("title", {}, `${day}: ${count(outcome, day)} ${words(outcome)}`));
    });
    return [parts, total(day) > 0 && svg("text", { x: middle, y: top - 6 }, total(day)), svg("text", { class: i % 3 === 1 ? "day" : "day minor", x: middle, y: floor + 18 }, day.slice(5))];
  });
  return [
    svg("svg", { class: "chart", width: "100%", height: 215, role: "img", "aria-label": "Proposals for each day, by outcome. The table below has the numbers." },
      svg("line", { x1: 0, x2: "100%", y1: floor, y2: floor }), bars),
    h("ul.legend", {}, names.map((outcome) => h("li", {}, h(`span.swatch.${outcome}`), `${words(outcome)} `, h("strong", {}, count(outcome))))),
    h("details", {}, h("summary", {}, "As a table"), table(["Day (UTC)", ...names.map(words)], days.filter(total).map((day) => [day, ...names.map((outcome) => count(outcome, day))]))),
  ];
}

function shadowReport(report) {
  if (!report.total_shadow_proposals) return empty("No shadow proposals", "In `shadow` mode the agent proposes while people work as before, and nothing is applied. Choose that mode when you add a tool.", link("Add a tool", "#/sources"));
  const share = (count) => (report.with_human_action ? `${Math.round((100 * count) / report.with_human_action)}%` : "–");
  const tile = (figure, label) => h("div.tile", {}, h("strong", {}, figure), h("span.muted", {}, label));
  const patch = (values) => Object.entries(values ?? {}).map(([column, value]) => h("code.block", {}, `${column} = ${cell(value)}`));
  return [
    h("div.tiles", {}, tile(share(report.exact_matches), "exact match"), tile(share(report.partial_matches), "partial match"), tile(share(report.mismatches), "mismatch"),
      tile(`${report.with_human_action} of ${report.total_shadow_proposals}`, "have a human action")),
    report.no_human_action > 0 && h("p.muted", {}, "Record what a person did with ", h("code", {}, "countersign shadow record-human-action ID --patch FILE"), "."),
    table(["Proposal", "Result", "Agent", "Person"], report.comparisons.map((c) =>
      [h("a", { href: `#/review/${encodeURIComponent(c.proposal_id)}` }, c.proposal_id.slice(0, 12)), badge(c.status), patch(c.agent_patch), patch(c.human_patch)])),
    report.comparisons.length < report.total_shadow_proposals && h("p.muted", {}, `These are the newest ${plural(report.comparisons.length, "proposal")}.`),
  ];
}

export async function insights(page) {
  const [byDay, shadow] = await Promise.all([api("outcomes"), api("shadow")]);
  fill(page, h("h1", {}, "Insights"), card("Proposals by outcome, last 14 days", chart(byDay)), card("Shadow report", shadowReport(shadow)));
}
