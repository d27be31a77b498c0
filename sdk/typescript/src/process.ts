// Running a program, with bytes in and out.

import { onAbort } from "./abort.ts";
import type { Approvals } from "./approval.ts";
import { bufferOf, CHUNK, isWhole, pieces } from "./bytes.ts";
import { checkTimeout, type Connection } from "./connection.ts";
import { ExecError, hasCode, ignoring, MittenError, ToolError } from "./errors.ts";
import { checkOptions } from "./options.ts";
import type { Abortable, Data, Result } from "./types.ts";
import { type News, resultFrom } from "./wire.ts";

// The server judges this much input with the command.
const MAX_INPUT = 4 * CHUNK;

export interface ExecOptions extends Abortable {
  stdin?: Data | undefined;
  /** A relative one starts at the workspace. */
  cwd?: string | undefined;
  env?: Record<string, string> | undefined;
  /** A user of the session's image. */
  user?: string | undefined;
  /** In seconds. The default is the policy's. */
  timeout?: number | undefined;
}

export interface SpawnOptions extends ExecOptions {
  /** `Process.write` sends more input after `stdin`. */
  openStdin?: boolean | undefined;
}

/** A piece of what a program prints. */
export interface Chunk {
  stream: "stdout" | "stderr";
  data: Buffer;
}

/** A program that has ended. After signal N, `exitCode` is 128 + N. */
export interface Completed {
  exitCode: number;
  stdout: Buffer;
  stderr: Buffer;
  /** The call's `id` and `changes`, and in `output` any `denials`. */
  result: Result;
}

export function chunkOf({ stdout, stderr }: News): Chunk | undefined {
  const data = stdout || stderr;
  return data ? { stream: stdout ? "stdout" : "stderr", data: Buffer.from(data, "base64") } : undefined;
}

/** A running program. Iterate over it for its output, which it waits for you to read. Get one from `Session.spawn`. */
export class Process implements AsyncIterable<Chunk>, AsyncDisposable {
  readonly #connection: Connection;
  readonly #address: { session: string; exec: string };
  readonly #stopped = new AbortController();
  readonly #news: AsyncGenerator<News>;
  #writing: Promise<unknown> = Promise.resolve();
  #result: Result | undefined;

  private constructor(connection: Connection, approvals: Approvals, request: { session: string }, signal: AbortSignal | undefined) {
    this.#connection = connection;
    this.#address = { session: request.session, exec: "" };
    this.#news = this.#follow(approvals, request, signal);
  }

  /** @internal */
  static async start(
    connection: Connection,
    approvals: Approvals,
    session: string,
    argv: readonly string[],
    options: SpawnOptions,
  ): Promise<Process> {
    checkOptions(options, "a program", ["stdin", "openStdin", "cwd", "env", "user", "timeout", "signal"]);
    const { stdin = "", openStdin = false, cwd, env, user, timeout, signal } = options;
    if (!Array.isArray(argv)) throw new TypeError('argv is an array, such as ["sh", "-c", "ls | wc"]');
    checkTimeout(timeout);
    signal?.throwIfAborted();
    const whole = isWhole(stdin) && Buffer.byteLength(stdin) <= MAX_INPUT ? bufferOf(stdin) : undefined;
    const input = { stdin: whole?.toString("base64"), openStdin: openStdin || !whole };
    const request = { session, argv, cwd, env, user, timeoutSeconds: timeout, waitForApproval: approvals.wanted, ...input };
    const process = new Process(connection, approvals, request, signal);
    const started = process.#step();
    if (!whole) process.#feed(stdin, started, !openStdin);
    await started;
    if (process.#result) await process.wait(); // which throws why it did not start
    return process;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk, void> {
    while (!this.#result) {
      const chunk = await this.#step();
      if (chunk) yield chunk;
    }
  }

  /** Sends input, and waits while the program does not read. Once it takes no more, the error's `errno` is EPIPE. */
  write(data: Data): Promise<void> {
    return this.#inTurn(async () => {
      for await (const piece of pieces(data)) await this.#send({ data: piece.toString("base64") });
    });
  }

  /** Ends the program's input, after all that was written. */
  closeStdin(): Promise<void> {
    return this.#inTurn(() => this.#send({ close: true })).catch(unlessBrokenPipe);
  }

  /** Signals the program's process group, unless it has ended. */
  async signal(signal: NodeJS.Signals = "SIGTERM"): Promise<void> {
    await this.#connection.ask("SignalExec", { ...this.#address, signal }, { once: true }).catch(ignoring("not_found"));
  }

  /** Resolves at the program's end, with the output that was not read yet. */
  async wait(): Promise<Completed> {
    const kept = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
    for await (const { stream, data } of this) kept[stream].push(data);
    const [stdout, stderr, result] = [Buffer.concat(kept.stdout), Buffer.concat(kept.stderr), this.#result as Result];
    if (!result.ok) throw new ExecError(result.error, result.output?.limit ?? "", stdout, stderr);
    return { exitCode: result.output.exit_code, stdout, stderr, result };
  }

  /** Ends the program and all that it started, if it still runs. */
  async close(): Promise<void> {
    this.#stopped.abort(new MittenError("cancelled", "the program was given up"));
    await this.#news.return(undefined);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async *#follow(approvals: Approvals, request: object, signal: AbortSignal | undefined): AsyncGenerator<News> {
    const release = onAbort(signal, () => this.#stopped.abort(signal?.reason));
    try {
      let result;
      for await (const news of approvals.follow(
        (signal) => this.#connection.stream("Exec", request, { signal, once: true }),
        this.#stopped.signal,
      )) {
        if (news.result) result = news.result;
        else yield news;
      }
      if (!result) throw new MittenError("internal", "the stream ended without a result");
      this.#result = resultFrom(result);
    } catch (error) {
      this.#stopped.abort(error);
    } finally {
      release();
    }
  }

  async #step(): Promise<Chunk | undefined> {
    const { done, value } = await this.#news.next();
    if (done) return this.#result ? undefined : Promise.reject(this.#stopped.signal.reason);
    this.#address.exec ||= value.started ?? "";
    return chunkOf(value);
  }

  #inTurn(write: () => Promise<void>): Promise<void> {
    const written = this.#writing.then(write);
    this.#writing = written.catch(() => {});
    return written;
  }

  async #send(input: object): Promise<void> {
    try {
      await this.#connection.ask("WriteStdin", { ...this.#address, ...input }, { once: true, signal: this.#stopped.signal });
    } catch (error) {
      if (!hasCode(error, "not_found", "failed_precondition")) throw error;
      throw new ToolError({ code: "failed", message: "the program takes no more input", errno: "EPIPE" });
    }
  }

  /** Sends input in the background, so that a program may print while it reads. */
  #feed(data: Data, started: Promise<unknown>, thenClose: boolean): void {
    this.#inTurn(async () => {
      for await (const piece of pieces(data)) {
        await started;
        await this.#send({ data: piece.toString("base64") });
      }
      await started;
      if (thenClose) await this.#send({ close: true });
    })
      .catch(unlessBrokenPipe) // a program need not read it all
      .catch((error) => this.#stopped.abort(error)); // but it must not take half of its input for the whole
  }
}

function unlessBrokenPipe(error: unknown): void {
  if (!(error instanceof ToolError && error.errno === "EPIPE")) throw error;
}
