import { readFileSync } from "node:fs";
import { mkdtemp, open, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { pipeline } from "node:stream/promises";
import { Approvals, type Approver } from "./approval.ts";
import { contentOf, pieces, replaying } from "./bytes.ts";
import { cleanToken, Connection } from "./connection.ts";
import { expandHome, type LocalOptions, type LocalServer, startServer } from "./local.ts";
import { checkOptions } from "./options.ts";
import { type ForkOptions, Session } from "./session.ts";
import type { Abortable, Checkpoint, Data, Role, Token } from "./types.ts";
import * as wire from "./wire.ts";

export interface ClientOptions {
  token: string;
  /** Settles approvals, where `token` may not. */
  approverToken?: string | undefined;
  /** The path of a PEM file to trust. */
  ca?: string | undefined;
  /** For how many seconds a request is sent again after a lost connection. The default is 20. */
  reconnect?: number | undefined;
}

export interface AttachOptions extends Abortable {
  /** Is asked about each call that needs approval. */
  approve?: Approver | undefined;
}

export interface SessionOptions extends AttachOptions, ForkOptions {
  /** A folder on the server that its config allows. */
  folder?: string | undefined;
  /** A policy block, as in the config. It may only narrow the server's. */
  policy?: Record<string, unknown> | undefined;
  readOnly?: boolean | undefined;
  /** With this or `checkpoint`, and no `folder`, the session has a workspace of its own, at `workdir`. */
  image?: string | undefined;
  checkpoint?: Checkpoint | string | undefined;
  workdir?: string | undefined;
  /** Variables for every command. */
  env?: Record<string, string> | undefined;
}

/** A connection to `mitten serve`. */
export class Client implements AsyncDisposable {
  readonly #connection: Connection;
  readonly #approverToken: string | undefined;
  #server: LocalServer | undefined;

  /** `url` is https://HOST:PORT, http://HOST:PORT or unix:///PATH. */
  constructor(url: string, options: ClientOptions) {
    checkOptions(options, "Client", ["token", "approverToken", "ca", "reconnect"]);
    const { token, approverToken, ca, reconnect = 20 } = options;
    this.#approverToken = approverToken ? cleanToken(approverToken) : undefined;
    this.#connection = new Connection(url, token, ca === undefined ? undefined : readFileSync(ca), reconnect);
  }

  /** Starts a private server, which ends with the client or this process. */
  static async local(options: LocalOptions = {}): Promise<Client> {
    checkOptions(options, "Client.local", ["workspace", "config", "state", "binary"]);
    const server = await startServer(options);
    const client = new Client(server.address, { token: server.token, approverToken: server.approverToken, reconnect: 0 });
    client.#server = server;
    return client;
  }

  /** Closes the connection, and stops a private server. */
  async close(): Promise<void> {
    this.#connection.close();
    await this.#server?.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Makes a session. It waits for the pull of an image. */
  async session(options: SessionOptions = {}): Promise<Session> {
    checkOptions(options, "session", [
      "approve",
      "name",
      "folder",
      "policy",
      "readOnly",
      "image",
      "checkpoint",
      "workdir",
      "env",
      "labels",
      "ttl",
      "signal",
    ]);
    const { approve, name, folder, policy, readOnly, image, checkpoint, workdir, env, labels, ttl, signal } = options;
    const terms = {
      folder,
      policy,
      readOnly,
      image: this.#locate(image),
      checkpoint: checkpoint === undefined ? undefined : wire.dumpCheckpoint(checkpoint),
      workdir,
      env,
      labels,
      ttl: wire.dumpTtl(ttl),
    };
    const approvals = await this.#approvals(approve, signal);
    return new Session(this.#connection, approvals, await this.#connection.makeSession("CreateSession", name, terms, signal), true);
  }

  /** Joins a session by its id or name. */
  async attach(session: string, { approve, signal }: AttachOptions = {}): Promise<Session> {
    const approvals = await this.#approvals(approve, signal);
    return new Session(this.#connection, approvals, (await this.#connection.ask("GetSession", { session }, { signal })).session, false);
  }

  /** Joins each open session of this user that has all of `labels`. */
  async sessions(options: { labels?: Record<string, string> } & Abortable = {}): Promise<Session[]> {
    checkOptions(options, "sessions", ["labels", "signal"]);
    const { labels, signal } = options;
    const { user } = await this.#connection.ask("GetIdentity", {}, { signal });
    const { sessions } = await this.#connection.ask("ListSessions", { labels }, { signal });
    const approvals = await this.#approvals(undefined, signal);
    // An admin is told of everyone's.
    return sessions.filter((found) => found.user === user).map((found) => new Session(this.#connection, approvals, found, false));
  }

  /** Lists this user's checkpoints, oldest first. */
  async checkpoints({ signal }: Abortable = {}): Promise<Checkpoint[]> {
    return (await this.#connection.ask("ListCheckpoints", {}, { signal })).checkpoints.map(wire.checkpointFrom);
  }

  /** Deletes a checkpoint. Sessions that started from it go on. */
  async deleteCheckpoint(checkpoint: Checkpoint | string, { signal }: Abortable = {}): Promise<void> {
    await this.#connection.askOnce("DeleteCheckpoint", { checkpoint: wire.dumpCheckpoint(checkpoint) }, signal);
  }

  /** Writes a checkpoint as one file. At a path, it appears whole or not at all. A stream is ended, or on a failure destroyed. */
  async exportCheckpoint(checkpoint: Checkpoint | string, to: string | NodeJS.WritableStream, { signal }: Abortable = {}): Promise<void> {
    const request = { checkpoint: wire.dumpCheckpoint(checkpoint) };
    const connection = this.#connection;
    async function* content(): AsyncGenerator<Buffer> {
      await connection.waitForServer(signal);
      for await (const { data = "" } of connection.stream("ExportCheckpoint", request, { signal, once: true }))
        yield Buffer.from(data, "base64");
    }
    if (typeof to !== "string") return pipeline(content(), to);
    const folder = await mkdtemp(join(dirname(to), ".mitten-"));
    try {
      await writeFile(join(folder, "draft"), content());
      await rename(join(folder, "draft"), to);
    } finally {
      await rm(folder, { recursive: true });
    }
  }

  /** Keeps the checkpoint in an exported file, as this user's. A string is a path. */
  async importCheckpoint(source: Data, { name, signal }: { name?: string } & Abortable = {}): Promise<Checkpoint> {
    const send = async (content: () => Data) => {
      async function* messages(): AsyncGenerator<object> {
        yield { name };
        for await (const piece of pieces(content())) yield { data: piece.toString("base64") };
      }
      await this.#connection.waitForServer(signal);
      return wire.checkpointFrom((await this.#connection.upload("ImportCheckpoint", messages, signal)).checkpoint);
    };
    if (typeof source !== "string") return replaying(source, signal, send); // a busy server has it sent again
    const file = await open(source);
    return send(() => contentOf(file)).finally(() => file.close());
  }

  /** Makes a token, whose `secret` is not shown again, and is left out when the token is printed. It needs an admin's. */
  async createToken(
    user: string,
    role: Role = "agent",
    { ttl, signal }: { ttl?: number } & Abortable = {},
  ): Promise<Token & { readonly secret: string }> {
    const { token, secret } = await this.#connection.askOnce("CreateToken", { user, role, ttl: wire.dumpTtl(ttl) }, signal);
    return Object.defineProperty({ ...wire.tokenFrom(token), secret }, "secret", { enumerable: false });
  }

  /** Lists every user's tokens, oldest first. It needs an admin's. */
  async tokens({ signal }: Abortable = {}): Promise<Token[]> {
    return (await this.#connection.ask("ListTokens", {}, { signal })).tokens.map(wire.tokenFrom);
  }

  /** Ends a token, given whole or by its id. It needs an admin's. */
  async revokeToken(token: Token | string, { signal }: Abortable = {}): Promise<void> {
    await this.#connection.ask("RevokeToken", { id: typeof token === "string" ? token : token.id }, { signal });
  }

  async #approvals(approve: Approver | undefined, signal: AbortSignal | undefined): Promise<Approvals> {
    const approvals = new Approvals(this.#connection, approve, this.#approverToken);
    await approvals.check(signal);
    return approvals;
  }

  /** Starts a private server's image files at this process's current folder. */
  #locate(image: string | undefined): string | undefined {
    if (image === "") throw new TypeError("image is empty: name one, or leave it out");
    const [, kind, path] = /^(oci|docker-archive):(.+)/s.exec(image ?? "") ?? [];
    return this.#server && path ? `${kind}:${resolve(expandHome(path))}` : image;
  }
}
