// The console as a person uses it. The tests share one server and one tab, and run in order.

import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, afterEach, before, describe, it } from "node:test";

import { actions } from "./page.mjs";
import { Server, launchBrowser, logIn, openConsole } from "./rig.mjs";

const config = { runtime_tools: true, shell: { unlisted: "ask" }, rules: [{ tool: "fs:write_file", action: "ask" }] };
const hostile = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>';
const noWait = { waitForApproval: false };

let server, browser, context, page, agent, approver;

const inFolder = (tool, args, more) => server.call(agent, tool, args, { session: "work", ...more });
const shell = (command, more) => inFolder("system:shell", { command }, more);
const ask = async (command) => (await shell(command, noWait)).error.approvalId;
const pending = async () => (await server.rpc(approver, "ListApprovals")).approvals.map(({ id }) => id);
const deny = (id) => server.rpc(approver, "SettleApproval", { id });

const { argument, armed, button, card, go, open, see } = actions(() => page);
const press = (key) => page.keyboard.press(key);

async function tabTo(target) {
  await target.waitFor();
  for (let i = 0; i < 40; i++) {
    if (await target.evaluate((element) => element === document.activeElement)) return;
    await press("Tab");
  }
  assert.fail(`Tab does not reach ${target}`);
}

describe("the console", { timeout: 600_000 }, () => {
  before(async () => {
    server = new Server(mkdtempSync("/var/tmp/mitten-console"));
    [browser] = await Promise.all([launchBrowser(), server.start(config)]);
    [agent, approver] = [await server.token("build-bot", "agent"), await server.token("build-bot", "approver")];
    await server.rpc(agent, "CreateSession", { name: "work", folder: server.folder });
    context = await browser.newContext({ viewport: { width: 1200, height: 900 } });
    page = await openConsole(context, server);
  });

  afterEach(() => assert.deepEqual(page.faults.splice(0), []));

  after(async () => {
    await Promise.all([browser?.close(), server.stop()]);
    rmSync(server.root, { recursive: true, force: true });
  });

  it("refuses a wrong token, and keeps a good one in the tab alone", async () => {
    for (const [token, why] of [["mitten_wrong", "the token is not known"], ["pässword", "that is not a token"]]) {
      await page.getByLabel("Token").fill(token);
      await press("Enter");
      await see(why, page);
    }
    await logIn(page, `\ufeff Bearer ${approver} `);
    await page.reload();
    await see("Nothing waits");
    assert.deepEqual(await context.storageState(), { cookies: [], origins: [] });
    assert.equal(page.url(), `${server.url}/`);
  });

  it("approves a waiting call with its diff, and sees it finish", async () => {
    const file = `${server.folder}/note.txt`;
    writeFileSync(file, "old\n");
    const result = inFolder("fs:write_file", { path: "note.txt", content: "new\n" });
    await card().waitFor();
    assert.deepEqual(await card().locator(".removed, .added").allTextContents(), ["-old\n", "+new\n"]);
    assert.equal(await page.title(), "(1) Approvals · Mitten");
    assert.equal(readFileSync(file, "utf8"), "old\n");
    await button("Approve once").click();
    assert.ok((await result).ok);
    await see("The call finished");
    assert.equal(readFileSync(file, "utf8"), "new\n");
  });

  it("approves for the session, and denies with a reason, by keyboard alone", async () => {
    const first = shell("factor 6");
    await tabTo(button("Next request"));
    await press("Enter");
    assert.match(await card().locator(".scope").textContent(), /factor/);
    await tabTo(armed("Approve for the session"));
    await press("Enter");
    assert.match((await first).text, /6: 2 3/);
    assert.match((await shell("factor 15", noWait)).text, /15: 3 5/);

    const second = shell("deploy production");
    await see("deploy production");
    await press("j");
    await armed("Deny").waitFor();
    await tabTo(page.getByLabel("Reason for a no"));
    await page.keyboard.type("just 2 days left");
    await press("Enter");
    assert.match((await second).error.message, /declined this call: just 2 days left/);
    await see("The call did not run");

    await press("2");
    await see("Every call by build-bot");
    await press("/");
    await page.keyboard.type("write");
    await see(/^1 call$/);
    await tabTo(page.locator(".call summary"));
    await press("Enter");
    await see("approved, by build-bot");
    await press("1");
    await see("Nothing waits");
  });

  it("never lets a click land on another request", async () => {
    const [first, second] = [await ask("deploy first"), await ask("deploy other")];
    await see("deploy other");
    await armed("Approve once").waitFor();
    const row = page.locator(".entry", { hasText: "deploy other" });
    const [aim, place] = [await button("Approve once").boundingBox(), await row.boundingBox()];
    await deny(first);
    const third = await ask("deploy third");
    await see("build-bot denied this");
    await see("deploy third");
    await page.mouse.click(aim.x + aim.width / 2, aim.y + aim.height / 2);
    assert.equal(await argument("command").textContent(), "deploy first");
    assert.deepEqual(await row.boundingBox(), place);

    // In one turn of the page's loop, so that no load on the machine can stretch the gap.
    await row.evaluate((element) => {
      element.click();
      document.querySelector(".request .primary").click();
    });
    await armed("Approve once").waitFor();
    assert.deepEqual((await pending()).sort(), [second, third].sort());
    await button("Approve once").click();
    await see("The agent gets this answer when it repeats the call");
    assert.deepEqual(await pending(), [third]);
    await deny(third);
  });

  it("shows hostile text as text, and in the order that it runs", async () => {
    const id = await ask(`deploy '${hostile}' 'a\u202eb\u200b\x1b[2K\r\u{e0041}\u00a0\\u202e' אב`);
    await open("<img");
    const command = argument("command");
    assert.equal(await command.textContent(), `deploy '${hostile}' 'a\\u202eb\\u200b\\x1b[2K\\r\\U000e0041\\u00a0\\u202e' אב`);
    assert.deepEqual(await command.locator(".escape").allTextContents(), ["\\u202e", "\\u200b\\x1b", "\\r\\U000e0041\\u00a0"]);
    const [alef, bet] = await command.locator(".line").evaluate((line) => {
      const text = [...line.childNodes].findLast((node) => node.data?.includes("א"));
      return ["א", "ב"].map((letter) => {
        const range = new Range();
        range.setStart(text, text.data.indexOf(letter));
        range.setEnd(text, text.data.indexOf(letter) + 1);
        return range.getBoundingClientRect().x;
      });
    });
    assert.ok(alef < bet);
    await deny(id);

    await server.call(agent, `${hostile}\u202e`, `{"${hostile.replaceAll('"', "")}\u202e": 1}`);
    await go("Timeline");
    await page.getByLabel("Tool", { exact: true }).fill("img");
    await see(/^1 call$/);
    await page.locator("summary", { hasText: "unknown tool" }).click();
    await page.locator(".call figure").waitFor();
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
    assert.doesNotMatch(await page.locator("main").textContent(), /[\u202e\u200b\x1b\r]/);
    assert.equal(await page.evaluate(() => window.ran), undefined);
  });

  it("filters the timeline for refusals, and pages through it", async () => {
    for (let i = 0; i < 51; i++) await inFolder("fs:read_file", { path: `${server.root}/config.yaml`, offset: i + 1 });
    await page.getByLabel("Tool", { exact: true }).fill("fs:*");
    await page.getByLabel("Outcome").selectOption("denied");
    await see(/^50 calls$/);
    await see("is outside the workspace");
    await button("Older").click();
    await see("1 call, page 2");
    await page.getByLabel("Tool", { exact: true }).fill("fs:[");
    await see("tool must be a name, or a glob");
  });

  it("takes no yes before all of a long request is shown", async () => {
    const command = `deploy start${"\n".repeat(2500)}deploy hidden`;
    await go("Approvals");
    const id = await ask(command);
    await open("deploy start");
    await armed("Deny").waitFor();
    await see("Not shown yet");
    await button("Approve once").click({ force: true });
    await see("Show all of it first");
    assert.deepEqual(await pending(), [id]);
    await button("Show more").click();
    assert.equal(await argument("command").textContent(), command);
    await button("Approve once").click();
    await see("You approved this");
  });

  it("reads JSON without rounding a number or dropping a key", async () => {
    const json = '{"n": 9007199254740993, "n": [1e400, {}, "\\u003c\\\\"], "": "a\\",}"}';
    const found = await page.evaluate(async (text) => (await import("/console/json.js")).members(text), json);
    assert.deepEqual(found.map(({ name, text }) => [name, text]), [["n", "9007199254740993"], ["n", '[1e400, {}, "<\\\\"]'], ["", 'a",}']]);
  });

  it("installs a tool through the three gates", async () => {
    await go("Install", "Install a tool");
    await page.getByLabel("Name", { exact: true }).fill("Word Count");
    await page.getByLabel("Description").fill("Count the words in a text.");
    await page.getByLabel("Language").selectOption("shell");
    await page.getByLabel("Parameters").fill('{"type": "object", "properties": {"n": {"maximum": 9007199254740993}}}');
    await page.getByLabel("Source").fill("if then");
    await button("Check and ask for approval").click();
    await see("Not installed");
    await see("syntax error");

    await page.getByLabel("Source").fill("\ufeffread -r line\r\nwc -w <<<'one two three'\r\n");
    await button("Check and ask for approval").click();
    await page.locator(".count", { hasText: "1" }).waitFor();
    await button("Withdraw and edit").click();
    await page.locator(".count").waitFor({ state: "hidden" });
    await button("Check and ask for approval").click();
    assert.equal(await argument("source").textContent(), "read -r line\nwc -w <<<'one two three'\n");
    assert.match(await argument("parameters").textContent(), /9007199254740993/);
    assert.match(await argument("Permissions").textContent(), /workspace: none; network: none/);
    assert.equal(await button("Approve for the session").count(), 0);
    await armed("Deny").waitFor();
    await button("Approve and install").click({ force: true });
    await see("Confirm first that this runs code");
    assert.equal((await inFolder("word_count", {})).error.code, "unknown_tool");

    await card().getByLabel("This runs code").check();
    await button("Approve and install").click();
    await see("Installed.");
    assert.equal((await inFolder("word_count", {})).outputJson, "3");
  });

  it("stops a process and closes a session", async () => {
    const { session } = await server.rpc(agent, "CreateSession", { name: "spare" });
    const spare = { session: "spare" };
    const started = await server.call(agent, "process:start", { command: `tail -f /dev/null # ${hostile}${"x".repeat(1000)}` }, spare);
    const running = async () => JSON.parse((await server.call(agent, "process:output", { id: JSON.parse(started.outputJson).id }, spare)).outputJson).running;
    await go("Sessions");
    await see(hostile);
    await see(/x…$/);
    await button("Stop").click();
    await button("Cancel").click();
    assert.equal(await running(), true);
    await button("Stop").click();
    await button("Stop process").click();
    await see(/^ended$/);
    assert.equal(await running(), false);

    assert.ok(existsSync(session.workspace));
    const spareCard = page.locator(".session", { hasText: "spare" });
    await spareCard.getByRole("button", { name: "Close session" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Close session" }).click();
    await spareCard.waitFor({ state: "detached" });
    assert.ok(!existsSync(session.workspace));
  });

  it("shows the review, and fits each page in a narrow window", async () => {
    await go("Review");
    await see("approval-bypassable");
    assert.match(await page.getByRole("row", { name: /fs:write_file/ }).textContent(), /workspace.*ask/);
    const id = await ask(`deploy ${"x".repeat(300)}`);
    await page.setViewportSize({ width: 360, height: 700 });
    for (const [name, text] of [["Approvals", "asks to run"], ["Timeline", "Period"], ["Sessions", "Created"], ["Review", "Findings"], ["Install", "Language"]]) {
      await go(name);
      await see(text);
      assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), name);
    }
    await page.setViewportSize({ width: 1200, height: 900 });
    await deny(id);
  });

  it("lets an agent's token neither answer nor review, and ends with the token", async () => {
    const token = await server.token("build-bot", "agent");
    const id = await ask("deploy watched");
    await button("Log out").click();
    await logIn(page, token);
    await go("Approvals");
    await see("An agent's token cannot answer");
    assert.equal(await card().getByRole("button").count(), 0);
    await go("Review");
    await see("Not for an agent's token");
    await deny(id);
    await server.run("token", "revoke", token);
    await see("the token was revoked", page);
    assert.equal(await page.evaluate(() => sessionStorage.getItem("mitten.token")), null);
  });

  it("connects again after a restart, and approves a call of a local mitten", async () => {
    await logIn(page, server.firstToken);
    await go("Approvals");
    const id = await ask("deploy stale");
    await card().waitFor();
    await server.stop();
    await see("Offline", page);
    await server.run("approvals", "deny", id);
    await server.start({ shell: config.shell });
    await see("denied this");

    const local = async () => JSON.parse(await server.run("call", "--json", "fs:delete", "path=note.txt"));
    assert.equal((await local()).error.code, "approval_required");
    await open("note.txt");
    await button("Approve once").click();
    await see("You approved this");
    assert.ok((await local()).ok);
    await see("The call finished");
    assert.ok(!existsSync(`${server.folder}/note.txt`));
  });

  it("holds no connection while its tab is hidden", async () => {
    // A headless browser hides no tab, so the page is only told that it is hidden.
    const hide = (value) => page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, value);
    // The first round ends the stream. The second cuts the pause short, and the look that follows must end too.
    for (let round = 0; round < 2; round++) {
      await Promise.all([page.waitForEvent("requestfailed", (request) => request.url().endsWith("WatchApprovals")), hide(true)]);
    }
    await hide(false);
    await ask("deploy later");
    await see("deploy later");
  });

  it("says when runtime_tools is off", async () => {
    await go("Install", "Install a tool");
    await see("runtime_tools is off");
    assert.ok(await button("Check and ask for approval").isDisabled());
  });

  it("cannot be made to take markup, or be framed by another site", async () => {
    await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>x</b>")), /TrustedHTML/);
    while (page.faults.length === 0) await page.waitForTimeout(10);
    // This also shows that the other tests would have noticed a breach.
    assert.deepEqual(page.faults.splice(0), ["require-trusted-types-for"]);

    const site = createServer((_, response) => response.setHeader("Content-Type", "text/html").end(`<iframe src="${server.url}/healthz"></iframe><iframe src="${server.url}/"></iframe>`));
    await once(site.listen(0, "127.0.0.1"), "listening");
    try {
      const other = await context.newPage();
      await other.goto(`http://127.0.0.1:${site.address().port}/`);
      const [control, framed] = other.mainFrame().childFrames();
      assert.equal(control.url(), `${server.url}/healthz`);
      assert.notEqual(framed.url(), `${server.url}/`);
    } finally {
      site.close().closeAllConnections();
    }
  });
});
