// A call's diff, and its Undo button. The tests share one server and one tab, and run in order.

import assert from "node:assert/strict";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { after, afterEach, before, describe, it } from "node:test";

import { actions } from "./page.mjs";
import { Server, launchBrowser, logIn, openConsole } from "./rig.mjs";

const config = { shell: { unlisted: "allow" } };

let server, browser, page, agent, workspace;
const { go, see } = actions(() => page);

const shell = (command, stdin) => server.call(agent, "system:shell", { command, stdin });
const read = (name) => readFileSync(`${workspace}/${name}`, "utf8");
const button = (row, name) => row.getByRole("button", { name, exact: true });

/** Opens the newest row that holds a text. The list stands still until the others are closed. */
async function openRow(text) {
  while (await page.locator(".call[open]").count()) await page.locator(".call[open] > summary").first().click();
  const row = page.locator(".call", { has: page.locator("summary", { hasText: text }) }).first();
  await row.locator("summary").click();
  return row;
}

describe("history in the console", { timeout: 600_000 }, () => {
  before(async () => {
    server = new Server(mkdtempSync("/var/tmp/mitten console"));
    [browser] = await Promise.all([launchBrowser(), server.start(config)]);
    page = await openConsole(await browser.newContext({ viewport: { width: 1200, height: 900 } }), server);
    await logIn(page, server.firstToken);
    agent = await server.token("bot", "agent");
    ({ workspace } = (await server.rpc(agent, "GetSession")).session);
    await shell("printf 'one\\n-- two\\n' > notes; echo old > gone");
    await go("Timeline");
  });

  afterEach(() => assert.deepEqual(page.faults.splice(0), []));

  after(async () => {
    await Promise.all([browser?.close(), server.stop()]);
    rmSync(server.root, { recursive: true, force: true });
  });

  it("shows a call's diff as text, undoes it, and redoes it", async () => {
    const markup = "<img src=x onerror=alert(1)>";
    await shell("cat > notes; rm gone; echo new > '<b>new'", `one\n${markup}\u202e\n`);
    const row = await openRow("cat > notes");
    await see("Changed 3 files", row);
    assert.deepEqual(await row.locator(".changes li").allTextContents(), ["created <b>new", "deleted gone", "modified notes"]);
    assert.deepEqual(await row.locator(".line.added").allTextContents(), ["+new\n", `+${markup}\\u202e\n`]);
    assert.deepEqual(await row.locator(".line.removed").allTextContents(), ["-old\n", "--- two\n"]);
    assert.equal(await row.locator(".changes :is(img, li b, pre b)").count(), 0);

    await button(row, "Undo").dblclick();
    await see("undone", row);
    assert.deepEqual([read("notes"), read("gone"), existsSync(`${workspace}/<b>new`)], ["one\n-- two\n", "old\n", false]);
    await button(row, "Redo").click();
    await button(row, "Undo").waitFor();
    assert.deepEqual([read("<b>new"), existsSync(`${workspace}/gone`)], ["new\n", false]);
  });

  it("says what conflicts, and changes nothing", async () => {
    writeFileSync(`${workspace}/notes`, "mine\n");
    const row = await openRow("cat > notes");
    await button(row, "Undo").click();
    await see("conflict: changed since, so nothing was undone: notes", row);
    assert.deepEqual([read("notes"), read("<b>new")], ["mine\n", "new\n"]);
    if (process.env.MITTEN_TEST_SCREENSHOT) await page.screenshot({ path: process.env.MITTEN_TEST_SCREENSHOT, fullPage: true });
  });

  it("offers nothing for a call that changed no file", async () => {
    await shell("echo quiet");
    const [row] = await Promise.all([openRow("echo quiet"), page.waitForResponse(/ListHistory$/)]);
    await see("Decision", row);
    assert.ok(await row.locator(".changes").isHidden());
  });

  it("undoes after a restart, says who did, and undoes that undo from its own row", async () => {
    const { id } = await shell("echo late > late");
    await server.stop("SIGKILL");
    await server.start(config);
    const row = await openRow("echo late");
    await button(row, "Undo").click();
    await see("undone", row);
    assert.ok(!existsSync(`${workspace}/late`));

    const undo = await openRow(id);
    await see(`approved, by ${(await server.rpc(server.firstToken, "GetIdentity")).user}`, undo);
    await row.locator("summary").click();
    await see("undone", row);
    await button(undo, "Undo").click();
    await button(row, "Undo").waitFor();
    assert.equal(read("late"), "late\n");
  });
});
