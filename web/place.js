// A place in a tool that is being edited, and the fields that edit it. A field shows the server's refusal of its place.
import { button, check, h, select, sentence, table } from "./dom.js";
import { checkedField, refusalLine } from "./form.js";

// A number is kept as it was typed, since JavaScript would round it. ui_workflow.go has the other half.
export const exact = (text) => ({ $number: text.trim() });
export const textOf = (value) => String(value?.$number ?? value ?? "");

const isEmpty = (container) => Object.keys(container).length === 0;
const inside = (container, key) => (container != null && Object.hasOwn(container, key) ? container[key] : undefined);

export class Place {
  // The form has the draft, the problems that no field has shown yet, and what to call after an edit.
  constructor(form, path = []) {
    this.form = form;
    this.path = path;
  }

  at(...keys) {
    return new Place(this.form, [...this.path, ...keys]);
  }

  // key spells the path as the server does.
  get key() {
    const parts = this.path.map((part) => (typeof part === "number" ? `[${part}]` : `.${part}`));
    return parts.join("").slice(1);
  }

  get value() {
    return this.path.reduce(inside, this.form.draft.tool);
  }

  // names are those of an object's members.
  get names() {
    return Object.keys(this.value ?? {});
  }

  // put takes undefined to remove the value, and with it each object that it leaves empty.
  put(value) {
    const parent = new Place(this.form, this.path.slice(0, -1));
    const name = this.path.at(-1);
    if (value !== undefined) {
      if (parent.value == null) parent.put({});
      parent.value[name] = value;
      return;
    }
    if (this.value === undefined) return;
    delete parent.value[name];
    if (isEmpty(parent.value) && parent.path.length > 0) parent.put(undefined);
  }

  set(value) {
    this.put(value);
    this.form.edited();
  }

  // reshaping makes a handler for an edit that may move other places, so that their rows are read afresh.
  reshaping(edit) {
    return (event) => {
      edit(event);
      this.form.draft.typed = {};
      this.form.edited();
    };
  }

  // refusal takes the problems at or below this place. A group is drawn after its fields, and so gets what they left.
  refusal() {
    const { key, form } = this;
    const isHere = ({ path }) => path === key || path.startsWith(`${key}.`) || path.startsWith(`${key}[`);
    const here = form.unshown.filter(isHere);
    form.unshown = form.unshown.filter((problem) => !isHere(problem));
    return [...new Set(here.map(({ message }) => sentence(message)))].join(" ");
  }

  // refusalLine is for a place that has no single control.
  refusalLine() {
    return refusalLine(this.refusal());
  }

  group(legend, ...children) {
    return h("fieldset", { id: `group ${this.key}` }, h("legend", {}, legend), this.refusalLine(), children);
  }

  field(label, control, hint) {
    control.id = `control ${this.key}`;
    const element = checkedField(label, control, { hint, error: this.refusal() });
    element.id = `field ${this.key}`;
    return element;
  }

  // input stores what `read` makes of its text.
  input(read, attributes = {}, tag = "input") {
    const oninput = ({ target }) => this.set(read(target.value));
    return h(tag, { value: textOf(this.value), oninput, autocomplete: "off", spellcheck: "false", ...attributes });
  }

  text(label, hint) {
    const control = this.input((text) => text || undefined);
    return this.field(label, control, hint);
  }

  lines(label, hint) {
    const control = this.input((text) => text || undefined, { rows: 3, spellcheck: "true" }, "textarea");
    return this.field(label, control, hint);
  }

  number(label, hint) {
    const control = this.input((text) => (text.trim() ? exact(text) : undefined), { inputmode: "decimal" });
    return this.field(label, control, hint);
  }

  // choice offers the present value too, whatever it is. The choice "" removes the value.
  choice(label, choices, { hint, value = this.value ?? "", choose = (chosen) => this.put(chosen || undefined) } = {}) {
    const isOffered = choices.some((choice) => [choice].flat()[0] === value);
    const onchange = this.reshaping(({ target }) => choose(target.value));
    return this.field(label, select(isOffered ? choices : [value, ...choices], { value, onchange }), hint);
  }

  // tick leaves the key out where it has its usual value.
  tick(label, usual = false) {
    const oninput = ({ target }) => this.set(target.checked === usual ? undefined : target.checked);
    return [check(label, { id: `control ${this.key}`, checked: this.value ?? usual, oninput }), this.refusalLine()];
  }

  // column is typed where the table is out of reach.
  column(label, found, { none = "Choose a column", hint } = {}) {
    if (!found) return this.text(label, hint);
    return this.choice(label, [["", none], ...found.columns.map(({ name }) => name)], { hint });
  }

  // cell edits a value of the column, which may be unknown. Its text is empty only if that is the value.
  cell(label, column) {
    const rules = column?.argument ?? {};
    const isNull = this.value === null;
    const toggleNull = ({ target }) => this.set(target.checked ? null : "");
    const mayBeNull = isNull || column?.nullable !== false;
    const nullBox = check("null", { checked: isNull, oninput: toggleNull, "aria-label": `${label} is null` });
    return h("div.cell", {}, this.cellField(label, rules, isNull), mayBeNull && nullBox);
  }

  cellField(label, rules, isNull) {
    const value = textOf(this.value);
    if (isNull) return this.field(label, h("input", { value, disabled: true }));
    if (rules.type === "boolean" || typeof this.value === "boolean") {
      return this.choice(label, ["true", "false"], { value, choose: (chosen) => this.put(chosen === "true") });
    }
    if (rules.enum) return this.choice(label, rules.enum, { value, choose: (chosen) => this.put(chosen) });
    const isNumber = rules.type === "number" || this.value?.$number !== undefined;
    return this.field(label, this.input(isNumber ? exact : String));
  }

  // rows edits a value as rows of texts, below which there is always a blank one.
  // A row that is half filled has no place in the tool yet, so the draft keeps the rows as they were typed.
  rows(legend, headings, { toRows, fromRows }) {
    const { draft } = this.form;
    const blank = headings.map(() => "");
    const typed = draft.typed[this.key] ?? (this.value === undefined ? [] : toRows(this.value));
    const rows = typed.at(-1)?.join("") === "" ? typed : [...typed, blank];
    const store = (changed) => {
      draft.typed[this.key] = changed;
      const filled = changed.filter((row) => row.join("") !== "");
      this.set(filled.length > 0 ? fromRows(filled) : undefined);
    };
    const cells = (row, i) => {
      const input = (value, j) => {
        const oninput = ({ target }) => store(rows.with(i, row.with(j, target.value)));
        return h("input", { value, oninput, autocomplete: "off", "aria-label": `${legend}: ${headings[j]} ${i + 1}` });
      };
      return [...row.map(input), i < rows.length - 1 && remover(`row ${i + 1}`, () => store(rows.toSpliced(i, 1)))];
    };
    return this.group(legend, table([...headings, ""], rows.map(cells)));
  }
}

export function remover(what, onclick) {
  return button("Remove", onclick, { class: "quiet", "aria-label": `Remove ${what}` });
}
