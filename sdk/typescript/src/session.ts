// A session: calls, replies, programs, history and checkpoints.

import { randomUUID } from "node:crypto";
import { StringDecoder } from "node:string_decoder";
import { setTimeout as sleep } from "node:timers/promises";
import { onAbort } from "./abort.ts";
import type { Approvals } from "./approval.ts";
import type { Connection } from "./connection.ts";
import { ignoring, MittenError } from "./errors.ts";
import { Files } from "./files.ts";
import { checkOptions } from "./options.ts";
import { chunkOf, type Completed, type ExecOptions, Process, type SpawnOptions } from "./process.ts";
import type { Abortable, CallOptions, Checkpoint, Diff, Event, Format, HistoryEntry, Messages, Result, Tool } from "./types.ts";
import * as wire from "./wire.ts";

export interface ForkOptions extends Abortable {
  /** Unique among this user's sessions. */
  name?: string | undefined;
  labels?: Record<string, string> | undefined;
  /** Seconds until the server closes the session, which deletes a workspace of its own. */
  ttl?: number | undefined;
}

export interface ToolsOptions extends Abortable {
  /** Names and globs. */
  only?: string | Iterable<string> | undefined;
  /** Replaces the cap of 128. */
  limit?: number | undefined;
  /** Declares the vendor's own shell and editor in place of Mitten's. */
  vendorTools?: boolean | undefined;
}

export interface DiffOptions extends Abortable {
  /** An entry and all later ones. */
  since?: string | undefined;
  paths?: string | Iterable<string> | undefined;
}

export interface UndoOptions extends DiffOptions {
  dryRun?: boolean | undefined;
  /** Replaces files that have changed since. It needs an approver's token. */
  force?: boolean | undefined;
}

/** One agent's work in one workspace. Get one from `Client.session` or `Client.attach`. */
export class Session extends Files implements AsyncDisposable {
  readonly name: string;
  readonly labels: Readonly<Record<string, string>>;
  readonly #connection: Connection;
  readonly #approvals: Approvals;
  readonly #owned: boolean;
  #state: wire.Session;

  /** @internal */
  constructor(connection: Connection, approvals: Approvals, state: wire.Session, owned: boolean) {
    super(connection, approvals, state.id);
    this.name = state.name;
    this.labels = state.labels;
    this.#connection = connection;
    this.#approvals = approvals;
    this.#owned = owned;
    this.#state = state;
  }

  /** Where commands see the workspace. */
  get workspace(): string {
    return this.#state.workspace;
  }

  /** Empty on the host's system. */
  get image(): string {
    return this.#state.image;
  }

  /** When the server closes it, as of this object's last request about that. */
  get expires(): Date | undefined {
    return wire.expiryOf(this.#state);
  }

  /** Ends all that runs in the session, and removes a workspace made for it. */
  async close(): Promise<void> {
    if (!this.#connection.closed) await this.#connection.ask("CloseSession", { session: this.id }).catch(ignoring("not_found"));
  }

  /** Closes a session that was made, and leaves open one that was joined. */
  async [Symbol.asyncDispose](): Promise<void> {
    // A server that is gone must not hide the exception that is on its way.
    if (this.#owned) await this.close().catch(ignoring("unavailable", "deadline_exceeded"));
  }

  /** Has the server close the session `ttl` seconds from now, or with null never. */
  async renew(ttl: number | null, { signal }: Abortable = {}): Promise<void> {
    this.#state = (await this.#connection.ask("RenewSession", { session: this.id, ttl: wire.dumpTtl(ttl) }, { signal })).session;
  }

  /** Keeps the session's files, but not its processes. That outlasts the session. It needs a workspace that the server made. */
  async checkpoint(name?: string, { signal }: Abortable = {}): Promise<Checkpoint> {
    return wire.checkpointFrom((await this.#connection.askOnce("CreateCheckpoint", { session: this.id, name }, signal)).checkpoint);
  }

  /** Ends the session's processes, and replaces its files with a checkpoint's. */
  async restore(checkpoint: Checkpoint | string, { signal }: Abortable = {}): Promise<void> {
    const request = { session: this.id, checkpoint: wire.dumpCheckpoint(checkpoint) };
    this.#state = (await this.#connection.askOnce("RestoreSession", request, signal)).session;
  }

  /** Makes a session with this one's files and settings, but no processes. `labels` add to this one's. With no `ttl`, it expires when this one would. */
  async fork({ name, labels, ttl, signal }: ForkOptions = {}): Promise<Session> {
    const made = await this.#connection.makeSession("ForkSession", name, { session: this.id, labels, ttl: wire.dumpTtl(ttl) }, signal);
    return new Session(this.#connection, this.#approvals, made, true);
  }

  /** Returns the available tools, as the vendor's SDK takes them. */
  async tools<Definition = any>(format: Format, options: ToolsOptions = {}): Promise<Definition[]> {
    checkOptions(options, "tools", ["only", "limit", "vendorTools", "signal"]);
    const { only, limit, vendorTools, signal } = options;
    if (!format) throw new TypeError("name a format, such as openai or anthropic");
    const request = { session: this.id, format, patterns: wire.listOf(only), max: limit, vendorTools };
    return JSON.parse((await this.#connection.ask("ListTools", request, { signal })).definitionsJson);
  }

  /** Describes every tool, unavailable ones too. */
  async listTools({ signal }: Abortable = {}): Promise<Tool[]> {
    const { tools } = await this.#connection.ask("ListTools", { session: this.id }, { signal });
    return tools.map(({ parametersJson, ...tool }) => ({ ...tool, parameters: JSON.parse(parametersJson) }));
  }

  /** Runs a tool. Its failure is a result, and only the request's is thrown. */
  async call<T = any>(tool: string, args: object = {}, { signal, timeout }: CallOptions = {}): Promise<Result<T>> {
    const call = { ...this.#terms(), tool, argumentsJson: wire.dump(args) };
    const connection = this.#connection;
    async function* open(signal: AbortSignal): AsyncGenerator<wire.News> {
      if (call.waitForApproval) yield* connection.stream("StreamCall", { call }, { signal, timeout });
      else yield connection.ask("CallTool", call, { signal, timeout }); // which does not carry all that a command prints
    }
    let last: wire.News | undefined;
    for await (last of this.#follow(call.id, open, signal));
    return wire.resultFrom(last?.result as wire.Result);
  }

  /** Runs a tool, and yields its output and progress, then its result. Leaving the loop stops the call. */
  async *stream<T = any>(tool: string, args: object = {}, { signal, timeout }: CallOptions = {}): AsyncGenerator<Event<T>, void> {
    const call = { ...this.#terms(), tool, argumentsJson: wire.dump(args) };
    const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
    for await (const news of this.#follow(
      call.id,
      (signal) => this.#connection.stream("StreamCall", { call }, { signal, timeout }),
      signal,
    )) {
      const chunk = chunkOf(news);
      if (chunk) yield { type: "output", ...chunk, text: decoders[chunk.stream].write(chunk.data) };
      if (news.progress) yield { type: "progress", ...news.progress };
      if (!news.result) continue;
      for (const stream of ["stdout", "stderr"] as const) {
        const text = decoders[stream].end();
        if (text) yield { type: "output", stream, data: Buffer.alloc(0), text };
      }
      yield wire.resultFrom(news.result);
    }
  }

  /**
   * Runs the calls in a model's reply, and returns the messages that answer it: none if it holds no call.
   * `reply` is a response or its message, as the vendor's object or as JSON text.
   */
  async dispatch<Message = any>(
    reply: object | string,
    format?: Format,
    { signal, timeout }: CallOptions = {},
  ): Promise<Messages<Message>> {
    const request = { ...this.#terms(), format, replyJson: wire.dumpReply(reply) };
    let last: wire.News | undefined;
    for await (last of this.#follow(request.id, (signal) => this.#connection.stream("Dispatch", request, { signal, timeout }), signal));
    const done = last?.done as NonNullable<wire.News["done"]>;
    return Object.defineProperties(JSON.parse(done.messagesJson), {
      format: { value: done.format },
      results: { value: done.results.map(wire.resultFrom) },
    });
  }

  /** Returns a history in which each call has one result. */
  async repairHistory<Message = any>(history: Iterable<Message>, format: Format, { signal }: Abortable = {}): Promise<Message[]> {
    // Long strings stay here, so that images need not travel. Ids must still match each other, and some servers make them long.
    const kept = new Map<unknown, string>();
    const light = JSON.parse(wire.dump([...history]), (key, value: unknown) => {
      if (typeof value !== "string" || value.length <= 1024 || /id$/i.test(key)) return value;
      const standIn = randomUUID();
      kept.set(standIn, value);
      return standIn;
    });
    const { historyJson } = await this.#connection.ask("RepairHistory", { format, historyJson: JSON.stringify(light) }, { signal });
    return JSON.parse(historyJson, (_, value: unknown) => kept.get(value) ?? value);
  }

  /** Runs a program to its end, judged as system:shell is, or throws `ExecError`. An exit code other than 0 is no error. */
  async exec(argv: readonly string[], options: ExecOptions = {}): Promise<Completed> {
    const process = await this.spawn(argv, { ...options, openStdin: false });
    return process.wait().finally(() => process.close());
  }

  /** Is `exec` that resolves once the program runs. */
  spawn(argv: readonly string[], options: SpawnOptions = {}): Promise<Process> {
    return Process.start(this.#connection, this.#approvals, this.id, argv, options);
  }

  /** Lists the user's calls that changed the workspace, newest first. `limit` is 100 by default, and at most 1000. */
  async history({ limit, signal }: { limit?: number } & Abortable = {}): Promise<HistoryEntry[]> {
    const { entries } = await this.#connection.ask("ListHistory", { session: this.id, limit }, { signal });
    return entries.map((entry) => ({ ...entry, time: new Date(entry.time) }));
  }

  /** Shows what one call changed, or all `since` one. The default is the newest. */
  diff(options?: DiffOptions): Promise<Diff>;
  diff(id: string | undefined, options?: DiffOptions): Promise<Diff>;
  async diff(which?: string | DiffOptions, options?: DiffOptions): Promise<Diff> {
    const { id, since, paths, signal } = selection(which, options);
    const { diff, truncated } = await this.#connection.ask(
      "GetDiff",
      { session: this.id, id, since, paths: wire.listOf(paths) },
      { signal },
    );
    return { text: diff, truncated };
  }

  /** Takes calls back, all or nothing: by default the newest that is neither undone nor an undo. A conflict is a result that is not `ok`. */
  undo(options?: UndoOptions): Promise<Result>;
  undo(id: string | undefined, options?: UndoOptions): Promise<Result>;
  async undo(which?: string | UndoOptions, options?: UndoOptions): Promise<Result> {
    const { id, ...chosen } = selection(which, options);
    checkOptions(chosen, "undo", ["since", "paths", "dryRun", "force", "signal"]);
    const { since, paths, dryRun, force, signal } = chosen;
    const request = { session: this.id, id, since, paths: wire.listOf(paths), dryRun, force, requestId: this.#connection.newId() };
    return wire.resultFrom((await this.#connection.ask("Undo", request, { signal, token: this.#approvals.token })).result);
  }

  #terms(): { session: string; id: string; detach: boolean; waitForApproval: boolean } {
    const id = this.#connection.newId();
    return { session: this.id, id, detach: id !== "", waitForApproval: this.#approvals.wanted };
  }

  /** Yields a call's news, of which the last is its outcome. It stops a call that is given up, since one with an id outlives its request. */
  async *#follow(
    id: string,
    open: (signal: AbortSignal) => AsyncIterable<wire.News>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<wire.News> {
    signal?.throwIfAborted();
    let cancelling: Promise<void> | undefined;
    const cancel = () => (cancelling ??= this.#cancel(id, signal?.aborted ?? false));
    const release = onAbort(signal, cancel);
    let outcome;
    try {
      for await (const news of this.#approvals.follow(open, signal)) {
        if (news.result || news.done) outcome = news;
        else yield news;
      }
    } finally {
      release();
      if (!outcome) await cancel();
    }
    if (!outcome) throw new MittenError("internal", "the stream ended without a result");
    yield outcome;
  }

  async #cancel(id: string, aborted: boolean): Promise<void> {
    if (!id) return;
    const attempt = () => this.#connection.ask("CancelCall", { session: this.id, id }, { once: true, timeout: 5 }).catch(() => undefined);
    // After an early abort, this request may have overtaken the call's.
    if ((await attempt())?.cancelled === false && aborted) await sleep(250).then(attempt);
  }
}

function selection(which: string | UndoOptions | undefined, options: UndoOptions | undefined): UndoOptions & { id?: string } {
  return { ...(typeof which === "string" ? { id: which } : which), ...options };
}
