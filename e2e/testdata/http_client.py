"""Run tools at /mcp with the official client, as an agent and as an approver."""

import asyncio
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

url, agent, approver = sys.argv[1:]


async def work(mode: str, version: str, token: str) -> None:
    questions = []

    async def agree(context, params) -> ElicitResult:
        questions.append(params.message)
        return ElicitResult(action="accept", content={"decision": "once"})

    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=agree) as client,
    ):
        assert client.protocol_version == version, client.protocol_version
        assert "system_shell" in [tool.name for tool in (await client.list_tools()).tools]
        ran = await client.call_tool("system_shell", {"command": "echo $((6 * 7)) | tee draft.txt"})
        assert ran.structured_content["stdout"] == "42\n", ran

        deleted = await client.call_tool("fs_delete", {"path": "draft.txt"})
        if token == agent:
            assert deleted.structured_content["error"]["code"] == "approval_required" and not questions, deleted
        else:
            assert not deleted.is_error and len(questions) == 1, deleted


for token in agent, approver:
    asyncio.run(work("legacy", "2025-11-25", token))
    asyncio.run(work("auto", "2026-07-28", token))
