// What a person has chosen or typed on a page. It lives here, and never only in the page's elements.
import { session } from "./api.js";

const states = new Map(); // by key

// JSON has neither sets nor maps.
function encode(_, value) {
  if (value instanceof Set) return { $set: [...value] };
  if (value instanceof Map) return { $map: [...value] };
  return value;
}

function decode(_, value) {
  if (Array.isArray(value?.$set)) return new Set(value.$set);
  if (Array.isArray(value?.$map)) return new Map(value.$map);
  return value;
}

export const toText = (state) => JSON.stringify(state, encode);

export function fromText(text) {
  try {
    return JSON.parse(text, decode);
  } catch {
    return null;
  }
}

// remembered gives a page the same object at every visit, and after a reload one that equals it. The page changes
// it in place, and keeps only plain data, sets and maps in it. Each tab has its own.
// `storable` gives what of it may be written to the browser's storage.
export function remembered(name, initial, storable = (state) => state) {
  const key = `${name} of ${session.team ? session.actor : session.config_path}`;
  if (!states.has(key)) states.set(key, { storable, state: { ...initial, ...fromText(sessionStorage.getItem(key)) } });
  return states.get(key).state;
}

function save() {
  for (const [key, { storable, state }] of states) {
    try {
      sessionStorage.setItem(key, toText(storable(state)));
    } catch {
      sessionStorage.removeItem(key); // It is too large, and an older one must not come back in its place.
    }
  }
}

addEventListener("pagehide", save);
document.addEventListener("visibilitychange", save);
