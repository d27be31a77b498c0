"""What the parts of a session share."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO, TypeVar

from google.protobuf.message import Message

from ._approval import Answer, Approver, Unanswered
from ._connection import Connection, ignoring
from .v1 import mitten_pb2 as pb

M = TypeVar("M", bound=Message)

Data = bytes | bytearray | memoryview | str | IO[bytes] | Iterable[bytes]
"""Content: whole, as an open file, or in pieces."""

CHUNK = 1 << 20
_MAX_REASON = 4096


def pieces(data: Data) -> Iterator[bytes]:
    """Yields content in pieces that fit in a message."""
    if isinstance(data, str):
        data = data.encode()
    parts: Iterable[bytes | bytearray | memoryview]
    if isinstance(data, bytes | bytearray | memoryview):
        parts = [data]
    elif reader := getattr(data, "read1", None) or getattr(data, "read", None):
        read: Callable[[int], bytes] = reader
        parts = iter(lambda: read(CHUNK), b"")
    else:
        parts = data
    for part in parts:
        view = memoryview(part).cast("B")
        for at in range(0, len(view), CHUNK):
            yield bytes(view[at : at + CHUNK])


class SessionBase:
    id: str
    _connection: Connection
    _approve: Approver | None
    _approver_token: str | None

    def _open(
        self,
        method: str,
        request: Callable[[], Message | Iterator[Message]],
        reply: type[M],
    ) -> Generator[M, None, None]:
        """Yields the replies to a request that has no id, and so is never sent twice."""
        attempts: list[Generator[M, None, None]] = []

        def attempt() -> M:
            attempts.append(self._connection.once(method, request(), reply))
            return next(attempts[-1])

        first = self._connection.patiently(attempt)
        with contextlib.closing(attempts[-1]) as replies:
            yield first
            yield from replies

    def _settle(self, id: str, answer: Answer) -> None:
        reason = answer.reason.encode(errors="replace")[:_MAX_REASON]
        request = pb.SettleApprovalRequest(
            id=id,
            approve=bool(answer),
            for_session=answer.for_session is True,
            reason=reason.decode(errors="ignore"),
            unanswered=isinstance(answer, Unanswered),
        )
        # It may have expired, or been answered elsewhere. The result will say.
        with ignoring("not_found", "failed_precondition"):
            self._connection.ask(
                "SettleApproval",
                request,
                pb.SettleApprovalResponse,
                token=self._approver_token,
            )
