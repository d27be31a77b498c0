// The approver sees the truth. The tests share one server and one tab, and run in order.

import assert from "node:assert/strict";
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { after, afterEach, before, describe, it } from "node:test";

import { actions } from "./page.mjs";
import { Server, launchBrowser, logIn, openConsole } from "./rig.mjs";

const config = { shell: { unlisted: "ask" }, rules: [{ tool: "fs:write_file", action: "ask" }] };
const noWait = { waitForApproval: false };

let server, browser, page, agent, user;
const { argument, armed, button, card, go, open, see } = actions(() => page);

const inFolder = (tool, args, more) => server.call(agent, tool, args, { session: "work", ...more });
const shell = (command, more) => inFolder("system:shell", { command }, more);
const ask = async (command) => (await shell(command, noWait)).error.approvalId;
const pending = async () => (await server.rpc(agent, "ListApprovals")).approvals.map(({ id }) => id);
const numbered = (n, line) => Array.from({ length: n }, (_, i) => `${line(i)}\n`).join("");
const labelled = (text, label) => page.locator(".entry", { hasText: text }).getByText(label, { exact: true }).waitFor();
const answers = () => card().locator("footer").textContent();

// With a short expiry in the config, a slow machine would miss the request.
function expire(id) {
  const program = "import sqlite3, sys, time\nwith sqlite3.connect(sys.argv[1], timeout=60) as db: db.execute('UPDATE approvals SET expires = ? WHERE id = ?', (int(time.time() * 1000) - 1, sys.argv[2]))";
  execFileSync("python3", ["-c", program, `${server.root}/state/state.db`, id]);
}

async function showAll() {
  await armed("Deny").waitFor();
  while (await button("Show more").count()) await button("Show more").first().click();
}

async function restart(next, signal) {
  await server.stop(signal);
  await server.start(next);
}

describe("what the console says", { timeout: 600_000 }, () => {
  before(async () => {
    server = new Server(mkdtempSync("/var/tmp/mitten console"));
    [browser] = await Promise.all([launchBrowser(), server.start(config)]);
    page = await openConsole(await browser.newContext({ viewport: { width: 1200, height: 900 } }), server);
    await logIn(page, server.firstToken);
    ({ user } = await server.rpc(server.firstToken, "GetIdentity"));
    agent = await server.token(user, "agent");
    await server.rpc(agent, "CreateSession", { name: "work", folder: server.folder });
  });

  afterEach(() => assert.deepEqual(page.faults.splice(0), []));

  after(async () => {
    await Promise.all([browser?.close(), server.stop()]);
    rmSync(server.root, { recursive: true, force: true });
  });

  it("tells a first start how to connect an agent, in words that work as they stand", async () => {
    await see(`This server is at ${server.url}/`);
    const [command, entry, python] = await page.locator(".connect:visible pre").allTextContents();
    mkdirSync(`${server.root}/bin`);
    symlinkSync(process.env.MITTEN_TEST_BINARY, `${server.root}/bin/mitten`);
    const env = { ...server.options.env, PATH: `${server.root}/bin` };
    const token = execFileSync("/bin/sh", ["-c", command], { env, encoding: "utf8", stdio: "pipe" }).trim();
    const identity = await server.rpc(token, "GetIdentity");
    assert.deepEqual([identity.user, identity.role, identity.tokenCommand], [user, "agent", ""]);

    const { url, headers } = JSON.parse(entry.replace("TOKEN", token)).mcpServers.mitten;
    const reply = await fetch(url, {
      method: "POST",
      headers: { ...headers, "Content-Type": "application/json", Accept: "application/json, text/event-stream", Connection: "close" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "system_shell", arguments: { command: "echo $((6 * 7))x" } } }),
    });
    assert.match(await reply.text(), /42x/);
    assert.ok(python.includes(`Client("${server.url}"`));
    for (const line of [command, entry]) assert.ok(server.log.includes(`  ${line}\n`), server.log);
  });

  it("shows sixty edits in a long file as diff -u does", async () => {
    const [old, fresh] = [false, true].map((edit) => numbered(3400, (i) => (edit && i % 56 === 40 ? `edited ${i}` : i % 4 ? `line ${i}` : "}")));
    writeFileSync(`${server.folder}/long.txt`, old);
    const { stdout } = spawnSync("diff", ["-u", `${server.folder}/long.txt`, "-"], { input: fresh, encoding: "utf8" });
    const result = inFolder("fs:write_file", { path: "long.txt", content: fresh });
    await showAll();
    const hunks = (diff) => diff.slice(diff.indexOf("@@")).trimEnd();
    assert.equal(hunks(await argument("What would change").textContent()), hunks(stdout));
    assert.deepEqual([await card().locator(".removed").count(), await card().locator(".added").count()], [60, 60]);
    await button("Approve once").click();
    assert.ok((await result).ok);
  });

  it("shows the deletion at the end of a large change before it takes a yes", async () => {
    writeFileSync(`${server.folder}/large.txt`, `${numbered(1500, (i) => `old ${i}`)}${numbered(9, (i) => `kept ${i}`)}the last line\n`);
    const content = numbered(1500, (i) => `new ${i}`) + numbered(9, (i) => `kept ${i}`);
    const result = inFolder("fs:write_file", { path: "large.txt", content });
    await open("large.txt");
    await armed("Deny").waitFor();
    await button("Approve once").click({ force: true });
    await see("Show all of it first");
    assert.equal((await pending()).length, 1);
    await showAll();
    assert.equal(await card().locator(".removed").last().textContent(), "-the last line\n");
    assert.equal(await card().locator(".removed").count(), 1501);
    await button("Approve once").click();
    assert.ok((await result).ok);
    assert.equal(readFileSync(`${server.folder}/large.txt`, "utf8"), content);
  });

  it("lists every path of a deletion", async () => {
    const names = Array.from({ length: 301 }, (_, i) => `file-${i}.txt`);
    mkdirSync(`${server.folder}/heap`);
    for (const name of names) writeFileSync(`${server.folder}/heap/${name}`, "");
    const result = inFolder("fs:delete", { path: "heap", recursive: true });
    await open("heap");
    await showAll();
    const shown = await argument("What would change").textContent();
    assert.deepEqual(names.filter((name) => !shown.includes(name)), []);
    await button("Approve once").click();
    assert.ok((await result).ok);
    assert.ok(!existsSync(`${server.folder}/heap`));
  });

  it("lets a yes for the session hold at once, and settle those that wait", async () => {
    await ask("factor 6");
    const waiting = shell("factor 10");
    await open("factor 10");
    await see("The call waits for this answer");
    await open("factor 6");
    await see("The call has returned already");
    await armed("Approve for the session").click();
    await see("You approved this for the session");
    await see("The call has not run");
    assert.match((await waiting).text, /10: 2 5/);
    assert.match((await shell("factor 15", noWait)).text, /15: 3 5/);
    assert.deepEqual(await pending(), []);

    await labelled("factor 10", "approved");
    await page.locator(".entry", { hasText: "factor 10" }).click();
    await see(`${user} approved this for the session`);
    await see("The call finished");
  });

  it("says that a request's call has since run", async () => {
    const local = async (...flags) => JSON.parse(await server.run("call", "--json", ...flags, "fs:delete", "path=since.txt"));
    writeFileSync(`${server.folder}/since.txt`, "");
    assert.equal((await local()).error.code, "approval_required");
    await open("since.txt");
    assert.ok((await local("--yes")).ok);
    await see("The call has since been made again");
    await see("The call finished");
    await labelled("since.txt", "superseded");
    assert.equal(await button("Deny").count(), 0);
  });

  it("names whoever answered elsewhere, and says when the call took the answer", async () => {
    const id = await ask("deploy elsewhere");
    await open("deploy elsewhere");
    await server.rpc(await server.token("grace", "admin"), "SettleApproval", { id, reason: "not today" });
    await see("grace denied this");
    await see("The agent gets this answer when it repeats the call");
    await labelled("deploy elsewhere", "denied");
    assert.equal((await shell("deploy elsewhere", noWait)).error.code, "denied");
    await see(/The call did not run: .*not today/);
  });

  it("does not call an answer that came too late an approval", async () => {
    const id = await ask("deploy late");
    await open("deploy late");
    await page.route("**/SettleApproval", (route) => {
      expire(id);
      return route.continue();
    }, { times: 1 });
    await armed("Approve once").click();
    await see("Your answer was not taken");
    await see("This has expired");
    await labelled("deploy late", "expired");
    assert.doesNotMatch(await answers(), /approved/);
  });

  it("gives a yes its full time, and says when it ran out unused", async () => {
    const id = await ask("deploy unused");
    await open("deploy unused");
    const asked = await card().locator(".facts time").getAttribute("datetime");
    await armed("Approve once").click();
    await see("You approved this.");
    assert.ok(new Date(await card().locator(".sequel time").getAttribute("datetime")) > new Date(asked));
    expire(id);
    await see("You approved this, but no call took that answer in time");
    await labelled("deploy unused", "expired");
    assert.equal((await shell("deploy unused", noWait)).error.code, "approval_required");
    await server.rpc(server.firstToken, "SettleApproval", { id: (await pending())[0] });
  });

  it("does not say that an answer was refused when only the reply was lost", async () => {
    await ask("deploy unheard");
    await open("deploy unheard");
    await page.route("**/SettleApproval", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await armed("Approve once").click();
    await see("Your answer may not have arrived");
    await see(`${user} approved this.`);
  });

  it("says that a request left by a crash does not wait", async () => {
    const lost = assert.rejects(shell("deploy crashed"));
    await open("deploy crashed");
    await labelled("deploy crashed", "waiting");
    await server.stop("SIGKILL");
    await lost;
    await labelled("deploy crashed", "not known");
    await see("this page cannot tell what waits");
    assert.equal(await page.title(), "Approvals · Mitten");
    await server.start(config);
    await see("This was withdrawn");
    await labelled("deploy crashed", "withdrawn");
    assert.deepEqual(await pending(), []);
  });

  it("says what each session would lose by being closed", async () => {
    const inSpare = (tool, args, more) => server.call(agent, tool, args, { session: "spare", ...more });
    const { session } = await server.rpc(agent, "CreateSession", { name: "spare" });
    await inSpare("system:shell", { command: "mkdir src; echo 1234 > src/a.c; echo 12 > '<b>notes'; head -c 2048 /dev/zero > ~/kept" });
    await inSpare("process:start", { command: "tail -f /dev/null" });
    const { error } = await inSpare("system:shell", { command: "factor 6" }, noWait);
    await server.rpc(server.firstToken, "SettleApproval", { id: error.approvalId, approve: true, forSession: true });
    const waiting = inSpare("system:shell", { command: "deploy doomed" });
    await open("deploy doomed");

    await go("Sessions");
    const dialog = page.getByRole("dialog");
    async function losses(name) {
      await page.locator(".session", { has: page.getByRole("heading", { name }) }).getByRole("button", { name: "Close session" }).click();
      await dialog.waitFor();
      const [terms, values] = await Promise.all(["dt", "dd"].map((tag) => dialog.locator(tag).allTextContents()));
      return Object.fromEntries(terms.map((term, i) => [term, values[i]]));
    }

    const none = await losses("/ work");
    assert.match(none.Workspace, /host folder, and its files stay/);
    assert.deepEqual([none.Calls, none.Processes, none.Approvals], ["None is under way.", "None runs.", "None is lost."]);
    await button("Cancel").click();

    const much = await losses("/ spare");
    assert.match(much.Workspace, /^2 files \(8 bytes\) will be deleted\.It includes <b>notes, src\//);
    assert.deepEqual([none.History, much.History], ["It stays with the folder.", "It will be deleted, with all that the calls replaced or deleted."]);
    assert.match(much["Home folder"], /^1 file \(2\.0 KiB\) will be deleted/);
    assert.match(much.Calls, /^1 call under way/);
    assert.match(much.Processes, /^1 running process /);
    assert.match(much.Approvals, /^1 waiting request will be withdrawn\.The yes for the session ends: .*factor/);
    await dialog.getByRole("button", { name: "Close session" }).click();
    assert.ok(!(await waiting).ok);
    await page.locator(".session", { hasText: "spare" }).waitFor({ state: "detached" });
    assert.ok(!existsSync(session.workspace));
  });

  it("opens its owner's published port at another origin, where a WebSocket passes", async () => {
    const content = readFileSync(new URL("../ports/site.mjs", import.meta.url), "utf8");
    for (const [owner, token] of [[user, agent], ["guest", await server.token("guest", "agent")]]) {
      await server.call(token, "system:shell", { command: "cat > site.mjs", stdin: content });
      const started = await server.call(token, "process:start", { command: "node site.mjs", env: { OWNER: owner, MODULE: "/assets/x.js" }, publish: [3000] });
      assert.match((await server.call(token, "process:output", { id: JSON.parse(started.outputJson).id, wait_seconds: 60 })).text, /ready/);
    }
    // The guest's port is listed, but not as a link.
    await see(`${server.url}/ports/`);
    assert.equal(await page.locator(".process a").count(), 1);

    const [site] = await Promise.all([page.context().waitForEvent("page"), page.locator(".process a").click()]);
    await site.getByText(`hello from ${user}`).waitFor();
    assert.match(new URL(site.url()).hostname, /^port-\w+\.localhost$/);
    const inherited = () => [sessionStorage.length, window.opener, document.referrer];
    assert.deepEqual(await site.evaluate(inherited), [0, null, ""]);
    assert.ok((await page.evaluate(inherited))[0] > 0);
    await site.close();
  });

  it("finds a command that exited with an error, an argument, a call and a session", async () => {
    await server.rpc(agent, "CreateSession", { name: "lookup" });
    const run = (command) => server.call(agent, "system:shell", { command }, { session: "lookup" });
    const [good] = [await run("echo Fine"), await run("ls no-such-file")];
    const rows = async (...gists) => {
      const shown = (want) => JSON.stringify([...document.querySelectorAll(".call .gist")].map((gist) => gist.textContent)) === want;
      await page.waitForFunction(shown, JSON.stringify(gists), { polling: 50 });
    };
    const filter = (name) => page.getByRole("search").getByLabel(name);

    await go("Timeline");
    await filter("Session").fill("lookup");
    await rows("ls no-such-file", "echo Fine");
    await filter("Tool").first().fill("shell");
    await filter("Outcome").selectOption({ label: "failed" });
    await rows("ls no-such-file");
    await see("exit 2");
    await filter("Outcome").selectOption({ label: "ok" });
    await rows("echo Fine");
    await filter("Session").fill("");
    await filter("Outcome").selectOption({ label: "non-zero exit" });
    await rows("ls no-such-file");

    await filter("Outcome").selectOption({ label: "any" });
    await filter("Search").fill(good.id);
    await rows("echo Fine");
    await filter("Search").fill("NO-SUCH");
    await rows("ls no-such-file");
    await page.locator(".call summary").click();
    await button("Show its calls").click();
    await rows("ls no-such-file", "echo Fine");
    await filter("Search").fill("é".repeat(129));
    await see("search has at most 256 bytes");
  });

  it("gives the new config's answer on Review and Install after a restart", async () => {
    const row = (text) => page.getByRole("row", { name: /fs:write_file/ }).getByText(text, { exact: true }).waitFor();
    const submit = button("Check and ask for approval");
    await go("Review");
    await row("ask");
    await go("Install", "Install a tool");
    await see("This server installs no tools");

    // Each page is once in view during the restart, and once not.
    await restart({ runtime_tools: true });
    await submit.and(page.locator(":enabled")).waitFor();
    await go("Review");
    await row("allow");

    await restart(config);
    await row("ask");
    await go("Install", "Install a tool");
    await see("This server installs no tools");
    assert.ok(await submit.isDisabled());
  });
});
