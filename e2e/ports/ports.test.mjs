// Published ports, as a person opens them in a browser.

import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { after, before, it } from "node:test";

import { Server, launchBrowser } from "../console/rig.mjs";

const source = readFileSync(new URL("site.mjs", import.meta.url), "utf8");

let browser;

before(async () => {
  browser = await launchBrowser();
});

after(() => browser.close());

/** Starts a server, and returns a tab with its console, and how to open a user's site in another. */
async function setUp(t, settingsFor, module) {
  const server = new Server(mkdtempSync(`${tmpdir()}/ports-`));
  const context = await browser.newContext();
  context.setDefaultTimeout(60_000);
  t.after(async () => {
    await context.close();
    await server.stop();
    rmSync(server.root, { recursive: true });
  });
  const serve = settingsFor(await server.port());
  await server.start({ serve, shell: { unlisted: "allow" } });

  const consoleTab = await context.newPage();
  await consoleTab.goto(serve.url ?? server.url);
  await consoleTab.evaluate(() => localStorage.setItem("kept", "by the console"));

  async function open(user) {
    const token = await server.token(user, "agent");
    await server.call(token, "fs:write_file", { path: "site.mjs", content: source });
    const started = await server.call(token, "process:start", { command: "node site.mjs", env: { OWNER: user, MODULE: module }, publish: [3000] });
    const { id, ports } = JSON.parse(started.outputJson);
    assert.match((await server.call(token, "process:output", { id, wait_seconds: 60 })).text, /ready/);
    const page = await context.newPage();
    await page.goto(ports[3000]);
    await page.getByText(`hello from ${user}`).waitFor();
    return page;
  }
  return { consoleTab, open };
}

const read = (page, url) => page.evaluate((url) => fetch(url, { credentials: "include" }).then((reply) => reply.text(), () => "refused"), url);
const listen = (page, url) => page.evaluate((url) => new Promise((resolve) => {
  Object.assign(new WebSocket(url.replace("http", "ws")), { onmessage: ({ data }) => resolve(data), onerror: () => resolve("refused") });
}), url);
const stored = (page) => page.evaluate(async () => localStorage.getItem("kept")).catch(() => "refused");

for (const [name, settingsFor] of Object.entries({
  "by default": () => ({}),
  "under a domain": (port) => ({ url: `http://www.mitten.test:${port}`, ports_domain: "ports.mitten.test" }),
})) {
  it(`gives each port an origin of its own ${name}`, async (t) => {
    const { consoleTab, open } = await setUp(t, settingsFor, "/assets/x.js");
    const [ada, bob] = [await open("ada"), await open("bob")];

    assert.match(await read(ada, ada.url()), /<title>ada/);
    assert.equal(await listen(ada, ada.url()), "hello from ada");
    assert.equal(await read(bob, ada.url()), "refused");
    assert.equal(await listen(bob, ada.url()), "refused");
    assert.equal(await read(bob, consoleTab.url()), "refused");

    await ada.evaluate(() => localStorage.setItem("kept", "by ada"));
    assert.deepEqual(await Promise.all([consoleTab, ada, bob].map(stored)), ["by the console", "by ada", null]);
    assert.equal(await ada.evaluate(() => document.cookie), "");

    // The address bar holds no credential.
    const outsider = await browser.newPage();
    assert.equal((await outsider.goto(ada.url())).status(), 401);
    await outsider.close();
  });
}

it("keeps a page from the console's origin when the server has no domain for ports", async (t) => {
  const { consoleTab, open } = await setUp(t, (port) => ({ url: `http://www.mitten.test:${port}` }), "assets/x.js");
  const ada = await open("ada");
  assert.ok(ada.url().startsWith(`${consoleTab.url()}link/`));
  assert.equal(await ada.evaluate(() => window.origin), "null");
  assert.deepEqual(await Promise.all([consoleTab, ada].map(stored)), ["by the console", "refused"]);
  assert.equal(await read(ada, consoleTab.url()), "refused");
});
