import asyncio
import os
import signal
import subprocess
import sys

import pytest
from support import SOURCE, alive, eventually, running, sleeper

from mitten import AsyncClient, Client, MittenError, Output, Result, ToolError

SHELL = "system:shell"


def test_smoke(session, workspace):
    (workspace / "a.txt").write_text("a warm hand")
    (workspace.parent / "canary").write_text("outside")
    read = session.call("fs:read_file", {"path": workspace / "a.txt"})
    assert (read.ok, read.error, read.output["content"]) == (True, None, "a warm hand")
    refused = session.call("fs_read_file", {"path": "../canary"})
    assert (refused.ok, refused.error.code) == (False, "denied")
    with pytest.raises(ToolError, match="hint: "):
        refused.unwrap()
    output = session.call(SHELL, {"command": "cat a.txt ../canary"}).unwrap()
    assert (output["stdout"], output["exit_code"]) == ("a warm hand", 1)


def test_tools(session):
    names = [t["name"] for t in session.tools("anthropic", only="fs:g*")]
    assert names == ["fs_glob", "fs_grep"]
    assert len(session.tools("openai", limit=3)) == 3
    tools = {tool.name: tool for tool in session.list_tools()}
    assert (
        tools["fs:grep"].read_only
        and "pattern" in tools["fs:grep"].parameters["required"]
    )
    assert "network" in tools["http:fetch"].unavailable


def test_bad_input_names_its_cause(session):
    with pytest.raises(MittenError, match='invalid_argument: .*"claude"'):
        session.tools("claude")
    with pytest.raises(MittenError, match="not a model's reply"):
        session.dispatch({"error": "overloaded"})
    with pytest.raises(TypeError, match="bytes cannot be sent"):
        session.call("fs:write_file", {"path": "a", "content": b"x"})
    assert session.call("fs:read_file", {"path": "\udc80"}).error.code == "not_found"
    assert session.call("fs:read_file", ["a"]).error.code == "invalid_arguments"


def test_a_history_may_be_larger_than_a_request(session):
    id, text = "i" * 2000, "é" * (9 << 20)
    call = {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": id, "output": text}
    assert session.repair_history([call, output, output], "responses") == [call, output]
    with pytest.raises(MittenError, match="resource_exhausted"):
        session.call("fs:write_file", {"path": "a", "content": text}, timeout=20)


def test_output_arrives_while_the_command_runs(session, workspace):
    command = r"printf '\342\202'; until [ -e go ]; do sleep 0.01; done; printf '\254'; echo no >&2"
    texts = {"stdout": "", "stderr": ""}
    for event in session.stream(SHELL, {"command": command}):
        if isinstance(event, Output):
            (workspace / "go").touch()
            texts[event.stream] += event.text
    assert texts == {"stdout": "€", "stderr": "no\n"}
    assert isinstance(event, Result) and event.output["stdout"] == "€"


def test_leaving_a_stream_stops_the_command(session):
    marker, arguments = sleeper()
    for _ in session.stream(SHELL, arguments):
        assert running(marker)
        break
    eventually(lambda: not running(marker))


def test_a_deadline_stops_the_command(session):
    marker, arguments = sleeper()
    # The server has the deadline too, and its result may come first.
    with pytest.raises(MittenError, match="^(deadline_exceeded|timeout):"):
        session.call(SHELL, arguments, timeout=0.3).unwrap()
    eventually(lambda: not running(marker))
    assert session.call(SHELL, {"command": "true"}).ok


def test_files(session, workspace):
    data = os.urandom(9 << 20)
    session.upload("deep/a.bin", data)
    assert (
        (workspace / "deep/a.bin").read_bytes()
        == session.download("deep/a.bin")
        == data
    )
    session.upload("empty", "")
    assert session.download(workspace / "empty") == b""
    for code, attempt in {
        "not_found": lambda: session.download("missing"),
        "denied": lambda: session.upload("../escaped", "x"),
        "limit_exceeded": lambda: session.download("deep/a.bin", limit=10),
    }.items():
        with pytest.raises(ToolError, match=code):
            attempt()


def test_sessions(client):
    with client.session(name="mine", read_only=True, policy={"timeout": "9s"}) as made:
        with client.attach("mine") as joined:
            assert joined.id == made.id
        assert (
            made.call("fs:write_file", {"path": "a", "content": ""}).error.code
            == "denied"
        )
        with pytest.raises(MittenError, match="already_exists"):
            client.session(name="mine")
    with pytest.raises(MittenError, match="not_found"):
        made.call("process:list")
    client.close()
    with pytest.raises(MittenError, match="the client is closed"):
        client.session()


def test_a_session_keeps_its_private_server(workspace):
    session = Client.local(workspace).session()
    pid = session._connection.server.pid
    assert session.call("process:list").ok
    del session
    eventually(lambda: not alive(pid))


def test_a_failed_start_names_its_cause(workspace):
    config = workspace / "config.yaml"
    config.write_text("polcy: {}\n")
    with pytest.raises(MittenError, match="polcy"):
        Client.local(workspace, config=config)
    with pytest.raises(MittenError, match="cannot start .*absent"):
        Client.local(workspace, binary=workspace / "absent")


OWNER = """
import os, signal, sys
from mitten import Client
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
client = Client.local(sys.argv[1])
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(client._connection.server.pid, flush=True)
client.session().call("system:shell", {"command": os.environ["COMMAND"]})
"""


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_the_private_server_dies_with_python(stop, workspace):
    marker, arguments = sleeper()
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, workspace],
        env={**os.environ, "PYTHONPATH": SOURCE, "COMMAND": arguments["command"]},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as owner:
        pid = int(owner.stdout.readline())
        eventually(lambda: running(marker))
        owner.send_signal(stop)
        # The forked child is still there.
        eventually(lambda: not alive(pid) and not running(marker))


async def test_async_calls_run_side_by_side(workspace):
    async with AsyncClient.local(workspace) as client, client.session() as session:
        wait = "touch at.$N; until [ $(ls at.* | wc -l) = 8 ]; do sleep 0.02; done; echo $N"
        calls = [
            session.call(SHELL, {"command": wait, "env": {"N": str(n)}})
            for n in range(8)
        ]
        assert [int(r.output["stdout"]) for r in await asyncio.gather(*calls)] == list(
            range(8)
        )

        await session.upload("a", "é")
        assert await session.download("a") == "é".encode()
        events = [event async for event in session.stream(SHELL, {"command": "cat a"})]
        assert events[0].text == events[-1].output["stdout"] == "é"


@pytest.mark.parametrize("streamed", [False, True])
async def test_cancelling_a_task_stops_its_command(streamed, workspace):
    marker, arguments = sleeper()
    async with await AsyncClient.local(workspace) as client:
        session = await client.session()

        async def drain():
            return [event async for event in session.stream(SHELL, arguments)]

        task = asyncio.create_task(
            drain() if streamed else session.call(SHELL, arguments)
        )
        await asyncio.to_thread(eventually, lambda: running(marker))
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await asyncio.to_thread(eventually, lambda: not running(marker))
        assert (await session.call("process:list")).ok
