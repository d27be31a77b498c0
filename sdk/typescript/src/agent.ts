// A loop over a model: ask, dispatch, repeat.

import type { Session, ToolsOptions } from "./session.ts";
import type { Format, Result } from "./types.ts";
import { dumpReply, listOf } from "./wire.ts";

export interface AgentOptions extends Omit<ToolsOptions, "limit"> {
  /** The default is openai. */
  format?: Format | undefined;
  /** The default is 20. */
  maxTurns?: number | undefined;
}

/** A conversation so far. */
export interface AgentRun<Reply = unknown> {
  /** The whole history. It can start another run. */
  messages: any[];
  /** What the model said last. */
  text: string;
  turns: number;
  /** The model made no further call. False when the turn limit stopped it. */
  finished: boolean;
  results: Result[];
  /** The last response, as the model's client returned it. */
  reply: Reply | undefined;
}

/** Calls `model` and dispatches its reply, until it makes no call. `prompt` is the user's text, or a history, which is repaired first. */
export async function runAgent<Reply extends object | string>(
  session: Session,
  model: (messages: any[], tools: any[]) => Reply | PromiseLike<Reply>,
  prompt: string | Iterable<object>,
  { format = "openai", maxTurns = 20, only, vendorTools, signal }: AgentOptions = {},
): Promise<AgentRun<Reply>> {
  const patterns = listOf(only);
  const messages = await session.repairHistory(opening(format, prompt), format, { signal });
  const run: AgentRun<Reply> = { messages, text: "", turns: 0, finished: false, results: [], reply: undefined };
  for (; !run.finished && run.turns < maxTurns; run.turns++) {
    // Listed each turn, since a call can add a tool.
    run.reply = await model(run.messages, await session.tools(format, { only: patterns, vendorTools, signal }));
    const answers = await session.dispatch(run.reply, format, { signal });
    const reply = JSON.parse(dumpReply(run.reply));
    const said = messagesIn(format, reply);
    run.messages = [...run.messages, ...said, ...answers];
    run.results.push(...answers.results);
    run.text = said.map(textIn).join("");
    run.finished = answers.length === 0 && !["pause_turn", "compaction"].includes(reply.stop_reason);
  }
  return run;
}

function opening(format: Format, prompt: string | Iterable<object>): Iterable<object> {
  if (typeof prompt !== "string") return prompt;
  if (format === "interactions") return [{ type: "user_input", content: [{ type: "text", text: prompt }] }];
  return [format === "gemini" ? { role: "user", parts: [{ text: prompt }] } : { role: "user", content: prompt }];
}

/** Returns what the history keeps of a reply. No vendor takes an empty message. */
function messagesIn(format: Format, reply: any): object[] {
  if (format === "responses" || format === "interactions") return Array.isArray(reply) ? reply : (reply.output ?? reply.steps ?? [reply]);
  if (Array.isArray(reply)) throw new TypeError("the model must return a response or its message");
  if (format === "anthropic") return reply.content?.length ? [{ role: "assistant", content: reply.content }] : [];
  const first = (reply.choices ?? reply.candidates)?.[0] ?? reply;
  const message = (format === "openai" ? first.message : first.content) ?? first;
  return ["content", "tool_calls", "refusal", "parts"].some((key) => message[key]?.length) ? [message] : [];
}

function textIn(message: any): string {
  if (message.type === "reasoning" || message.type === "user_input") return "";
  const parts: string | { text?: string; refusal?: string; thought?: boolean }[] =
    message.content || message.parts || message.refusal || "";
  return typeof parts === "string" ? parts : parts.map((part) => (part.thought ? "" : (part.text ?? part.refusal ?? ""))).join("");
}
