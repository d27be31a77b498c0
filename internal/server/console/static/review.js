// What mitten review prints: the findings, and all that each tool may do.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, button, count, empty, facts, heading, problemArea, time } from "./parts.js";
import { block } from "./text.js";

const tones = { error: "bad", warning: "warn", info: "note", allow: "good", ask: "warn", deny: "bad" };
const columns = ["Tool", "Read", "Write", "Reach", "Spend", "Approval"];

function finding({ id, severity, subject, message, fix, diff, accepted, reason }) {
  return h("li.finding",
    h("span", accepted ? badge("accepted") : badge(severity, tones[severity])),
    h("div",
      h("h3", id, " ", h("code.quiet", subject)),
      h("p", message),
      diff && block("What changed", diff, { diff: true }),
      h("p.quiet", h("b", accepted ? "Reason: " : "Fix: "), accepted ? reason : fix)));
}

/** Gives tools that may do the same one row. */
function table(tools) {
  const alike = Map.groupBy(tools, ({ name, ...rights }) => JSON.stringify(rights));
  const rows = [...alike.values()].map((group) => {
    const { read, write, reach, spend, approval, approver } = group[0];
    const cells = [read, write, reach, spend].map((items) => (items?.length ? items.join(", ") : h("span.quiet", "–")));
    const [who, ...exceptions] = approver;
    cells.push([badge(approval, tones[approval]), who !== "nobody" && ` ${who}`, exceptions.map((text) => h("div", text))]);
    return h("tr",
      h("th", { scope: "row" }, group.map(({ name }) => h("div", h("code", name)))),
      cells.map((cell, i) => h("td", { "data-column": columns[i + 1] }, h("div", cell))));
  });
  return h("div.card", h("table", h("thead", h("tr", columns.map((name) => h("th", { scope: "col" }, name)))), h("tbody", rows)));
}

function report({ ok, tools, findings }) {
  const tally = (severity) => findings.filter((one) => !one.accepted && one.severity === severity).length;
  const totals = [count(tally("error"), "error"), count(tally("warning"), "warning"), `${tally("info")} info`, `${findings.filter((one) => one.accepted).length} accepted`];
  const unavailable = tools.filter((tool) => !tool.available);
  return [
    h(`p.notice.${ok ? "good" : "bad"}`, h("b", ok ? "The review passes. " : "The review fails. "), `${totals.join(", ")}. `, h("span.quiet", "As of ", time(new Date().toISOString()), ".")),
    findings.length > 0 && [h("h2.part", "Findings"), h("ul.card", findings.map(finding))],
    h("h2.part", "What each tool may do"),
    table(tools.filter((tool) => tool.available)),
    unavailable.length > 0 && [h("h2.part", "Unavailable"), h("div.card", h("div.body", facts(...unavailable.map(({ name, reason }) => [h("code", name), reason]))))],
  ];
}

export function reviewPage(me) {
  const about = `All that ${me.user} may do in a new session under this server's config, and what looks wrong.`;
  if (!me.mayApprove) {
    return { element: h("section", heading("Review", about), empty("Not for an agent's token", "Log in as an approver or an admin to read the review.")) };
  }
  let [latest, busy, loaded] = [0, false, false];
  const problem = problemArea();
  const content = h("div");
  const again = button("Review again", () => busy || load());
  const element = h("section", heading("Review", about, again), problem, content);

  async function load() {
    const mine = ++latest;
    again.ariaDisabled = busy = true;
    fill(problem);
    fill(content, empty("Reviewing…", "This starts every MCP server and Python tool, which can take a while."));
    const { found, error } = await call("GetReview").then(({ reportJson }) => ({ found: report(JSON.parse(reportJson)) })).catch((error) => ({ error }));
    if (mine !== latest) return;
    fill(problem, error?.message);
    fill(content, found);
    loaded = Boolean(found);
    again.ariaDisabled = busy = false;
  }

  function restarted() {
    latest++;
    busy = loaded = false;
    if (!element.hidden) load();
  }

  return { element, restarted, shown: () => busy || loaded || load() };
}
