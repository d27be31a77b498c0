// Says what closing a session would take from it.

import { h } from "./dom.js";
import { count, facts } from "./parts.js";

function size(bytes) {
  const units = ["KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(Math.floor(Math.log2(bytes) / 10), units.length);
  return step < 1 ? count(bytes, "byte") : `${(bytes / 1024 ** step).toFixed(1)} ${units[step - 1]}`;
}

const lost = (...words) => h("b.lost", words);

/** The counts are 64-bit, and so come as strings. */
function deleted({ files, bytes, names, partial }) {
  if (Number(files) === 0 && !partial) return "It holds no files, and is deleted.";
  return [
    lost(partial && "At least ", count(Number(files), "file"), ` (${size(Number(bytes))}) will be deleted.`),
    partial && " Not all could be counted.",
    names.length > 0 && h("div.quiet", "It includes ", names.map((name, i) => [i > 0 && ", ", h("code", name)])),
  ];
}

/** Shows PreviewClose's answer for a session. */
export function losses(session, { workspace, history, home, calls, processes, requests, approvedScopes }) {
  const approvals = [
    requests > 0 && h("div", lost(count(requests, "waiting request"), " will be withdrawn.")),
    approvedScopes.map((scope) => h("div", lost("The yes for the session ends:"), " ", scope)),
  ];
  return facts(
    ["Workspace", [h("div", workspace ? deleted(workspace) : "It is a host folder, and its files stay."), h("code.quiet", session.workspace)]],
    ["History", history ? [lost("It will be deleted,"), " with all that the calls replaced or deleted."] : workspace ? "There is none." : "It stays with the folder."],
    ["Home folder", home ? deleted(home) : "It is shared with other runs, and stays."],
    ["Calls", calls > 0 ? lost(count(calls, "call"), " under way will be stopped.") : "None is under way."],
    ["Processes", processes > 0 ? lost(count(processes, "running process", "running processes"), " will be stopped.") : "None runs."],
    ["Approvals", requests > 0 || approvedScopes.length > 0 ? approvals : "None is lost."],
    ["Also lost", [session.image ? "All that it changed in its image, what is in " : "What is in ", h("code", "/tmp"), ", and the state of any REPL."]]);
}
