// The queue of requests, beside the one that is open. Nothing here moves unasked: a new
// request joins the end, one that has ended keeps its row, and only a person opens another.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { members } from "./json.js";
import { badge, button, count, duration, empty, heading, outcome, poll, problemArea } from "./parts.js";
import { requestCard } from "./request.js";
import { gist } from "./text.js";
import { watchApprovals } from "./watch.js";

const maxEnded = 100;
const states = {
  waiting: { tone: "warn" },
  approved: { tone: "good", text: "You approved this." },
  denied: { tone: "bad", text: "You denied this." },
  ended: { tone: "plain", text: "This no longer waits: it was answered elsewhere, withdrawn, or has expired." },
};

export function approvalsPage(me, shell) {
  const entries = new Map();
  let open = null;

  const queue = h("ol.queue", { "aria-label": "Requests" });
  const detail = h("div.detail");
  const split = h("div.split", { hidden: true }, queue, detail);
  const whose = me.role === "admin" ? "any user" : me.user;
  const nothing = empty("Nothing waits", `When a call by ${whose} needs a person, it appears here at once.`);
  const news = h("p.unseen", { role: "status" });
  const problem = problemArea();
  const clear = button("Clear ended", () => {
    tidy();
    element.querySelector("h1").focus();
  }, ".reserved");
  const next = button("Next request", () => show(waiting()[0], true), ".reserved");
  const element = h("section", heading("Approvals", "Calls that wait for a person. An approved call still runs confined.", clear), nothing, split, problem, news);

  const waiting = () => [...entries.values()].filter(({ state }) => state === "waiting");

  function add(request) {
    const entry = { request, state: "waiting", label: h("span", badge("waiting", "warn")), sequel: h("p.sequel", { role: "status" }) };
    entry.row = h("button.entry", { type: "button", click: () => show(entry, true) },
      h("span.top", h("b", request.tool), entry.label),
      h("code.gist", gist(members(request.argumentsJson))),
      h("span.quiet", request.user));
    queue.append(h("li", entry.row));
    entries.set(request.id, entry);
  }

  function remove(entry) {
    entry.row.parentElement.remove();
    entries.delete(entry.request.id);
    if (entry === open) open = null;
  }

  function show(entry, focus) {
    if (!entry) return;
    open?.row.removeAttribute("aria-current");
    open = entry;
    entry.row.ariaCurrent = "true";
    entry.card ??= requestCard(entry.request, me, ({ approve }) => {
      end(entry, approve ? "approved" : "denied");
      refresh();
    });
    fill(detail, entry.card.element);
    entry.card.shown();
    if (entry.state !== "waiting") conclude(entry);
    if (focus) {
      entry.row.scrollIntoView({ block: "nearest", inline: "nearest" });
      entry.card.element.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }

  function end(entry, state) {
    entry.state = state;
    entry.row.classList.add("over");
    fill(entry.label, badge(state, states[state].tone));
    if (entry === open) conclude(entry);
  }

  function conclude(entry) {
    entry.card.conclude(h("div.verdict", h("div", h("b", states[entry.state].text), entry.sequel), next));
  }

  /** Looks in the audit trail for what became of the open request's call. */
  async function follow() {
    const entry = open;
    if (!entry || entry.state === "waiting" || entry.finished) return;
    const { id, tool, user, expires } = entry.request;
    const { records } = await call("ListAuditRecords", { tool: tool.replace(/[^\w:-]/g, "?"), user });
    const record = records.find(({ approvalId }) => approvalId === id);
    let words = [];
    if (record?.outcome === "started") {
      words = ["The call is running."];
    } else if (record?.decision === "pending") {
      words = [entry.state === "ended" ? "The call has not run." : "The agent gets this answer when it repeats the call."];
    } else if (record) {
      entry.finished = true;
      words = [outcome(record), record.decision === "approved" ? ` The call finished, ${duration(record.duration)} after it was made. ` : " The call did not run: ", record.error];
    }
    entry.finished ||= record?.outcome !== "started" && new Date(expires) < Date.now() - 60_000;
    const fresh = h("span", words);
    if (fresh.textContent !== entry.sequel.textContent) fill(entry.sequel, fresh);
  }

  function refresh() {
    const left = waiting();
    if (!open) show(left[0], false);
    split.hidden = entries.size === 0;
    nothing.hidden = !split.hidden;
    clear.disabled = left.length === entries.size;
    next.disabled = left.length === 0;
    shell.waiting(left.length);
  }

  function tidy(keep = 0) {
    const ended = [...entries.values()].filter((entry) => entry.state !== "waiting" && (keep === 0 || entry !== open));
    ended.slice(0, Math.max(ended.length - keep, 0)).forEach(remove);
    refresh();
  }

  watchApprovals((added, removed) => {
    added.filter(({ id }) => !entries.has(id)).forEach(add);
    for (const id of removed) {
      if (entries.get(id)?.state === "waiting") end(entries.get(id), "ended");
    }
    if (added.length > 0) fill(news, `${count(waiting().length, "request waits", "requests wait")}.`);
    tidy(queue.matches(":hover") ? Infinity : maxEnded);
  }, shell.connected);
  poll(element, problem, 1000, follow);
  refresh();

  function move(by) {
    const all = [...entries.values()];
    show(all[all.indexOf(open) + by], true);
  }

  function shown() {
    tidy();
    open?.card.shown();
  }

  return { element, shown, keys: { j: () => move(1), k: () => move(-1) } };
}
