// A coding agent for one folder, on Vercel's AI SDK.
//
//   node agent.mts FOLDER MODEL "Make the failing test pass."

import { generateText, stepCountIs } from "ai";
import { askInTerminal, Client } from "mitten-sdk";
import { tools } from "mitten-sdk/ai";

const [workspace, model, prompt] = process.argv.slice(2);
if (!workspace || !model || !prompt) throw new Error("usage: node agent.mts FOLDER MODEL TASK");

const client = await Client.local({ workspace });
try {
  const session = await client.session({ approve: askInTerminal });
  const { text } = await generateText({ model, prompt, tools: await tools(session), stopWhen: stepCountIs(40) });
  console.log(text);
} finally {
  await client.close();
}
