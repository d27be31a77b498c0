"""Asking a person."""

import asyncio
import contextvars
import inspect
import json
import logging
import os
import re
import selectors
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from typing import Any

from . import _caller
from .v1 import mitten_pb2 as pb

_log = logging.getLogger("mitten")


@dataclass(frozen=True)
class ApprovalRequest:
    """A call that waits for a person. A model wrote it: only `text` is escaped."""

    id: str
    tool: str
    arguments: dict[str, Any]
    user: str
    workspace: str
    reasons: list[str]
    preview: str
    """What would change, such as a diff."""
    scope: str
    """What an approval for the session would cover. Empty if there can be none."""
    expires: datetime
    text: str
    """All of the above, worded safely for a terminal."""

    def seconds_left(self) -> float:
        return (self.expires - datetime.now(timezone.utc)).total_seconds()


@dataclass(frozen=True)
class Answer:
    """A decision with more to it than yes or no. `reason` goes to the model with a no."""

    approve: bool
    for_session: bool = False
    reason: str = ""

    def __bool__(self) -> bool:
        return self.approve is True


class Unanswered(Answer):
    """No person could be asked. The call is refused, and nobody is said to have declined."""


Approver = Callable[[ApprovalRequest], bool | Answer | Awaitable[bool | Answer]]


def consult(approve: Approver, message: pb.Approval) -> Answer:
    """Gets the callback's answer. All but an explicit yes is a no."""
    request = ApprovalRequest(
        id=message.id,
        tool=message.tool,
        arguments=json.loads(message.arguments_json or "{}"),
        user=message.user,
        workspace=message.workspace,
        reasons=list(message.reasons),
        preview=message.preview,
        scope=message.scope,
        expires=message.expires.ToDatetime().replace(tzinfo=timezone.utc),
        text=message.text,
    )
    try:
        answer: object = approve(request)
        if inspect.isawaitable(answer):
            answer = _wait(answer, request.seconds_left())
        if not isinstance(answer, bool | Answer):
            raise TypeError(
                f"it returned {type(answer).__name__}, not a bool or Answer"
            )
    except Exception:  # noqa: BLE001
        if not _caller.current().cancelled.is_set():
            _log.exception("the approve callback failed, which counts as a no")
        return Unanswered(False, reason="the approver failed")
    if isinstance(answer, bool):
        return Answer(answer)
    # A call that asks each time can be approved only once.
    return answer if request.scope else replace(answer, for_session=False)


def _wait(answer: Awaitable[object], seconds: float) -> object:
    caller, bounded = _caller.current(), asyncio.wait_for(answer, seconds)
    if caller.loop is not None and _running_loop() is not caller.loop:
        future = asyncio.run_coroutine_threadsafe(bounded, caller.loop)
        with caller.on_cancel(future.cancel):
            return future.result()
    if _running_loop() is None:
        return asyncio.run(bounded)
    # A blocking call from a coroutine, as in a notebook, has its loop stopped.
    with ThreadPoolExecutor(1) as thread:
        context = contextvars.copy_context()
        return thread.submit(lambda: context.run(asyncio.run, bounded)).result()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


_terminal = threading.Lock()


def ask_in_terminal(request: ApprovalRequest) -> Answer:
    """An approver that asks at the terminal. Without a terminal it says no."""
    if sys.platform == "win32" or not os.isatty(0) or not os.isatty(2):
        return Unanswered(False, reason="there is no terminal to ask on")
    import termios

    question = "Approve it? Type y for once, "
    if request.scope:
        scope = request.scope if request.scope.isprintable() else ascii(request.scope)
        question += f"s for the session ({scope}), "
    with _terminal:
        # What was typed before the question is no answer to it.
        termios.tcflush(0, termios.TCIFLUSH)
        with open(2, "w", errors="backslashreplace", closefd=False) as screen:
            screen.write(f"{request.text}{question}or n and any reason [y/N]: ")
        line = _read_line(request)
        if not line.endswith("\n"):
            # Half an answer must not reach the shell as a command.
            termios.tcflush(0, termios.TCIFLUSH)
            os.write(2, b"\n")
            return Unanswered(False, reason="the question got no answer")
    line = line.strip()
    if line.lower() in ("y", "yes"):
        return Answer(True)
    if line.lower() in ("s", "session") and request.scope:
        return Answer(True, for_session=True)
    return Answer(False, reason=re.sub(r"(?i)^no?($|[\s,:;.]+)", "", line))


def _read_line(request: ApprovalRequest) -> str:
    cancelled = _caller.current().cancelled
    with selectors.SelectSelector() as selector:
        selector.register(0, selectors.EVENT_READ)
        while request.seconds_left() > 0 and not cancelled.is_set():
            if selector.select(0.2):
                return os.read(0, 4096).decode(errors="replace")
    return ""
