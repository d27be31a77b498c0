"""Inspect AI's `sandbox="mitten"`. It needs the extra `inspect`."""

import asyncio
import contextlib
import errno
import logging
import os
import posixpath
from typing import Any, ClassVar, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from ._caller import in_thread
from ._compose import Service, services
from ._framework import Outcome, os_errors, run, server
from ._types import MittenError

__all__ = ["MittenSandboxEnvironment"]

_log = logging.getLogger("mitten")
# An image's own PATH may lead through a folder that another user can write.
_SYSTEM = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_NO_FOLDER = '[ ! -d "$1" ] || { echo "$1: Is a directory" >&2; exit 1; }'
_FILE_ERRORS = (errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.ENOENT, errno.EROFS)


@sandboxenv(name="mitten")
class MittenSandboxEnvironment(SandboxEnvironment):
    """One sandbox of a sample: a session with a workspace of its own."""

    # Keeps the server between samples. There is one entry for each task_init.
    _holds: ClassVar[list[contextlib.ExitStack]] = []

    def __init__(self, service: Service) -> None:
        super().__init__()
        self._user, self._open = service.user, contextlib.ExitStack()
        self._session = self._open.enter_context(
            server.session(
                service.policy,
                image=service.image,
                workdir=service.workdir,
                env=service.env,
            )
        )

    @classmethod
    def config_files(cls) -> list[str]:
        # A Dockerfile is found so that it is refused, and not passed over.
        names = ("compose", "docker-compose")
        return [f"{n}.{e}" for n in names for e in ("yaml", "yml")] + ["Dockerfile"]

    @classmethod
    def default_concurrency(cls) -> int:
        return 4 * (os.cpu_count() or 1)

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def task_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None
    ) -> None:
        hold = contextlib.ExitStack()
        await in_thread(
            lambda: hold.enter_context(server.hold()), lambda _: hold.close()
        )
        cls._holds.append(hold)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        if cls._holds:
            await asyncio.shield(in_thread(cls._holds.pop().close))

    @classmethod
    async def sample_init(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        metadata: dict[str, str],
    ) -> dict[str, SandboxEnvironment]:
        wanted = services(config, metadata)
        if sum("network" not in service.policy for service in wanted.values()) > 1:
            _log.warning(
                "Under Mitten, a sample's sandboxes cannot reach one another."
                " Give them network_mode: none if they need not."
            )

        def start() -> dict[str, SandboxEnvironment]:
            started: dict[str, SandboxEnvironment] = {}
            try:
                for name, service in wanted.items():
                    started[name] = cls(service)
            except BaseException:
                cls._close(started)
                raise
            return started

        return await in_thread(start, cls._close)

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        await asyncio.shield(in_thread(lambda: cls._close(environments)))

    @classmethod
    def _close(cls, environments: dict[str, SandboxEnvironment]) -> None:
        with contextlib.ExitStack() as stack:
            for environment in environments.values():
                stack.push(environment.as_type(cls)._open)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        done = await self._run(
            cmd,
            SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
            user or self._user,
            stdin=input or b"",
            cwd=cwd,
            env=env,
            timeout=timeout or None,
        )
        stdout, stderr = (
            s.decode(errors="replace") for s in (done.stdout, done.stderr)
        )
        if done.error and done.error.code == "timeout":
            message = done.error.message
            raise SandboxTimeoutError(message, stdout + stderr, reason="command")
        return ExecResult(done.exit_code == 0, done.exit_code, stdout, stderr)

    async def _run(
        self, argv: list[str], keep: int, user: str | None, **options: Any
    ) -> Outcome:
        try:
            done = await in_thread(
                lambda: run(self._session, argv, keep, user=user, **options)
            )
        except MittenError as failure:
            raise SandboxUnavailableError(str(failure)) from None
        for line in done.blocked:
            _log.warning("%s", line)
        if (error := done.error) is None:
            return done
        if error.code == "unavailable":
            raise SandboxUnavailableError(error.message)
        if error.code in ("denied", "approval_required") or error.errno == errno.EACCES:
            raise PermissionError(errno.EACCES, error.message, argv[0])
        if error.message.startswith("cannot run as "):
            raise SandboxUserUnsupportedError(error.message)
        return done

    async def _as_user(
        self, user: str, script: str, file: str, keep: int, stdin: str | bytes = b""
    ) -> bytes:
        """Runs a script on a file, since Mitten's file calls act only as root."""
        path = posixpath.join(".", file)  # to head, a bare - is its input
        argv = ["/bin/sh", "-c", script, "sh", path, posixpath.dirname(path)]
        done = await self._run(argv, max(keep, 4096), user, stdin=stdin, env=_SYSTEM)
        if done.exit_code == 0:
            return done.stdout
        said = done.stderr.decode(errors="replace").strip()
        numbers = (n for n in _FILE_ERRORS if said.endswith(os.strerror(n)))
        raise OSError(next(numbers, errno.EIO), said, file)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        if (user := user or self._user) not in (None, "root", "0"):
            script = 'mkdir -p -- "$2" && cat >"$1"'
            await self._as_user(str(user), script, file, 0, contents)
            return
        with os_errors(file):
            await in_thread(lambda: self._session.upload(file, contents))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        if (user := user or self._user) not in (None, "root", "0"):
            script = f'{_NO_FOLDER}; exec head -c {limit + 1} -- "$1"'
            data = await self._as_user(str(user), script, file, limit + 1)
        else:
            data = await in_thread(lambda: self._head(file, limit + 1))
        if len(data) > limit:
            size = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
            raise OutputLimitExceededError(size, None)
        return data.decode() if text else data

    def _head(self, file: str, size: int) -> bytes:
        data = bytearray()
        parts = self._session.download_stream(file)
        with os_errors(file), contextlib.closing(parts):
            while len(data) < size and (part := next(parts, None)):
                data += part
        return bytes(data)
