import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable } from "node:stream";
import { test } from "node:test";
import { chat, eventually, exists, folder, local, read, run, sh, SOURCE, write } from "./support.js";

const workspace = folder();
const asks = ["fs:write_file", "fs:read_file"].map((tool) => ({ tool, args: { path: "asked" }, action: "ask" }));
const client = await local({ workspace, config: { rules: asks } });
const remove = (session, options) => session.call("fs:delete", { path: "a.txt" }, options);

test("only a yes runs the call", async () => {
  const failed = /nobody approved this call: the approver failed/;
  for (const [approve, said] of [
    [() => true],
    [async () => ({ approve: true })],
    [undefined, /approval_required/],
    [() => false, /declined/],
    [() => ({ approve: false, reason: `keep it${"é".repeat(9000)}` }), /keep it/],
    [() => ({ approve: true, unanswered: true, reason: "away" }), /nobody approved this call: away/],
    [() => "no", failed],
    [() => ({ approve: "no" }), failed],
    [() => {}, failed],
    [() => assert.fail("no dialog"), failed],
    [() => Promise.reject(new Error("no dialog")), failed],
  ]) {
    write(workspace, "a.txt");
    const session = await client.session({ approve });
    const result = await remove(session);
    assert.deepEqual([result.ok, exists(workspace, "a.txt")], [!said, Boolean(said)], `${approve}`);
    if (said) assert.match(result.text, said);
    await session.close();
  }
  await assert.rejects(client.session({ approve: true }), /must be a function/);
});

test("a yes covers one call, unless it is for the session", async () => {
  const asked = [];
  const session = await client.session({ approve: (request) => ({ approve: true, forSession: asked.push(request) > 1 }) });
  for (const name of "abc") write(workspace, name);
  const { results } = await session.dispatch(chat(...[..."abc"].map((path) => ["fs_delete", { path }])));
  assert.deepEqual(
    results.map((result) => result.ok),
    [true, true, true],
  );
  assert.deepEqual(
    asked.map((request) => `${request.tool} ${request.arguments.path}`),
    ["fs:delete a", "fs:delete b"],
  );
  // This call has no scope, so it asks each time.
  for (const count of [3, 4]) assert.deepEqual([(await sh(session, "x=version; git $x")).ok, asked.length], [true, count]);
});

test("programs and files ask too, and a stream is sent again whole", async () => {
  await assert.rejects((await client.session({ approve: () => false })).upload("asked", "no"), /declined/);
  assert(!exists(workspace, "asked"));
  const asked = [];
  const session = await client.session({ approve: ({ tool }) => asked.push(tool) > 0 });
  await session.upload("asked", Readable.from(["y", "es"]));
  assert.deepEqual([read(workspace, "asked"), `${await session.download("asked")}`], ["yes", "yes"]);
  await session.remove("asked");
  assert.equal(`${(await session.exec(["factor", "4"])).stdout}`, "4: 2 2\n");
  assert.deepEqual([asked.length, asked.at(-1), exists(workspace, "asked")], [4, "system:exec", false]);
});

test("giving a call up withdraws its question, and a late yes does nothing", async () => {
  write(workspace, "a.txt");
  for (const attempt of [remove, (session, options) => session.remove("a.txt", options)]) {
    const controller = new AbortController();
    let question;
    const approve = ({ signal }) => (question = once(signal, "abort").then(() => true));
    const ended = assert.rejects(attempt(await client.session({ approve }), { signal: controller.signal }), { name: "AbortError" });
    await eventually(() => question !== undefined);
    controller.abort();
    await Promise.all([ended, question]);
    assert(exists(workspace, "a.txt"));
  }
});

const ASKER = `
  import { askInTerminal, Client } from "${SOURCE}";
  const session = await (await Client.local({ workspace: process.argv[1] })).session({ approve: askInTerminal });
  let said = "";
  for (let n = process.argv[2]; n > 0; n--) said += Number((await session.call("system:shell", { command: "factor 4 # \\x1b[2J" })).ok);
  console.log("results", said);`;

test("the terminal's prompt takes only what is typed after it", async () => {
  const pty = ["-c", "import pty, sys; pty.spawn(sys.argv[1:])"];
  const asker = spawn("python3", [...pty, process.execPath, "--input-type=module", "-e", ASKER, folder(), "6"]);
  let screen = "";
  asker.stdout.on("data", (data) => (screen += data));
  asker.stdin.write("y\ny");
  for (const [i, line] of ["\n", "y\n", "yes, but later\n", "\x04", "s\n"].entries()) {
    await eventually(() => screen.split("[y/N]: ").length > i + 1);
    asker.stdin.write(line);
  }
  await eventually(() => /results \d{6}/.test(screen));
  asker.stdin.end();
  assert.match(screen, /results 010011/);
  assert(!screen.includes("\x1b[2J") && screen.includes(String.raw`\x1b[2J`));
});

test("a pipe is no terminal", async () => {
  assert.equal(
    await run("sh", "-c", 'yes | "$@"', "sh", process.execPath, "--input-type=module", "-e", ASKER, folder(), "1"),
    "results 0\n",
  );
});
