// Small pieces that the pages share.

import { fill, h } from "./dom.js";

export const count = (n, noun, plural = `${noun}s`) => `${n.toLocaleString("en")} ${n === 1 ? noun : plural}`;
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const button = (label, click, kind = "") => h(`button${kind}`, { type: "button", click }, label);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", text));
export const heading = (title, about, ...controls) => h("header.heading", h("h1", { tabindex: -1 }, title), h("p", about), controls);
export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const select = (attributes, options) => h("select", attributes, options.map(([value, label]) => h("option", { value }, label)));

/** Shows pairs of a term and its value, leaving out those that have none. */
export const facts = (...pairs) => h("dl.facts", pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", term), h("dd", value)]));

/** Makes a place for an error, which takes no room while there is none. */
export const problemArea = () => h("p.problem", { role: "alert" });

export function time(stamp) {
  const date = new Date(stamp);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  return h("time", { datetime: stamp, title: stamp }, text.replace(/\s/g, " "));
}

export function duration(text) {
  const seconds = parseFloat(text ?? "0");
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${Math.round(seconds / 60)} min`;
}

/** Says how the call of an audit record ended. */
export function outcome({ outcome: code, exitCode }) {
  if (code === "ok") return exitCode ? badge(`exit ${exitCode}`, "warn") : badge("ok", "good");
  return badge(code.replaceAll("_", " "), { started: "note", approval_required: "warn" }[code] ?? "bad");
}

/** Runs load every so often while the element can be seen, and shows its error in problem. A slow load runs less often. */
export async function poll(element, problem, every, load) {
  for (let took = 0; ; ) {
    await sleep(Math.max(every, Math.min(4 * took, 30_000)));
    const start = performance.now();
    if (!document.hidden && element.checkVisibility()) await reporting(problem, load);
    took = performance.now() - start;
  }
}

export async function reporting(problem, work) {
  try {
    await work();
    fill(problem);
  } catch (error) {
    if (problem.textContent !== error.message) fill(problem, error.message);
  }
}

/** Asks before something that cannot be undone. The dialog names its object, so it does not matter if a list has moved. */
export function confirmed(question, action, ...details) {
  const dialog = h("dialog", { "aria-label": question }, h("h2", question), details, h("div.buttons",
    h("button", { type: "button", autofocus: true, click: () => dialog.close() }, "Cancel"),
    // The second half of a double click was meant for what lay here before.
    button(action, (event) => event.detail < 2 && dialog.close("yes"), ".danger")));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}
