// Folders, servers, an unreliable network, and ways to wait.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client } from "../src/index.ts";

export const SHELL = "system:shell";
export const SOURCE = new URL("../src/index.ts", import.meta.url).href;
export const BINARY = process.env.MITTEN_TEST_BINARY;
assert(BINARY, "set MITTEN_TEST_BINARY to the absolute path of a built mitten");

// Outside /tmp, which a sandbox replaces with its own.
const root = fs.mkdtempSync("/var/tmp/mitten-ts");
delete process.env.MITTEN_CONFIG;
Object.assign(process.env, { XDG_STATE_HOME: join(root, "state"), XDG_CONFIG_HOME: join(root, "config"), MITTEN_BINARY: BINARY });

const cleanups = [];
after(async () => {
  await Promise.all(cleanups.map((cleanup) => cleanup()));
  await run("chmod", "-R", "u+rwX", root);
  fs.rmSync(root, { recursive: true });
});

export const run = async (program, ...args) => (await promisify(execFile)(program, args)).stdout;
export const folder = () => fs.mkdtempSync(join(root, "café au lait "));
export const read = (...path) => fs.readFileSync(join(...path), "utf8");
export const exists = (...path) => fs.existsSync(join(...path));
export const sh = (session, command, options) => session.call(SHELL, { command }, options);

export function write(folder, name, content = "") {
  fs.writeFileSync(join(folder, name), content);
  return join(folder, name);
}

export async function local({ config, ...options } = {}) {
  const client = await Client.local({
    workspace: folder(),
    config: config && write(folder(), "config.yaml", JSON.stringify(config)),
    ...options,
  });
  cleanups.push(() => client.close());
  return client;
}

/** Waits for what another process does. The limit only turns a hang into a failure. */
export async function eventually(holds) {
  for (const limit = Date.now() + 60_000; !(await holds()); await sleep(20)) assert(Date.now() < limit, `gave up waiting for ${holds}`);
}

/** Reports whether any process has marker in its command line. */
export function running(marker) {
  return fs.readdirSync("/proc").some((pid) => {
    try {
      return /^\d/.test(pid) && read("/proc", pid, "cmdline").includes(marker);
    } catch {
      return false;
    }
  });
}

/** Returns a marker, and a command that has it in its command line. */
export function sleeper() {
  const marker = randomUUID();
  return [marker, `echo started; sleep 100; echo ${marker}`];
}

export function chat(...calls) {
  const tool_calls = calls.map(([name, args], i) => ({
    id: `c${i}`,
    type: "function",
    function: { name, arguments: JSON.stringify(args) },
  }));
  return { choices: [{ message: { role: "assistant", content: null, tool_calls } }] };
}

/** mitten serve on a loopback port. */
export class Server {
  state = folder();

  constructor() {
    cleanups.push(() => this.kill());
  }

  token(role, user = "u") {
    return run(BINARY, "token", "create", "--state", this.state, "--user", user, "--role", role);
  }

  async start(...flags) {
    this.approver ??= await this.token("approver");
    this.process = spawn(BINARY, ["serve", "--state", this.state, "--listen", "127.0.0.1:0", ...flags], {
      stdio: ["ignore", "ignore", "pipe"],
    });
    this.ended = once(this.process, "exit");
    this.url = await new Promise((resolve, reject) => {
      createInterface(this.process.stderr).on("line", (line) => line.includes('"url"') && resolve(JSON.parse(line).url));
      this.ended.then(() => reject(new Error("the server did not start")));
    });
    return this;
  }

  async kill() {
    this.process.kill("SIGKILL");
    await this.ended;
  }
}

/** Passes connections on to a server's current port, until told to cut them. */
export async function relayTo(server) {
  const sockets = [];
  const relay = {
    up: true,
    refused: 0,
    cut() {
      relay.up = false;
      for (const socket of sockets.splice(0)) socket.destroy();
    },
  };
  const listener = net.createServer((near) => {
    if (!relay.up) return (relay.refused++, near.destroy());
    const far = net.connect(new URL(server.url).port, "127.0.0.1");
    sockets.push(near, far);
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.destroy()).pipe(near);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  cleanups.push(() => (relay.cut(), listener.close()));
  return Object.assign(relay, { url: `http://127.0.0.1:${listener.address().port}` });
}
