// Requests to one server, with waits for its quotas and for a lost connection.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { unlessAborted } from "./abort.ts";
import { hasCode, MittenError } from "./errors.ts";
import { BusyError, Transport } from "./transport.ts";
import type { CallOptions } from "./types.ts";
import type { News, Replies, Session, StreamMethod } from "./wire.ts";

const BUSY_MS = 30_000;
// Node's timers hold 2^31 milliseconds.
const MAX_TIMEOUT = 24 * 86_400;

export interface Sending extends CallOptions {
  /** It must not run twice, so it is not sent again after a lost connection. */
  once?: boolean;
  token?: string | undefined;
}

/** Drops the white space and byte-order mark that a file leaves around a token. */
export function cleanToken(token: string): string {
  const clean = typeof token === "string" ? token.trim() : "";
  if (!/^[ -~]+$/.test(clean)) throw new TypeError("a token is one line of ASCII: see mitten token create");
  return clean;
}

export function checkTimeout(timeout: number | undefined): void {
  if (timeout !== undefined && !(typeof timeout === "number" && timeout > 0 && timeout <= MAX_TIMEOUT)) {
    throw new RangeError("timeout is a positive number of seconds, up to 24 days");
  }
}

export class Connection {
  readonly #transport: Transport;
  readonly #token: string;
  readonly #reconnectMs: number;
  #closed = false;

  constructor(url: string, token: string, ca: Buffer | undefined, reconnect: number) {
    if (!(reconnect >= 0)) throw new RangeError("reconnect is a number of seconds, or 0");
    this.#token = cleanToken(token);
    this.#transport = new Transport(url, ca);
    this.#reconnectMs = reconnect * 1000;
  }

  get closed(): boolean {
    return this.#closed;
  }

  close(): void {
    this.#closed = true;
    this.#transport.close();
  }

  /** Names a call, so that it can be sent again. The server must then store it. */
  newId(): string {
    return this.#reconnectMs > 0 ? randomUUID() : "";
  }

  ask<Method extends keyof Replies>(method: Method, request: object, options: Sending = {}): Promise<Replies[Method]> {
    return only(this.#send(method, () => request, false, options));
  }

  stream(method: StreamMethod, request: object, options: Sending): AsyncGenerator<News> {
    return this.#send(method, () => request, true, options);
  }

  upload<Method extends "UploadFile" | "ImportCheckpoint">(
    method: Method,
    messages: () => AsyncIterable<object>,
    signal: AbortSignal | undefined,
  ): Promise<Replies[Method]> {
    return only(this.#send(method, messages, true, { signal, once: true }));
  }

  /** Waits out an outage, before a request that cannot be sent again. */
  async waitForServer(signal?: AbortSignal): Promise<void> {
    if (this.#reconnectMs > 0) await this.ask("GetIdentity", {}, { signal });
  }

  async askOnce<Method extends keyof Replies>(method: Method, request: object, signal?: AbortSignal): Promise<Replies[Method]> {
    await this.waitForServer(signal);
    return this.ask(method, request, { signal, once: true });
  }

  async makeSession(
    method: "CreateSession" | "ForkSession",
    name: string | undefined,
    terms: object,
    signal?: AbortSignal,
  ): Promise<Session> {
    // A name tells whether an attempt whose reply was lost made the session.
    const request = { ...terms, name: name || randomUUID() };
    try {
      return (await this.ask(method, request, { signal })).session;
    } catch (error) {
      if (name || !hasCode(error, "already_exists")) throw error;
      return (await this.ask("GetSession", { session: request.name }, { signal })).session;
    }
  }

  async *#send<Reply>(method: string, request: () => object, framed: boolean, options: Sending): AsyncGenerator<Reply> {
    const { signal, timeout, once, token = this.#token } = options;
    checkTimeout(timeout);
    const now = () => performance.now();
    const deadline = timeout && now() + timeout * 1000;
    let lostAt: number | undefined;
    let busyAt: number | undefined;
    for (let pause = 50; ; pause = Math.min(pause * 2, 2000)) {
      const began = now();
      this.#checkOpen();
      try {
        return yield* this.#transport.send<Reply>({ method, request: request(), framed, token, signal, deadline });
      } catch (error) {
        signal?.throwIfAborted();
        this.#checkOpen();
        if (error instanceof BusyError) {
          if (now() - (busyAt ??= now()) >= BUSY_MS) throw error;
        } else {
          if (once || !hasCode(error, "unavailable")) throw error;
          // An attempt that lasted had a connection, so this is a new outage.
          if (lostAt === undefined || (now() - began > Math.max(this.#reconnectMs, 30_000) && !neverConnected(error))) {
            [lostAt, pause] = [now(), 50];
          }
          if (now() - lostAt >= this.#reconnectMs) throw error;
        }
        const wait = Math.min(pause * (1 - Math.random() / 2), (deadline ?? Infinity) - now());
        await unlessAborted(sleep(Math.max(wait, 0)), signal);
        if (deadline && now() >= deadline) throw new MittenError("deadline_exceeded", "the timeout has passed", { cause: error });
      }
    }
  }

  #checkOpen(): void {
    if (this.#closed) throw new MittenError("cancelled", "the client is closed");
  }
}

function neverConnected({ cause }: MittenError): boolean {
  return cause instanceof AggregateError || ["connect", "getaddrinfo"].includes(Object(cause).syscall);
}

async function only<Reply>(replies: AsyncIterable<Reply>): Promise<Reply> {
  let last: Reply | undefined;
  for await (last of replies);
  if (last === undefined) throw new MittenError("internal", "the stream ended without a reply");
  return last;
}
