// Controls that edit a page's state, refusals at the field, and actions that run once.
import { actions, button, field, h, modal, prose, sentence } from "./dom.js";

// bound gives the attributes of a control that keeps target[key] in step with itself, and then calls `after`.
export function bound(target, key, { after, ...attributes } = {}) {
  const property = attributes.type === "checkbox" ? "checked" : "value";
  function oninput(event) {
    target[key] = event.target[property];
    after?.(event);
  }
  return { ...attributes, [property]: target[key], oninput };
}

// checkedField is a field that shows `error`, if there is one, in place of its hint.
export function checkedField(label, control, { hint, error } = {}) {
  control.setAttribute("aria-invalid", Boolean(error));
  const element = field(label, control, !error && hint);
  if (error) element.append(h("small.refusal", { role: "alert" }, prose(sentence(error))));
  return element;
}

// refusalLine is for an error that belongs to no single control.
export function refusalLine(message) {
  return message && h("p.refusal", { role: "alert", tabindex: -1, "aria-invalid": "true" }, prose(message));
}

// focusRefused moves to the first field that has an error, and reports whether there is one.
export function focusRefused(element) {
  const control = element.querySelector("[aria-invalid=true]");
  control?.focus();
  return Boolean(control);
}

// oneAtATime makes a handler for a click or a submit that ignores any other until it has ended.
// Its button shows that it is at work, and is not disabled, since that would drop the focus.
export function oneAtATime(action) {
  let isRunning = false;
  return async function handle(event) {
    event.preventDefault();
    const control = event.submitter ?? event.currentTarget;
    if (isRunning || control.ariaBusy) return;
    isRunning = true;
    control.ariaBusy = "true";
    try {
      await action(event);
    } finally {
      isRunning = false;
      control.ariaBusy = null;
    }
  };
}

// confirmed asks before something is lost or loosened, and resolves to the answer.
export function confirmed(title, text, label) {
  const yes = button(label, () => dialog.close("yes"), { class: "danger" });
  const no = button("Cancel", () => dialog.close(), { autofocus: true });
  const dialog = modal(title, h("p", {}, prose(text)), actions(yes, no));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes")));
}
