// Builds elements. Every string that enters the page passes through escaped.

// All but what prints, as in approval.Escape; then the blank braille cell, and a
// pile of accents that would cover the lines around it.
const unseen = /(?:[^\p{L}\p{M}\p{N}\p{P}\p{S} ]|[\p{Default_Ignorable_Code_Point}\u2800]){1,64}|\p{M}{5,64}/gu;
const named = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

function spell(character) {
  const code = character.codePointAt(0);
  const [mark, digits] = code < 0x80 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return named[character] ?? `\\${mark}${code.toString(16).padStart(digits, "0")}`;
}

/** Returns text as nodes, with what cannot be seen spelled out and marked, so that no typed backslash looks the same. */
export function escaped(text, { tabs = false } = {}) {
  const nodes = new DocumentFragment();
  let done = 0;
  for (const { 0: run, index } of text.matchAll(unseen)) {
    if (tabs && /^\t+$/.test(run)) continue;
    const mark = document.createElement("span");
    mark.className = "escape";
    mark.textContent = Array.from(run, spell).join("");
    nodes.append(text.slice(done, index), mark);
    done = index + run.length;
  }
  nodes.append(text.slice(done));
  return nodes;
}

/** Replaces an element's children. Arrays are flattened, and false, null and "" left out. */
export function fill(element, ...children) {
  const nodes = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) nodes.append(child);
    else if (child) nodes.append(escaped(String(child)));
  }
  element.replaceChildren(nodes);
  return element;
}

/** Makes an element from "tag.class.class", optional attributes, and children. A function listens for its event. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

const shownFor = new WeakMap();

/** Makes parent's children stand for items. The element of an item that has not changed stays, with its focus and selection. */
export function sync(parent, items, render) {
  const keys = items.map((item) => JSON.stringify(item));
  const wanted = new Set(keys);
  for (const child of Array.from(parent.children)) {
    if (!wanted.has(shownFor.get(child))) child.remove();
  }
  let next = parent.firstElementChild;
  items.forEach((item, i) => {
    if (next && shownFor.get(next) === keys[i]) next = next.nextElementSibling;
    else shownFor.set(parent.insertBefore(render(item), next), keys[i]);
  });
  while (parent.children.length > items.length) parent.lastElementChild.remove();
}
