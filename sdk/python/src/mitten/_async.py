"""The client for asyncio. Each method is described on its blocking twin."""

import asyncio
import contextlib
from collections.abc import (
    AsyncGenerator,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from datetime import datetime
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from ._approval import Approver
from ._async_programs import AsyncPrograms, each
from ._caller import in_thread
from ._client import Client
from ._local import StrPath
from ._session import Session
from ._types import (
    Checkpoint,
    Diff,
    Event,
    Format,
    HistoryEntry,
    Messages,
    Result,
    Role,
    Seconds,
    Token,
    Tool,
)

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T", "AsyncClient", "AsyncSession")


class Opening(Generic[T]):
    """A client or session to come: await it, or use it in `async with`."""

    def __init__(self, open: Callable[[], T]) -> None:
        self._open: Callable[[], T] = open

    def __await__(self) -> Generator[Any, None, T]:
        return in_thread(self._open, lambda late: late.sync.__exit__()).__await__()

    async def __aenter__(self) -> T:
        self._opened: T = await self
        return self._opened

    async def __aexit__(self, *_: object) -> None:
        await self._opened.__aexit__()


class AsyncSession(AsyncPrograms):
    """A `Session` for asyncio. Cancelling a task stops its call."""

    def __init__(self, session: Session) -> None:
        self.sync = session
        """The same session, for code that blocks."""
        self.id = session.id
        self.name = session.name
        self.labels = session.labels

    @property
    def workspace(self) -> str:
        return self.sync.workspace

    @property
    def image(self) -> str:
        return self.sync.image

    @property
    def expires(self) -> datetime | None:
        return self.sync.expires

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(in_thread(self.sync.__exit__))

    async def close(self) -> None:
        await asyncio.shield(in_thread(self.sync.close))

    async def renew(self, ttl: Seconds | None) -> None:
        await in_thread(lambda: self.sync.renew(ttl))

    async def checkpoint(self, name: str | None = None) -> Checkpoint:
        return await in_thread(lambda: self.sync.checkpoint(name))

    async def restore(self, checkpoint: Checkpoint | str) -> None:
        await in_thread(lambda: self.sync.restore(checkpoint))

    def fork(
        self,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: Seconds | None = None,
    ) -> Opening["AsyncSession"]:
        return Opening(
            lambda: AsyncSession(self.sync.fork(name=name, labels=labels, ttl=ttl))
        )

    async def tools(
        self,
        format: Format,
        *,
        only: Iterable[str] = (),
        limit: int = 0,
        vendor_tools: bool = False,
    ) -> list[Any]:
        return await in_thread(
            lambda: self.sync.tools(
                format, only=only, limit=limit, vendor_tools=vendor_tools
            )
        )

    async def list_tools(self) -> list[Tool]:
        return await in_thread(self.sync.list_tools)

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> Result:
        return await in_thread(lambda: self.sync.call(tool, arguments, timeout=timeout))

    async def stream(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> AsyncGenerator[Event, None]:
        events = self.sync.stream(tool, arguments, timeout=timeout)
        async with contextlib.aclosing(each(events)) as stream:
            async for event in stream:
                yield event

    async def dispatch(
        self,
        reply: object,
        format: Format | None = None,
        *,
        timeout: float | None = None,
    ) -> Messages:
        return await in_thread(
            lambda: self.sync.dispatch(reply, format, timeout=timeout)
        )

    async def repair_history(
        self, history: Iterable[object], format: Format
    ) -> list[Any]:
        return await in_thread(lambda: self.sync.repair_history(history, format))

    async def history(self, *, limit: int = 100) -> list[HistoryEntry]:
        return await in_thread(lambda: self.sync.history(limit=limit))

    async def diff(
        self,
        id: str | None = None,
        *,
        since: str | None = None,
        paths: StrPath | Iterable[StrPath] = (),
    ) -> Diff:
        return await in_thread(lambda: self.sync.diff(id, since=since, paths=paths))

    async def undo(
        self,
        id: str | None = None,
        *,
        since: str | None = None,
        paths: StrPath | Iterable[StrPath] = (),
        dry_run: bool = False,
        force: bool = False,
    ) -> Result:
        return await in_thread(
            lambda: self.sync.undo(
                id, since=since, paths=paths, dry_run=dry_run, force=force
            )
        )


class AsyncClient:
    """A `Client` for asyncio. It is tied to no one event loop."""

    def __init__(
        self,
        url: str,
        token: str,
        *,
        approver_token: str | None = None,
        ca: StrPath | None = None,
        reconnect: float = 20,
    ) -> None:
        self.sync = Client(
            url, token, approver_token=approver_token, ca=ca, reconnect=reconnect
        )
        """The same client, for code that blocks."""

    @classmethod
    def local(
        cls,
        workspace: StrPath | None = None,
        *,
        config: StrPath | None = None,
        state: StrPath | None = None,
        binary: StrPath | None = None,
    ) -> Opening["AsyncClient"]:
        def start() -> AsyncClient:
            self = cls.__new__(cls)
            self.sync = Client.local(
                workspace, config=config, state=state, binary=binary
            )
            return self

        return Opening(start)

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await asyncio.shield(in_thread(self.sync.close))

    def session(
        self,
        *,
        approve: Approver | None = None,
        name: str | None = None,
        folder: StrPath | None = None,
        policy: Mapping[str, Any] | None = None,
        read_only: bool = False,
        image: str | None = None,
        checkpoint: Checkpoint | str | None = None,
        workdir: str | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        ttl: Seconds | None = None,
    ) -> Opening[AsyncSession]:
        return Opening(
            lambda: AsyncSession(
                self.sync.session(
                    approve=approve,
                    name=name,
                    folder=folder,
                    policy=policy,
                    read_only=read_only,
                    image=image,
                    checkpoint=checkpoint,
                    workdir=workdir,
                    env=env,
                    labels=labels,
                    ttl=ttl,
                )
            )
        )

    def attach(
        self, session: str, *, approve: Approver | None = None
    ) -> Opening[AsyncSession]:
        return Opening(lambda: AsyncSession(self.sync.attach(session, approve=approve)))

    async def sessions(
        self, *, labels: Mapping[str, str] | None = None
    ) -> list[AsyncSession]:
        found = await in_thread(lambda: self.sync.sessions(labels=labels))
        return [AsyncSession(session) for session in found]

    async def checkpoints(self) -> list[Checkpoint]:
        return await in_thread(self.sync.checkpoints)

    async def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        await in_thread(lambda: self.sync.delete_checkpoint(checkpoint))

    async def export_checkpoint(
        self, checkpoint: Checkpoint | str, to: StrPath | IO[bytes]
    ) -> None:
        await in_thread(lambda: self.sync.export_checkpoint(checkpoint, to))

    async def import_checkpoint(
        self, source: StrPath | IO[bytes], *, name: str | None = None
    ) -> Checkpoint:
        return await in_thread(lambda: self.sync.import_checkpoint(source, name=name))

    async def create_token(
        self, user: str, role: Role = "agent", *, ttl: Seconds | None = None
    ) -> Token:
        return await in_thread(lambda: self.sync.create_token(user, role, ttl=ttl))

    async def tokens(self) -> list[Token]:
        return await in_thread(self.sync.tokens)

    async def revoke_token(self, token: Token | str) -> None:
        await in_thread(lambda: self.sync.revoke_token(token))
