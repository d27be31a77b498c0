// The queue of requests, beside the one that is open. Nothing here moves unasked: a new
// request joins the end, one that has ended keeps its row, and only a person opens another.

import { call } from "./api.js";
import { connectCard } from "./connect.js";
import { fill, h } from "./dom.js";
import { members } from "./json.js";
import { badge, button, count, empty, heading, poll, problemArea, reporting } from "./parts.js";
import { requestCard } from "./request.js";
import { gist } from "./text.js";
import { ended, forgotten, isFinal, label, verdict } from "./verdict.js";
import { watchApprovals } from "./watch.js";

const maxEnded = 100;
const waits = ({ status }) => status.state === "waiting";

/** Finds the audit record of the call that used a request. */
async function callOf({ id, tool, user }) {
  const filter = { tool: tool.replace(/[^\w:-]/g, "?"), user };
  // It is nearly always among the newest, and a search reads the whole trail.
  for (const search of ["", id]) {
    const { records } = await call("ListAuditRecords", { ...filter, search });
    const record = records.find(({ approvalId, decision }) => approvalId === id && decision !== "pending");
    if (record) return record;
  }
  return null;
}

export function approvalsPage(me, shell) {
  const entries = new Map();
  let [open, live, turn] = [null, null, 0];

  const queue = h("ol.queue", { "aria-label": "Requests" });
  const detail = h("div.detail");
  const split = h("div.split", { hidden: true }, queue, detail);
  const whose = me.role === "admin" ? "any user" : me.user;
  const calm = empty("Nothing waits", `When a call by ${whose} needs a person, it appears here at once.`);
  const offline = h("p.notice.warn", { hidden: true }, h("b", "The server does not answer. "), "Until it does, this page cannot tell what waits.");
  const connect = connectCard(me);
  const nothing = h("div.stack", { hidden: true }, calm, connect.element);
  const news = h("p.unseen", { role: "status" });
  const problem = problemArea();
  const clear = button("Clear ended", () => {
    tidy();
    element.querySelector("h1").focus();
  }, ".reserved");
  const next = button("Next request", () => show(waiting()[0], true), ".reserved");
  const element = h("section", heading("Approvals", "Calls that wait for a person. An approved call still runs confined.", clear), nothing, split, offline, problem, news);

  const waiting = () => [...entries.values()].filter(waits);

  function add(request) {
    const entry = { request, status: { state: "waiting" }, looks: 0, label: h("span"), verdict: h("div", { role: "status" }) };
    entry.row = h("button.entry", { type: "button", click: () => show(entry, true) },
      h("span.top", h("b", request.tool), entry.label),
      h("code.gist", gist(members(request.argumentsJson))),
      h("span.quiet", request.user));
    queue.append(h("li", entry.row));
    entries.set(request.id, entry);
    render(entry);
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
    entry.card ??= requestCard(entry.request, me, (answer) => {
      entry.answeredHere = true;
      if (!entry.status.answer) entry.status = { state: answer.approve ? "approved" : "denied", answer, callWaits: entry.request.callWaits };
      render(entry);
      refresh();
      reporting(problem, () => look(entry));
    });
    fill(detail, entry.card.element);
    entry.card.shown();
    render(entry);
    if (focus) {
      entry.row.scrollIntoView({ block: "nearest", inline: "nearest" });
      entry.card.element.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
  }

  function render(entry) {
    fill(entry.label, waits(entry) && live === false ? badge("not known") : label(entry.status));
    entry.row.classList.toggle("over", !waits(entry));
    if (waits(entry) || entry !== open) return;
    const fresh = verdict(entry.status, entry.record, entry.answeredHere);
    if (fresh.textContent !== entry.verdict.textContent) fill(entry.verdict, fresh);
    // One button serves all the cards, so it is here only if this one was the last to be shown.
    if (!entry.card.element.contains(next)) entry.card.conclude(h("div.verdict", entry.verdict, next));
  }

  /** Asks the server what has become of a request that no longer waits, and for the open one, of its call. */
  async function look(entry) {
    const mine = ++entry.looks;
    if (!isFinal(entry.status)) {
      const status = await call("GetApproval", { id: entry.request.id }).then(({ approval }) => approval, (error) => {
        if (error.code !== "not_found") throw error;
        return forgotten;
      });
      if (mine !== entry.looks) return;
      entry.status = status;
      render(entry);
    }
    if (entry === open && entry.status.state === "used" && (entry.record?.outcome ?? "started") === "started") {
      entry.record = await callOf(entry.request);
      render(entry);
    }
  }

  /** Looks after the open request, those of which nothing is known yet, and one more in turn. */
  async function follow() {
    const over = [...entries.values()].filter((entry) => !waits(entry));
    const undecided = over.filter(({ status }) => !isFinal(status));
    const inTurn = undecided[turn++ % undecided.length];
    for (const entry of over) {
      if (entry === open || entry === inTurn || entry.status === ended) await look(entry);
    }
  }

  function refresh() {
    const left = waiting();
    if (!open) show(left[0], false);
    split.hidden = entries.size === 0;
    nothing.hidden = !split.hidden || !live;
    offline.hidden = live !== false;
    clear.disabled = left.length === entries.size;
    next.disabled = left.length === 0;
    shell.waiting(live ? left.length : 0);
  }

  function tidy(keep = 0) {
    const over = [...entries.values()].filter((entry) => !waits(entry) && (keep === 0 || entry !== open));
    over.slice(0, Math.max(over.length - keep, 0)).forEach(remove);
    refresh();
  }

  watchApprovals((added, removed) => {
    added.filter(({ id }) => !entries.has(id)).forEach(add);
    for (const entry of removed.map((id) => entries.get(id))) {
      if (!entry || !waits(entry)) continue;
      entry.status = ended;
      render(entry);
    }
    if (removed.length > 0) reporting(problem, follow);
    if (added.length > 0) fill(news, `${count(waiting().length, "request waits", "requests wait")}.`);
    tidy(queue.matches(":hover") ? Infinity : maxEnded);
  }, (connected) => {
    shell.connected(connected);
    if (live === connected) return;
    live = connected;
    entries.forEach(render);
    refresh();
  });
  poll(element, problem, 1000, follow);
  refresh();
  // Whoever has made no call yet needs to know how.
  reporting(problem, async () => {
    connect.element.open = (await call("ListAuditRecords", { limit: 1 })).records.length === 0;
  });

  function move(by) {
    const all = [...entries.values()];
    show(all[all.indexOf(open) + by], true);
  }

  function shown() {
    tidy();
    open?.card.shown();
  }

  return { element, shown, restarted: connect.update, keys: { j: () => move(1), k: () => move(-1) } };
}
