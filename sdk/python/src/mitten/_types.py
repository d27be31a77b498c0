"""What the SDK returns and raises."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from typing_extensions import Self

Format = Literal["openai", "responses", "anthropic", "gemini", "interactions"]
Role = Literal["agent", "approver", "admin", "metrics"]
Seconds = float | timedelta


class MittenError(Exception):
    """A request failed. `code` is gRPC's status in lower case, such as not_found."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ToolError(MittenError):
    """A call's `Error`, where no result can be returned. `code` is the tool's.

    For a failure on a file, `errno` is a number of the module errno.
    """

    def __init__(self, code: str, message: str, errno: int | None = None) -> None:
        super().__init__(code, message)
        self.errno = errno

    @classmethod
    def of(cls, error: "Error") -> "Self":
        hint = error.hint and f"\n  hint: {error.hint}"
        return cls(error.code, error.message + hint, error.errno)


@dataclass(frozen=True)
class Error:
    """Why a call failed, and what would make it work."""

    code: str
    message: str
    hint: str = ""
    approval_id: str = ""
    errno: int | None = None


@dataclass(frozen=True)
class Changes:
    """Counts what a call did to files. A rename, or a new mode, is `modified`."""

    created: int
    modified: int
    deleted: int
    paths: list[str]
    """The first few, from the workspace."""
    note: str = ""


@dataclass(frozen=True)
class Result:
    """The outcome of one call. A command that exits non-zero is `ok`."""

    id: str
    tool: str
    ok: bool
    output: Any
    error: Error | None
    text: str = field(repr=False)
    """The whole result, worded for a model."""
    content: list[dict[str, Any]] = field(repr=False)
    """MCP content blocks, where the tool has images or the like."""
    notice: str = ""
    """News of the session, such as that a restart ended its processes."""
    changes: Changes | None = None
    """Set when the call changed files. `id` then names it in history."""

    def unwrap(self) -> Any:
        """Returns the output, or raises `ToolError` if the call failed."""
        if self.error is None:
            return self.output
        raise ToolError.of(self.error)


@dataclass(frozen=True)
class Output:
    """A piece of what a command prints. No character is split between two texts."""

    stream: Literal["stdout", "stderr"]
    text: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class Progress:
    """News from a tool. `total` is 0 when it is not known."""

    done: float
    total: float
    message: str


Event = Output | Progress | Result


@dataclass(frozen=True)
class Tool:
    """A tool. `unavailable` says why it cannot work, if it cannot."""

    name: str
    advertised_name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool
    unavailable: str


@dataclass(frozen=True)
class Change:
    """What became of one path. `old_path` is where a renamed file was."""

    path: str
    kind: Literal["created", "modified", "deleted", "renamed", "mode"]
    old_path: str = ""


@dataclass(frozen=True)
class HistoryEntry:
    """A call that changed files. `changes` may hold fewer than `total_changes`."""

    id: str
    time: datetime
    tool: str
    summary: str
    session: str
    undone: bool
    undo: bool
    """It is an undo itself, so undoing it is a redo."""
    interrupted: bool
    """Mitten was killed while it ran."""
    changes: list[Change]
    total_changes: int


@dataclass(frozen=True)
class Checkpoint:
    """A session's files at one moment. `image` is empty for the host's system."""

    id: str
    name: str
    created: datetime
    image: str


@dataclass(frozen=True)
class Token:
    """A token of a shared server. `expires` is None for never."""

    id: str
    user: str
    role: Role
    created: datetime
    expires: datetime | None
    revoked: bool
    secret: str = field(default="", repr=False)
    """What its holder gives to `Client`. Only `create_token` returns it."""


class Diff(str):
    """A unified diff. `truncated` says that it was cut at 8 MiB."""

    truncated: bool = False


class Messages(list[Any]):
    """The messages to append after a reply, and the `results` behind them."""

    def __init__(
        self, messages: Iterable[Any], format: str, results: list[Result]
    ) -> None:
        super().__init__(messages)
        self.format = format
        self.results = results
