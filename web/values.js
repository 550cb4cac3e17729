// How a value and its change are drawn. The server has spelt each one, so that no text can pass for a number or a null.
import { broken, code, h } from "./dom.js";

// marked picks out the part of a long text that lies between the ends that it shares with the other.
export function marked(text, shared) {
  if (!shared) return broken(text);
  const characters = [...text];
  const part = (from, to) => broken(characters.slice(from, to).join(""));
  const start = shared[0];
  const end = characters.length - shared[1];
  return [part(0, start), h("mark", {}, part(start, end)), part(end)];
}

export const remark = (text) => text && [" ", h("span.badge.remark", {}, text)];

// inlineChange has no old value in an insert, and no new one in a delete.
export function inlineChange({ before, after, note, shared }) {
  if (!before && !after) return [h("span.muted", {}, "not set"), remark(note)];
  if (before === after) return [code(broken(before)), remark("unchanged")];
  return [
    before && h("code.removed", {}, marked(before, shared)),
    before && after && " → ",
    after && h("code.added", {}, marked(after, shared)),
    remark(note),
  ];
}
