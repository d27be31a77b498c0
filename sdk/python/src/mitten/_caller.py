"""Runs the blocking client for asyncio, so that both share one implementation.

A request that is under way takes a thread. Cancelling its task reaches the
thread through the `Caller`.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# asyncio's own pool is so small that a few long commands would fill it.
_threads = ThreadPoolExecutor(max_workers=1024, thread_name_prefix="mitten")


class Caller:
    """The task, if any, on whose behalf a thread makes requests."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop
        self.cancelled = threading.Event()
        self._stops: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def on_cancel(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stops.append(stop)
        try:
            if self.cancelled.is_set():
                stop()
            yield
        finally:
            self._stops.remove(stop)

    async def run(
        self, work: Callable[[], T], undo: Callable[[T], object] | None = None
    ) -> T:
        """Does work in a thread. undo gets a value that came too late."""
        context = contextvars.copy_context()
        context.run(_current.set, self)
        future = _threads.submit(context.run, work)
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self.cancelled.set()
            for stop in self._stops.copy():
                stop()
            if undo:
                threading.Thread(target=_undo, args=(future, undo)).start()
            raise


def _undo(future: Future[T], undo: Callable[[T], object]) -> None:
    if not future.cancelled() and future.exception() is None:
        undo(future.result())


_current: contextvars.ContextVar[Caller] = contextvars.ContextVar("mitten.caller")


def current() -> Caller:
    return _current.get(None) or Caller()


async def in_thread(
    work: Callable[[], T], undo: Callable[[T], object] | None = None
) -> T:
    return await Caller(asyncio.get_running_loop()).run(work, undo)
