"""A session's tools as LangChain tools. It needs the extra `langchain`."""

from collections.abc import Iterable
from typing import Any

from langchain_core.tools import BaseTool, ToolException

from ._async import AsyncSession
from ._session import Session
from ._types import Result

__all__ = ["tools"]


def tools(
    session: Session | AsyncSession, *, only: Iterable[str] = (), limit: int = 0
) -> list[BaseTool]:
    """Returns the available tools. Each works with `invoke` and with `ainvoke`."""
    blocking = session.sync if isinstance(session, AsyncSession) else session
    return [
        _Tool(
            name=definition["name"],
            description=definition["description"],
            args_schema=definition["input_schema"],
            session=blocking,
            handle_tool_error=True,
            response_format="content_and_artifact",
        )
        # This format's schemas suit every vendor.
        for definition in blocking.tools("anthropic", only=only, limit=limit)
    ]


class _Tool(BaseTool):
    session: Session

    def _to_args_and_kwargs(
        self, tool_input: str | dict[str, Any], tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, a parameter named self or config would clash with LangChain's.
        return (tool_input,), {}

    def _run(self, arguments: dict[str, Any]) -> tuple[Any, Any]:
        return _shown(self.session.call(self.name, arguments))

    async def _arun(self, arguments: dict[str, Any]) -> tuple[Any, Any]:
        return _shown(await AsyncSession(self.session).call(self.name, arguments))


def _shown(result: Result) -> tuple[Any, Any]:
    """Returns what the model sees, and the output as the message's artifact."""
    if not result.ok:
        raise ToolException(result.text)
    text = result.text or "done"
    images = [
        {"type": "image", "base64": block["data"], "mime_type": block["mimeType"]}
        for block in result.content
        if block.get("type") == "image" and "data" in block and "mimeType" in block
    ]
    return [{"type": "text", "text": text}, *images] if images else text, result.output
