import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { inspect } from "node:util";
import { Client } from "../src/index.ts";
import { chat, eventually, exists, folder, local, read, relayTo, run, running, Server, sh, SHELL, sleeper, write } from "./support.js";

const COUNTED = "echo x >> count; until [ -e go ]; do sleep 0.02; done; echo over";
const server = await new Server().start();
const token = await server.token("agent");
const connect = (options, url = server.url) => new Client(url, { token, ...options });

async function last(events) {
  let event;
  for await (event of events);
  return event;
}

const ways = {
  call: sh,
  stream: (session, command, options) => last(session.stream(SHELL, { command }, options)),
  dispatch: async (session, command, options) =>
    (await session.dispatch(chat(["system_shell", { command }]), "openai", options)).results[0],
};

test("approving needs an approver of the same user", async () => {
  const approve = () => true;
  await assert.rejects(connect({ token: "wrong" }).session(), { code: "unauthenticated" });
  await assert.rejects(connect().session({ approve }), /approverToken/);
  await assert.rejects(connect({ approverToken: await server.token("approver", "v") }).session({ approve }), /cannot answer for u/);
  for (const tokens of [{ approverToken: server.approver }, { token: `\ufeff${server.approver}` }]) {
    const session = await connect(tokens, new URL(server.url).host).session({ approve });
    assert((await sh(session, "factor 4")).ok);
  }
  const session = await connect().session();
  assert.equal((await sh(session, "factor 4")).error.code, "approval_required");
  await session.upload("a", "");
  await assert.rejects(session.undo({ force: true }), { code: "permission_denied" });
  assert.equal((await session.undo()).changes.deleted, 1);
});

test("an admin manages tokens", async () => {
  const admin = connect({ token: await server.token("admin", "boss") });
  const made = await admin.createToken("bot", "agent", { ttl: 60 });
  assert(made.expires > made.created);
  const bot = connect({ token: made.secret });
  const session = await bot.session();
  assert(!inspect([made, bot, session], { depth: 9 }).includes(made.secret));
  assert.deepEqual([(await admin.sessions()).length, (await bot.sessions()).length], [0, 1]);
  await assert.rejects(bot.tokens(), { code: "permission_denied" });
  await admin.revokeToken(made);
  await assert.rejects(bot.sessions(), /revoked/);
  await assert.rejects(session.uploadFolder("a", folder()), /revoked/);
  assert.deepEqual(
    (await admin.tokens()).filter(({ revoked }) => revoked).map(({ id, secret }) => [id, secret]),
    [[made.id, undefined]],
  );
});

test("a bad address or token is refused at once", () => {
  for (const url of ["ftp://127.0.0.1:1", "http://127.0.0.1:1/mcp", "http://u:p@127.0.0.1:1", "127.0.0.1:99999", "", undefined]) {
    assert.throws(() => new Client(url, { token }), /address must be/);
  }
  for (const token of ["a\nb", "", undefined]) assert.throws(() => connect({ token }), /a token is/);
});

test("another kind of server is named as such", async (t) => {
  const other = createServer((_, response) => response.writeHead(404).end("<html>"));
  t.after(() => other.close());
  await once(other.listen(0, "127.0.0.1"), "listening");
  await assert.rejects(connect({}, `127.0.0.1:${other.address().port}`).session(), /answered HTTP 404, and not as Mitten does/);
});

for (const [way, attempt] of Object.entries(ways)) {
  test(`a lost connection does not run a ${way} twice`, async () => {
    const relay = await relayTo(server);
    for (const endsUnseen of [false, true]) {
      const session = await connect({ reconnect: 60 }, relay.url).session();
      const result = attempt(session, COUNTED);
      await eventually(() => exists(session.workspace, "count"));
      relay.refused = 0;
      relay.cut();
      if (endsUnseen) write(session.workspace, "go");
      await eventually(() => relay.refused);
      relay.up = true;
      await session.upload("go", "");
      assert.deepEqual([(await result).output.stdout, read(session.workspace, "count")], ["over\n", "x\n"]);
    }
  });
}

for (const [kind, open] of Object.entries({ shared: connect, private: local })) {
  test(`giving a call up stops it on a ${kind} server`, async () => {
    const session = await (await open()).session();
    const [marker, command] = sleeper();
    const stopped = () => eventually(() => !running(marker));
    for (const attempt of Object.values(ways)) {
      const controller = new AbortController();
      const ended = assert.rejects(attempt(session, command, { signal: controller.signal }), /enough/);
      await eventually(() => running(marker));
      controller.abort(new Error("enough"));
      await Promise.all([ended, stopped()]);
      await assert.rejects(attempt(session, "touch ran", { signal: controller.signal }), /enough/);
    }
    assert(!exists(session.workspace, "ran"));

    for await (const event of session.stream(SHELL, { command })) {
      assert.deepEqual([event.text, running(marker)], ["started\n", true]);
      break;
    }
    await stopped();

    const controller = new AbortController();
    const unread = session.stream(SHELL, { command }, { signal: controller.signal });
    await unread.next();
    controller.abort();
    await stopped();
    await assert.rejects(unread.next(), { name: "AbortError" });

    // The server has the deadline too, and its result may come first.
    await assert.rejects(async () => (await sh(session, command, { timeout: 0.2 })).unwrap(), { code: /^(deadline_exceeded|timeout)$/ });
    await stopped();
    assert((await sh(session, "true")).ok);
  });
}

test("a person is asked once across a reconnect", async () => {
  const relay = await relayTo(server);
  let asked = 0;
  const approve = () => (asked++, relay.cut(), (relay.up = true));
  const session = await connect({ token: server.approver }, relay.url).session({ approve });
  assert.deepEqual([(await sh(session, "factor 4")).ok, asked], [true, 1]);
});

test("an answer from elsewhere ends the wait for a callback", async () => {
  let question;
  const approve = (request) => new Promise(() => (question = request));
  const session = await connect({ token: server.approver }).session({ approve });
  const result = sh(session, "factor 4");
  await eventually(() => question);
  const headers = { authorization: `Bearer ${server.approver.trim()}`, "content-type": "application/json" };
  await fetch(`${server.url}/mitten.v1.MittenService/SettleApproval`, {
    method: "POST",
    headers,
    body: JSON.stringify({ id: question.id, approve: true }),
  });
  assert.deepEqual([(await result).ok, question.signal.aborted], [true, true]);
});

test("a program is not started again, and reconnecting gives up", async () => {
  const relay = await relayTo(server);
  const session = await connect({ reconnect: 0.2 }, relay.url).session();
  const ended = assert.rejects(session.exec(["sh", "-c", COUNTED]), { code: "unavailable" });
  await eventually(() => exists(session.workspace, "count") && read(session.workspace, "count"));
  relay.cut();
  await ended;
  assert.equal(relay.refused, 0);
  await assert.rejects(session.listTools(), { message: new RegExp(`^unavailable: ${relay.url}`) });
});

test("a crashed server does not run a call twice", async () => {
  const server = await new Server().start();
  const relay = await relayTo(server);
  const session = await connect({ token: server.approver, reconnect: 60 }, relay.url).session();
  const ended = assert.rejects(sh(session, COUNTED), /aborted: .*will not run it again/);
  await eventually(() => exists(session.workspace, "count") && read(session.workspace, "count"));
  relay.cut();
  await server.kill();
  await server.start();
  relay.up = true;
  await ended;
  assert.equal(`${await session.download("count")}`, "x\n");
});

test("TLS needs a trusted certificate, and a request waits for the rate quota", async () => {
  const at = folder();
  const [ca, key, config] = [
    join(at, "cert.pem"),
    join(at, "key.pem"),
    write(at, "config.yaml", "serve: {quotas: {requests_per_second: 5}}"),
  ];
  const make = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  await run("openssl", ...make.split(" "), "-out", ca, "-keyout", key);
  const { url, approver: token } = await new Server().start("--tls-cert", ca, "--tls-key", key, "--config", config);
  await assert.rejects(connect({ token, reconnect: 0 }, url).session(), /unavailable: .*certificate/);
  const session = await connect({ token, ca, reconnect: 0 }, new URL(url).host).session();
  for (let i = 0; i < 12; i++) assert((await session.call("process:list")).ok);
  for (const name of "ab") await session.upload(name, Buffer.alloc(5 << 20));
  assert.equal((await session.stat("b")).size, 5 << 20);
});
