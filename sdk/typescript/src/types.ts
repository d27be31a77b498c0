import type { Failure } from "./errors.ts";

export type Format = "openai" | "responses" | "anthropic" | "gemini" | "interactions";
export type Role = "agent" | "approver" | "admin" | "metrics";

export interface Abortable {
  /** Stops the request, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
}

export interface CallOptions extends Abortable {
  /** Seconds after which the call is stopped. */
  timeout?: number | undefined;
}

/** Counts what a call did to files. A rename, or a new mode, is `modified`. */
export interface Changes {
  created: number;
  modified: number;
  deleted: number;
  /** The first few, from the workspace. */
  paths: string[];
  note: string;
}

/** An MCP content block. An image has `data`, in base64, and `mimeType`. */
export interface ContentBlock {
  type: string;
  data?: string;
  mimeType?: string;
  [key: string]: unknown;
}

/** The outcome of one call, whose tool returns a `T`. A command that exits non-zero is `ok`. */
export type Result<T = any> = {
  type: "result";
  id: string;
  tool: string;
  /** The whole result, worded for a model. */
  text: string;
  /** Filled where the tool has images or the like. */
  content: ContentBlock[];
  /** News of the session, such as that a restart ended its processes. */
  notice: string;
  /** Set when the call changed files. `id` then names it in history. */
  changes: Changes | undefined;
  /** Returns the output, or throws `ToolError` if the call failed. */
  unwrap(): T;
} & ({ ok: true; output: T; error: undefined } | { ok: false; output: T | null; error: Failure });

/** A piece of what a command prints. No character is split between two texts. */
export interface Output {
  type: "output";
  stream: "stdout" | "stderr";
  text: string;
  data: Buffer;
}

/** News from a tool. `total` is 0 when it is not known. */
export interface Progress {
  type: "progress";
  done: number;
  total: number;
  message: string;
}

export type Event<T = any> = Output | Progress | Result<T>;

export interface Tool {
  name: string;
  advertisedName: string;
  description: string;
  /** A JSON Schema. */
  parameters: Record<string, unknown>;
  readOnly: boolean;
  /** Why it cannot work, if it cannot. */
  unavailable: string;
}

/** The messages to append after a reply, and the `results` behind them. */
export type Messages<M = any> = M[] & { readonly format: Format; readonly results: Result[] };

export interface Change {
  path: string;
  kind: "created" | "modified" | "deleted" | "renamed" | "mode";
  /** Where a renamed file was. */
  oldPath: string;
}

/** A call that changed files. `changes` may hold fewer than `totalChanges`. */
export interface HistoryEntry {
  id: string;
  time: Date;
  tool: string;
  summary: string;
  session: string;
  undone: boolean;
  /** It is an undo itself, so undoing it is a redo. */
  undo: boolean;
  /** Mitten was killed while it ran. */
  interrupted: boolean;
  changes: Change[];
  totalChanges: number;
}

/** A unified diff. `truncated` says that it was cut at 8 MiB. */
export interface Diff {
  text: string;
  truncated: boolean;
}

/** A session's files at one moment. `image` is empty for the host's system. */
export interface Checkpoint {
  id: string;
  name: string;
  created: Date;
  image: string;
}

/** A token of a shared server. */
export interface Token {
  id: string;
  user: string;
  role: Role;
  created: Date;
  /** Undefined for never. */
  expires: Date | undefined;
  revoked: boolean;
}

export interface FileInfo {
  name: string;
  kind: "file" | "folder" | "link" | "other";
  size: number;
  /** The permission bits. */
  mode: number;
  modified: Date;
  /** A link's target. */
  link: string;
}

/** Content: whole, or in pieces as from a Node or web stream. Text is sent as UTF-8. */
export type Data = string | Uint8Array | Blob | Iterable<string | Uint8Array> | AsyncIterable<string | Uint8Array>;
