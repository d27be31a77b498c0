import assert from "node:assert/strict";
import { test } from "node:test";
import { generateText, simulateReadableStream, stepCountIs, streamText } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { tools } from "../src/ai.ts";
import { eventually, exists, local, read, running, sleeper, write } from "./support.js";

const PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGMQ/M8JAAI+ARr4/PgRAAAAAElFTkSuQmCC";
const session = await (await local()).session({ approve: ({ arguments: { path } }) => path === "old" });
const { workspace } = session;

/** A model that makes each list of calls in turn, and then none. */
function scripted(...turns) {
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  const reply = () => {
    const content = (turns.shift() ?? []).map(([toolName, input]) => ({
      type: "tool-call",
      toolCallId: crypto.randomUUID(),
      toolName,
      input: JSON.stringify(input),
    }));
    return { content, finishReason: { unified: content.length ? "tool-calls" : "stop" }, usage, warnings: [] };
  };
  const doStream = async () => {
    const { content, finishReason } = reply();
    return { stream: simulateReadableStream({ chunks: [...content, { type: "finish", finishReason, usage }] }) };
  };
  return new MockLanguageModelV4({ doGenerate: async () => reply(), doStream });
}

const shown = (calls) => calls.at(-1).prompt.flatMap(({ role, content }) => (role === "tool" ? content.map(({ output }) => output) : []));

test("generateText works through the tools, and the model sees text, images and failures", async () => {
  write(workspace, "dot.png", Buffer.from(PNG, "base64"));
  write(workspace, "../canary", "outside");
  const model = scripted(
    [["fs_write_file", { path: "a.txt", content: "a warm hand" }]],
    [
      ["system_shell", { command: "cat a.txt" }],
      ["fs_read_file", { path: "dot.png" }],
      ["fs_read_file", { path: "../canary" }],
      ["fs_read_file", { pth: 1 }],
    ],
  );
  const only = ["fs:*_file", "system:shell"];
  const { steps } = await generateText({ model, prompt: "go", tools: await tools(session, { only }), stopWhen: stepCountIs(5) });
  assert.deepEqual([steps.length, read(workspace, "a.txt")], [3, "a warm hand"]);
  const offered = model.doGenerateCalls[0].tools.map(({ name, description, inputSchema }) => ({
    name,
    description,
    input_schema: inputSchema,
  }));
  assert.deepEqual(offered, await session.tools("anthropic", { only }));

  const [, text, image, denied, invalid] = shown(model.doGenerateCalls);
  assert.deepEqual(text, { type: "text", value: "a warm hand" });
  assert.deepEqual([image.value[1].mediaType, image.value[1].data], ["image/png", { type: "data", data: PNG }]);
  assert.deepEqual([denied.type, invalid.type], ["error-text", "error-text"]);
  assert.match(`${denied.value} ${invalid.value}`, /denied.*invalid_arguments/s);
  assert.equal(steps[1].toolResults[0].output.output.exit_code, 0);
});

test("streamText asks the session's approver", async () => {
  const names = ["old", "kept"];
  for (const name of names) write(workspace, name);
  const model = scripted(names.map((path) => ["fs_delete", { path }]));
  await streamText({ model, prompt: "go", tools: await tools(session), stopWhen: stepCountIs(5) }).consumeStream();
  assert.deepEqual(
    names.map((name) => exists(workspace, name)),
    [false, true],
  );
  assert.equal(shown(model.doStreamCalls).filter(({ value }) => /declined/.test(value)).length, 1);
});

test("the AI SDK's abortSignal stops a command", async () => {
  const [[marker, command], controller] = [sleeper(), new AbortController()];
  const run = generateText({
    model: scripted([["system_shell", { command }]]),
    prompt: "go",
    tools: await tools(session),
    abortSignal: controller.signal,
  });
  await eventually(() => running(marker));
  controller.abort();
  await Promise.allSettled([run]);
  await eventually(() => !running(marker));
});
