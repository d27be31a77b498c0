// What one call changed in files, with the button that takes it back.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, button, count, problemArea, reporting } from "./parts.js";
import { block } from "./text.js";

const mostListed = 20;

function files({ changes, totalChanges }) {
  const listed = changes.slice(0, mostListed);
  return h("ul", { "aria-label": "Files" },
    listed.map(({ path, kind, oldPath }) => h("li", h("span", kind), " ", oldPath && [h("code", oldPath), " to "], h("code", path))),
    totalChanges > listed.length && h("li.quiet", `and ${count(totalChanges - listed.length, "more", "more")}`));
}

/** Makes the part of an audit record's row that shows its entry in history. It stays hidden while there is none. */
export function changesOf({ session, id, workspace }) {
  // undoneBy is the undo that was made here.
  let [undoneBy, shown, busy, latest] = ["", "", false, 0];
  const [head, content, problem, refusal] = [h("div.top"), h("div.stack"), problemArea(), problemArea()];
  const element = h("div.changes", { hidden: true, stale: load }, head, refusal, problem, content);

  async function undo(event, target) {
    // The second half of a double click would land on the button that reverses the first.
    if (busy || event.detail > 1) return;
    busy = true;
    await reporting(refusal, async () => {
      const { result } = await call("Undo", { session, id: target });
      if (!result.ok) throw new Error(explain(result.error));
      undoneBy = target === id ? result.id : "";
    });
    for (const other of document.querySelectorAll(".call[open] .changes")) {
      if (other !== element) other.dispatchEvent(new Event("stale"));
    }
    await load();
    busy = false;
    head.querySelector("button")?.focus();
  }

  async function show() {
    const mine = ++latest;
    const [entry] = (await call("ListHistory", { session, id })).entries;
    // A background process adds to its call's entry.
    const diff = shown !== entry.time && await call("GetDiff", { session, id });
    if (mine !== latest) return;
    const action = entry.undone
      ? undoneBy ? button("Redo", (event) => undo(event, undoneBy)) : h("span.quiet", "To redo it, undo the call that undid it.")
      : button("Undo", (event) => undo(event, id));
    fill(head,
      h("h2", `Changed ${count(entry.totalChanges, "file")} `, entry.undone && badge("undone", "note"), entry.interrupted && badge("interrupted", "warn")),
      action);
    if (!diff) return;
    shown = entry.time;
    fill(content, files(entry), diff.diff && block("Diff of this call", diff.diff, { diff: true, note: diff.truncated ? "cut at 8 MiB" : "" }));
  }

  async function load() {
    if (!session || !workspace) return; // it reached no session
    let missing = false;
    await reporting(problem, () => show().catch((error) => {
      missing = error.code === "not_found";
      if (!missing) throw error;
    }));
    element.hidden = missing && !refusal.hasChildNodes();
  }

  return { element, load };
}

// A conflict's hint names parameters that a model has, and the console has not.
function explain({ message, hint }) {
  return [message, message.startsWith("conflict:") ? "undo the later changes to these files first" : hint].filter(Boolean).join("; ");
}
