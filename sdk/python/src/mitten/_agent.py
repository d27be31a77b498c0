"""A loop over a model: ask, dispatch, repeat."""

import inspect
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ._async import AsyncSession
from ._session import Session
from ._types import Format, Messages, Result
from ._wire import dump_reply


@dataclass
class AgentRun:
    """A conversation so far."""

    messages: list[Any] = field(repr=False)
    """The whole history, as plain dicts. It can start another run."""
    text: str = ""
    """What the model said last."""
    turns: int = 0
    finished: bool = False
    """The model made no further call. False when the turn limit stopped it."""
    results: list[Result] = field(default_factory=list, repr=False)
    reply: Any = field(default=None, repr=False)
    """The last response, as the model's client returned it."""

    def _add(self, format: Format, reply: Any, answers: Messages) -> None:
        plain = json.loads(dump_reply(reply))
        said = _messages_in(format, plain)
        self.messages = [*self.messages, *said, *answers]
        self.results += answers.results
        self.text, self.reply = "".join(map(_text_in, said)), reply
        self.turns += 1
        reason = plain.get("stop_reason") if isinstance(plain, dict) else None
        self.finished = not answers and reason not in ("pause_turn", "compaction")


def run_agent(
    session: Session,
    model: Callable[[list[Any], list[Any]], object],
    prompt: str | Iterable[object],
    *,
    format: Format = "openai",
    max_turns: int = 20,
    only: Iterable[str] = (),
    vendor_tools: bool = False,
) -> AgentRun:
    """Calls `model(messages, tools)` and dispatches its reply, until it makes no call.

    `prompt` is the user's text, or a history, which is repaired first. `only`
    and `vendor_tools` pick the tools that the model is shown, as in `Session.tools`.
    """
    patterns = [only] if isinstance(only, str) else list(only)
    run = AgentRun(session.repair_history(_opening(format, prompt), format))
    while not run.finished and run.turns < max_turns:
        # Listed each turn, since a call can add a tool.
        tools = session.tools(format, only=patterns, vendor_tools=vendor_tools)
        reply = model(run.messages, tools)
        if inspect.iscoroutine(reply):
            reply.close()
            raise TypeError("the model is async: use arun_agent")
        run._add(format, reply, session.dispatch(reply, format))
    return run


async def arun_agent(
    session: AsyncSession,
    model: Callable[[list[Any], list[Any]], Awaitable[object]],
    prompt: str | Iterable[object],
    *,
    format: Format = "openai",
    max_turns: int = 20,
    only: Iterable[str] = (),
    vendor_tools: bool = False,
) -> AgentRun:
    """`run_agent` for asyncio."""
    patterns = [only] if isinstance(only, str) else list(only)
    run = AgentRun(await session.repair_history(_opening(format, prompt), format))
    while not run.finished and run.turns < max_turns:
        tools = await session.tools(format, only=patterns, vendor_tools=vendor_tools)
        reply = await model(run.messages, tools)
        run._add(format, reply, await session.dispatch(reply, format))
    return run


def _opening(format: Format, prompt: str | Iterable[object]) -> Iterable[object]:
    if not isinstance(prompt, str):
        return prompt
    if format == "gemini":
        return [{"role": "user", "parts": [{"text": prompt}]}]
    if format == "interactions":
        return [{"type": "user_input", "content": [{"type": "text", "text": prompt}]}]
    return [{"role": "user", "content": prompt}]


def _messages_in(format: Format, reply: Any) -> list[Any]:
    """Returns what the history keeps of a reply. No vendor takes an empty message."""
    if key := {"responses": "output", "interactions": "steps"}.get(format):
        return reply if isinstance(reply, list) else reply.get(key, [reply])
    if not isinstance(reply, dict):
        raise TypeError("the model must return a response or its message")
    if format == "anthropic":
        content = reply.get("content")
        return [{"role": "assistant", "content": content}] if content else []
    if format == "openai":
        choice = (reply.get("choices") or [reply])[0]
        message = choice.get("message", choice)
        kept = any(message.get(key) for key in ("content", "tool_calls", "refusal"))
    else:
        candidate = (reply.get("candidates") or [reply])[0]
        message = candidate.get("content") or candidate
        kept = bool(message.get("parts"))
    return [message] if kept else []


def _text_in(message: dict[str, Any]) -> str:
    if message.get("type") in ("reasoning", "user_input"):
        return ""
    parts = message.get("content") or message.get("parts") or message.get("refusal")
    if isinstance(parts, str):
        return parts
    return "".join(
        part.get("text") or part.get("refusal") or ""
        for part in parts or ()
        if not part.get("thought")
    )
