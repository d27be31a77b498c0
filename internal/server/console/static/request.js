// One request for approval: all that would run, and below it the answers.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { members } from "./json.js";
import { badge, button, facts, problemArea, time } from "./parts.js";
import { argumentBlocks, block } from "./text.js";

// A request that has just appeared takes no answer, so a click meant for something else is none.
const settleIn = 600;
const maxReason = 4096;
const sourceMark = "\nSource, from here to the end:\n";

function previewBlock({ tool, preview }, list) {
  if (!preview) return null;
  if (tool !== "tools:create") return block("What would change", preview, { diff: preview.startsWith("--- "), numbered: false });
  // The source is among the arguments too. It is left out here only if it is the very same.
  const tail = sourceMark + list.find(({ name }) => name === "source")?.text;
  return block("Permissions", preview.endsWith(tail) ? preview.slice(0, -tail.length) : preview, { numbered: false });
}

/**
 * Returns { element, shown, conclude }. Call shown whenever the element comes into view, and
 * conclude to put something in place of the answers. answered gets what the server took.
 */
export function requestCard(request, me, answered) {
  const list = members(request.argumentsJson);
  const isCode = request.tool === "tools:create";
  const consent = isCode && h("input", { type: "checkbox", change: update });
  const reason = h("input", { "aria-label": "Reason for a no", placeholder: "Why not? The model is told.", autocomplete: "off" });
  const problem = problemArea();
  const yes = [
    button(isCode ? "Approve and install" : "Approve once", () => answer({ approve: true }), ".primary"),
    request.scope && button("Approve for the session", () => answer({ approve: true, forSession: true })),
  ].filter(Boolean);
  const no = h("button.danger", "Deny");
  const submit = (event) => {
    event.preventDefault();
    answer({ approve: false, reason: reason.value.toWellFormed() });
  };
  const caller = h("p.caller", request.callWaits ? "The call waits for this answer." : "The call has returned already. After a yes, it runs when the agent repeats it.");
  const footer = h("footer.answers", caller, me.mayApprove ? [
    consent && h("label.consent", consent, h("span", h("b", "This runs code."), " I have read the source and its permissions. Once it is installed, agents can call it.")),
    h("div.buttons", yes),
    request.scope && h("p.scope", "A yes for the session covers ", h("b", request.scope), "."),
    h("form.buttons", { submit }, reason, no),
    problem,
  ] : h("p.quiet", "An agent's token cannot answer. This waits for an approver or an admin."));
  const element = h("article.card.request", { tabindex: -1, "aria-label": "Request for approval", click: update },
    h("header", h("h2", h("b", request.user), " asks to run ", h("code", request.tool)), isCode && badge("new code", "warn")),
    h("div.body",
      facts(
        ["Why", request.reasons.map((text) => h("div", text))],
        ["Workspace", h("code", request.workspace)],
        ["Answer by", [time(request.expires), h("span.quiet", " · id ", h("code", request.id))]]),
      previewBlock(request, list),
      argumentBlocks(list)),
    footer);

  let [ready, sending, timer] = [false, false, 0];

  function obstacle() {
    if (element.querySelector(".more")) return "A part of this request is not shown yet. Show all of it first.";
    return consent && !consent.checked ? "Confirm first that this runs code." : "";
  }

  // Not the disabled attribute: that would drop the focus, and could not say why.
  function update() {
    for (const one of yes) one.ariaDisabled = String(!ready || sending || obstacle() !== "");
    no.ariaDisabled = String(!ready || sending);
  }

  async function answer(given) {
    if (!ready || sending) return;
    const tooLong = new Blob([given.reason ?? ""]).size > maxReason && "The reason has more than 4 KiB. Shorten it.";
    if (fill(problem, given.approve ? obstacle() : tooLong).hasChildNodes()) return;
    sending = true;
    update();
    try {
      await call("SettleApproval", { id: request.id, ...given });
      answered(given);
    } catch (error) {
      // Without a reply, the server may have taken it all the same.
      fill(problem, `Your answer ${error.lost ? "may not have arrived" : "was not taken"}: ${error.message}`);
    }
    sending = false;
    update();
  }

  function shown() {
    clearTimeout(timer);
    ready = false;
    update();
    timer = setTimeout(() => {
      ready = true;
      update();
    }, settleIn);
  }

  function conclude(...content) {
    const focused = footer.contains(document.activeElement);
    fill(footer, content, problem);
    if (focused) element.focus({ preventScroll: true });
  }

  return { element, shown, conclude };
}
