// Shows what a model or a tool wrote: whole, in order, and never behind a scroll bar of its own.

import { escaped, fill, h } from "./dom.js";
import { button, count } from "./parts.js";

// A longer text comes in steps, each twice the last, so that it cannot freeze the page unasked.
const firstLines = 2000;
const firstCharacters = 100_000;

/** Returns where a step that begins at from ends. */
function stepEnd(text, from, scale) {
  const most = Math.min(text.length, from + firstCharacters * scale);
  let end = from;
  for (let lines = 0; lines < firstLines * scale && end < most; lines++) end = text.indexOf("\n", end) + 1 || text.length;
  if (end <= most) return end;
  return text.codePointAt(most - 1) > 0xffff ? most + 1 : most;
}

/** Returns a function that gives the class of each line in turn. Within a hunk, "--- " is a removed line and no heading. */
function diffClasses() {
  let inHeading = true;
  return (line) => {
    if (line.startsWith("diff --git ")) {
      inHeading = true;
      return ".file";
    }
    if (line.startsWith("@@")) inHeading = false;
    if (line.startsWith("@@") || (inHeading && /^(---|\+\+\+) /.test(line))) return ".hunk";
    return { "+": ".added", "-": ".removed" }[line[0]] ?? "";
  };
}

/** Shows text under a label. While a part is not shown, the block holds an element of class "more". */
export function block(label, text, { diff = false, numbered = !diff, note = "" } = {}) {
  let lines = text.endsWith("\n") ? 0 : 1;
  for (let i = -1; (i = text.indexOf("\n", i + 1)) >= 0; ) lines++;
  const notes = [
    note,
    text === "" && "empty",
    lines > 1 && count(lines, "line"),
    lines === 1 && text.endsWith("\n") && "ends in a line break",
    lines === 1 && /^[ \t]|[ \t]$/.test(text) && "has space at an end",
    /[^\0-\x7f]/.test(text) && "has characters outside ASCII",
  ];
  const body = h(`pre${numbered && lines > 1 ? ".numbered" : ""}`);
  const more = h("p.more");
  const diffClass = diffClasses();
  let [done, scale, line] = [0, 1, null];

  function step() {
    const end = stepEnd(text, done, scale);
    for (const piece of text.slice(done, end).match(/[^\n]*\n|[^\n]+/g) ?? [""]) {
      line ??= body.appendChild(h(`span.line${diff ? diffClass(piece) : ""}`));
      const ended = piece.endsWith("\n");
      line.append(escaped(ended ? piece.slice(0, -1) : piece, { tabs: true }), ended ? "\n" : "");
      if (ended) line = null;
    }
    [done, scale] = [end, scale * 2];
    fill(left, `Not shown yet: ${count(text.length - done, "more character")}.`);
    if (done === text.length) more.remove();
  }

  const left = h("span");
  const remarks = notes.filter(Boolean).join(" · ");
  const brief = label.length <= 11 && text.length <= 200 && remarks === note;
  const figure = h(`figure.block${brief ? ".brief" : ""}`, h("figcaption", h("b", label), h("span", remarks)), body, more);
  fill(more, left, button("Show more", step));
  step();
  return figure;
}

const leading = ["command", "args", "code", "url", "path", "repo", "name"];
// A tool's source comes last, beside the question whether it was read.
const rank = ({ name }) => (leading.includes(name) ? leading.indexOf(name) : leading.length + (name === "source"));
const ordered = (list) => list.toSorted((a, b) => rank(a) - rank(b));

/** Shows each of a call's arguments, with those that say most first. */
export function argumentBlocks(list) {
  if (list.length === 0) return h("p.quiet", "It has no arguments.");
  const show = ({ name, text, isString }) => block(name, text, { note: isString ? "" : "JSON" });
  const sorted = ordered(list);
  const others = sorted.slice(100).map(({ name, text, isString }) => `${JSON.stringify(name)}: ${isString ? JSON.stringify(text) : text}`);
  return [sorted.slice(0, 100).map(show), others.length > 0 && block("Further arguments", others.join("\n"), { note: "JSON" })];
}

/** Sums up a call's arguments for a row of a list. */
export function gist(list) {
  const [first] = ordered(list);
  if (!first) return "";
  const text = leading.includes(first.name) ? first.text : `${first.name}: ${first.text}`;
  return text.length > 160 ? `${Array.from(text.slice(0, 160)).slice(0, -1).join("")}…` : text;
}
