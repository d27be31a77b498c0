// A real mitten serve, and a real Chromium to look at it.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";

const { chromium } = createRequire(import.meta.url)(process.env.MITTEN_TEST_PLAYWRIGHT);
const binary = process.env.MITTEN_TEST_BINARY;

// It only turns a hang into a failure.
const patience = 60_000;

export function launchBrowser() {
  return chromium.launch({
    executablePath: process.env.MITTEN_TEST_CHROMIUM,
    args: [
      "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
      // The browser resolves names beneath localhost by itself.
      "--no-proxy-server", "--host-resolver-rules=MAP *.mitten.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
    ],
  });
}

/**
 * Returns a socket on a loopback port where nothing listens. While it is open the kernel gives that
 * port to nobody else, and a server can still listen there.
 */
async function reservePort() {
  const listener = createServer();
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const client = connect(listener.address().port, "127.0.0.1").unref();
  const [[accepted]] = await Promise.all([once(listener, "connection"), once(client, "connect")]);
  listener.close();
  return accepted.unref();
}

/** A server with its config, state and one host folder, all under root. */
export class Server {
  constructor(root) {
    this.root = root;
    this.folder = `${root}/project`;
    this.flags = ["--config", `${root}/config.yaml`, "--state", `${root}/state`, "--workspace", this.folder];
    this.options = { env: { PATH: process.env.PATH, HOME: `${root}/home`, LANG: "C.UTF-8" }, cwd: root };
    for (const name of ["project", "home"]) mkdirSync(`${root}/${name}`, { recursive: true });
  }

  /** The port on which it always listens. */
  async port() {
    this.reserved ??= await reservePort();
    return this.reserved.localPort;
  }

  async start(config) {
    writeFileSync(`${this.root}/config.yaml`, JSON.stringify(config));
    const listen = `127.0.0.1:${await this.port()}`;
    this.process = spawn(binary, ["serve", "--listen", listen, ...this.flags], { ...this.options, stdio: ["ignore", "ignore", "pipe"] });
    this.exited = once(this.process, "exit");
    this.log = "";
    await new Promise((resolve, reject) => {
      this.exited.then(() => reject(new Error(`mitten serve has ended:\n${this.log}`)));
      createInterface(this.process.stderr).on("line", (line) => {
        this.log += `${line}\n`;
        this.url = line.match(/"url":"(.*?)"/)?.[1] ?? this.url;
        this.firstToken ??= line.match(/^ +(mitten_\w+)$/)?.[1];
        if (this.log.includes('"url"') && this.firstToken) resolve();
      });
    });
  }

  async stop(signal) {
    this.process.kill(signal);
    await this.exited;
  }

  /** Runs another mitten command on the same state folder, and returns its stdout whatever its exit code. */
  run(...words) {
    return new Promise((resolve, reject) => {
      execFile(binary, [...words, ...this.flags], this.options, (error, stdout) => (error && !stdout ? reject(error) : resolve(stdout.trim())));
    });
  }

  token(user, role) {
    return this.run("token", "create", "--user", user, "--role", role);
  }

  async rpc(token, method, request = {}) {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json", Connection: "close" };
    const response = await fetch(`${this.url}/mitten.v1.MittenService/${method}`, { method: "POST", headers, body: JSON.stringify(request) });
    if (!response.ok) throw new Error(`${method}: ${await response.text()}`);
    return response.json();
  }

  /** Calls a tool, with arguments as an object or as JSON, and waits for any approval. */
  async call(token, tool, args, more = {}) {
    const argumentsJson = typeof args === "string" ? args : JSON.stringify(args);
    return (await this.rpc(token, "CallTool", { tool, argumentsJson, waitForApproval: true, ...more })).result;
  }
}

/** Opens the console in a new tab. page.faults collects script errors, breaches of the content policy, and requests to other places. */
export async function openConsole(context, server) {
  const page = await context.newPage();
  page.setDefaultTimeout(patience);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on("request", (request) => request.url().startsWith(`${server.url}/`) || page.faults.push(request.url()));
  await page.exposeFunction("reportBreach", (directive) => page.faults.push(directive));
  await page.addInitScript(() => addEventListener("securitypolicyviolation", (event) => reportBreach(event.effectiveDirective)));
  await page.goto(server.url);
  return page;
}

export async function logIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByText("Live", { exact: true }).waitFor();
}
