/** A request failed. `code` is gRPC's status in lower case, such as not_found. */
export class MittenError extends Error {
  readonly code: string;

  constructor(code: string, message: string, options?: ErrorOptions) {
    super(`${code}: ${message}`, options);
    this.name = new.target.name;
    this.code = code;
  }
}

/** Why a call failed, and what would make it work. */
export interface Failure {
  code: string;
  message: string;
  hint: string;
  approvalId: string;
  /** For a failure on a file, a name such as ENOENT. Otherwise it is empty. */
  errno: string;
}

/** A call's `Failure`, where no result can be returned. `code` is the tool's. */
export class ToolError extends MittenError {
  readonly errno: string;
  readonly approvalId: string;

  constructor({ code, message, hint, errno = "", approvalId = "" }: Pick<Failure, "code" | "message"> & Partial<Failure>) {
    super(code, hint ? `${message}\n  hint: ${hint}` : message);
    this.errno = errno;
    this.approvalId = approvalId;
  }
}

/**
 * A program was refused, could not start, or reached a limit. `code` is not_found for a missing program, timeout, or
 * limit_exceeded with the policy's key in `limit`. `stdout` and `stderr` hold what it had printed.
 */
export class ExecError extends ToolError {
  readonly limit: string;
  readonly stdout: Buffer;
  readonly stderr: Buffer;

  constructor(failure: Failure, limit: string, stdout: Buffer, stderr: Buffer) {
    super(failure);
    this.limit = limit;
    this.stdout = stdout;
    this.stderr = stderr;
  }
}

export function hasCode(error: unknown, ...codes: string[]): error is MittenError {
  return error instanceof MittenError && codes.includes(error.code);
}

/** Returns a handler for `catch` that throws all but these codes again. */
export function ignoring(...codes: string[]): (error: unknown) => void {
  return (error) => {
    if (!hasCode(error, ...codes)) throw error;
  };
}
