"""Mend a Go project through `mitten mcp`, with the official client and no config."""

import asyncio
import sys

from mcp import Client, StdioServerParameters

binary, workspace = sys.argv[1:]
server = StdioServerParameters(command=binary, args=["mcp", "--workspace", workspace])


async def call(client: Client, name: str, **arguments: object) -> dict:
    result = await client.call_tool(name, arguments)
    assert not result.is_error, result
    return result.structured_content


async def go_test(client: Client) -> dict:
    # The build cache is empty: the flags cut the work, and a busy machine needs time.
    command = "go test -vet=off -gcflags='all=-N -l -dwarf=false' ./..."
    return await call(client, "system_shell", command=command, timeout_seconds=500)


async def main() -> None:
    async with Client(server, mode="legacy") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {"fs_read_file", "fs_str_replace", "system_shell"} <= names, names

        failing = await go_test(client)
        assert failing["exit_code"] == 1 and "Sum(2, 3) = -1" in failing["stdout"], failing

        found = await call(client, "fs_grep", pattern="func Sum")
        path = found["matches"][0]["path"]
        assert "a - b" in (await call(client, "fs_read_file", path=path))["content"]
        await call(client, "fs_str_replace", path=path, old_str="a - b", new_str="a + b")

    # A second session, on the newest protocol, finds the edit and the build cache.
    async with Client(server) as client:
        passing = await go_test(client)
        assert passing["exit_code"] == 0, passing

        await call(client, "fs_write_file", path="NOTES.md", content="Sum adds.\n")
        refused = await client.call_tool("fs_delete", {"path": "NOTES.md"})
        assert refused.is_error, refused
        assert refused.structured_content["error"]["code"] == "approval_required", refused

        commit = await call(client, "system_shell", command="git add -A && git commit -m 'Fix Sum'")
        assert commit["exit_code"] == 0, commit


asyncio.run(main())
