import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { test } from "node:test";
import { Client, MittenError, runAgent, ToolError } from "../src/index.ts";
import { chat, eventually, exists, folder, local, read, running, sh, SHELL, sleeper, SOURCE, write } from "./support.js";

const client = await local();
const session = await client.session();
const { workspace } = session;

test("a call is confined, and its failure is a result", async () => {
  write(workspace, "a.txt", "a warm hand");
  write(workspace, "../canary", "outside");
  const result = await session.call("fs:read_file", { path: "a.txt" });
  assert.deepEqual([result.ok, result.error, result.output.content], [true, undefined, "a warm hand"]);
  assert.deepEqual(structuredClone(result), result);
  const refused = await session.call("fs_read_file", { path: "../canary" });
  assert.deepEqual([refused.ok, refused.error.code], [false, "denied"]);
  assert.throws(
    refused.unwrap,
    (error) => error instanceof ToolError && error instanceof MittenError && /^denied: .*hint: /s.test(error.message),
  );
  const output = (await sh(session, "cat a.txt ../canary")).unwrap();
  assert.deepEqual([output.stdout, output.exit_code], ["a warm hand", 1]);
});

test("tools are listed for a vendor and for a program", async () => {
  assert.deepEqual(
    (await session.tools("anthropic", { only: "fs:g*" })).map((tool) => tool.name),
    ["fs_glob", "fs_grep"],
  );
  assert.equal((await session.tools("openai", { limit: 3 })).length, 3);
  const tools = Object.fromEntries((await session.listTools()).map((tool) => [tool.name, tool]));
  assert.deepEqual(
    [tools["fs:grep"].readOnly, tools["fs:grep"].advertisedName, tools["fs:grep"].parameters.required],
    [true, "fs_grep", ["pattern"]],
  );
  assert.match(tools["http:fetch"].unavailable, /network/);
});

test("bad input names its cause", async () => {
  for (const [attempt, message] of [
    [() => session.tools("claude"), /invalid_argument: .*"claude"/],
    [() => session.dispatch({ error: "overloaded" }), /not a model's reply/],
    [() => session.dispatch(Promise.resolve(chat())), /is a Promise/],
    [() => session.call("fs:write_file", { path: "a", content: Buffer.from("x") }), /content is a Buffer/],
    [() => session.call(SHELL, { command: "true", timeout_seconds: NaN }), /timeout_seconds is NaN/],
    [() => session.call("fs:write_file", { path: "a", content: "é".repeat(5 << 20) }), /resource_exhausted: .*8 MiB/],
    [() => sh(session, "true", { timeout: -1 }), /timeout is a positive/],
    [() => client.session({ read_only: true }), /no option read_only: .*readOnly/],
    [() => client.session({ image: "" }), /image is empty/],
    [() => client.session({ checkpoint: "" }), /give a checkpoint/],
    [() => client.session({ ttl: 0 }), /ttl is a positive/],
    [() => session.undo({ dry_run: true }), /no option dry_run/],
    [() => Client.local(workspace), /takes an object/],
  ]) {
    await assert.rejects(attempt, message);
  }
  assert.equal((await session.call("fs:read_file", { path: "\udc80" })).error.code, "not_found");
  assert.equal((await session.call("fs:read_file", ["a"])).error.code, "invalid_arguments");
});

test("a history may be larger than a request", async () => {
  const call = { type: "function_call", call_id: "i".repeat(2000), name: "f", arguments: "{}" };
  const output = { type: "function_call_output", call_id: call.call_id, output: "é".repeat(5 << 20) };
  assert.deepEqual(await session.repairHistory([call, output, output], "responses"), [call, output]);
});

test("output arrives while the command runs", async () => {
  const command = String.raw`printf '\342\202'; until [ -e go ]; do sleep 0.01; done; printf '\254'; printf 'no\342' >&2`;
  const texts = { stdout: "", stderr: "" };
  let event;
  for await (event of session.stream(SHELL, { command })) {
    if (event.type !== "output") continue;
    write(workspace, "go");
    texts[event.stream] += event.text;
  }
  assert.deepEqual(texts, { stdout: "€", stderr: "no\ufffd" });
  assert.deepEqual([event.type, event.output.stdout], ["result", "€"]);
});

test("the REPL streams, keeps contexts apart, and has rich results", async () => {
  const code = `
import os, time
class Table:
    def _repr_html_(self): return "<table/>"
print("waiting")
while not os.path.exists("seen"): time.sleep(0.01)
display(Table())
6 * 7`;
  let event;
  for await (event of session.stream("repl:run", { language: "python", code })) if (event.type === "output") write(workspace, "seen");
  assert.deepEqual([event.unwrap().value, event.output.displays[0].data["text/html"]], ["42", "<table/>"]);
  const other = await session.call("repl:run", { language: "python", code: "Table", context: "other" });
  assert.equal(other.output.exception_name, "NameError");
});

test("calls run side by side, and share a signal", async () => {
  const warnings = [];
  process.on("warning", (warning) => warnings.push(warning));
  const { signal } = new AbortController();
  const numbers = [...Array(12).keys()];
  const command = "touch at.$N; until [ $(ls at.* | wc -l) = 12 ]; do sleep 0.1; done; echo $N";
  const results = await Promise.all(numbers.map((n) => session.call(SHELL, { command, env: { N: `${n}` } }, { signal })));
  assert.deepEqual([results.map((result) => Number(result.output.stdout)), warnings], [numbers, []]);
});

test("a session is named, narrowed, joined and closed", async () => {
  const made = await client.session({ name: "mine", readOnly: true, policy: { timeout: "9s" } });
  const joined = await client.attach("mine");
  assert.equal(joined.id, made.id);
  await joined[Symbol.asyncDispose]();
  assert.equal((await made.call("fs:write_file", { path: "a", content: "" })).error.code, "denied");
  await assert.rejects(client.session({ name: "mine" }), { code: "already_exists" });
  await assert.rejects(client.session({ policy: { timeot: "9s" } }), /timeot/);
  await made[Symbol.asyncDispose]();
  await assert.rejects(made.call("process:list"), { code: "not_found" });
  await made.close();
});

test("a call is listed, shown and undone", async () => {
  write(workspace, "a", "one\n");
  write(workspace, "b", "b\n");
  assert.equal((await sh(session, "cat a")).changes, undefined);
  const result = await sh(session, "echo two > a; mv b é");
  assert.deepEqual(result.changes, { created: 0, modified: 2, deleted: 0, paths: ["a", "é"], note: "" });
  const [entry, ...older] = await session.history({ limit: 1 });
  assert.deepEqual([entry.id, entry.session, entry.undone, entry.totalChanges, older], [result.id, session.id, false, 2, []]);
  assert.deepEqual(entry.changes[1], { path: "é", kind: "renamed", oldPath: "b" });
  assert(entry.time.getFullYear() > 2020);
  assert.match((await session.diff(result.id)).text, /rename from b/);
  assert.match((await session.diff({ since: result.id, paths: "a" })).text, /-one\n\+two\n$/);
  await assert.rejects(session.diff("missing"), { code: "not_found" });

  assert.deepEqual((await session.undo({ dryRun: true })).output.undone, [result.id]);
  const undo = await session.undo();
  assert.deepEqual([read(workspace, "a"), exists(workspace, "b")], ["one\n", true]);
  write(workspace, "a", "mine\n");
  assert.match((await session.undo(undo.id)).error.message, /conflict/);
  (await session.undo(undo.id, { force: true, paths: ["a"] })).unwrap();
  assert.deepEqual([read(workspace, "a"), exists(workspace, "b")], ["two\n", true]);
});

test("dispatch takes a reply as an object, as text and as bytes", async () => {
  const reply = chat(["system_shell", { command: "echo hi" }]);
  for (const given of [reply, JSON.stringify(reply), Buffer.from(`\ufeff${JSON.stringify(reply)}`)]) {
    const messages = await session.dispatch(given);
    assert.deepEqual(messages, [{ role: "tool", tool_call_id: "c0", content: messages.results[0].text }]);
    assert.deepEqual([messages.format, messages.results[0].output.stdout], ["openai", "hi\n"]);
  }
});

const echo = { command: "echo marker" };
const conversations = {
  interactions: [
    { steps: [{ type: "function_call", id: "c", name: "system_shell", arguments: echo }] },
    { steps: [{ type: "model_output", content: [{ type: "text", text: "done" }] }] },
  ],
  openai: [chat(["system_shell", echo]), { choices: [{ message: { role: "assistant", content: "done" } }] }],
  responses: [
    { output: [{ type: "function_call", call_id: "c", name: "system_shell", arguments: JSON.stringify(echo) }] },
    { output: [{ type: "message", role: "assistant", content: [{ type: "output_text", text: "done" }] }] },
  ],
  anthropic: [
    { role: "assistant", content: [{ type: "tool_use", id: "c", name: "system_shell", input: echo }] },
    { role: "assistant", content: [{ type: "text", text: "done" }] },
  ],
  gemini: [
    { candidates: [{ content: { role: "model", parts: [{ functionCall: { name: "system_shell", args: echo } }] } }] },
    { candidates: [{ content: { role: "model", parts: [{ text: "hm", thought: true }, { text: "done" }] } }] },
  ],
};

for (const [format, [call, answer]] of Object.entries(conversations)) {
  test(`an agent stops at its turn limit, and goes on, as ${format}`, async () => {
    const model = async (messages, tools) => {
      assert.match(JSON.stringify(tools), /system_shell/);
      assert.doesNotMatch(JSON.stringify(tools), /"fs_grep"/);
      return JSON.stringify(messages.at(-1)).includes("marker") ? answer : call;
    };
    const first = await runAgent(session, model, "go", { format, only: SHELL, maxTurns: 1 });
    assert.deepEqual([first.finished, first.turns, first.results[0].output.stdout], [false, 1, "marker\n"]);
    const run = await runAgent(session, model, first.messages, { format, only: SHELL });
    assert.deepEqual([run.finished, run.text, run.messages.length, run.reply], [true, "done", 4, answer]);
  });
}

test("an agent may use the vendor's own tools", async () => {
  const model = (_, tools) => {
    assert.match(tools.find(({ name }) => name === "bash").type, /^bash_/);
    return { role: "assistant", content: [{ type: "tool_use", id: "c", name: "bash", input: echo }] };
  };
  const run = await runAgent(session, model, "go", { format: "anthropic", vendorTools: true, maxTurns: 1 });
  assert.deepEqual([run.finished, run.results[0].output.stdout], [false, "marker\n"]);
});

test("closing a client ends its calls and its server", async () => {
  const workspace = folder();
  const client = await local({ workspace });
  const [marker, command] = sleeper();
  const ended = assert.rejects(sh(await client.session(), command), /cancelled: the client is closed/);
  await eventually(() => running(marker));
  assert(running(workspace));
  await client[Symbol.asyncDispose]();
  await ended;
  await eventually(() => !running(workspace) && !running(marker));
  await assert.rejects(client.session(), /the client is closed/);
});

test("a failed start names its cause", async () => {
  await assert.rejects(local({ config: { polcy: {} } }), /did not start: .*polcy/s);
  await assert.rejects(local({ binary: join(workspace, "absent") }), /cannot start .*absent \(ENOENT\): .*MITTEN_BINARY/);
});

for (const end of ["SIGKILL", "SIGINT", "its last statement"]) {
  test(`a private server dies when Node ends by ${end}`, async () => {
    const [workspace, [marker, command]] = [folder(), sleeper()];
    const code = `
      import { Client } from "${SOURCE}";
      const session = await (await Client.local({ workspace: process.env.WORKSPACE })).session();
      await session.call("process:start", { command: process.env.COMMAND });
      console.log("ready");
      for await (const _ of process.stdin);`;
    const owner = spawn(process.execPath, ["--input-type=module", "-e", code], {
      env: { ...process.env, WORKSPACE: workspace, COMMAND: command },
    });
    await once(owner.stdout, "data");
    await eventually(() => running(workspace) && running(marker));
    if (end.startsWith("SIG")) owner.kill(end);
    else owner.stdin.end();
    await eventually(() => !running(workspace) && !running(marker));
  });
}
