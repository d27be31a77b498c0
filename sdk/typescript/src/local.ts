// A private server, which lasts while this process holds its standard input open.

import { spawn } from "node:child_process";
import type { Socket } from "node:net";
import { homedir } from "node:os";
import { createInterface } from "node:readline";
import { finished } from "node:stream/promises";
import { MittenError } from "./errors.ts";

const START_MS = 60_000;
const STOP_MS = 30_000;

export interface LocalOptions {
  /** Where sessions work. The default is the current folder. */
  workspace?: string | undefined;
  config?: string | undefined;
  state?: string | undefined;
  /** The program. The default is $MITTEN_BINARY, or else mitten on PATH. */
  binary?: string | undefined;
}

export interface LocalServer {
  address: string;
  token: string;
  approverToken: string;
  stop(): Promise<void>;
}

export function expandHome(path: string): string {
  return path.replace(/^~(?=\/|$)/, homedir);
}

export async function startServer({ workspace, config, state, binary }: LocalOptions): Promise<LocalServer> {
  const program = expandHome(binary || process.env.MITTEN_BINARY || "mitten");
  const flags = Object.entries({ workspace, config, state }).flatMap(([name, path]) =>
    path === undefined ? [] : [`--${name}`, expandHome(path)],
  );
  // In a session of its own, it does not get the terminal's Ctrl-C.
  const child = spawn(program, ["serve", "--local", ...flags], { detached: true });
  await new Promise((resolve, reject) => child.on("spawn", resolve).on("error", reject)).catch((cause: NodeJS.ErrnoException) => {
    const advice = "install the mitten program on PATH, or name it with MITTEN_BINARY or the option binary";
    throw new MittenError("unavailable", `cannot start ${program} (${cause.code}): ${advice}`, { cause });
  });

  const ended = new Promise<void>((resolve) => child.on("exit", () => resolve()));
  const stop = async () => {
    child.stdin.destroy();
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_MS); // which also keeps Node running until then
    await ended;
    clearTimeout(timer);
  };

  let said = "";
  const keep = (text: string) => (said = (said + text).slice(-4096));
  child.stderr.setEncoding("utf8").on("data", keep);
  const greeting = await new Promise<string>((resolve) => {
    createInterface(child.stdout)
      .once("line", resolve)
      .once("close", () => resolve(""));
    setTimeout(resolve, START_MS, "").unref();
  })
    .then((line) => JSON.parse(line))
    .catch(() => undefined);
  if (typeof greeting?.address !== "string") {
    await stop();
    await finished(child.stderr, { signal: AbortSignal.timeout(10_000) }).catch(() => {});
    throw new MittenError("unavailable", `${program} did not start: ${said.trim() || "it gave no address"}`);
  }

  const relay = (text: string) => void (text && process.stderr.write(text));
  relay(said);
  child.stderr.off("data", keep).on("data", relay);
  // A program that forgets to close its client still ends, and the server with it.
  child.unref();
  for (const pipe of [child.stdin, child.stdout, child.stderr]) (pipe as Socket).unref();
  return { address: greeting.address, token: greeting.agent_token, approverToken: greeting.approver_token, stop };
}
