"""Answer Mitten's questions with the official client, in each protocol style."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

binary, workspace = sys.argv[1:]
server = StdioServerParameters(command=binary, args=["mcp", "--workspace", workspace])


async def decline_then_approve(mode: str, version: str) -> None:
    draft = Path(workspace, "draft.txt")
    draft.write_text("text\n")
    replies = [
        ElicitResult(action="accept", content={"decision": "no", "reason": "I still need it"}),
        ElicitResult(action="accept", content={"decision": "once"}),
    ]

    async def answer(context, params) -> ElicitResult:
        assert "fs:delete" in params.message and "path: draft.txt" in params.message, params
        return replies.pop(0)

    async with Client(server, mode=mode, elicitation_callback=answer) as client:
        assert client.protocol_version == version, client.protocol_version
        refused = await client.call_tool("fs_delete", {"path": "draft.txt"})
        assert refused.is_error and "I still need it" in refused.content[0].text, refused
        assert draft.exists()
        passed = await client.call_tool("fs_delete", {"path": "draft.txt"})
        assert not passed.is_error and not draft.exists() and not replies, passed


asyncio.run(decline_then_approve("legacy", "2025-11-25"))
asyncio.run(decline_then_approve("auto", "2026-07-28"))
