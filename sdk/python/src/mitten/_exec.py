"""Running a program, with bytes in and out."""

import contextlib
import errno
import os
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from signal import Signals
from typing import TYPE_CHECKING, Literal

from ._approval import consult
from ._base import CHUNK, Data, SessionBase, pieces
from ._connection import ignoring
from ._local import StrPath
from ._types import MittenError, Result, ToolError
from ._wire import result_from
from .v1 import mitten_pb2 as pb

if TYPE_CHECKING:
    from typing_extensions import Self

# The server judges this much input with the command.
_MAX_INPUT = 4 * CHUNK


@dataclass(frozen=True)
class Chunk:
    """A piece of what a program prints."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Completed:
    """A program that has ended. After signal N, `exit_code` is 128 + N."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    result: Result = field(repr=False)
    """The call's `id` and `changes`, and in `output` any `denials`."""


class ExecError(ToolError):
    """A program was refused, could not start, or reached a limit.

    `code` is not_found for a missing program, timeout, or limit_exceeded with the
    policy's key in `limit`. `stdout` and `stderr` hold what it had printed.
    """

    limit: str = ""
    stdout: bytes = b""
    stderr: bytes = b""


class Process:
    """A running program. Iterate over it for its output, which it waits for you to read.

    One thread may read while another writes. Get one from `Session.spawn`.
    """

    def __init__(
        self, session: SessionBase, news: Generator[pb.ExecResponse, None, None]
    ) -> None:
        self._session, self._news = session, news
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._id = ""
        self._result: pb.Result | None = None
        self._input_failure: BaseException | None = None
        try:
            while not self._id and self._result is None:
                self._step()
            if not self._id:
                self.wait()
        except BaseException:
            news.close()
            raise

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Chunk]:
        while self._result is None:
            if chunk := self._step():
                yield chunk

    def write(self, data: Data) -> None:
        """Sends input, and waits while the program does not read."""
        with self._writing:
            for piece in pieces(data):
                self._send(pb.WriteStdinRequest(data=piece))

    def close_stdin(self) -> None:
        """Ends the program's input."""
        with self._writing, contextlib.suppress(BrokenPipeError):
            self._send(pb.WriteStdinRequest(close=True))

    def signal(self, signal: Signals | int | str = "SIGTERM") -> None:
        """Signals the program's process group, unless it has ended."""
        name = signal if isinstance(signal, str) else Signals(signal).name
        request = pb.SignalExecRequest(
            session=self._session.id, exec=self._id, signal=name
        )
        with ignoring("not_found"):
            (_,) = self._session._open(
                "SignalExec", lambda: request, pb.SignalExecResponse
            )

    def wait(self) -> Completed:
        """Returns at the program's end, with the output that was not read yet."""
        kept: dict[str, list[bytes]] = {"stdout": [], "stderr": []}
        for chunk in self:
            kept[chunk.stream].append(chunk.data)
        stdout, stderr = b"".join(kept["stdout"]), b"".join(kept["stderr"])
        if self._input_failure is not None:
            raise self._input_failure
        assert self._result is not None
        result = result_from(self._result)
        output = result.output or {}
        if result.error is None:
            return Completed(output["exit_code"], stdout, stderr, result)
        error = ExecError.of(result.error)
        error.limit = output.get("limit", "")
        error.stdout, error.stderr = stdout, stderr
        raise error

    def close(self) -> None:
        """Ends the program and all that it started, if it still runs."""
        if not self._reading.acquire(blocking=False):
            self._kill()  # or the reader might never return
            self._reading.acquire()
        try:
            self._news.close()
        finally:
            self._reading.release()

    def _kill(self) -> None:
        with contextlib.suppress(MittenError):
            self.signal("SIGKILL")

    def _step(self) -> Chunk | None:
        with self._reading:
            if self._result is not None:
                return None
            news = next(self._news, None)
            if news is None:
                raise MittenError("cancelled", "the program was given up")
            if news.HasField("result"):
                self._result = news.result
                self._news.close()
        if news.stdout:
            return Chunk("stdout", news.stdout)
        if news.stderr:
            return Chunk("stderr", news.stderr)
        self._id = self._id or news.started
        if news.HasField("approval") and (approve := self._session._approve):
            self._session._settle(news.approval.id, consult(approve, news.approval))
        return None

    def _send(self, request: pb.WriteStdinRequest) -> None:
        request.session, request.exec = self._session.id, self._id
        try:
            (_,) = self._session._open(
                "WriteStdin", lambda: request, pb.WriteStdinResponse
            )
        except MittenError as error:
            if error.code in ("not_found", "failed_precondition"):
                raise BrokenPipeError(errno.EPIPE, error.message) from None
            raise

    def _feed(self, data: Data, then_close: bool) -> None:
        """Sends input from a thread, so that a program may print while it reads."""
        self._writing.acquire()  # here, so that a write that follows comes after

        def feed() -> None:
            try:
                for piece in pieces(data):
                    try:
                        self._send(pb.WriteStdinRequest(data=piece))
                    except BrokenPipeError:
                        return  # a program need not read it all
                if then_close:
                    with contextlib.suppress(BrokenPipeError):
                        self._send(pb.WriteStdinRequest(close=True))
            except Exception as failure:  # noqa: BLE001
                # It must not take half of its input for the whole.
                self._input_failure = failure
                self._kill()
            finally:
                self._writing.release()

        threading.Thread(target=feed, name="mitten-stdin", daemon=True).start()


class Programs(SessionBase):
    def exec(
        self,
        argv: Sequence[StrPath],
        *,
        stdin: Data = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Runs a program to its end, judged as system:shell is, or raises `ExecError`.

        An exit code other than 0 is no error. `timeout` is by default the policy's.
        """
        with self.spawn(
            argv, stdin=stdin, cwd=cwd, env=env, user=user, timeout=timeout
        ) as process:
            return process.wait()

    def spawn(
        self,
        argv: Sequence[StrPath],
        *,
        stdin: Data = b"",
        open_stdin: bool = False,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Process:
        """Is `exec` that returns once the program runs.

        With `open_stdin`, `Process.write` sends more input after `stdin`.
        """
        if isinstance(argv, str | bytes):
            raise TypeError('argv is a list, such as ["sh", "-c", "ls | wc"]')
        if timeout is not None and not timeout > 0:
            raise ValueError("timeout is a positive number of seconds")
        if isinstance(stdin, str):
            stdin = stdin.encode()
        whole = None
        if isinstance(stdin, bytes | bytearray | memoryview):
            view = memoryview(stdin)
            whole = bytes(view) if view.nbytes <= _MAX_INPUT else None
        request = pb.ExecRequest(
            session=self.id,
            argv=[os.fspath(word) for word in argv],
            cwd=None if cwd is None else os.fspath(cwd),
            env=env,
            user=user,
            timeout_seconds=timeout,
            stdin=whole,
            open_stdin=open_stdin or whole is None,
            wait_for_approval=self._approve is not None,
        )
        process = Process(self, self._open("Exec", lambda: request, pb.ExecResponse))
        if whole is None:
            process._feed(stdin, then_close=not open_stdin)
        return process
