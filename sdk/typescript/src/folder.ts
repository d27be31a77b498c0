// A local folder as a tar archive, and back. Paths are Latin-1 text, as in tar.ts.

import { randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import * as fs from "node:fs/promises";
import { basename } from "node:path";
import { CHUNK, Reader } from "./bytes.ts";
import { MittenError } from "./errors.ts";
import * as tar from "./tar.ts";

const raw = (path: string) => Buffer.from(path, "latin1");
const latin1 = (path: string) => Buffer.from(path).toString("latin1");
const quoted = (path: string) => JSON.stringify(raw(path).toString());

/** Yields the archive in large pieces, since each becomes a message. */
export async function* pack(folder: string): AsyncGenerator<Buffer> {
  let [parts, size] = [[] as Buffer[], 0];
  for await (const part of packFolder(latin1(folder), "")) {
    parts.push(part);
    if ((size += part.length) < CHUNK / 4) continue;
    yield Buffer.concat(parts);
    [parts, size] = [[], 0];
  }
  yield Buffer.concat([...parts, tar.END]);
}

async function* packFolder(folder: string, prefix: string): AsyncGenerator<Buffer> {
  for (const name of (await fs.readdir(raw(folder), "latin1")).sort()) {
    const path = `${folder}/${name}`;
    const status = await fs.lstat(raw(path));
    const entry = { name: prefix + name, mode: status.mode & 0o777, size: 0, link: "" };
    if (status.isDirectory()) {
      yield tar.header({ ...entry, type: tar.FOLDER, name: `${entry.name}/` });
      yield* packFolder(path, `${entry.name}/`);
    } else if (status.isSymbolicLink()) {
      yield tar.header({ ...entry, type: tar.LINK, link: await fs.readlink(raw(path), "latin1") });
    } else if (status.isFile()) {
      yield tar.header({ ...entry, type: tar.FILE, size: status.size });
      if (status.size === 0) continue;
      const content = createReadStream(raw(path), { end: status.size - 1 });
      yield* content;
      if (content.bytesRead !== status.size) throw new Error(`${quoted(path)} shrank while it was read`);
      yield tar.padding(status.size);
    } else {
      throw new Error(`${quoted(path)} is not a file, a folder or a symbolic link`);
    }
  }
}

/**
 * Writes nothing outside folder, whatever the archive holds. Each entry goes into a folder that was seen here to be a
 * real one, which a rename cannot replace with a link. It gets there by a rename, which follows no link.
 */
export async function unpack(source: AsyncIterable<Buffer>, folder: string): Promise<void> {
  const reader = new Reader(source);
  const folders = new Set([""]);
  const modes: [Buffer, number][] = [];
  let made;
  const makeTop = () => (made ??= fs.mkdir(folder, { recursive: true })); // not before the download is known to be allowed
  for await (const entry of tar.entries(reader)) {
    await makeTop();
    const [, parent = "", name = ""] = /^(.*\/)?([^/]+)\/?$/s.exec(entry.name) ?? [];
    const plain = !["", ".", ".."].includes(name) && basename(name) === name;
    const known = entry.type === tar.FILE || ([tar.LINK, tar.FOLDER].includes(entry.type) && entry.size === 0);
    if (!plain || !known || !folders.has(parent)) throw new MittenError("internal", `the archive holds ${quoted(entry.name)}`);
    const within = `${latin1(folder)}/${parent}`;
    const path = raw(within + name);
    if (entry.type !== tar.FOLDER) {
      await put(entry, reader, raw(`${within}.mitten-${randomUUID()}`), path);
      continue;
    }
    if (!(await fs.lstat(path).catch(() => undefined))?.isDirectory()) await fs.mkdir(path);
    await fs.chmod(path, 0o700);
    folders.add(`${parent}${name}/`);
    modes.push([path, entry.mode]);
  }
  await reader.read(CHUNK); // to the source's end, which may yet be a failure
  await makeTop();
  for (const [path, mode] of modes.reverse()) await fs.chmod(path, mode);
}

async function put(entry: tar.Entry, reader: Reader, draft: Buffer, path: Buffer): Promise<void> {
  try {
    if (entry.type === tar.LINK) {
      await fs.symlink(raw(entry.link), draft);
    } else {
      await fs.writeFile(draft, reader.parts(entry.size), { flag: "wx", mode: 0o600 });
      if ((await fs.lstat(draft)).size !== entry.size) throw new MittenError("internal", "the archive was cut short");
      await fs.chmod(draft, entry.mode);
    }
    await fs.rename(draft, path);
  } catch (error) {
    await fs.unlink(draft).catch(() => {});
    throw error;
  }
}
