// The replies of mitten.proto as JSON, and their translation. The server sends every field but an unset message.

import { type Failure, ToolError } from "./errors.ts";
import type * as sdk from "./types.ts";

/** Holds the dates of `T` as text. */
type Dated<T, Keys extends keyof T> = Omit<T, Keys> & { [Key in Keys]: string | Exclude<T[Key], Date> };

export type Checkpoint = Dated<sdk.Checkpoint, "created">;
export type Token = Dated<sdk.Token, "created" | "expires">;
export type FileInfo = Dated<sdk.FileInfo, "modified">;

export interface Session {
  id: string;
  name: string;
  user: string;
  workspace: string;
  image: string;
  labels: Record<string, string>;
  expires?: string;
}

export interface Result {
  id: string;
  tool: string;
  outputJson: string;
  error?: Failure;
  text: string;
  contentJson: string;
  notice: string;
  changes?: sdk.Changes;
}

export interface Approval {
  id: string;
  tool: string;
  argumentsJson: string;
  user: string;
  workspace: string;
  reasons: string[];
  preview: string;
  scope: string;
  expires: string;
  text: string;
}

/** One message of a stream, which has one of these fields. Bytes are in base64. */
export interface News {
  started?: string;
  stdout?: string;
  stderr?: string;
  data?: string;
  progress?: Omit<sdk.Progress, "type">;
  approval?: Approval;
  result?: Result;
  done?: { format: sdk.Format; messagesJson: string; results: Result[] };
}

/** The methods that have one reply. */
export interface Replies {
  GetIdentity: { user: string; role: sdk.Role };
  CreateSession: { session: Session };
  GetSession: { session: Session };
  ListSessions: { sessions: Session[] };
  CloseSession: object;
  RenewSession: { session: Session };
  CreateCheckpoint: { checkpoint: Checkpoint };
  RestoreSession: { session: Session };
  ForkSession: { session: Session };
  ListCheckpoints: { checkpoints: Checkpoint[] };
  DeleteCheckpoint: object;
  ImportCheckpoint: { checkpoint: Checkpoint };
  ListTools: { tools: (Omit<sdk.Tool, "parameters"> & { parametersJson: string })[]; definitionsJson: string };
  CallTool: { result: Result };
  CancelCall: { cancelled: boolean };
  RepairHistory: { historyJson: string };
  UploadFile: { result: Result };
  StatFile: { result: Result };
  ListFolder: { result: Result };
  MakeFolder: { result: Result };
  MoveFile: { result: Result };
  WriteStdin: object;
  SignalExec: object;
  ListHistory: { entries: Dated<sdk.HistoryEntry, "time">[] };
  GetDiff: { diff: string; truncated: boolean };
  Undo: { result: Result };
  ListApprovals: { approvals: Approval[] };
  SettleApproval: object;
  CreateToken: { token: Token; secret: string };
  ListTokens: { tokens: Token[] };
  RevokeToken: object;
}

export type StreamMethod = "StreamCall" | "Dispatch" | "Exec" | "DownloadFile" | "ExportCheckpoint";

export function resultFrom<T = any>({ id, tool, outputJson, error, text, contentJson, notice, changes }: Result): sdk.Result<T> {
  const output = JSON.parse(outputJson || "null");
  const content = JSON.parse(contentJson || "[]");
  const result = { type: "result", id, tool, ok: !error, output, error, text, content, notice, changes };
  const unwrap = (): T => {
    if (error) throw new ToolError(error);
    return output;
  };
  // Not enumerable, so that a result can be cloned, compared and printed as data.
  return Object.defineProperty(result, "unwrap", { value: unwrap }) as sdk.Result<T>;
}

export function expiryOf({ expires }: Session | Token): Date | undefined {
  return expires ? new Date(expires) : undefined;
}

export function checkpointFrom(checkpoint: Checkpoint): sdk.Checkpoint {
  return { ...checkpoint, created: new Date(checkpoint.created) };
}

export function tokenFrom(token: Token): sdk.Token {
  return { ...token, created: new Date(token.created), expires: expiryOf(token) };
}

export function infoFrom(info: FileInfo): sdk.FileInfo {
  return { ...info, link: info.link ?? "", modified: new Date(info.modified) };
}

/** Refuses what JSON.stringify would turn into something else without a word. */
export function dump(value: unknown): string {
  return JSON.stringify(value, function (this: Record<string, unknown>, key, item: unknown) {
    const given = this[key]; // a Buffer has become an object by now
    const lossy = ArrayBuffer.isView(given) || [ArrayBuffer, Blob, Map, Set, Promise].some((kind) => given instanceof kind);
    if (lossy) throw new TypeError(`${key || "the value"} is a ${Object(given).constructor.name}, which cannot be sent as JSON`);
    if (typeof item === "number" && !Number.isFinite(item)) throw new TypeError(`${key} is ${item}, which cannot be sent as JSON`);
    return item;
  });
}

/** Leaves JSON text as it is, and takes it as the bytes of a response's body too. */
export function dumpReply(reply: unknown): string {
  if (reply instanceof Uint8Array) return new TextDecoder().decode(reply);
  return typeof reply === "string" ? reply : dump(reply ?? null);
}

export function dumpTtl(ttl: number | null | undefined): string | undefined {
  if (ttl === null || ttl === undefined) return undefined;
  if (!Number.isFinite(ttl) || ttl <= 0) throw new RangeError("ttl is a positive number of seconds");
  return `${ttl.toFixed(9)}s`;
}

export function dumpCheckpoint(checkpoint: sdk.Checkpoint | string): string {
  const id = typeof checkpoint === "string" ? checkpoint : checkpoint?.id;
  if (!id) throw new TypeError("give a checkpoint, or its id or name");
  return id;
}

export function listOf(items: string | Iterable<string> = []): string[] {
  return typeof items === "string" ? [items] : [...items];
}
