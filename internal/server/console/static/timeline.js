// The audit trail, newest first.

import { call } from "./api.js";
import { changesOf } from "./changes.js";
import { fill, h, sync } from "./dom.js";
import { members } from "./json.js";
import { button, count, duration, empty, facts, field, heading, outcome, poll, problemArea, reporting, select, time } from "./parts.js";
import { argumentBlocks, gist } from "./text.js";

const pageSize = 50;
const codes = ["denied", "approval_required", "started", "timeout", "limit_exceeded", "invalid_arguments", "unknown_tool", "not_found", "unavailable", "internal"];
// To a person, a command that exits with an error has failed, though its call is ok.
const outcomes = [
  ["", "any"], ["succeeded", "ok"], ["unsuccessful", "failed"], ["nonzero_exit", "non-zero exit"], ["failed", "tool error"],
  ...codes.map((code) => [code, code.replaceAll("_", " ")]),
];
const periods = [["", "any time"], [900, "last 15 minutes"], [3600, "last hour"], [86_400, "last 24 hours"], [604_800, "last 7 days"]];

function details(record, list, pickSession) {
  const code = (text) => text && h("code", text);
  return h("div.body",
    facts(
      ["Decision", record.decision + (record.decidedBy && `, by ${record.decidedBy}`)],
      ["Error", record.error],
      ["Exit code", record.exitCode?.toString()],
      ["Hosts reached", code(record.reached.join(", "))],
      ["Hosts refused", code(record.refused.join(", "))],
      ["Workspace", code(record.workspace)],
      ["Session", record.session && [code(record.session), " ", button("Show its calls", () => pickSession(record.session), ".small")]],
      ["Call", code(record.id)],
      ["Approval", code(record.approvalId)],
      ["Trace", code(record.traceparent)],
      ["Arguments", record.argumentsSha256 && ["The trail did not keep them as they were sent. The SHA-256 of the whole is ", code(record.argumentsSha256)]]),
    argumentBlocks(list));
}

function row(record, pickSession) {
  const list = members(record.argumentsJson);
  const refusal = [record.error, record.refused.length > 0 && `refused: ${record.refused.join(", ")}`].filter(Boolean).join(" · ");
  const element = h("details.call", h("summary",
    time(record.time),
    h("span.user", record.user),
    h("b.tool", record.tool),
    h("code.gist", gist(list)),
    h("span.outcome", outcome(record)),
    h("span.took", record.outcome !== "started" && duration(record.duration)),
    refusal && h(`span.refusal${record.outcome === "approval_required" ? ".quiet" : ""}`, refusal)));
  let changes;
  element.addEventListener("toggle", () => {
    if (!changes) element.appendChild(details(record, list, pickSession)).append((changes = changesOf(record)).element);
    if (element.open) changes.load();
  });
  return element;
}

export function timelinePage(me) {
  // The times before which the pages after the first begin.
  let untils = [];
  let [records, latest, timer] = [[], 0, 0];

  const tool = h("input", { type: "search", placeholder: "shell, or fs:*", spellcheck: "false", maxlength: 250 });
  const user = h("input", { type: "search", placeholder: "everyone", spellcheck: "false", maxlength: 64 });
  const search = h("input", { type: "search", placeholder: "an argument or an id", spellcheck: "false" });
  const session = h("input", { type: "search", placeholder: "a name or an id", spellcheck: "false", maxlength: 64 });
  const result = select({}, outcomes);
  const period = select({}, periods);
  const problem = problemArea();
  const list = h("div.card.calls", { hidden: true });
  const nothing = h("div");
  const place = h("span.quiet");
  const newer = button("Newer", () => turn(untils.slice(0, -1)));
  const older = button("Older", () => turn([...untils, records.at(-1).time]));
  const pager = h("div.buttons.pager", { hidden: true }, place, newer, older);

  function input() {
    clearTimeout(timer);
    timer = setTimeout(turn, 200, []);
  }

  const form = h("form.filters", { role: "search", input, submit: (event) => event.preventDefault() },
    field("Tool", tool), field("Search", search), field("Session", session), me.role === "admin" && field("User", user),
    field("Outcome", result), field("Period", period));
  const element = h("section",
    heading("Timeline", `Every call by ${me.role === "admin" ? "any user" : me.user}, refused ones too. Open a row to see or undo its changes; the list then stands still.`),
    form, problem, list, nothing, pager);

  async function load() {
    const mine = ++latest;
    const name = tool.value.trim();
    const filter = {
      tool: name === "" || /[*?[{]/.test(name) ? name : `*${name}*`,
      user: user.value.trim(),
      search: search.value.trim().toWellFormed(),
      session: session.value.trim(),
      outcome: result.value,
      since: period.value ? new Date(Date.now() - period.value * 1000) : undefined,
    };
    const reply = await call("ListAuditRecords", { ...filter, until: untils.at(-1), limit: pageSize + 1 });
    if (mine !== latest) return;
    records = reply.records.slice(0, pageSize);
    sync(list, records, (record) => row(record, pickSession));
    list.hidden = records.length === 0;
    pager.hidden = list.hidden && untils.length === 0;
    newer.disabled = untils.length === 0;
    older.disabled = reply.records.length <= pageSize;
    fill(place, count(records.length, "call"), untils.length > 0 && `, page ${untils.length + 1}`);
    const filtered = Object.values(filter).some(Boolean);
    fill(nothing, list.hidden && (filtered ? empty("No call matches", "Loosen a filter to see more.") : empty("No calls yet", "Each call appears here as it is made.")));
  }

  function pickSession(id) {
    form.reset();
    session.value = id;
    session.focus();
    turn([]);
  }

  async function turn(to) {
    const paging = pager.contains(document.activeElement);
    untils = to;
    await reporting(problem, load);
    if (paging) list.querySelector("summary")?.focus();
  }

  poll(element, problem, 2000, () => untils.length > 0 || list.querySelector("[open]") || load());
  return { element, shown: () => reporting(problem, load), keys: { "/": () => tool.focus() } };
}
