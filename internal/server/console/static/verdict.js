// Words what has become of a request, from what the server says of it and of its call.

import { h } from "./dom.js";
import { badge, duration, outcome, time } from "./parts.js";

// The page's own states, beside the server's: it has not been told yet, or the server has forgotten.
export const ended = { state: "ended" };
export const forgotten = { state: "forgotten" };

export const isFinal = ({ state }) => ["used", "withdrawn", "expired", "forgotten"].includes(state);

/** Sums a request's state up in a word. */
export function label({ state, answer }) {
  if (state === "waiting") return badge("waiting", "warn");
  if (state === "withdrawn" || state === "expired") return badge(state);
  if (!answer) return badge(state === "used" ? "superseded" : "ended");
  return answer.approve ? badge("approved", "good") : badge("denied", "bad");
}

function answered({ approve, forSession, by }, here) {
  return `${here ? "You" : by || "Someone"} ${approve ? "approved" : "denied"} this${approve && forSession ? " for the session" : ""}`;
}

function callWords(record) {
  if (!record) return "";
  // Mitten may have been killed since, so the trail cannot say that it still runs.
  if (record.outcome === "started") return "The call has started, and has no outcome yet.";
  if (record.decision !== "approved" && record.decision !== "allow") return [outcome(record), " The call did not run: ", record.error];
  return [outcome(record), ` The call finished, ${duration(record.duration)} after it was made. `, record.error];
}

function sentences({ state, answer, callWaits, expires }, record, here) {
  const unused = (why) => (answer ? `${answered(answer, here)}, but ${why}. ` : "Nobody answered it. ") + "The call did not run under this request.";
  switch (state) {
    case "approved":
    case "denied":
      return [`${answered(answer, here)}.`, callWaits ? "" : ["The call has not run. The agent gets this answer when it repeats the call", expires && [", until ", time(expires)], "."]];
    case "used":
      return [answer ? `${answered(answer, here)}.` : "The call has since been made again, and was decided without this request.", callWords(record)];
    case "withdrawn":
      return ["This was withdrawn: its call or its session has ended.", unused("no call was left to take that answer")];
    case "expired":
      return ["This has expired.", unused("no call took that answer in time")];
    default:
      return ["This no longer waits.", state === "forgotten" ? "The server no longer knows what became of it." : ""];
  }
}

/** record is the audit record of the call that used the request, if it is known. here says that the answer was given in this tab. */
export function verdict(status, record, here) {
  const [headline, sequel] = sentences(status, record, here);
  return h("div", h("b", headline), h("p.sequel", sequel));
}
