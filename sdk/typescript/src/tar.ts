// As much of the tar format as a folder needs. Names are bytes, held as Latin-1 text, since they need not be UTF-8.

import type { Reader } from "./bytes.ts";
import { MittenError } from "./errors.ts";

const BLOCK = 512;
const MAX_RECORD = 1 << 20;
export const FILE = "0";
export const LINK = "2";
export const FOLDER = "5";
export const END: Buffer = Buffer.alloc(2 * BLOCK);

export interface Entry {
  type: string;
  name: string;
  mode: number;
  size: number;
  link: string;
}

export function padding(size: number): Buffer {
  return Buffer.alloc((BLOCK - (size % BLOCK)) % BLOCK);
}

/** Returns an entry's header in GNU's format, with no time or owner, so that an approval holds for the same files. */
export function header(entry: Entry): Buffer {
  const long = (type: string, text: string) =>
    text.length <= 100
      ? []
      : [header({ type, name: "long", mode: 0, size: text.length, link: "" }), Buffer.from(text, "latin1"), padding(text.length)];
  const block = Buffer.alloc(BLOCK);
  block.write(entry.name, 0, 100, "latin1");
  block.write(entry.mode.toString(8).padStart(7, "0"), 100);
  block.writeUInt8(0x80, 124); // a binary size, since octal ends at 8 GiB
  block.writeBigUInt64BE(BigInt(entry.size), 128);
  block.write(`        ${entry.type}`, 148);
  block.write(entry.link, 157, 100, "latin1");
  block.write("ustar  ", 257);
  block.write(
    `${block
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
    148,
  );
  return Buffer.concat([...long("L", entry.name), ...long("K", entry.link), block]);
}

/** Yields each entry. The caller reads `size` bytes of content from the reader before it takes the next. */
export async function* entries(reader: Reader): AsyncGenerator<Entry> {
  let extended = new Map<string, string>();
  for (;;) {
    const block = await reader.read(BLOCK);
    if (block.length < BLOCK) throw new MittenError("internal", "the archive was cut short");
    if (block.every((byte) => byte === 0)) return;
    const field = (at: number, length: number) => upToNul(block.toString("latin1", at, at + length));
    const type = field(156, 1);
    const ownSize = block.readUInt8(124) & 0x80 ? Number(block.readBigUInt64BE(128)) : parseInt(field(124, 12), 8);
    const size = Number(extended.get("size") ?? ownSize);
    const isRecord = ["x", "L", "K"].includes(type);
    if (!Number.isSafeInteger(size) || size < 0 || (isRecord && size > MAX_RECORD))
      throw new MittenError("internal", "the archive has a bad size");
    if (isRecord) {
      const text = (await reader.read(size)).toString("latin1");
      if (type === "x") readPax(text, extended);
      else extended.set(type === "L" ? "path" : "linkpath", upToNul(text));
    } else {
      const prefix = field(257, 6) === "ustar" && field(345, 155);
      const name = extended.get("path") ?? (prefix ? `${prefix}/${field(0, 100)}` : field(0, 100));
      yield { type, name, mode: parseInt(field(100, 8), 8) & 0o777, size, link: extended.get("linkpath") ?? field(157, 100) };
      extended = new Map();
    }
    await reader.read(padding(size).length);
  }
}

function upToNul(text: string): string {
  return text.split("\0", 1)[0] ?? "";
}

/** Each record is "LENGTH KEY=VALUE\n", and its length counts all of it. */
function readPax(text: string, into: Map<string, string>): void {
  while (text) {
    const length = parseInt(text, 10);
    const [, key, value] = /^\d+ ([^=]+)=(.*)\n$/s.exec(text.slice(0, length)) ?? [];
    if (key === undefined || value === undefined) throw new MittenError("internal", "the archive has a bad record");
    into.set(key, value);
    text = text.slice(length);
  }
}
