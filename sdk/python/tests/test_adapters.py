import json
import os
import sys

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_tests.integration_tests import SandboxIntegrationTests

from mitten import AsyncClient, Client
from mitten.deepagents import MittenSandbox
from mitten.langchain import tools


def model_at(endpoint):
    return ChatAnthropic(
        model="scripted", api_key="none", base_url=endpoint.url, max_tokens=99
    )


def test_a_langchain_agent(session, endpoint):
    draw = "class Dot:\n  def _repr_png_(self): return b'\\x89PNG\\r\\n\\x1a\\n'\nDot()"
    endpoint.script = [
        [("system_shell", {"command": "echo", "args": ["$HOME"]})],
        [("fs_read_file", {"path": "../elsewhere"})],
        [("repl_run", {"language": "python", "code": draw})],
        [("process_list", {})],
        "Done.",
    ]
    state = create_agent(model_at(endpoint), tools(session)).invoke({"messages": "Go."})
    echoed, refused, drawn, listed = (m for m in state["messages"] if m.type == "tool")
    assert echoed.artifact["stdout"] == "$HOME\n"
    assert refused.status == "error" and "hint:" in refused.content
    assert drawn.content[1]["mime_type"] == "image/png"
    assert listed.status == "success"
    assert '"media_type": "image/png"' in json.dumps(endpoint.requests[-1])


async def test_an_async_langchain_tool(workspace):
    async with AsyncClient.local(workspace) as client, client.session() as session:
        (shell,) = tools(session, only=["system:shell"])
        assert "42" in await shell.ainvoke({"command": "echo $((6 * 7))"})
        assert 'unknown parameter "self"' in await shell.ainvoke(
            {"self": 1, "config": 2}
        )


def test_a_deep_agent(session, workspace, endpoint):
    path = str(workspace / "a.py")
    endpoint.script = [
        [("write_file", {"file_path": path, "content": "print(6 * 7)"})],
        [("execute", {"command": "python3 a.py"})],
        "Done.",
    ]
    agent = create_deep_agent(model_at(endpoint), backend=MittenSandbox(session))
    assert "42" in agent.invoke({"messages": "Go."})["messages"][-2].content


def test_what_execute_reports(session):
    sandbox = MittenSandbox(session)
    both = sandbox.execute("printf out; echo err >&2; exit 3")
    assert (both.output, both.exit_code) == ("out\nerr\n", 3)
    late = sandbox.execute("echo so far; sleep 60", timeout=1)
    assert late.exit_code == 124 and "error (timeout)" in late.output
    unlisted = sandbox.execute("terraform plan")
    assert unlisted.exit_code == 1 and "approval_required" in unlisted.output
    assert sandbox.execute("head -c 5000000 /dev/zero | tr '\\0' x").truncated
    assert sandbox.download_files(["/tmp"])[0].error == "is_directory"


class TestStandardSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, root):
        (root / "standard").mkdir()
        with pytest.MonkeyPatch.context() as patch:
            # The suite runs "python", which Debian does not have.
            patch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
            client = Client.local(root / "standard")
        with client, client.session() as session:
            yield MittenSandbox(session)
