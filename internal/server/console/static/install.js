// A form for tools:create. It is an ordinary call, so it meets the same three gates as a model's.

import { call, stream } from "./api.js";
import { fill, h } from "./dom.js";
import { badge, button, field, heading, problemArea, reporting, select } from "./parts.js";
import { requestCard } from "./request.js";
import { block } from "./text.js";

const draftKey = "mitten.draft";
const maxSource = 64 << 10;
const tones = { passed: "good", stopped: "bad", waiting: "warn", "not yet": "plain" };
const gates = [
  ["Switched on", "The config must have runtime_tools: true."],
  ["Approved", "A person reads the source and its permissions."],
  ["Validated", "Name, schema and syntax hold, before the question and again before saving."],
];

function argumentsOf({ parameters, network, source, ...rest }) {
  source = source.replace(/^\ufeff/, "");
  if (new Blob([source]).size > maxSource) throw new Error("The source has more than 64 KiB. Shorten it: a person must read it.");
  const schema = parameters.trim() || '{"type": "object"}';
  try {
    JSON.parse(schema);
  } catch (error) {
    throw new Error(`The parameters are not JSON: ${error.message}`);
  }
  const hosts = network.split(/[\s,]+/).filter(Boolean);
  const whole = hosts.length === 1 && ["none", "localhost", "full"].includes(hosts[0]);
  const given = { ...rest, source, network: whole ? hosts[0] : hosts.length > 0 ? hosts : undefined };
  // The schema goes as it was typed, so that its numbers keep their digits.
  return `${JSON.stringify(given).slice(0, -1)},"parameters":${schema}}`.toWellFormed();
}

export function installPage(me) {
  const code = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };
  const controls = {
    name: h("input", { ...code, required: true, placeholder: "word_count" }),
    language: select({}, [["python", "Python"], ["javascript", "JavaScript"], ["ruby", "Ruby"], ["shell", "Shell (bash)"]]),
    description: h("input", { required: true, autocomplete: "off", placeholder: "Count the words in a text." }),
    source: h("textarea", { ...code, required: true, rows: 10 }),
    parameters: h("textarea", { ...code, rows: 2, placeholder: '{"type": "object", "properties": {"text": {"type": "string"}}}' }),
    workspace: select({}, [["none", "none"], ["read", "read"], ["write", "read and write"]]),
    network: h("input", { ...code, placeholder: "none" }),
  };
  const values = () => Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value]));
  // The draft outlives a reload, and a token that ends.
  for (const [name, value] of Object.entries(JSON.parse(sessionStorage.getItem(draftKey)) ?? {})) controls[name].value = value;
  const keepDraft = () => controls.source.value.length <= 2 * maxSource && sessionStorage.setItem(draftKey, JSON.stringify(values()));

  const problem = problemArea();
  const progress = h("ol.gates", { "aria-label": "Gates" });
  const notice = h("div", { tabindex: -1, role: "status" });
  const asking = h("div.stack");
  const fields = h("fieldset.body", { disabled: true },
    h("div.pair", field("Name", controls.name), field("Language", controls.language)),
    field("Description", controls.description, "A model chooses the tool by this."),
    field("Source", controls.source, "It reads one JSON object on stdin and writes one JSON value on stdout. Up to 64 KiB."),
    field("Parameters", controls.parameters, "A JSON Schema of type object. Optional."),
    h("div.pair", field("Workspace access", controls.workspace), field("Network", controls.network, "Hosts, such as api.example.com:443.")),
    h("div.buttons", h("button.primary", "Check and ask for approval")));
  const form = h("form.card", { submit, input: keepDraft }, fields);
  const element = h("section", heading("Install a tool", `Paste a program to make it a tool. It runs in a sandbox of its own, and only the user ${me.user} can call it.`), progress, problem, notice, asking, form);
  let [busy, card, stale] = [false, null, false];

  function mark(...states) {
    fill(progress, gates.map(([title, about], i) => {
      const state = states[i] ?? "not yet";
      return h("li.card", h("span.top", h("b", `${i + 1}. ${title}`), badge(state, tones[state])), h("span.quiet", about));
    }));
  }

  async function check() {
    const create = (await call("ListTools")).tools.find(({ name }) => name === "tools:create");
    if (busy) return;
    const why = create ? create.unavailable : "enabled_tools or a rule in the config leaves out tools:create";
    fields.disabled = why !== "";
    mark(why ? "stopped" : "passed");
    fill(notice, why && h("p.notice.warn", h("b", "This server installs no tools. "), why, ". Then restart the server."));
  }

  async function install(argumentsJson) {
    const cancel = new AbortController();
    const request = { call: { tool: "tools:create", argumentsJson, waitForApproval: true } };
    try {
      for await (const { approval, result } of stream("StreamCall", request, cancel.signal)) {
        if (result) return result;
        if (!approval) continue;
        mark("passed", "waiting");
        card = requestCard(approval, me, () => card?.conclude(h("p.quiet", "Finishing…")));
        form.hidden = true;
        fill(notice);
        fill(asking, card.element, h("div.buttons", button("Withdraw and edit", () => cancel.abort())));
        card.shown();
        card.element.focus();
      }
    } catch (error) {
      if (!cancel.signal.aborted) throw error;
    }
    return null;
  }

  function conclude({ ok, error, outputJson }) {
    if (ok) {
      mark("passed", "passed", "passed");
      fill(notice, h("p.notice.good", h("b", "Installed. "), `The user ${me.user} can now call `, h("code", JSON.parse(outputJson).tool_name), "."));
      return;
    }
    // The hint that comes with a person's no is meant for a model.
    const declined = error.code === "denied" && card;
    if (declined) mark("passed", "stopped");
    else if (error.code === "invalid_arguments") mark("passed", "not yet", "stopped");
    fill(notice, h("div.notice.bad", h("b", "Not installed."), block(error.code.replaceAll("_", " "), [error.message, !declined && error.hint].filter(Boolean).join("\n"), { numbered: false })));
  }

  async function submit(event) {
    event.preventDefault();
    fields.disabled = busy = true;
    fill(problem);
    fill(notice, h("p.notice.plain", "Checking…"));
    let result;
    await reporting(problem, async () => {
      result = await install(argumentsOf(values()));
    });
    mark("passed");
    fill(notice);
    fill(asking);
    if (result) conclude(result);
    card = null;
    form.hidden = fields.disabled = busy = false;
    notice.focus({ preventScroll: true });
    if (!element.hidden) scrollTo(0, 0);
    // An installation that went through has shown that the gate is open.
    if (stale && !result?.ok) restarted();
    stale = false;
  }

  function restarted() {
    stale = busy;
    if (!busy && !element.hidden) reporting(problem, check);
  }

  mark();
  return { element, restarted, shown: () => (busy ? card?.shown() : reporting(problem, check)) };
}
