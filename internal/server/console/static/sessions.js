// The server's sessions, each with its background processes.

import { call } from "./api.js";
import { losses } from "./closing.js";
import { connectCard } from "./connect.js";
import { fill, h, sync } from "./dom.js";
import { badge, button, confirmed, empty, facts, heading, poll, problemArea, reporting, time } from "./parts.js";
import { block } from "./text.js";

// The page behind a link is the agent's, so it learns nothing of this one. Any other address needs a token, which a browser would not send.
function portAddress(address) {
  const code = h("code", address);
  return /^https?:\/\/.*\/link\//.test(address) ? h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, code) : code;
}

export function sessionsPage(me) {
  let latest = 0;
  const [problem, refused] = [problemArea(), problemArea()];
  const list = h("div.stack");
  const nothing = h("div");
  const connect = connectCard(me);
  const element = h("section", heading("Sessions", `The sessions of ${me.role === "admin" ? "every user" : me.user} on this server, and what runs in them.`), problem, refused, list, nothing, connect.element);

  async function act(pressed, method, request) {
    pressed.disabled = true;
    await reporting(refused, () => call(method, request));
    pressed.disabled = false;
    await reporting(problem, load);
    if (document.activeElement === document.body) {
      (list.querySelector(`[data-session="${CSS.escape(request.session)}"]`) ?? element.querySelector("h1")).focus();
    }
  }

  function processRow(session, process) {
    const stop = button("Stop", async () => {
      const about = h("p", `It runs in ${nameOf(session)}. All that it started stops too.`);
      if (await confirmed("Stop this process?", "Stop process", about, block(process.id, process.command))) {
        await act(stop, "StopProcess", { session: session.id, process: process.id });
      }
    }, ".danger");
    const ports = Object.entries(process.ports).map(([port, address]) => h("div.quiet", `port ${port} at `, portAddress(address)));
    return h("li.process",
      h("span", process.running ? badge("running", "good") : badge("ended")),
      h("code.quiet", process.id),
      h("div", h("code", process.command), ports),
      process.running && stop);
  }

  const nameOf = (session) => `the session ${session.name || session.id} of ${session.user}`;

  function card(session) {
    let asking = false;
    const close = button("Close session", async () => {
      if (asking) return;
      asking = true;
      let loss;
      await reporting(refused, async () => (loss = await call("PreviewClose", { session: session.id })));
      if (loss && await confirmed("Close this session?", "Close session", h("p", `This ends ${nameOf(session)} for good.`), losses(session, loss))) {
        await act(close, "CloseSession", { session: session.id });
      }
      asking = false;
    });
    return h("article.card.session", { tabindex: -1, "data-session": session.id },
      h("header", h("h2", h("b", session.user), " / ", session.name || h("span.quiet", "unnamed")), close),
      h("div.body", facts(["Workspace", [h("code", session.workspace), session.image && [" on ", h("code", session.image)]]], ["Created", [time(session.created), h("span.quiet", " · id ", h("code", session.id))]],
        ["Processes", session.unavailable && [badge("unknown", "warn"), " ", session.unavailable]])),
      session.processes.length > 0 && h("ul.processes", { "aria-label": "Processes" }, session.processes.map((process) => processRow(session, process))));
  }

  async function load() {
    const mine = ++latest;
    const { sessions } = await call("ListSessions");
    if (mine !== latest) return;
    sync(list, sessions, card);
    fill(nothing, sessions.length === 0 && empty("No sessions", "An agent's first call to this server opens one."));
  }

  poll(element, problem, 2000, load);
  return { element, restarted: connect.update, shown: () => reporting(problem, load) };
}
