"""Programs and files for asyncio. Each method is described on its blocking twin."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Mapping, Sequence
from signal import Signals
from typing import TYPE_CHECKING, TypeVar

from ._base import Data
from ._caller import Caller, in_thread
from ._exec import Chunk, Completed, Process
from ._files import FileInfo
from ._local import StrPath
from ._session import Session

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


async def each(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Steps through a blocking generator in a thread, and closes it."""
    caller = Caller(asyncio.get_running_loop())
    # After a cancellation, a thread may still be inside the generator.
    running = threading.Lock()

    def step() -> T | None:
        with running:
            return next(items, None)

    def close() -> None:
        with running:
            items.close()

    try:
        while (item := await caller.run(step)) is not None:
            yield item
    finally:
        await asyncio.shield(in_thread(close))


class AsyncProcess:
    """A `Process` for asyncio. Cancelling a task that reads from it ends the program."""

    def __init__(self, process: Process, caller: Caller) -> None:
        self.sync = process
        self._caller = caller

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def __aiter__(self) -> AsyncIterator[Chunk]:
        chunks = iter(self.sync)
        while chunk := await self._caller.run(lambda: next(chunks, None)):
            yield chunk

    async def write(self, data: Data) -> None:
        await in_thread(lambda: self.sync.write(data))

    async def close_stdin(self) -> None:
        await in_thread(self.sync.close_stdin)

    async def signal(self, signal: Signals | int | str = "SIGTERM") -> None:
        await in_thread(lambda: self.sync.signal(signal))

    async def wait(self) -> Completed:
        return await self._caller.run(self.sync.wait)

    async def close(self) -> None:
        await asyncio.shield(in_thread(self.sync.close))


class AsyncPrograms:
    sync: Session

    async def exec(
        self,
        argv: Sequence[StrPath],
        *,
        stdin: Data = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> Completed:
        return await in_thread(
            lambda: self.sync.exec(
                argv, stdin=stdin, cwd=cwd, env=env, user=user, timeout=timeout
            )
        )

    async def spawn(
        self,
        argv: Sequence[StrPath],
        *,
        stdin: Data = b"",
        open_stdin: bool = False,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
    ) -> AsyncProcess:
        caller = Caller(asyncio.get_running_loop())
        process = await caller.run(
            lambda: self.sync.spawn(
                argv,
                stdin=stdin,
                open_stdin=open_stdin,
                cwd=cwd,
                env=env,
                user=user,
                timeout=timeout,
            ),
            Process.close,
        )
        return AsyncProcess(process, caller)

    async def upload(self, path: StrPath, data: Data) -> None:
        await in_thread(lambda: self.sync.upload(path, data))

    async def download(self, path: StrPath, *, limit: int | None = None) -> bytes:
        return await in_thread(lambda: self.sync.download(path, limit=limit))

    def download_stream(self, path: StrPath) -> AsyncGenerator[bytes, None]:
        return each(self.sync.download_stream(path))

    async def upload_folder(self, path: StrPath, local: StrPath) -> None:
        await in_thread(lambda: self.sync.upload_folder(path, local))

    async def download_folder(self, path: StrPath, local: StrPath) -> list[str]:
        return await in_thread(lambda: self.sync.download_folder(path, local))

    async def stat(self, path: StrPath) -> FileInfo:
        return await in_thread(lambda: self.sync.stat(path))

    async def listdir(self, path: StrPath = ".") -> list[FileInfo]:
        return await in_thread(lambda: self.sync.listdir(path))

    async def mkdir(self, path: StrPath) -> None:
        await in_thread(lambda: self.sync.mkdir(path))

    async def move(self, path: StrPath, to: StrPath) -> None:
        await in_thread(lambda: self.sync.move(path, to))

    async def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        await in_thread(lambda: self.sync.remove(path, recursive=recursive))
