// Building blocks for every page. Text enters the document only through `asNode`, as a text node.
import { hasPage } from "./api.js";

// Control and format characters but the newline, other line breaks, and whatever is drawn as nothing.
const unseen = /[^\P{C}\n]|[\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

const escapeUnit = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;

// plain spells out characters that could reorder a line or hide in it.
const plain = (text) => text.replace(unseen, (found) => found.split("").map(escapeUnit).join(""));

function asNode(child) {
  if (child instanceof Node) return child;
  return document.createTextNode(plain(String(child)));
}

// A false or empty child is left out, so `condition && child` shows it only under that condition.
const isShown = (child) => Boolean(child) || child === 0;

// What each element was made with. Its handlers are looked up here, so that `redraw` can replace them.
const settings = new WeakMap();

const dispatch = (event) => settings.get(event.currentTarget)[`on${event.type}`]?.(event);

function setAttribute(element, name, value) {
  if (name.startsWith("on")) {
    element.addEventListener(name.slice("on".length), dispatch);
    return;
  }
  if (value === false || value == null) return;
  element.setAttribute(name, value === true ? "" : value);
}

const asNodes = (children) => children.flat(Infinity).filter(isShown).map(asNode);

function build(element, given, children) {
  const { value, ...attributes } = given;
  settings.set(element, given);
  for (const [name, setting] of Object.entries(attributes)) {
    setAttribute(element, name, setting);
  }
  element.append(...asNodes(children));
  if (value != null) element.value = value; // after a select's options
  return element;
}

// h("p.note.small", {attributes}, ...children)
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const className = classes.filter(Boolean).join(" ") || null;
  return build(document.createElement(tag), { class: className, ...attributes }, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// fill replaces an element's content, and keeps the focus on the control that has the same id.
export function fill(element, ...children) {
  const focusedID = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren(...asNodes(children));
  if (focusedID) document.getElementById(focusedID)?.focus({ preventScroll: true });
  return element;
}

// redraw makes an element's content like the children, and touches only what differs. So the focus, a selection,
// a scrolled box, an open fold and a click that is under way all last. The children are only a pattern: make them
// afresh each time, keep no reference to them, and give an id to any that could be taken for its neighbour.
export function redraw(element, ...children) {
  const kindOf = (node) => `${node.nodeName} ${node.id || node.classList?.[0]}`;
  const spare = Map.groupBy([...element.childNodes].reverse(), kindOf);
  const wanted = asNodes(children).map((pattern) => {
    const old = spare.get(kindOf(pattern))?.pop();
    return old ? madeLike(old, pattern) : pattern;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = element.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
  return element;
}

// A fold is opened by its reader, and a button is marked as busy by its handler.
const isOwnAttribute = (name) => name === "open" || name === "aria-busy";

function copyAttributes(element, pattern) {
  for (const name of element.getAttributeNames()) {
    if (!pattern.hasAttribute(name) && !isOwnAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of pattern.attributes) {
    if (element.getAttribute(name) !== value && !isOwnAttribute(name)) element.setAttribute(name, value);
  }
}

function madeLike(node, pattern) {
  if (node instanceof Text) {
    if (node.data !== pattern.data) node.data = pattern.data;
    return node;
  }
  const given = settings.get(pattern);
  settings.set(node, given);
  for (const name of Object.keys(given)) {
    if (name.startsWith("on")) setAttribute(node, name);
  }
  copyAttributes(node, pattern);
  redraw(node, [...pattern.childNodes]);
  if (given.value != null && node.value !== String(given.value)) node.value = given.value;
  if ("checked" in given) node.checked = Boolean(given.checked);
  return node;
}

// Words

export const words = (name) => name.replaceAll("_", " ");
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// sentence leaves the case of a leading name, such as max_rows, app.fee or steps[0], alone.
export function sentence(text) {
  const startsWithAWord = /^[a-z]+\b(?![_.[]|:\S)/.test(text);
  const stop = /[.!?]$/.test(text) ? "" : ".";
  return (startsWithAWord ? capitalized(text) : text) + stop;
}

// prose sets what stands between backticks as code.
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? code(part) : part));

// broken also breaks the line wherever a quoted text has an escaped newline.
export const broken = (quoted) => quoted.replace(/\\./g, (escape) => (escape === "\\n" ? "\\n\n" : escape));

// cell shows a value whole and in its type, so that "null" is not null.
export const cell = (value) => broken(JSON.stringify(value));

function ago(minutes) {
  const minutesInADay = 24 * 60;
  const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
  if (minutes === 0) return "just now";
  if (Math.abs(minutes) < 60) return relative.format(-minutes, "minute");
  if (Math.abs(minutes) < minutesInADay) return relative.format(-Math.round(minutes / 60), "hour");
  return relative.format(-Math.round(minutes / minutesInADay), "day");
}

export function time(instant) {
  const date = new Date(instant);
  const minutes = Math.round((Date.now() - date) / 60000);
  return h("time", { datetime: instant, title: date.toLocaleString() }, ago(minutes));
}

// Layout

export const code = (text) => h("code", {}, text);
export const note = (...children) => h("p.muted", {}, children);
export const badge = (state, label = words(state)) => h(`span.badge.${state}`, {}, label);
export const actions = (...children) => h("div.actions", {}, children);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const folded = (title, ...children) => h("details", {}, h("summary", {}, title), children);

// facts lists names with their values, and leaves out a name that has none.
export function facts(rows) {
  const known = rows.filter(([, value]) => value);
  const entries = known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl.facts", {}, entries);
}

export function table(headings, rows) {
  const heading = (text) => h("th", { scope: "col" }, text);
  const datum = (content) => h("td", {}, content);
  const row = (cells) => h("tr", {}, cells.map(datum));
  const head = h("thead", {}, h("tr", {}, headings.map(heading)));
  const body = h("tbody", {}, rows.map(row));
  return h("div.scroll", {}, h("table", {}, head, body));
}

export function empty(title, text, ...nextSteps) {
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, prose(text)), actions(nextSteps));
}

export function problem(error, tone = "bad") {
  const lines = sentence(error.message).split("\n");
  const message = lines.map((line) => h("strong", {}, line));
  return h(`div.notice.${tone}`, { role: "alert" }, message, error.next && h("span", {}, prose(error.next)));
}

export const warning = (message) => problem({ message }, "warn");

// Controls

export const link = (label, href) => h("a.button", { href }, label);

// pageLink is nothing where the server lacks that page.
export const pageLink = (label, page) => hasPage(page) && link(label, `#/${page}`);

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function field(label, control, hint) {
  return h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
}

export const fieldset = (legend, ...children) => h("fieldset", {}, h("legend", {}, legend), children);

export function check(label, attributes) {
  return h("label.check", {}, h("input", { type: "checkbox", ...attributes }), h("span", {}, label));
}

// radioCard is a radio button with a title and a line about it.
export function radioCard(title, about, attributes) {
  const text = h("span", {}, h("strong", {}, title), h("small", {}, about));
  return h("label.option", {}, h("input", { type: "radio", ...attributes }), text);
}

function option(choice) {
  const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
  return h("option", { value }, label);
}

// A choice is a value, or a value and its label.
export const select = (choices, attributes) => h("select", attributes, choices.map(option));

export function copyable(name, text) {
  const block = h("pre", { tabindex: 0, "aria-label": name, role: "region" }, text);
  async function copy(event) {
    getSelection().selectAllChildren(event.currentTarget.nextSibling);
    try {
      await navigator.clipboard.writeText(text);
      toast(`Copied ${name}.`);
    } catch {
      // There is no clipboard, or it was refused. The text is selected, to be copied by hand.
    }
  }
  return h("div.copyable", {}, button("Copy", copy, { "aria-label": `Copy ${name}` }), block);
}

// Above the page

let toastTimer;

export function toast(text) {
  const element = document.getElementById("toast");
  fill(element, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 5000);
}

// modal shows a dialog until it is closed or the address changes.
// The browser traps the focus, and gives it back.
export function modal(title, ...children) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", {}, title), children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
