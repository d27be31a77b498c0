"""What the SDK returns and raises."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Format = Literal["openai", "responses", "anthropic", "gemini"]


class MittenError(Exception):
    """A request failed. `code` is gRPC's status in lower case, such as not_found."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ToolError(MittenError):
    """A call's `Error`, where no result can be returned. `code` is the tool's."""


@dataclass(frozen=True)
class Error:
    """Why a call failed, and what would make it work."""

    code: str
    message: str
    hint: str = ""
    approval_id: str = ""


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

    def unwrap(self) -> Any:
        """Returns the output, or raises `ToolError` if the call failed."""
        if self.error is None:
            return self.output
        hint = self.error.hint and f"\n  hint: {self.error.hint}"
        raise ToolError(self.error.code, self.error.message + hint)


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


class Messages(list[Any]):
    """The messages to append after a reply, and the `results` behind them."""

    def __init__(
        self, messages: Iterable[Any], format: str, results: list[Result]
    ) -> None:
        super().__init__(messages)
        self.format = format
        self.results = results
