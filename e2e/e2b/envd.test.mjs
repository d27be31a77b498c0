import assert from "node:assert/strict";
import { after, test } from "node:test";

import { e2b } from "./sdk.mjs";

const sandbox = await e2b.Sandbox.create();
const { commands, files, pty } = sandbox;
after(() => sandbox.kill());

test("a command gives its output and its exit code", async () => {
  assert.equal((await commands.run("echo $A; pwd", { envs: { A: "é" } })).stdout, "é\n/home/user\n");
  await assert.rejects(commands.run("echo no >&2; exit 3"), { exitCode: 3, stderr: "no\n" });
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);
});

test("a background command takes input after its client has left", async () => {
  const { pid } = await commands.run("cat", { background: true, stdin: true }).then(async (handle) => {
    await handle.disconnect();
    return handle;
  });
  assert.ok((await commands.list()).some((one) => one.pid === pid));
  const again = await commands.connect(pid);
  await commands.sendStdin(pid, "hello");
  await commands.closeStdin(pid);
  assert.equal((await again.wait()).stdout, "hello");
  assert.equal(await commands.kill(pid), false);
});

test("a terminal has its size", async () => {
  let screen = "";
  const shell = await pty.create({ rows: 24, cols: 80, onData: (data) => void (screen += Buffer.from(data)) });
  await pty.resize(shell.pid, { rows: 30, cols: 90 });
  await pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(screen, /30 90/);
});

test("files are written, listed, moved and removed", async () => {
  const bytes = Uint8Array.from({ length: 256 }, (_, i) => i);
  assert.equal((await files.write("d/bytes", bytes.buffer)).path, "/home/user/d/bytes");
  assert.deepEqual(await files.read("d/bytes", { format: "bytes" }), bytes);
  await files.write([{ path: "d/e/one", data: "1" }, { path: 'd/"two"', data: "2" }]);
  await files.write("d/empty", "", { gzip: true });
  assert.equal(await files.read("d/empty"), "");
  const listed = await files.list("d", { depth: 2 });
  assert.deepEqual(listed.map((e) => [e.name, e.type]), [['"two"', "file"], ["bytes", "file"], ["e", "dir"], ["one", "file"], ["empty", "file"]]);
  assert.equal(await files.makeDir("d"), false);
  assert.equal((await files.rename("d/bytes", "moved")).size, 256);
  await files.remove("d");
  assert.equal(await files.exists("d"), false);
  await assert.rejects(files.read("d/e/one"), e2b.FileNotFoundError);
});

test("a watch hears of a write", async () => {
  const { promise, resolve } = Promise.withResolvers();
  const watch = await files.watchDir("/home/user", (event) => event.type === "write" && resolve(event.name));
  await files.write("watched", "x");
  assert.equal(await promise, "watched");
  await watch.stop();
});
