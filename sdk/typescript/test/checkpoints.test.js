import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventually, folder, local, run, write } from "./support.js";

/** Makes tiny.tar, an image that has only BusyBox's shell. */
async function makeImage() {
  const at = folder();
  fs.cpSync("/bin/busybox", join(at, "bin/sh"), { dereference: true });
  await run("tar", "-C", at, "-cf", join(at, "layer.tar"), "--owner=0", "--group=0", "bin");
  const diff_ids = [
    `sha256:${createHash("sha256")
      .update(fs.readFileSync(join(at, "layer.tar")))
      .digest("hex")}`,
  ];
  write(
    at,
    "config.json",
    JSON.stringify({ os: "linux", architecture: process.arch.replace("x64", "amd64"), rootfs: { type: "layers", diff_ids } }),
  );
  write(at, "manifest.json", JSON.stringify([{ Config: "config.json", Layers: ["layer.tar"] }]));
  await run("tar", "-C", at, "-cf", join(at, "tiny.tar"), "manifest.json", "config.json", "layer.tar");
  return at;
}

async function sh(session, line, options) {
  const done = await session.exec(["/bin/sh", "-c", line], options);
  assert.equal(done.exitCode, 0, `${done.stderr}`);
  return `${done.stdout}`;
}

test("a checkpoint is restored, forked and moved to another server", async () => {
  const [client, other, at, out] = await Promise.all([local({ state: folder() }), local({ state: folder() }), makeImage(), folder()]);
  process.chdir(at);
  const s = await client.session({
    image: "docker-archive:tiny.tar",
    workdir: "/testbed",
    env: { CI: "1" },
    labels: { task: "17" },
    ttl: 600,
  });
  assert.deepEqual([s.image, s.workspace, s.labels], [`docker-archive:${at}/tiny.tar`, "/testbed", { task: "17" }]);
  await sh(s, "echo one > /note; echo mine > mine", { user: "root" });
  const ready = await s.checkpoint("ready");
  await sh(s, "echo two > /note");
  const twin = await s.fork({ labels: { try: "2" } });
  await s.restore(ready);
  assert.deepEqual([await sh(s, "cat /note; echo $CI"), await sh(twin, "cat /note; echo $CI")], ["one\n1\n", "two\n1\n"]);
  assert(s.expires instanceof Date);
  assert.deepEqual(twin.expires, s.expires);
  assert.deepEqual(
    (await client.sessions({ labels: { try: "2" } })).map(({ id }) => id),
    [twin.id],
  );
  await s.renew(null);
  assert.equal(s.expires, undefined);
  await twin.renew(0.001);
  await eventually(async () => (await client.sessions()).length === 1);
  await assert.rejects((await client.session()).checkpoint(), /folder of the host/);

  const [file, streamed] = [join(out, "ready"), join(out, "streamed")];
  await assert.rejects(client.exportCheckpoint("missing", file), { code: "not_found" });
  assert.deepEqual(fs.readdirSync(out), []);
  await client.exportCheckpoint(ready, file);
  await client.exportCheckpoint("ready", fs.createWriteStream(streamed));
  assert.deepEqual(await client.checkpoints(), [ready]);
  await client.deleteCheckpoint(ready);
  assert.deepEqual(await client.checkpoints(), []);

  await assert.rejects(other.importCheckpoint(join(out, "absent")), { code: "ENOENT" });
  await assert.rejects(other.importCheckpoint(Buffer.alloc(9 << 20, "junk")), { code: "invalid_argument" });
  for (const [name, source] of Object.entries({ file: () => file, stream: () => fs.createReadStream(streamed) })) {
    assert.equal((await other.importCheckpoint(source(), { name })).name, name);
    assert.equal(await sh(await other.session({ checkpoint: name }), "cat /note /testbed/mine"), "one\nmine\n");
  }
});
