// The playground's form for a search, and the arguments that it becomes.
import { actions, button, check, field, fieldset, h, select } from "./dom.js";
import { bound } from "./form.js";

export const freshQuery = () => ({
  rules: [],
  combine: "AND",
  isSummary: false,
  groups: [],
  measures: [{ how: "count", property: "" }],
  sort: [],
  limit: "10",
  include: [],
});

// rowsOf edits a list of records. `fieldsOf` gives the controls of one, and `fresh` makes another.
export function rowsOf(noun, items, { fieldsOf, fresh, draw, most = Infinity }) {
  function row(item, place) {
    function remove() {
      items.splice(place, 1);
      draw();
    }
    const name = `${noun} ${place + 1}`;
    const removal = button("Remove", remove, { class: "quiet", "aria-label": `Remove ${name}` });
    return h("div.line-of-fields", { role: "group", "aria-label": name }, fieldsOf(item), removal);
  }
  function add() {
    items.push(fresh());
    draw();
  }
  return [items.map(row), items.length < most && actions(button(`+ Add ${noun}`, add, { class: "quiet" }))];
}

// tickList edits holder[key], a list of some of the choices.
export function tickList(choices, holder, key, draw) {
  const ticked = holder[key] ?? [];
  const box = (name) => {
    function onchange() {
      holder[key] = ticked.includes(name) ? ticked.filter((other) => other !== name) : [...ticked, name];
      draw();
    }
    return check(name, { checked: ticked.includes(name), onchange });
  };
  return actions(choices.map(box));
}

export const linesOf = (text = "") => text.split("\n").filter((line) => line.trim() !== "");

const namesOf = (properties) => properties.map(({ name }) => name);

// Rules

const operatorWords = {
  eq: "is",
  neq: "is not",
  lt: "is less than",
  leq: "is at most",
  gt: "is more than",
  geq: "is at least",
  in: "is one of",
  between: "is between",
  like: "is like",
  contains: "contains",
  is_null: "is null",
  is_not_null: "is not null",
};

function listedValues({ labels, type }) {
  if (type.startsWith("one of ")) return labels ?? type.slice("one of ".length).split("|");
  return labels ?? (type === "boolean" ? ["true", "false"] : null);
}

const examples = { date: "2027-01-15", timestamp: "2027-01-15T09:30:00Z", time: "09:30:00" };

function valueFields(rule, property, draw) {
  const listed = !["like", "contains"].includes(rule.operator) && listedValues(property);
  const one = (label, key) => {
    const attributes = bound(rule, key, { required: true, autocomplete: "off" });
    const placeholder = rule.operator === "like" ? "%text%" : (examples[property.type] ?? property.type);
    return field(label, listed ? select(["", ...listed], attributes) : h("input", { ...attributes, placeholder }));
  };
  if (rule.operator.startsWith("is_")) return null;
  if (rule.operator === "between") return [one("From", "value"), one("To", "upper")];
  if (rule.operator !== "in") return one("Value", "value");
  if (listed) return tickList(listed, rule, "ticked", draw);
  return field("Values, one to a line", h("textarea", bound(rule, "lines", { rows: 2, required: true })));
}

function ruleFields(properties, rule, draw) {
  const property = properties.find(({ name }) => name === rule.property) ?? properties[0];
  rule.property = property.name;
  if (!property.operators.includes(rule.operator)) [rule.operator] = property.operators;
  const operators = property.operators.map((name) => [name, operatorWords[name]]);
  function afterProperty() {
    rule.ticked = []; // which were the other property's values
    draw();
  }
  return [
    field("Property", select(namesOf(properties), bound(rule, "property", { after: afterProperty }))),
    field("Operator", select(operators, bound(rule, "operator", { after: draw }))),
    valueFields(rule, property, draw),
    property.holds_json && check("As a number or a boolean", bound(rule, "isJSON", { type: "checkbox" })),
  ];
}

function ruleOf(rule, property) {
  const asked = { property: rule.property, operator: rule.operator };
  if (rule.operator.startsWith("is_")) return asked;
  const lists = { between: [rule.value, rule.upper], in: listedValues(property) ? rule.ticked : linesOf(rule.lines) };
  const list = lists[rule.operator];
  if (property.holds_json && rule.isJSON) return { ...asked, value_json: list ? `[${list.join(",")}]` : rule.value };
  return { ...asked, value: list ? JSON.stringify(list) : rule.value };
}

function rulesField({ properties }, query, draw) {
  const fresh = () => ({ property: "", operator: "eq", value: "", upper: "", lines: "", ticked: [] });
  const combinations = [
    ["AND", "All of them"],
    ["OR", "Any of them"],
  ];
  return fieldset(
    "Rules",
    rowsOf("rule", query.rules, { fieldsOf: (rule) => ruleFields(properties, rule, draw), fresh, draw }),
    query.rules.length > 1 && field("A row must meet", select(combinations, bound(query, "combine"))),
  );
}

// Summaries and order

const periods = [["", "each value"], "day", "week", "month", "quarter", "year"];
const measures = [["count", "count of rows"], "sum", "avg", "min", "max", ["count_distinct", "count of different"]];
const directions = [
  ["asc", "ascending"],
  ["desc", "descending"],
];

// A property whose type the config does not give may be of any.
const mayBe = (pattern) => (property) => property.type === "" || pattern.test(property.type);

// term spells a group or a measure as the search takes it.
function term({ how, property }) {
  if (how === "count") return how;
  return how ? `${how}(${property})` : property;
}

// picker moves a choice that is no longer among the names to the first of them, so that what is shown is what is sent.
function picker(label, names, holder, draw) {
  if (!names.includes(holder.property)) holder.property = names[0] ?? "";
  return field(label, select(names, bound(holder, "property", { after: draw, required: true })));
}

function summaryFields({ properties }, query, draw) {
  function groupFields(group) {
    const property = picker("Property", namesOf(properties), group, draw);
    const hasPeriods = namesOf(properties.filter(mayBe(/date|time.|text/))).includes(group.property);
    if (!hasPeriods) group.how = "";
    return [property, hasPeriods && field("By", select(periods, bound(group, "how", { after: draw })))];
  }
  function measureFields(measure) {
    const addsUp = ["sum", "avg"].includes(measure.how);
    const fitting = addsUp ? properties.filter(mayBe(/integer|decimal|number|json/)) : properties;
    return [
      field("Measure", select(measures, bound(measure, "how", { after: draw }))),
      measure.how !== "count" && picker("Of", namesOf(fitting), measure, draw),
    ];
  }
  const groups = { fieldsOf: groupFields, fresh: () => ({ how: "" }), draw, most: 4 };
  const totals = { fieldsOf: measureFields, fresh: () => ({ how: "sum" }), draw, most: 12 };
  return [
    fieldset("Groups", rowsOf("group", query.groups, groups)),
    fieldset("Measures", rowsOf("measure", query.measures, totals)),
  ];
}

function orderField({ properties }, query, draw) {
  const names = query.isSummary ? [...query.groups, ...query.measures].map(term) : namesOf(properties);
  const fieldsOf = (order) => [
    picker("Sort by", names, order, draw),
    field("Direction", select(directions, bound(order, "direction"))),
  ];
  const fresh = () => ({ direction: "asc" });
  return fieldset("Order", rowsOf("sort", query.sort, { fieldsOf, fresh, draw, most: 4 }));
}

export function queryFields(tool, query, draw) {
  const { include, limit } = tool.inputSchema.properties;
  function shape(label, isSummary) {
    function onchange() {
      query.isSummary = isSummary;
      draw();
    }
    return check(label, { type: "radio", name: "shape", checked: query.isSummary === isSummary, onchange });
  }
  const related = include && fieldset("Related rows", tickList(include.items.enum, query, "include", draw));
  const pageSize = h("input", bound(query, "limit", { type: "number", min: 1 }));
  return [
    actions(shape("Find rows", false), shape("Summarise", true)),
    rulesField(tool, query, draw),
    h(
      "div.stack",
      { id: query.isSummary ? "summary" : "related" },
      query.isSummary ? summaryFields(tool, query, draw) : related,
    ),
    orderField(tool, query, draw),
    field("Rows on a page", pageSize, limit.description),
  ];
}

export function queryArguments({ properties }, query) {
  const rules = query.rules.map((rule) =>
    ruleOf(
      rule,
      properties.find(({ name }) => name === rule.property),
    ),
  );
  const lists = {
    rules: query.combine === "OR" && rules.length > 1 ? [{ combine: "OR", rules }] : rules,
    group_by: query.isSummary ? query.groups.map(term) : [],
    measures: query.isSummary ? query.measures.map(term) : [],
    include: query.isSummary ? [] : query.include,
    sort: query.sort.map(({ property, direction }) => ({ property, direction })),
  };
  const given = Object.entries(lists).filter(([, list]) => list.length > 0);
  return { ...Object.fromEntries(given), limit: query.limit ? Number(query.limit) : undefined };
}
