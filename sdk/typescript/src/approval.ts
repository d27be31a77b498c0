// Asking a person, and telling the server their answer.

import { onAbort, unlessAborted } from "./abort.ts";
import type { Connection } from "./connection.ts";
import { ignoring, MittenError } from "./errors.ts";
import type { Approval, News, Result } from "./wire.ts";

const MAX_REASON = 4096;

/** A call that waits for a person. A model wrote it: only `text` is escaped. */
export interface ApprovalRequest {
  id: string;
  tool: string;
  arguments: Record<string, unknown>;
  user: string;
  workspace: string;
  reasons: string[];
  /** What would change, such as a diff. */
  preview: string;
  /** What an approval for the session would cover. Empty if there can be none. */
  scope: string;
  expires: Date;
  /** All of the above, worded safely for a terminal. */
  text: string;
  /** Aborts when the request expires or its call ends, so that a dialog can close. */
  signal: AbortSignal;
}

/** A decision with more to it than yes or no. */
export interface Answer {
  approve: boolean;
  /** The yes covers the request's `scope` for the rest of the session. */
  forSession?: boolean;
  /** Goes to the model with a no. */
  reason?: string;
  /** No person could be asked. The call is refused, and nobody is said to have declined. */
  unanswered?: boolean;
}

export type Approver = (request: ApprovalRequest) => boolean | Answer | PromiseLike<boolean | Answer>;

export class Approvals {
  readonly #connection: Connection;
  readonly #approve: Approver | undefined;
  /** The approver's, where the client has one. */
  readonly token: string | undefined;

  constructor(connection: Connection, approve: Approver | undefined, token: string | undefined) {
    this.#connection = connection;
    this.#approve = approve;
    this.token = token;
  }

  /** Whether a call should wait for an answer. */
  get wanted(): boolean {
    return this.#approve !== undefined;
  }

  /** Refuses now a callback whose answers the server would refuse later. */
  async check(signal: AbortSignal | undefined): Promise<void> {
    if (!this.wanted) return;
    if (typeof this.#approve !== "function") throw new TypeError("approve must be a function of the request");
    const approver = await this.#connection.ask("GetIdentity", {}, { signal, token: this.token });
    if (approver.role === "agent") {
      const advice = "give Client an approverToken, from mitten token create --role approver";
      throw new MittenError("permission_denied", `approve needs an approver's token: ${advice}`);
    }
    if (approver.role !== "approver" || !this.token) return;
    const { user } = await this.#connection.ask("GetIdentity", {}, { signal });
    if (user !== approver.user) {
      const advice = `use one from mitten token create --user ${user} --role approver`;
      throw new MittenError("permission_denied", `approverToken is ${approver.user}'s, and cannot answer for ${user}: ${advice}`);
    }
  }

  /** Yields a stream's other news while it settles the approvals, one at a time. So an answer from elsewhere ends the wait too. */
  async *follow(open: (signal: AbortSignal) => AsyncIterable<News>, signal: AbortSignal | undefined): AsyncGenerator<News> {
    signal?.throwIfAborted();
    const over = new AbortController();
    const release = onAbort(signal, () => over.abort(signal?.reason));
    const asked = new Set<string>(); // a request comes again after a reconnect
    let queue = Promise.resolve();
    try {
      for await (const news of open(over.signal)) {
        const { approval } = news;
        if (!approval) {
          yield news;
        } else if (!asked.has(approval.id)) {
          asked.add(approval.id);
          queue = queue.then(() => this.#settle(approval, over.signal)).catch((error) => over.abort(error));
        }
      }
    } finally {
      release();
      over.abort();
    }
  }

  /** Settles the approval that a result needs, and says whether to try again. */
  async settleFor({ error }: Result, signal: AbortSignal | undefined): Promise<boolean> {
    if (!error?.approvalId || !this.wanted) return false;
    const { approvals } = await this.#connection.ask("ListApprovals", {}, { signal });
    const approval = approvals.find(({ id }) => id === error.approvalId);
    if (approval) await this.#settle(approval, signal);
    return true;
  }

  async #settle(approval: Approval, signal: AbortSignal | undefined): Promise<void> {
    signal?.throwIfAborted();
    const answer = await this.#consult(approval, signal);
    const approve = answer.approve && !answer.unanswered;
    const reason = Buffer.from(String(answer.reason ?? "")).subarray(0, MAX_REASON);
    const request = {
      id: approval.id,
      approve,
      // A call that asks each time can be approved only once.
      forSession: approve && answer.forSession === true && approval.scope !== "",
      reason: new TextDecoder().decode(reason, { stream: true }), // which drops half a character
      unanswered: Boolean(answer.unanswered),
    };
    // It may have expired, or been answered elsewhere. The result will say.
    await this.#connection
      .ask("SettleApproval", request, { signal, token: this.token })
      .catch(ignoring("not_found", "failed_precondition"));
  }

  /** Gets the callback's answer. All but an explicit yes is a no. */
  async #consult(approval: Approval, ended: AbortSignal | undefined): Promise<Answer> {
    const { id, tool, user, workspace, reasons, preview, scope, text } = approval;
    const expires = new Date(approval.expires);
    const withdrawn = new AbortController();
    const withdraw = () => withdrawn.abort();
    const timer = setTimeout(withdraw, Math.min(Math.max(expires.getTime() - Date.now(), 0), 2 ** 31 - 1));
    const release = onAbort(ended, withdraw);
    const { signal } = withdrawn;
    try {
      const request = {
        id,
        tool,
        arguments: JSON.parse(approval.argumentsJson || "{}"),
        user,
        workspace,
        reasons,
        preview,
        scope,
        expires,
        text,
        signal,
      };
      const answer = await unlessAborted(Promise.resolve(this.#approve?.(request)), signal);
      if (typeof answer === "boolean") return { approve: answer };
      if (typeof answer?.approve === "boolean") return answer;
      throw new TypeError("it returned neither a boolean nor an Answer");
    } catch (error) {
      if (signal.aborted) return { approve: false, unanswered: true, reason: "the question got no answer" };
      process.emitWarning(`the approve callback failed, which counts as a no: ${error}`, "MittenWarning");
      return { approve: false, unanswered: true, reason: "the approver failed" };
    } finally {
      clearTimeout(timer);
      release();
    }
  }
}
