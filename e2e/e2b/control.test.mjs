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
