import { closeSync, constants, openSync, readSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { isatty } from "node:tty";
import type { Answer, ApprovalRequest } from "./approval.ts";

let queue: Promise<unknown> = Promise.resolve();

/** An approver that asks at the terminal, one question at a time. Without a terminal it says no. */
export function askInTerminal(request: ApprovalRequest): Promise<Answer> {
  const answer = queue.then(() => ask(request));
  queue = answer.catch(() => {});
  return answer;
}

async function ask({ text, scope, signal }: ApprovalRequest): Promise<Answer> {
  if (process.platform === "win32" || !isatty(0) || !isatty(2)) return unanswered("there is no terminal to ask on");
  signal.throwIfAborted();
  const shown = scope.replace(/\p{C}|[^\S ]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
  const session = scope && `s for the session (${shown}), `;
  const line = await prompt(`${text}Approve it? Type y for once, ${session}or n and any reason [y/N]: `, signal);
  if (line === undefined) return unanswered("the question got no answer");
  if (/^y(es)?$/i.test(line)) return { approve: true };
  if (/^s(ession)?$/i.test(line) && scope) return { approve: true, forSession: true };
  return { approve: false, reason: line.replace(/^no?($|[\s,:;.]+)/i, "") };
}

function unanswered(reason: string): Answer {
  return { approve: false, unanswered: true, reason };
}

/** Reads by a descriptor of its own, since process.stdin may hold what was typed before the question. */
async function prompt(question: string, signal: AbortSignal): Promise<string | undefined> {
  const terminal = openSync("/dev/tty", constants.O_RDONLY | constants.O_NONBLOCK);
  const { stdin } = process;
  const [wasRaw, wasFlowing] = [stdin.isRaw, stdin.readableFlowing];
  stdin.pause();
  try {
    discardInput(terminal);
    process.stderr.write(question);
    let line;
    while (!signal.aborted && (line = read(terminal)) === undefined) await sleep(50);
    if (line?.endsWith("\n")) return line.trim();
    discardInput(terminal); // half an answer must not reach the shell as a command
    process.stderr.write("\n");
    return undefined;
  } finally {
    closeSync(terminal);
    stdin.setRawMode(wasRaw);
    if (wasFlowing) stdin.resume();
  }
}

/** Node has no tcflush, but in raw mode even half a line can be read. */
function discardInput(terminal: number): void {
  process.stdin.setRawMode(true);
  while (read(terminal));
  process.stdin.setRawMode(false);
}

function read(terminal: number): string | undefined {
  const buffer = Buffer.alloc(4096);
  try {
    return buffer.toString("utf8", 0, readSync(terminal, buffer));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "EAGAIN") return undefined;
    throw error;
  }
}
