"""The gRPC channel, and reconnecting."""

import contextlib
import ipaddress
import random
import sys
import time
import uuid
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar, cast
from urllib.parse import urlsplit

import grpc
from google.protobuf.message import Message

from . import _caller
from ._local import LocalServer
from ._types import MittenError
from .v1 import mitten_pb2 as pb

M = TypeVar("M", bound=Message)

_SERVICE = "/mitten.v1.MittenService/"
_BUSY_SECONDS = 30
_OPTIONS = [
    ("grpc.max_receive_message_length", 256 << 20),
    # A quiet call must still notice a peer that has vanished.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC's own back-off grows to minutes, and would outlast the one here.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    ("grpc.use_local_subchannel_pool", 1),
]


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _open(url: str, ca: bytes | None) -> grpc.Channel:
    direct = [*_OPTIONS, ("grpc.enable_http_proxy", 0)]
    if url.startswith("unix:"):
        return grpc.insecure_channel(
            url, [*direct, ("grpc.default_authority", "localhost")]
        )
    parts = urlsplit(url if "://" in url else "//" + url)
    if (
        parts.scheme not in ("", "http", "https")
        or not parts.hostname
        or parts.path.strip("/")
        or "@" in parts.netloc
    ):
        raise ValueError(
            "the address must be https://HOST:PORT, http://HOST:PORT or unix:///PATH"
        )
    near = _is_loopback(parts.hostname)
    # A token crosses a network in the clear only when the address says http.
    secure = parts.scheme == "https" or not parts.scheme and (not near or bool(ca))
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    target = f"{host}:{parts.port or (443 if secure else 80)}"
    options = direct if near else _OPTIONS
    if secure:
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(ca), options)
    return grpc.insecure_channel(target, options)


def clean_token(token: str) -> str:
    """Drops the white space and byte-order mark that a file leaves around a token."""
    token = token.lstrip("\ufeff").strip()
    if not token or not token.isascii() or not token.isprintable():
        raise ValueError("a token is one line of ASCII: see mitten token create")
    return token


class _Busy(MittenError):
    """The server turned a request away unread, and said to try again."""


class Connection:
    def __init__(
        self, url: str, token: str, ca: bytes | None, reconnect: float
    ) -> None:
        self._token = clean_token(token)
        self._channel = _open(url, ca)
        self._url = url
        self._reconnect = reconnect
        self.closed = False
        # Held here, so that it lasts as long as any session that uses it.
        self.server: LocalServer | None = None

    def close(self) -> None:
        self.closed = True
        self._channel.close()
        if self.server is not None:
            self.server.stop()

    def new_id(self) -> str:
        """Names a call, so that it can be sent again. The server must then store it."""
        return uuid.uuid4().hex if self._reconnect > 0 else ""

    def ask(
        self,
        method: str,
        request: Message,
        reply: type[M],
        *,
        timeout: float | None = None,
        token: str | None = None,
    ) -> M:
        """Makes a unary request, which must be safe to repeat."""
        (answer,) = self.stream(method, request, reply, timeout=timeout, token=token)
        return answer

    def ask_once(self, method: str, request: Message, reply: type[M]) -> M:
        """Makes a unary request that must not be repeated, once the server is there."""

        def attempt() -> M:
            (answer,) = self.once(method, request, reply)
            return answer

        self.wait_for_server()
        return self.patiently(attempt)

    def wait_for_server(self) -> None:
        """Waits out an outage, before a request that cannot be sent again."""
        self.ask("GetIdentity", pb.GetIdentityRequest(), pb.GetIdentityResponse)

    def make_session(
        self,
        method: str,
        request: pb.CreateSessionRequest | pb.ForkSessionRequest,
        reply: type[pb.CreateSessionResponse] | type[pb.ForkSessionResponse],
    ) -> pb.Session:
        """Has no deadline, since the reply may wait for a pull."""
        # A name tells whether an attempt whose reply was lost made the session.
        named, request.name = bool(request.name), request.name or uuid.uuid4().hex
        try:
            made: Any = self.ask(method, request, reply)
            return cast(pb.Session, made.session)
        except MittenError as error:
            if named or error.code != "already_exists":
                raise
        return self.find_session(request.name)

    def find_session(self, session: str) -> pb.Session:
        request = pb.GetSessionRequest(session=session)
        return self.ask("GetSession", request, pb.GetSessionResponse).session

    def stream(
        self,
        method: str,
        request: Message,
        reply: type[M],
        *,
        timeout: float | None = None,
        token: str | None = None,
    ) -> Generator[M, None, None]:
        """Yields a request's replies, and sends it again after an outage or a quota."""
        caller, now = _caller.current(), time.monotonic
        deadline = None if timeout is None else now() + timeout
        lost_at, busy_at, pause = None, None, 0.05
        while True:
            began = now()
            left = None if deadline is None else max(deadline - began, 0)
            try:
                yield from self.once(method, request, reply, timeout=left, token=token)
                return
            except _Busy:
                busy_at = busy_at or now()
                if now() - busy_at >= _BUSY_SECONDS:
                    raise
            except MittenError as error:
                if error.code != "unavailable":
                    raise
                # An attempt that lasted had a connection, so this is a new outage.
                if lost_at is None or now() - began > max(self._reconnect, 30):
                    lost_at, pause = now(), 0.05
                if now() - lost_at >= self._reconnect:
                    raise
            caller.cancelled.wait(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2)

    def patiently(self, attempt: Callable[[], M]) -> M:
        """Repeats an attempt for as long as a quota turns it away unread."""
        limit, pause = time.monotonic() + _BUSY_SECONDS, 0.05
        while True:
            try:
                return attempt()
            except _Busy:
                if time.monotonic() >= limit:
                    raise
            _caller.current().cancelled.wait(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2)

    def once(
        self,
        method: str,
        request: Message | Iterator[Message],
        reply: type[M],
        *,
        timeout: float | None = None,
        token: str | None = None,
    ) -> Generator[M, None, None]:
        """Yields the replies of one attempt. On the wire, unary is a stream of one."""
        caller = _caller.current()
        # At exit gRPC's threads are gone, and a request would wait for ever.
        if self.closed or sys.is_finalizing():
            raise MittenError("cancelled", "the client is closed")
        if caller.cancelled.is_set():
            raise MittenError("cancelled", "the request was cancelled")
        channel = self._channel
        kind: Any = (
            channel.unary_stream
            if isinstance(request, Message)
            else channel.stream_stream
        )
        metadata = [("authorization", f"Bearer {token or self._token}")]
        send = kind(_SERVICE + method, _serialize, reply.FromString)
        call = send(request, timeout=timeout, metadata=metadata)
        try:
            with caller.on_cancel(call.cancel):
                yield from call
        except grpc.RpcError:
            code, message = call.code().name.lower(), call.details()
            if code == "unavailable":
                message = f"{self._url}: {message}"
            headers = (
                *(call.initial_metadata() or ()),
                *(call.trailing_metadata() or ()),
            )
            busy = any(key == "retry-after" for key, _ in headers)
            raise (_Busy if busy else MittenError)(code, message) from None
        finally:
            call.cancel()


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()


@contextlib.contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    try:
        yield
    except MittenError as error:
        if error.code not in codes:
            raise
