// Signing in. TestSignIn in ../cluster starts the replicas and the provider, and runs this.

import assert from "node:assert/strict";
import { after, afterEach, before, describe, it } from "node:test";

import { launchBrowser, openConsole } from "./rig.mjs";

const url = process.env.CONSOLE_URL;

let browser, context;
const pages = [];

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const kept = (page) => page.evaluate(() => sessionStorage.getItem("mitten.token"));
const live = (page) => page.getByText("Live", { exact: true }).waitFor();

async function open(at = url) {
  pages.push(await openConsole(context, { url: at }));
  return pages.at(-1);
}

/** Presses Sign in, and returns the link on the provider's page that gives an answer. */
async function begin(page, answer) {
  await press(page, "Sign in");
  return page.getByRole("link", { name: answer });
}

async function refused(page, text) {
  await page.getByRole("alert").getByText(text).waitFor();
  assert.equal(await kept(page), null);
}

async function statusOf(token) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  return (await fetch(`${url}/mitten.v1.MittenService/GetIdentity`, { method: "POST", headers, body: "{}" })).status;
}

describe("signing in to the console", { timeout: 600_000 }, () => {
  before(async () => {
    browser = await launchBrowser();
    context = await browser.newContext();
  });

  afterEach(async () => {
    for (const page of pages.splice(0)) {
      // Its faults include each request to another origin, such as the provider's.
      assert.deepEqual(page.faults.filter((fault) => !fault.startsWith("http://127.0.0.1:")), []);
      await page.close();
    }
  });

  after(() => browser?.close());

  it("returns to the page that was asked for, and revokes the token on the way out", async () => {
    const page = await open(`${url}/#timeline`);
    await (await begin(page, "Ada")).click();
    await live(page);
    assert.equal(page.url(), `${url}/#timeline`);
    assert.match(await page.locator(".who .name").textContent(), /^ada@example\.com_\w{16} approver$/);
    assert.deepEqual(await context.cookies(), []);
    const token = await kept(page);

    await page.goto(`${url}/?state=stray&code=stray`);
    await live(page);
    assert.equal(await kept(page), token);

    assert.equal(await statusOf(token), 200);
    await press(page, "Log out");
    await page.getByRole("button", { name: "Sign in" }).waitFor();
    assert.equal(await statusOf(token), 401);
  });

  it("takes an answer only in the tab that asked", async () => {
    const [own, other] = [await open(), await open()];
    const answer = await (await begin(own, "Ada")).getAttribute("href");
    await other.goto(answer);
    await refused(other, "did not begin in this tab");
    await (await begin(other, "Ada")).waitFor();
    await other.goto(answer);
    await refused(other, "did not begin in this tab");
    await own.goto(answer);
    await live(own);
  });

  it("says why it lets nobody in", async () => {
    const page = await open();
    await (await begin(page, "Eve")).click();
    await refused(page, '"<b>eve</b>@example.com" may not sign in');
    await (await begin(page, "Cancel")).click();
    await refused(page, "the provider refused: access_denied");

    await page.goto(process.env.REPLICA_URL);
    await press(page, "Sign in");
    await refused(page, `open the console at ${url}/`);
  });
});
