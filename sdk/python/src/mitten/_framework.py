"""What the adapters for Inspect AI, Harbor and DeerFlow share."""

import collections
import contextlib
import errno
import os
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._client import Client
from ._exec import Chunk, ExecError
from ._local import LocalServer, StrPath
from ._session import Session
from ._types import MittenError, ToolError


def start_server(
    workspace: StrPath, policy: StrPath | None = None, config: StrPath | None = None
) -> Client:
    flags = {"workspace": workspace, "policy": policy, "config": config}
    return Client._of(LocalServer(None, "--framework", **flags))


class SharedServer:
    """One private server, which runs while anything holds it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._running = contextlib.ExitStack()

    @contextlib.contextmanager
    def hold(self) -> Iterator[Client]:
        with self._lock:
            if not self._holders:
                with contextlib.ExitStack() as stack:
                    # No session works here: each gets a workspace of its own.
                    empty = stack.enter_context(tempfile.TemporaryDirectory())
                    self._client = stack.enter_context(start_server(empty))
                    self._running = stack.pop_all()
            self._holders += 1
        try:
            yield self._client
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._running.close()

    @contextlib.contextmanager
    def session(self, policy: Mapping[str, Any], **options: Any) -> Iterator[Session]:
        with self.hold() as client:
            try:
                session = client.session(policy=policy, **options)
            except MittenError as error:
                if error.code != "permission_denied" or not policy:
                    raise
                raise MittenError(
                    error.code,
                    f"the task asks for {dict(policy)}, but {error.message}\n"
                    "  hint: allow it under policy in Mitten's config ($MITTEN_CONFIG)",
                ) from None
            with session:
                yield session


server = SharedServer()


class _Tail:
    """The last bytes of a stream."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._parts: collections.deque[bytes] = collections.deque()

    def add(self, data: bytes) -> None:
        self._parts.append(data)
        self._size += len(data)
        while self._size - len(self._parts[0]) >= self._limit:
            self._size -= len(self._parts.popleft())

    def value(self) -> bytes:
        return b"".join(self._parts)[-self._limit :]


@dataclass(frozen=True)
class Outcome:
    """How a program ended. `error` is set unless it exited by itself."""

    exit_code: int
    stdout: bytes
    stderr: bytes
    error: ExecError | None
    blocked: list[str]
    """What the policy kept from it, each with the setting that would allow it."""


def run(
    session: Session,
    argv: Sequence[str],
    keep: int,
    watch: Callable[[Chunk], object] | None = None,
    **options: Any,
) -> Outcome:
    """Is `Session.exec` that keeps each stream's last bytes, and fails as a shell would."""
    tails = {"stdout": _Tail(keep), "stderr": _Tail(keep)}
    failure, blocked = None, []
    try:
        with session.spawn(argv, **options) as process:
            for chunk in process:
                tails[chunk.stream].add(chunk.data)
                if watch:
                    watch(chunk)
            done = process.wait()
        code = done.exit_code
        for denial in done.result.output.get("denials") or ():
            blocked.append(f"Mitten blocked {denial['target']}: {denial['hint']}")
    except ExecError as error:
        failure = error
        codes = {"timeout": 124, "not_found": 127, "limit_exceeded": 137}
        code = codes.get(error.code, 126)
        tails["stderr"].add(f"mitten: {error.message}\n".encode())
    stdout, stderr = tails["stdout"].value(), tails["stderr"].value()
    return Outcome(code, stdout, stderr, failure, blocked)


@contextlib.contextmanager
def os_errors(path: str) -> Iterator[None]:
    """Raises a file call's failure as the matching kind of `OSError`."""
    try:
        yield
    except ToolError as error:
        known = {"not_found": errno.ENOENT, "denied": errno.EACCES}
        number = error.errno or known.get(error.code, errno.EIO)
        message = f"{os.strerror(number)} ({error.message})"
        raise OSError(number, message, path) from None


def remove_escapes(folder: StrPath, within: StrPath) -> list[str]:
    """Removes from a host folder the links that lead out of `within`, and pipes and sockets.

    It goes by descriptor, so a sandbox that still writes there cannot steer it.
    """
    removed, within = [], os.path.realpath(within)

    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    for parent, folders, files, fd in os.fwalk(os.path.realpath(folder), onerror=fail):
        for name in folders + files:
            path = os.path.join(parent, name)
            with contextlib.suppress(FileNotFoundError):
                mode = os.lstat(name, dir_fd=fd).st_mode
                if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                    continue
                if not (stat.S_ISLNK(mode) and _leads_into(path, within)):
                    os.unlink(name, dir_fd=fd)
                    removed.append(os.path.relpath(path, within))
    return removed


def _leads_into(link: str, folder: str) -> bool:
    # Strictly, since a lenient realpath takes what it cannot look at for no link.
    try:
        target = os.path.realpath(link, strict=True)
    except OSError:
        return False
    plain = os.path.isfile(target) or os.path.isdir(target)
    return plain and os.path.commonpath([target, folder]) == folder
