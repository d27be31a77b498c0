import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { test } from "node:test";
import { unpack } from "../src/folder.ts";
import { ExecError } from "../src/index.ts";
import * as tar from "../src/tar.ts";
import { eventually, exists, folder, local, read, run, running, sleeper, write } from "./support.js";

const DATA = randomBytes(9 << 20);
const session = await (await local()).session();
const { workspace } = session;

async function* broken() {
  yield "half";
  throw new Error("the source failed");
}

test("exec carries bytes", async () => {
  const script = String.raw`cat; printf "$X\377$PWD" >&2; exit 3`;
  for (const stdin of [Buffer.alloc(0), Buffer.from([0, 255]), DATA.subarray(1, 1 + (4 << 20)), DATA]) {
    const done = await session.exec(["sh", "-c", script], { stdin, cwd: "/", env: { X: "x" } });
    assert.deepEqual([done.exitCode, done.stderr.toString("latin1"), done.stdout.equals(stdin)], [3, "x\xff/", true]);
  }
  for (const stdin of ["abc", ["a", "", "bc"], Readable.from(["a", "bc"]), new Blob(["abc"]), new Blob(["abc"]).stream()]) {
    assert.equal(`${(await session.exec(["cat"], { stdin })).stdout}`, "abc");
  }
  assert.equal((await session.exec(["cat"], { stdin: [] })).stdout.length, 0);
  assert.deepEqual((await session.exec(["head", "-c", "1"], { stdin: DATA })).stdout, DATA.subarray(0, 1));
  assert.equal((await session.exec(["touch", "new"])).result.changes.created, 1);
});

test("exec throws what is not an exit", async () => {
  await assert.rejects(session.exec(["no-such-program"]), { name: "ExecError", code: "not_found", errno: "ENOENT" });
  await assert.rejects(session.spawn(["no-such-program"], { stdin: ["a"] }), ExecError);
  await assert.rejects(session.exec(["sleep", "60"], { timeout: 0.05 }), { code: "timeout", limit: "timeout" });
  await assert.rejects(session.exec(["factor", "4"]), { code: "approval_required", approvalId: /./ });
  await assert.rejects(session.exec("ls -l"), /argv is an array/);
  await assert.rejects(session.exec(["cat"], { input: "a" }), /no option input/);
  const whole = ["sh", "-c", "cat && touch whole"];
  await assert.rejects(session.exec(whole, { stdin: broken() }), /the source failed/);
  await assert.rejects(session.exec(whole, { stdin: fs.createReadStream(join(workspace, "absent")) }), { code: "ENOENT" });
  assert(!exists(workspace, "whole"));
});

test("a process takes input and signals", async () => {
  const cat = await session.spawn(["cat"], { stdin: "one", openStdin: true });
  for await (const chunk of cat) {
    assert.deepEqual(chunk, { stream: "stdout", data: Buffer.from("one") });
    break;
  }
  await Promise.all([cat.write(["t", "w"]), cat.write("o"), cat.closeStdin()]);
  assert.equal(`${(await cat.wait()).stdout}`, "two");
  await assert.rejects(cat.write("three"), { errno: "EPIPE" });
  await Promise.all([cat.signal(), cat.close()]);
  const sleep = await session.spawn(["sleep", "60"]);
  await sleep.signal("SIGINT");
  assert.equal((await sleep.wait()).exitCode, 130);
});

test("a process ends when it is closed or aborted, whether or not it is read", async () => {
  for (const way of ["close", "close while waiting", "abort"]) {
    const [[marker, command], controller] = [sleeper(), new AbortController()];
    const process = await session.spawn(["sh", "-c", command], { signal: controller.signal });
    const ended = () => assert.rejects(process.wait(), way === "abort" ? { name: "AbortError" } : { code: "cancelled" });
    const waiting = way === "close while waiting" && ended();
    await eventually(() => running(marker)); // the kernel sets a command line late in an exec
    if (way === "abort") controller.abort();
    else await process[Symbol.asyncDispose]();
    await eventually(() => !running(marker));
    await (waiting || ended());
  }
});

test("files travel whole, or not at all", async () => {
  await session.upload("file", DATA);
  assert(fs.readFileSync(join(workspace, "file")).equals(DATA));
  await session.upload("copy", session.downloadStream("file"));
  await assert.rejects(session.upload("copy", broken()), /the source failed/);
  await assert.rejects(session.upload("copy", fs.createReadStream(join(workspace, "absent"))), { code: "ENOENT" });
  await assert.rejects(session.upload("copy", [1, 2]), /content is a string/);
  const stalled = new AbortController();
  setTimeout(() => stalled.abort(), 20);
  await assert.rejects(session.upload("copy", new Readable({ read() {} }), { signal: stalled.signal }), { name: "AbortError" });
  assert((await session.download("copy")).equals(DATA));
  await session.upload("empty", "");
  assert.equal((await session.download("empty")).length, 0);

  await session.mkdir("a/b");
  await session.move("file", "a/file");
  assert.deepEqual(
    (await session.listdir("a")).map(({ name, kind }) => `${name} ${kind}`),
    ["b folder", "file file"],
  );
  const { modified, ...info } = await session.stat("a/file");
  const status = fs.statSync(join(workspace, "a/file"));
  assert.deepEqual(info, { name: "file", kind: "file", size: DATA.length, mode: status.mode & 0o777, link: "" });
  assert(Math.abs(modified - status.mtime) < 1000);
  assert.deepEqual(await session.listdir("a/b"), []);

  const nowhere = join(folder(), "no");
  for (const [attempt, errno] of [
    [() => session.download("absent"), "ENOENT"],
    [() => session.download("copy", { limit: 10 }), "EFBIG"],
    [() => session.downloadFolder("absent", nowhere), "ENOENT"],
    [() => session.upload("a", ""), "EISDIR"],
    [() => session.upload("../escaped", DATA), "EACCES"],
    [() => session.listdir("a/file"), "ENOTDIR"],
    [() => session.remove("a"), "EACCES"],
  ]) {
    await assert.rejects(attempt, { name: "ToolError", errno });
  }
  assert(!exists(nowhere));
});

test("folders travel with their modes, links and names", async () => {
  const [source, back] = [folder(), join(folder(), "back")];
  const deep = join(source, "d".repeat(90), "e".repeat(50));
  fs.mkdirSync(join(deep, "void"), { recursive: true, mode: 0o700 });
  fs.writeFileSync(Buffer.concat([Buffer.from(`${deep}/${"n".repeat(200)}`), Buffer.from([255])]), DATA);
  fs.chmodSync(write(source, "run"), 0o750);
  write(source, "é\n=.txt", "x".repeat(512));
  write(source, "h".repeat(100), "full");
  fs.symlinkSync("/no/where", join(source, "link"));
  fs.symlinkSync("t".repeat(150), join(source, "long"));
  const describe = (path) => run("bash", "-c", 'set -o pipefail; cd "$1" && tar --sort=name --mtime=@0 -c * | cksum', "bash", path);

  await session.uploadFolder("up", source);
  assert.deepEqual(await session.downloadFolder("up", back), []);
  assert.deepEqual(fs.readdirSync(back), fs.readdirSync(source));
  assert.deepEqual([await describe(join(workspace, "up")), await describe(back)], Array(2).fill(await describe(source)));
  assert.equal((await session.stat("up/link")).link, "/no/where");

  await session.mkdir("pipes");
  await run("mkfifo", join(workspace, "pipes/fifo"), join(source, "zfifo"));
  assert.deepEqual(await session.downloadFolder("pipes", join(back, "pipes")), ["fifo"]);
  assert.deepEqual(fs.readdirSync(join(back, "pipes")), []);
  await assert.rejects(session.uploadFolder("half", source), /zfifo" is not a file/);
  await assert.rejects(session.uploadFolder("half", join(source, "absent")), { code: "ENOENT" });
  assert(!exists(workspace, "half"));
});

test("an archive stays in its folder", async () => {
  const out = folder();
  const link = Buffer.from(out).toString("latin1");
  const header = (name) =>
    tar.header({ name, link, mode: 0o755, size: 0, type: name.endsWith("/") ? tar.FOLDER : name.endsWith("x") ? tar.FILE : tar.LINK });
  for (const names of [["../x"], ["../", "../x"], [`${link}/x`], ["link", "link/x"], ["link", "link/", "link/x"], ["d/", "d", "d/x"]]) {
    const around = folder();
    await assert.rejects(
      unpack(Readable.from([...["fine/", "fine/x", ...names].map(header), tar.END]), join(around, "in")),
      /archive holds|EEXIST|EISDIR/,
    );
    assert.deepEqual([fs.readdirSync(out), fs.readdirSync(around), fs.readdirSync(join(around, "in/fine"))], [[], ["in"], ["x"]]);
  }
  write(out, "x", "old");
  const cut = [tar.header({ name: "x", link: "", mode: 0o644, size: 9, type: tar.FILE }), Buffer.from("half")];
  await assert.rejects(unpack(Readable.from(cut), out), /cut short/);
  assert.deepEqual([fs.readdirSync(out), read(out, "x")], [["x"], "old"]);
});
