// Files for a program: by stream, by folder, and one by one.

import type { Approvals } from "./approval.ts";
import { pieces, replaying } from "./bytes.ts";
import type { Connection } from "./connection.ts";
import { MittenError, ToolError } from "./errors.ts";
import { pack, unpack } from "./folder.ts";
import type { Abortable, Data, FileInfo } from "./types.ts";
import * as wire from "./wire.ts";

/** The methods of `Session` for files. Each throws `ToolError`, with an `errno`, when its call fails. */
export class Files {
  readonly id: string;
  readonly #connection: Connection;
  readonly #approvals: Approvals;

  /** @internal */
  constructor(connection: Connection, approvals: Approvals, id: string) {
    this.id = id;
    this.#connection = connection;
    this.#approvals = approvals;
  }

  /** Writes a file of any size, whole or not at all, under the rules of fs:write_file. */
  upload(path: string, data: Data, { signal }: Abortable = {}): Promise<void> {
    return replaying(data, signal, (content) => this.#upload({ path }, content, signal)); // it is sent again after an approval
  }

  /** Reads a file under the rules of fs:read_file. One of over `limit` bytes fails with limit_exceeded. */
  async download(path: string, { limit = Infinity, signal }: { limit?: number } & Abortable = {}): Promise<Buffer> {
    const parts = [];
    let size = 0;
    for await (const part of this.downloadStream(path, { signal })) {
      if ((size += part.length) > limit)
        throw new ToolError({ code: "limit_exceeded", message: `${path} is over ${limit} bytes`, errno: "EFBIG" });
      parts.push(part);
    }
    return Buffer.concat(parts);
  }

  /** Is `download` in pieces. The file is whole only if the loop ends by itself. */
  async *downloadStream(path: string, { signal }: Abortable = {}): AsyncGenerator<Buffer, void> {
    yield* this.#download({ path }, signal);
  }

  /** Copies what the folder `local` holds into `path`, with modes and links. */
  uploadFolder(path: string, local: string, { signal }: Abortable = {}): Promise<void> {
    return this.#upload({ path, folder: true }, () => pack(local), signal);
  }

  /** Copies what `path` holds into the folder `local`, and nowhere else. Returns the names that it skipped, such as hidden ones. */
  async downloadFolder(path: string, local: string, { signal }: Abortable = {}): Promise<string[]> {
    const download = this.#download({ path, folder: true }, signal);
    let skipped: string[] = [];
    async function* archive(): AsyncGenerator<Buffer> {
      ({ skipped } = yield* download);
    }
    await unpack(archive(), local).finally(() => download.return({ skipped }));
    return skipped;
  }

  /** Describes a file, or a link itself, under the rules of fs:list_dir. */
  async stat(path: string, { signal }: Abortable = {}): Promise<FileInfo> {
    return wire.infoFrom(await this.#ask("StatFile", { path }, signal));
  }

  /** Describes all that lies directly in a folder, by name. */
  async listdir(path: string = ".", { signal }: Abortable = {}): Promise<FileInfo[]> {
    return (await this.#ask<{ entries: wire.FileInfo[] }>("ListFolder", { path }, signal)).entries.map(wire.infoFrom);
  }

  /** Makes a folder and those above it. It may exist already. */
  async mkdir(path: string, { signal }: Abortable = {}): Promise<void> {
    await this.#ask("MakeFolder", { path }, signal);
  }

  /** Renames a file, a link or a folder, replacing a file at `to`. */
  async move(path: string, to: string, { signal }: Abortable = {}): Promise<void> {
    await this.#ask("MoveFile", { path, to }, signal);
  }

  /** Calls fs:delete, and so needs approval as that does. */
  async remove(path: string, { recursive = false, signal }: { recursive?: boolean } & Abortable = {}): Promise<void> {
    await this.#ask("CallTool", { tool: "fs:delete", argumentsJson: wire.dump({ path, recursive }) }, signal);
  }

  async #upload(target: object, content: () => Data, signal: AbortSignal | undefined): Promise<void> {
    const first = { session: this.id, ...target };
    async function* messages(): AsyncGenerator<object> {
      yield first;
      for await (const piece of pieces(content())) yield { data: piece.toString("base64") };
    }
    await this.#transfer(() => this.#connection.upload("UploadFile", messages, signal), signal);
  }

  async *#download(target: object, signal: AbortSignal | undefined): AsyncGenerator<Buffer, { skipped: string[] }> {
    await this.#connection.waitForServer(signal);
    for (let asked = false; ; asked = true) {
      let result;
      for await (const news of this.#connection.stream("DownloadFile", { session: this.id, ...target }, { signal, once: true })) {
        if (news.data) yield Buffer.from(news.data, "base64");
        result = news.result;
      }
      if (!result) throw new MittenError("internal", "the download ended without a result");
      if (asked || !(await this.#approvals.settleFor(result, signal))) return wire.resultFrom(result).unwrap();
    }
  }

  #ask<T>(
    method: "StatFile" | "ListFolder" | "MakeFolder" | "MoveFile" | "CallTool",
    request: object,
    signal: AbortSignal | undefined,
  ): Promise<T> {
    return this.#transfer(() => this.#connection.ask(method, { session: this.id, ...request }, { signal, once: true }), signal);
  }

  async #transfer<T>(attempt: () => Promise<{ result: wire.Result }>, signal: AbortSignal | undefined): Promise<T> {
    await this.#connection.waitForServer(signal);
    let { result } = await attempt();
    if (await this.#approvals.settleFor(result, signal)) ({ result } = await attempt());
    return wire.resultFrom<T>(result).unwrap();
  }
}
