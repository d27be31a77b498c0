import { mkdtemp, open, rm, type FileHandle } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { unlessAborted } from "./abort.ts";
import type { Data } from "./types.ts";

export const CHUNK: number = 1 << 20;

export function isWhole(data: Data): data is string | Uint8Array {
  return typeof data === "string" || data instanceof Uint8Array;
}

export function bufferOf(data: string | Uint8Array): Buffer {
  if (!isWhole(data)) throw new TypeError("content is a string, a Uint8Array, a Blob, or a stream of strings or Uint8Arrays");
  return typeof data === "string" ? Buffer.from(data) : Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}

/** Yields content in pieces that fit in a message. */
export async function* pieces(data: Data): AsyncGenerator<Buffer> {
  for await (const part of isWhole(data) ? [data] : data instanceof Blob ? data.stream() : data) {
    const bytes = bufferOf(part);
    for (let at = 0; at < bytes.length; at += CHUNK) yield bytes.subarray(at, at + CHUNK);
  }
}

/** Yields a file from its start, and leaves it open. */
export async function* contentOf(file: FileHandle): AsyncGenerator<Buffer> {
  for (let position = 0; ;) {
    const { buffer, bytesRead } = await file.read({ buffer: Buffer.allocUnsafe(CHUNK / 4), position });
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}

/** Gives `use` content that it can read more than once. A stream waits in a temporary file for that. */
export async function replaying<T>(data: Data, signal: AbortSignal | undefined, use: (content: () => Data) => Promise<T>): Promise<T> {
  if (isWhole(data) || data instanceof Blob) return use(() => data);
  const source = pieces(data);
  // Begun at once, since a Node stream that fails before it has a reader ends the process.
  let next = unlessAborted(source.next(), signal);
  next.catch(() => {});
  let file: FileHandle | undefined;
  try {
    const folder = await mkdtemp(join(tmpdir(), "mitten-"));
    const spool = (file = await open(join(folder, "spool"), "w+").finally(() => rm(folder, { recursive: true })));
    for (let piece; !(piece = await next).done; next = unlessAborted(source.next(), signal)) await spool.writeFile(piece.value);
    return await use(() => contentOf(spool));
  } finally {
    source.return(undefined).catch(() => {}); // not awaited, since the source may never answer
    await file?.close();
  }
}

/** Reads a stream by the byte count. */
export class Reader {
  readonly #source: AsyncIterator<Buffer>;
  #rest: Buffer = Buffer.alloc(0);

  constructor(source: AsyncIterable<Buffer>) {
    this.#source = source[Symbol.asyncIterator]();
  }

  /** Yields the next `size` bytes, or fewer at the stream's end. */
  async *parts(size: number): AsyncGenerator<Buffer> {
    while (size > 0) {
      if (this.#rest.length === 0) {
        const next = await this.#source.next();
        if (next.done) return;
        this.#rest = next.value;
      }
      const part = this.#rest.subarray(0, size);
      this.#rest = this.#rest.subarray(part.length);
      size -= part.length;
      yield part;
    }
  }

  async read(size: number): Promise<Buffer> {
    const parts = [];
    for await (const part of this.parts(size)) parts.push(part);
    return Buffer.concat(parts);
  }
}
