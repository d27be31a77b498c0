import json

from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic

from mitten import AsyncClient
from mitten.deepagents import MittenSandbox
from mitten.langchain import tools


def model_at(endpoint):
    return ChatAnthropic(
        model="scripted", api_key="none", base_url=endpoint.url, max_tokens=99
    )


def test_a_langchain_agent(painter, endpoint):
    endpoint.script = [
        [("system_shell", {"command": "echo", "args": ["$HOME"]})],
        [("fs_read_file", {"path": "../elsewhere"})],
        [("paint_dot", {})],
        [("process_list", {})],
        "Done.",
    ]
    state = create_agent(model_at(endpoint), tools(painter)).invoke({"messages": "Go."})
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
    unlisted = sandbox.execute("factor 4")
    assert unlisted.exit_code == 1 and "approval_required" in unlisted.output
    assert sandbox.execute("head -c 5000000 /dev/zero | tr '\\0' x").truncated
    assert sandbox.download_files(["/tmp"])[0].error == "is_directory"


def test_write_replaces_and_glob_is_absolute(session, workspace):
    sandbox, file = MittenSandbox(session), workspace / "deep/a.txt"
    for text in "first", "second":
        assert sandbox.write(str(file), text).error is None
        assert file.read_text() == text
    assert [match["path"] for match in sandbox.glob("*", str(workspace)).matches] == [
        str(file)
    ]
