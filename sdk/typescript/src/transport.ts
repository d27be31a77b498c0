// One attempt at one request, in the Connect protocol's JSON over HTTP/1.1.

import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { isIPv4 } from "node:net";
import { onAbort } from "./abort.ts";
import { Reader } from "./bytes.ts";
import { MittenError } from "./errors.ts";
import { dump } from "./wire.ts";

const MAX_REQUEST = 8 << 20;
const MAX_REPLY = 256 << 20;
const END_OF_STREAM = 2;

/** The server turned a request away unread, and said to try again. */
export class BusyError extends MittenError {}

export interface Attempt {
  method: string;
  /** One message, or a stream of them. */
  request: object | AsyncIterable<object>;
  /** The method has a stream on either side. */
  framed: boolean;
  token: string;
  signal?: AbortSignal | undefined;
  /** On the clock of performance.now. */
  deadline?: number | undefined;
}

export class Transport {
  readonly #url: string;
  readonly #target: https.RequestOptions;
  readonly #agent: http.Agent;

  constructor(url: string, ca: Buffer | undefined) {
    this.#url = url;
    this.#target = targetOf(url, ca !== undefined);
    // A quiet call must still notice a peer that has vanished. An idle connection ends before the server would end it.
    const options = { keepAlive: true, keepAliveMsecs: 30_000, timeout: 30_000, maxFreeSockets: 32, ca };
    this.#agent = this.#target.protocol === "https:" ? new https.Agent(options) : new http.Agent(options);
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Yields the replies. The server waits for a slow reader, and leaving the loop ends the request. */
  async *send<Reply>({ method, request, framed, token, signal, deadline }: Attempt): AsyncGenerator<Reply> {
    signal?.throwIfAborted();
    const body = Symbol.asyncIterator in request ? request : encode(request, framed);
    const left = deadline === undefined ? undefined : Math.max(Math.ceil(deadline - performance.now()), 1);
    const outgoing = http.request({
      ...this.#target,
      agent: this.#agent,
      method: "POST",
      path: `/mitten.v1.MittenService/${method}`,
      headers: {
        authorization: `Bearer ${token}`,
        "content-type": framed ? "application/connect+json" : "application/json",
        "connect-protocol-version": "1",
        ...(left && { "connect-timeout-ms": left }),
      },
    });
    const response = new Promise<http.IncomingMessage>((resolve, reject) => outgoing.on("response", resolve).on("error", reject));
    outgoing.on("socket", (socket) => socket.setKeepAlive(true, 30_000));

    // The socket's own error would hide why this side ended the request.
    const stopped = new AbortController();
    const stop = (reason: unknown) => {
      stopped.abort(reason);
      outgoing.destroy();
    };
    const release = onAbort(signal, () => stop(signal?.reason));
    const timer = left && setTimeout(() => stop(new MittenError("deadline_exceeded", "the timeout has passed")), left).unref();
    let whole = false;
    try {
      if (Buffer.isBuffer(body)) outgoing.end(body);
      else feed(outgoing, body as AsyncIterable<object>, stopped.signal).catch(stop);
      for await (const reply of this.#decode<Reply>(await response, framed)) {
        stopped.signal.throwIfAborted();
        yield reply;
      }
      whole = outgoing.writableFinished;
    } catch (error) {
      stopped.signal.throwIfAborted();
      if (error instanceof MittenError) throw error;
      const { message, code } = error as NodeJS.ErrnoException;
      throw new MittenError("unavailable", `${this.#url}: ${message || code}`, { cause: error });
    } finally {
      clearTimeout(timer);
      release();
      if (!whole) stop(undefined);
    }
  }

  async *#decode<Reply>(response: http.IncomingMessage, framed: boolean): AsyncGenerator<Reply> {
    const reader = new Reader(response);
    const status = response.statusCode ?? 0;
    const foreign = () =>
      new MittenError(
        [502, 503, 504].includes(status) ? "unavailable" : "unknown",
        `${this.#url} answered HTTP ${status}, and not as Mitten does`,
      );
    const parse = (bytes: Buffer) => {
      if (bytes.length > MAX_REPLY) throw new MittenError("resource_exhausted", "the reply is over 256 MiB");
      try {
        return JSON.parse(bytes.toString()) ?? {};
      } catch {
        throw foreign();
      }
    };
    const failure = ({ code, message = "" }: { code?: unknown; message?: string }) => {
      if (typeof code !== "string") return foreign();
      const busy = code === "resource_exhausted" && response.headers["retry-after"];
      return new (busy ? BusyError : MittenError)(code === "canceled" ? "cancelled" : code, message);
    };

    if (!framed || status !== 200) {
      const reply = parse(await reader.read(MAX_REPLY + 1));
      if (status !== 200) throw failure(reply);
      return yield reply;
    }
    if (!response.headers["content-type"]?.startsWith("application/connect+json")) throw foreign();
    for (;;) {
      const head = await reader.read(5);
      if (head.length < 5) throw new Error("the reply was cut short");
      const reply = parse(await reader.read(Math.min(head.readUInt32BE(1), MAX_REPLY + 1)));
      if (head.readUInt8() & END_OF_STREAM) {
        if (reply.error) throw failure(reply.error);
        await reader.read(1); // the body's end, after which the connection can be used again
        return;
      }
      yield reply;
    }
  }
}

function encode(message: object, framed: boolean): Buffer {
  const json = Buffer.from(dump(message));
  // The server would hang up while this is being sent, which looks like an outage.
  if (json.length > MAX_REQUEST) throw new MittenError("resource_exhausted", "the request is over 8 MiB: send large content with upload");
  if (!framed) return json;
  const head = Buffer.alloc(5);
  head.writeUInt32BE(json.length, 1);
  return Buffer.concat([head, json]);
}

/** Rejects only if the messages' source fails. The reader of the response reports the connection's failure. */
async function feed(outgoing: http.ClientRequest, messages: AsyncIterable<object>, signal: AbortSignal): Promise<void> {
  for await (const message of messages) {
    if (!outgoing.write(encode(message, true))) await once(outgoing, "drain", { signal }).catch(() => {});
    if (outgoing.destroyed || signal.aborted) return;
  }
  outgoing.end();
}

function targetOf(address: string, hasCa: boolean): https.RequestOptions {
  const socketPath = /^unix:(?:\/\/)?(.+)/s.exec(address)?.[1];
  if (socketPath) return { socketPath };
  const bare = !address?.includes?.("://");
  const text = bare ? `http://${address}` : address;
  const url = typeof address === "string" && URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`) {
    throw new TypeError("the address must be https://HOST:PORT, http://HOST:PORT or unix:///PATH");
  }
  const host = url.hostname.replace(/^\[|\]$/g, "");
  const loopback = host === "localhost" || host === "::1" || (isIPv4(host) && host.startsWith("127."));
  // A token crosses a network in the clear only when the address says http.
  const { protocol, port } = bare && (!loopback || hasCa) ? new URL(`https://${address}`) : url;
  return { protocol, host, port };
}
