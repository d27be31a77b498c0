import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { interpreter } from "./sdk.mjs";

// After a refusal the SDK leaves this timer running, and Node would wait for it.
const untimed = { requestTimeoutMs: 0 };

let sandbox;
before(async () => {
  sandbox = await interpreter.Sandbox.create();
});
after(() => sandbox.kill());

test("code gives text, logs and errors", async () => {
  const lines = [];
  const run = await sandbox.runCode("import asyncio, os\nprint(os.environ['A'])\nawait asyncio.sleep(0, 42)", {
    envs: { A: "é" },
    onStdout: (message) => lines.push(message.line),
  });
  assert.deepEqual([run.text, run.logs.stdout.join(""), lines.join(""), run.executionCount], ["42", "é\n", "é\n", 1]);
  const { error } = await sandbox.runCode("1 / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
  assert.match(error.traceback, /line 1/);
  await assert.rejects(sandbox.runCode("1", { language: "java", ...untimed }), /does not support the language/);
});

test("results have their forms", async () => {
  const png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";
  const forms = { "image/png": png, "text/html": "<b>x</b>", "application/vnd.mitten.table+json": { n: [1] } };
  const { results } = await sandbox.runCode(`display(${JSON.stringify(forms)}, raw=True); [1, 2]`);
  assert.deepEqual([results[0].png, results[0].html, results[0].data], [png, "<b>x</b>", { n: [1] }]);
  assert.deepEqual([results[1].json, results[1].isMainResult], [[1, 2], true]);
});

test("a timeout interrupts the code and keeps the state", async () => {
  await sandbox.runCode("x = 42");
  await assert.rejects(sandbox.runCode("while True: pass", { timeoutMs: 300 }), { name: "TimeoutError" });
  assert.equal((await sandbox.runCode("x")).text, "42");
});

test("contexts are apart, and can be restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ language: "javascript", cwd: "/usr" });
  assert.equal((await sandbox.runCode("const y = await process.cwd(); y", { context })).text, "/usr");
  assert.equal((await sandbox.runCode("typeof y", { language: "javascript" })).text, "undefined");
  assert.deepEqual((await sandbox.listCodeContexts()).find(({ id }) => id === context.id), context);
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("y", { context })).error.name, "ReferenceError");
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context, ...untimed }), /was not found/);
});
