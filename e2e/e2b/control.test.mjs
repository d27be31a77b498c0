import assert from "node:assert/strict";
import { test } from "node:test";

import { e2b } from "./sdk.mjs";

const { Sandbox } = e2b;

test("a sandbox runs until it is killed", async () => {
  const sandbox = await Sandbox.create();
  assert.equal(await sandbox.isRunning(), true);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true);
  assert.equal(await sandbox.isRunning(), false);
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
});

test("a list is filtered and paged", async () => {
  const metadata = { "a key=&%": "é + %41 js" };
  const older = await Sandbox.create({ metadata });
  const newer = await Sandbox.create({ metadata });
  const pages = Sandbox.list({ query: { metadata }, limit: 1 });
  for (const sandbox of [newer, older]) {
    assert.deepEqual((await pages.nextItems()).map((one) => [one.sandboxId, one.metadata]), [[sandbox.sandboxId, metadata]]);
  }
  assert.equal(pages.hasNext, false);
});

test("a pause, a snapshot and a fork keep files", async () => {
  const sandbox = await Sandbox.create();
  await sandbox.files.write("kept", "yes");
  assert.equal(await sandbox.pause(), true);
  assert.equal((await sandbox.getInfo()).state, "paused");
  const resumed = await Sandbox.connect(sandbox.sandboxId);
  const { snapshotId } = await resumed.createSnapshot();
  for (const one of [resumed, await Sandbox.create(snapshotId), ...(await resumed.fork())]) {
    assert.equal(await one.files.read("/home/user/kept"), "yes");
    await one.kill();
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
});

test("timeouts and metrics", async () => {
  const sandbox = await Sandbox.create({ timeoutMs: 100_000 });
  await sandbox.setTimeout(5_000_000);
  assert.ok((await sandbox.getInfo()).endAt - Date.now() > 4_000_000);
  assert.equal((await sandbox.getMetrics())[0].memTotal, 2 ** 31);
  await sandbox.kill();
});

test("what cannot be had is refused", async () => {
  await assert.rejects(Sandbox.create({ network: { maskRequestHost: "x" } }), /does not support the option "maskRequestHost"/);
  await assert.rejects(Sandbox.create({ apiKey: "mitten_wrong" }), e2b.AuthenticationError);
});
