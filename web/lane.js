// The form of an approval, and of the green lane: the limits within which a change passes with no person.
import { check, code, h, note } from "./dom.js";
import { exact } from "./place.js";
import { holdsAmounts, kindOf, originOf, partsOf, tableIn } from "./tool.js";

export const hasLane = (tool) => tool.approval?.mode === "policy";
export const mayHaveLane = (root) => partsOf(root).every((part) => kindOf(part.value) !== "delete");

// openLane limits no column, so the server refuses the lane until each one that the agent chooses has been decided.
export function openLane(root) {
  if (hasLane(root.value)) return;
  root.at("approval", "mode").put("policy");
  root.at("approval", "policy").put(root.form.draft.closedLane ?? { max_count_per_day: exact("10") });
}

// closeLane keeps the limits in the draft, for when the lane is opened again.
export function closeLane(root) {
  if (!hasLane(root.value)) return;
  root.form.draft.closedLane = root.value.approval.policy;
  root.at("approval", "mode").put("human");
  root.at("approval", "policy").put(undefined);
}

// laneColumns maps each column that a lane must decide to whether it holds an amount.
function laneColumns(root, tables) {
  const listed = root.at("approval", "policy", "columns");
  const columns = new Map();
  for (const { value: part } of partsOf(root)) {
    const found = tableIn(tables, part.target);
    for (const [name, binding] of Object.entries(part.patch ?? {})) {
      const origin = originOf(binding);
      const isRelative = origin === "add_from_arg" || origin === "subtract_from_arg";
      const fixesANumber = origin === "fixed" && /^-?\d+(\.\d+)?$/.test(binding.fixed?.$number ?? binding.fixed);
      const isAmount = isRelative || fixesANumber || !found || holdsAmounts(found, name);
      const isChosen = origin === "from_arg" || origin === "from_item";
      if (!isChosen && !isRelative && !fixesANumber && !listed.at(name).value) continue;
      columns.set(name, columns.get(name) || isAmount || listed.at(name).names.length > 0);
    }
  }
  return columns;
}

function laneColumn(limits, isAmount) {
  const name = limits.path.at(-1);
  const { max_change: change, max_sum_per_day: total, minimum, maximum } = limits.value ?? {};
  const isUnlimited = Boolean(limits.value) && !change && !total;
  const oninput = ({ target }) => limits.set(target.checked ? {} : undefined);
  const label = isAmount ? "Let a change of any size pass" : "Let any value pass unseen";
  const amounts = [
    limits.at("max_change").number("Largest change to one row", "Up or down, as the column stores it."),
    limits.at("max_sum_per_day").number("Daily total", "All of a tenant's changes, added up."),
  ];
  const range = [limits.at("minimum").number("Lowest new value"), limits.at("maximum").number("Highest new value")];
  const summary = h("summary", {}, "Limit the new value too");
  const fold = h("details", { open: Boolean(minimum || maximum) }, summary, h("div.fields", {}, range));
  return h(
    "fieldset.boxed",
    { id: `lane ${name}` },
    h("legend", {}, code(name)),
    limits.refusalLine(),
    isAmount && [h("div.fields", {}, amounts), fold],
    !change && !total && check(label, { checked: isUnlimited, oninput }),
  );
}

function laneFields({ root, tables, verdict }) {
  const policy = root.at("approval", "policy");
  const count = policy.at("max_count_per_day").number("Daily count", "Rows for each tenant, by UTC day.");
  const columns = [...laneColumns(root, tables)].map(([name, isAmount]) =>
    laneColumn(policy.at("columns", name), isAmount),
  );
  const tone = verdict?.lane_is_open ? "warn" : "info";
  const most = verdict?.lane || "Once the limits are complete, this says the most that can pass.";
  return policy.group("Green lane", h(`p.notice.${tone}`, { role: "status" }, most), count, columns);
}

export function approvalFields(view) {
  const { root } = view;
  const approval = root.at("approval");
  const isLane = hasLane(root.value);
  const oninput = root.reshaping(() => (isLane ? closeLane(root) : openLane(root)));
  const offer = check("Let changes within limits pass with no person", { checked: isLane, oninput });
  const people = [
    approval.at("required_role").text("Role", "Enforced where the config lists reviewers."),
    approval.at("quorum").number("How many must agree", "One if it is empty."),
    approval.at("expires_after").text("Expires after", "Such as 30m, 12h or 7d."),
  ];
  return [
    isLane || mayHaveLane(root) ? offer : note("A delete always waits for a person."),
    isLane && laneFields(view),
    approval.group(isLane ? "All else waits for a person" : "A person approves", h("div.fields", {}, people)),
  ];
}
