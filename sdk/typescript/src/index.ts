export { type AgentOptions, type AgentRun, runAgent } from "./agent.ts";
export type { Answer, ApprovalRequest, Approver } from "./approval.ts";
export { type AttachOptions, Client, type ClientOptions, type SessionOptions } from "./client.ts";
export { ExecError, type Failure, MittenError, ToolError } from "./errors.ts";
export type { LocalOptions } from "./local.ts";
export type { Chunk, Completed, ExecOptions, Process, SpawnOptions } from "./process.ts";
export type { DiffOptions, ForkOptions, Session, ToolsOptions, UndoOptions } from "./session.ts";
export { askInTerminal } from "./terminal.ts";
export type * from "./types.ts";
