// The form of a proposal: what it does to its rows, where each column's value comes from, and its limits.
import { actions, button, capitalized, code, field, h, note } from "./dom.js";
import { remover, textOf } from "./place.js";
import { argumentOrigins, columnOf, holdsAmounts, kindOf, listOf, originOf } from "./tool.js";
import { removeColumn, scopeColumns, setColumn, tidying } from "./tool.js";

// columnAdder has a button for each column. Where the table is out of reach, the name is typed.
export function columnAdder(place, found, { verb, except, add }) {
  const adding = (column) => place.reshaping(() => add(column));
  if (found) {
    const offered = found.columns.filter(({ name }) => !except.includes(name));
    const chip = (column) =>
      button(`+ ${column.name}`, adding(column), { class: "chip", "aria-label": `${verb} ${column.name}` });
    return actions(offered.map(chip));
  }
  const { typed } = place.form.draft;
  const key = `column for ${place.key}`;
  const name = typed[key] ?? "";
  function oninput({ target }) {
    typed[key] = target.value;
    place.form.edited();
  }
  const input = field(`Column to ${verb.toLowerCase()}`, h("input", { value: name, oninput }));
  return h(
    "div.actions.adder",
    {},
    input,
    button(verb, adding({ name }), { disabled: !name || except.includes(name) }),
  );
}

function originChoices(part) {
  const isUpdate = kindOf(part.value) === "update";
  const isALaterStep = part.path.at(-1) > 0;
  const choices = [
    ["from_arg", "The agent"],
    part.value.operation?.batch && ["from_item", "The agent, for each row"],
    isUpdate && ["add_from_arg", "Itself plus the agent's amount"],
    isUpdate && ["subtract_from_arg", "Itself less the agent's amount"],
    ["fixed", "A fixed value"],
    ["from_context", "The session"],
    isALaterStep && ["from_step", "The key of an earlier step's row"],
    ["now", "The time of apply"],
    ["uuid", "A new UUID"],
  ];
  return choices.filter(Boolean);
}

function originField(root, part, binding, column) {
  const origin = originOf(binding.value);
  const place = binding.at(origin);
  const choose = (chosen) => tidying(root, () => place.put(chosen));
  if (origin === "fixed") return place.cell("Value", column);
  if (origin === "from_context") return place.field("Trusted value", place.input(String), "Such as principal.");
  if (origin === "from_step") {
    const earlier = root.value.steps.slice(0, part.path.at(-1)).map(({ name }) => name ?? "");
    return place.choice("Step", earlier, { choose });
  }
  if (origin === "from_item") {
    const fields = root.at("args", part.value.operation?.batch?.items_from_arg, "fields");
    return place.choice("Field of the item", fields.names, { choose });
  }
  if (!argumentOrigins.includes(origin)) return null;
  const single = root.at("args").names.filter((name) => !root.value.args[name].type?.endsWith("_array"));
  return place.choice("Argument", single, { choose });
}

function transitions(guard, name) {
  const title = "Only certain changes of state";
  const rows = guard.at("allowed").rows("Allowed changes", [`From (${guard.value?.from_column ?? name})`, "To"], {
    toRows: (allowed) => Object.entries(allowed).flatMap(([from, states]) => states.map((to) => [from, to])),
    fromRows(pairs) {
      const byState = [...Map.groupBy(pairs, ([from]) => from)];
      return Object.fromEntries(byState.map(([from, group]) => [from, group.map(([, to]) => to)]));
    },
  });
  return h("details", { open: Boolean(guard.value) }, h("summary", {}, title), rows, guard.refusalLine());
}

function patchedColumn({ root, part, found }, name) {
  const binding = part.at("patch", name);
  const column = columnOf(found, name) ?? { name };
  const origin = originOf(binding.value);
  const bounds = part.at("numeric_bounds", name);
  const isAmount = !found || bounds.value || holdsAmounts(found, name);
  const guard = part.at("transition_guards", name);
  const mayBeAState = kindOf(part.value) === "update" && ["fixed", "from_arg", "from_item"].includes(origin);
  const mayClear = origin === "from_arg" && (column.nullable !== false || binding.value.clearable);
  const source = originField(root, part, binding, column);
  const clearable = mayClear && binding.at("clearable").tick("The agent may make it null");
  const choose = (chosen) => setColumn(root, part, column, chosen);
  const limits = [bounds.at("minimum").number("Lowest new value"), bounds.at("maximum").number("Highest new value")];
  const remove = binding.reshaping(() => removeColumn(root, part, name));
  return h(
    "fieldset.boxed",
    { id: `column ${binding.key}` },
    h("legend", {}, code(name), " ", h("span.muted", {}, column.data_type)),
    h("div.fields", {}, binding.choice("Value from", originChoices(part), { value: origin, choose }), source),
    isAmount && [h("div.fields", {}, limits), bounds.refusalLine()],
    clearable,
    (mayBeAState || guard.value) && transitions(guard, name),
    remover(name, remove),
  );
}

function patchFields(view) {
  const { root, part, found } = view;
  const { target = {}, conflict_guard: guard } = part.value;
  const patch = part.at("patch");
  const isInsert = kindOf(part.value) === "insert";
  const except = [
    ...patch.names,
    ...scopeColumns(target),
    ...(isInsert ? Object.keys(target.where ?? {}) : listOf(target.primary_key)),
    ...listOf(guard?.advance === false ? [] : guard?.column),
    ...listOf(found?.columns).flatMap(({ name, generated }) => (generated ? [name] : [])),
  ];
  const add = (column) => setColumn(root, part, column);
  const columns = patch.names.map((name) => patchedColumn(view, name));
  const unpatched = listOf(part.value.allowed_columns).filter((name) => !patch.names.includes(name));
  const spare = (name) => {
    const remove = patch.reshaping(() => removeColumn(root, part, name));
    return h(
      "div.removable",
      {},
      note(code(name), " may be written, and this tool never sets it."),
      remover(name, remove),
    );
  };
  return patch.group(
    "Columns to set",
    columns,
    unpatched.map(spare),
    columnAdder(patch, found, { verb: "Set", except, add }),
  );
}

const measures = [
  ["absolute_delta", "The changes"],
  ["after", "The new values"],
  ["before", "The old values"],
];

function totalsFields({ part, found }) {
  const totals = part.at("operation", "aggregate_bounds");
  const all = listOf(totals.value);
  const store = (kept) => totals.reshaping(() => totals.put(kept.length > 0 ? kept : undefined));
  function total(_, i) {
    const place = Array.isArray(totals.value) ? totals.at(i) : totals;
    const fields = [
      place.at("column").column("Column", found),
      place.at("measure").choice("What is added up", measures),
      place.at("maximum").number("At most"),
    ];
    return h("div.removable", {}, h("div.fields", {}, fields), remover(`total ${i + 1}`, store(all.toSpliced(i, 1))));
  }
  const column = part.at("patch").names.find((name) => holdsAmounts(found, name));
  const add = button("Limit a total", store([...all, { column, measure: "absolute_delta" }]));
  return totals.group("Totals over the rows", all.map(total), actions(add));
}

function guardFields({ part, found }) {
  const guard = part.at("conflict_guard");
  const version = guard.at("column");
  const hint = "A proposal is not applied if this has changed since.";
  function choose(column) {
    guard.at("weak_guard_ack").put(column ? undefined : true);
    version.put(column || undefined);
  }
  const names = found ? found.columns.map(({ name }) => name) : [];
  const field = version.choice("Version column", [["", "None: compare every column read"], ...names], { hint, choose });
  const advance = version.value && guard.at("advance").tick("Apply advances it, unless the database does", true);
  return guard.group("Noticing a changed row", field, advance);
}

export function changeCaption(part) {
  const { cardinality, max_rows: most } = part.operation ?? {};
  return `${kindOf(part)} ${cardinality === "set" ? `up to ${textOf(most)} rows` : "a row"}`;
}

export function proposalFields(view) {
  const { part } = view;
  const kind = kindOf(part.value);
  const { cardinality, aggregate_bounds: totals } = part.value.operation ?? {};
  const isSet = cardinality === "set";
  return [
    h("p", {}, h("strong", {}, capitalized(changeCaption(part.value))), " of ", code(part.value.target?.table), "."),
    kind === "delete" && note("A delete always waits for a person, and cannot be reverted."),
    part.path.length > 0 && part.at("name").text("Name of this step", "The reviewer sees it."),
    isSet && part.at("operation", "max_rows").number("Most rows in one proposal", "Up to 1,000."),
    kind !== "delete" && patchFields(view),
    (isSet || totals) && totalsFields(view),
    kind !== "insert" && guardFields(view),
  ];
}
