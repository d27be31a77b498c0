"""Turns Python values into the contract's JSON, and back."""

import base64
import errno
import json
import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, cast

from google.protobuf.duration_pb2 import Duration

from ._local import StrPath
from ._types import (
    Change,
    Changes,
    Checkpoint,
    Error,
    HistoryEntry,
    Result,
    Seconds,
    Token,
)
from .v1 import mitten_pb2 as pb


def _plain(value: object) -> Any:
    if hasattr(value, "model_dump"):
        # Gemini's aliases are its REST spelling; the others' are the true names.
        google = type(value).__module__.startswith("google.")
        return value.model_dump(
            mode="json", by_alias=not google, exclude_none=True, warnings=False
        )
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent as JSON")


def _plain_or_bytes(value: object) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return _plain(value)


def dump_arguments(value: object) -> str:
    return _dump(value, _plain)


def dump_messages(value: object) -> str:
    """Takes the vendors' objects too, and the bytes that Gemini's dicts hold."""
    return _dump(value, _plain_or_bytes)


def dump_reply(reply: object) -> str:
    """Leaves JSON text as it is, and takes it as the bytes of a response's body too."""
    if isinstance(reply, bytes):
        return reply.decode("utf-8-sig")
    return reply if isinstance(reply, str) else dump_messages(reply)


def _dump(value: object, default: Callable[[object], Any]) -> str:
    text = json.dumps(value, default=default, ensure_ascii=False, allow_nan=False)
    # Half of a surrogate pair has no UTF-8, but it has a JSON escape.
    return text.encode(errors="backslashreplace").decode()


def set_aside(value: Any, kept: dict[str, str]) -> Any:
    """Swaps each long string for a key in kept, so that images need not travel."""

    def swap(text: str) -> str:
        if len(text) <= 1024:
            return text
        kept[key := uuid.uuid4().hex] = text
        return key

    return _map_strings(value, swap)


def put_back(value: Any, kept: dict[str, str]) -> Any:
    return _map_strings(value, lambda text: kept.get(text, text))


def _map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        # Ids must still match each other, and some servers make them long.
        return {
            key: item if key.endswith("id") else _map_strings(item, change)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def result_from(message: pb.Result) -> Result:
    e, c = message.error, message.changes
    # By name, since the numbers differ between systems.
    number = getattr(errno, e.errno, errno.EIO) if e.errno else None
    error = Error(e.code, e.message, e.hint, e.approval_id, number)
    changes = Changes(c.created, c.modified, c.deleted, list(c.paths), c.note)
    return Result(
        id=message.id,
        tool=message.tool,
        ok=message.ok,
        output=json.loads(message.output_json or "null"),
        error=None if message.ok else error,
        text=message.text,
        content=json.loads(message.content_json or "[]"),
        notice=message.notice,
        changes=changes if message.HasField("changes") else None,
    )


def entry_from(message: pb.HistoryEntry) -> HistoryEntry:
    return HistoryEntry(
        id=message.id,
        time=message.time.ToDatetime(timezone.utc),
        tool=message.tool,
        summary=message.summary,
        session=message.session,
        undone=message.undone,
        undo=message.undo,
        interrupted=message.interrupted,
        changes=[
            Change(c.path, cast(Any, c.kind), c.old_path) for c in message.changes
        ],
        total_changes=message.total_changes,
    )


def dump_paths(paths: StrPath | Iterable[StrPath]) -> list[str]:
    if isinstance(paths, str | os.PathLike):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def dump_ttl(ttl: Seconds | None) -> Duration | None:
    if ttl is None:
        return None
    duration = Duration()
    duration.FromTimedelta(
        ttl if isinstance(ttl, timedelta) else timedelta(seconds=ttl)
    )
    return duration


def dump_checkpoint(checkpoint: Checkpoint | str) -> str:
    if not checkpoint:
        raise ValueError("give a checkpoint, or its id or name")
    return checkpoint.id if isinstance(checkpoint, Checkpoint) else checkpoint


def expiry_of(message: pb.Session | pb.Token) -> datetime | None:
    if not message.HasField("expires"):
        return None
    return message.expires.ToDatetime(timezone.utc)


def checkpoint_from(message: pb.Checkpoint) -> Checkpoint:
    created = message.created.ToDatetime(timezone.utc)
    return Checkpoint(message.id, message.name, created, message.image)


def token_from(message: pb.Token, secret: str = "") -> Token:
    return Token(
        id=message.id,
        user=message.user,
        role=cast(Any, message.role),
        created=message.created.ToDatetime(timezone.utc),
        expires=expiry_of(message),
        revoked=message.revoked,
        secret=secret,
    )
