// Building blocks for every page. Text enters the document only through `add`, as a text node.

const unseen = /[^\P{C}\n]|[\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

// plain spells out characters that could reorder a line or hide in it.
const plain = (text) =>
  text.replace(unseen, (found) => found.split("").map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`).join(""));

function add(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "value") continue;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0).map((child) => (child instanceof Node ? child : plain(String(child)))));
  if (attributes.value != null) element.value = attributes.value; // after a select's options
  return element;
}

// h("p.note.small", {attributes}, ...children)
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return add(document.createElement(tag), { class: classes.filter(Boolean).join(" ") || null, ...attributes }, children);
}

export const svg = (tag, attributes = {}, ...children) => add(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// fill replaces an element's content, and keeps the focus on the control that has the same id.
export function fill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  element.replaceChildren();
  add(element, {}, children);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  return element;
}

export const words = (name) => name.replaceAll("_", " ");
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const badge = (state, label = words(state)) => h(`span.badge.${state}`, {}, label);
export const button = (label, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, label);
export const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
export const field = (label, control, hint) => h("label.field", {}, h("span", {}, label), control, hint && h("small", {}, hint));
export const check = (label, attributes) => h("label.check", {}, h("input", { type: "checkbox", ...attributes }), h("span", {}, label));
export const facts = (rows) => h("dl.facts", {}, rows.filter((row) => row[1]).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
export const empty = (title, text, ...actions) => h("div.empty", {}, h("h2", {}, title), h("p", {}, prose(text)), h("div.actions", {}, actions));
export const link = (label, href) => h("a.button", { href }, label);

// An option is a value, or a value and its label.
export const select = (options, attributes) =>
  h("select", attributes, options.map((option) => (Array.isArray(option) ? h("option", { value: option[0] }, option[1]) : h("option", { value: option }, option))));

export const table = (headings, rows) =>
  h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell)))))));

// prose sets what stands between backticks as code.
export const prose = (text) => text.split("`").map((part, i) => (i % 2 ? h("code", {}, part) : part));

export const sentence = (text) => (/^[a-z]+\b(?![_.])/.test(text) ? text[0].toUpperCase() + text.slice(1) : text) + (/[.!?]$/.test(text) ? "" : ".");

export const problem = (error, tone = "bad") =>
  h(`div.notice.${tone}`, { role: "alert" }, sentence(error.message).split("\n").map((line) => h("strong", {}, line)), error.next && h("span", {}, prose(error.next)));

// cell shows a value whole and in its type, so that "null" is not null.
export const cell = (value) => JSON.stringify(value).replace(/\\./g, (escape) => (escape === "\\n" ? "\\n\n" : escape));

export function time(instant) {
  const minutes = Math.round((Date.now() - new Date(instant)) / 60000);
  const [amount, unit] = Math.abs(minutes) < 60 ? [minutes, "minute"] : Math.abs(minutes) < 1440 ? [minutes / 60, "hour"] : [minutes / 1440, "day"];
  const label = minutes === 0 ? "just now" : new Intl.RelativeTimeFormat("en", { style: "short" }).format(-Math.round(amount), unit);
  return h("time", { datetime: instant, title: new Date(instant).toLocaleString() }, label);
}

let toastTimer;
export function toast(text) {
  const element = fill(document.getElementById("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(element), 5000);
}

export function copyable(name, text) {
  const block = h("pre", { tabindex: 0, "aria-label": name, role: "region" }, text);
  async function copy() {
    getSelection().selectAllChildren(block);
    await navigator.clipboard?.writeText(text).then(() => toast(`Copied ${name}.`), () => {});
  }
  return h("div.copyable", {}, button("Copy", copy, { "aria-label": `Copy ${name}` }), block);
}

// modal shows a dialog until it is closed. The browser traps the focus, and gives it back.
export function modal(title, ...children) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", {}, title), children);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
