// Installs the package outside the checkout, in each way that the docs give.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { BINARY, folder, read, run, write } from "./support.js";

const { MITTEN_TEST_REPOSITORY: repository, MITTEN_TEST_SYSTEM_NODE: systemNode } = process.env;
const modules = fs.realpathSync(new URL("../node_modules", import.meta.url));
const runIn = async (cwd, env, program, ...args) =>
  (await promisify(execFile)(program, args, { cwd, env }).catch((error) => assert.fail(error.stdout + error))).stdout;
// The program is found on PATH.
const plain = { HOME: folder(), PATH: `${dirname(BINARY)}:/usr/bin:/bin` };

const JOB = `
  import { Client } from "mitten-sdk";
  const session = await (await Client.local({ workspace: process.argv[2] })).session();
  console.log((await session.call("system:shell", { command: "cat inside ../canary" })).output.stdout);`;

async function install(source) {
  const [project, workspace] = [folder(), folder()];
  write(project, "package.json", "{}");
  await runIn(project, process.env, "npm", "install", "--no-audit", "--no-fund", source);
  assert.deepEqual(fs.readdirSync(join(project, "node_modules")), [".package-lock.json", "mitten-sdk"]);
  write(workspace, "inside", "a warm hand");
  write(workspace, "../canary", "outside");
  assert.equal(await runIn(project, plain, systemNode, write(project, "job.mjs", JOB), workspace), "a warm hand\n");
  for (const name of ["ai", "@types"]) fs.symlinkSync(join(modules, name), join(project, "node_modules", name));
  return project;
}

const MODEL = `
  import { MockLanguageModelV4, MockProviderV4 } from "ai/test";
  const replies = [{ type: "tool-call", toolCallId: "c", toolName: "system_shell", input: '{"command": "echo done > proof"}' }, { type: "text", text: "It is done." }];
  const doGenerate = async () => ({ content: [replies.shift()], finishReason: { unified: replies.length ? "tool-calls" : "stop" }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] });
  globalThis.AI_SDK_DEFAULT_PROVIDER = new MockProviderV4({ languageModels: { scripted: new MockLanguageModelV4({ doGenerate }) } });`;

const TYPED = `
  import { Client } from "mitten-sdk";
  await using client = await Client.local();
  await using session = await client.session();
  const result = await session.call<{ exit_code: number }>("system:shell");
  const said: number | string = result.ok ? result.output.exit_code : result.error.message;
  // @ts-expect-error
  await session.exec("ls");`;

async function checkExample(project) {
  const workspace = folder();
  fs.copyFileSync(join(repository, "examples/ai-sdk/agent.mts"), join(project, "agent.mts"));
  const flags = "--noEmit --strict --skipLibCheck --module nodenext --target esnext --types node".split(" ");
  await runIn(project, process.env, join(modules, ".bin/tsc"), ...flags, "agent.mts", write(project, "typed.mts", TYPED));
  write(project, "model.mjs", MODEL);
  assert.equal(
    await runIn(project, plain, process.execPath, "--import", "./model.mjs", "agent.mts", workspace, "scripted", "go"),
    "It is done.\n",
  );
  assert.equal(read(workspace, "proof"), "done\n");
}

test("installed from npm pack, it runs a confined call and the example", async () => {
  const file = await run(join(repository, "scripts/npm-package"), folder());
  await checkExample(await install(file.trim()));
});

test("installed from a git URL, it runs a confined call and the example", async () => {
  const clone = join(dirname(folder()), "clone");
  await run("git", "clone", "--quiet", "--depth", "1", `file://${repository}`, clone);
  await checkExample(await install(`git+file://${clone}`));
});

test("the root's package.json stands for the SDK's", () => {
  const [root, own] = [".", "sdk/typescript"].map((at) =>
    JSON.parse(read(repository, at, "package.json").replaceAll("./sdk/typescript/", "./")),
  );
  for (const key of [
    "name",
    "version",
    "description",
    "license",
    "engines",
    "exports",
    "dependencies",
    "peerDependencies",
    "peerDependenciesMeta",
  ]) {
    assert.deepEqual(root[key], own[key], key);
  }
  assert(own.scripts.prepare.includes(` typescript@${own.devDependencies.typescript} `));
});
