import asyncio
import json
import time

import httpx
import pytest
from e2b import (
    AsyncSandbox,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    RateLimitException,
    Sandbox,
    SandboxException,
    TimeoutException,
)
from rig import eventually


def out(sandbox, command, **options):
    return sandbox.commands.run(command, **options).stdout


def test_output_and_exit_code(sandbox):
    assert out(sandbox, "pwd; echo $A é", envs={"A": "1"}) == "/home/user\n1 é\n"
    assert out(sandbox, "pwd", cwd="/tmp", user="root") == "/tmp\n"
    assert out(sandbox, "cat; echo $0", user="user") == "bash\n"
    assert out(sandbox, "") == ""
    assert out(sandbox, "echo $0", shell=["/bin/sh", "-c"]) == "/bin/sh\n"
    with pytest.raises(CommandExitException) as failed:
        out(sandbox, "echo a\nno-such-program")
    assert (failed.value.exit_code, failed.value.stdout) == (127, "a\n")
    assert "line 2: no-such-program" in failed.value.stderr
    with pytest.raises(InvalidArgumentException, match="cannot enter"):
        out(sandbox, "true", cwd="missing")
    with pytest.raises(InvalidArgumentException, match="nobody-here"):
        out(sandbox, "true", user="nobody-here")


def test_no_output_is_lost_to_a_slow_reader(sandbox):
    handle = sandbox.commands.run("seq 1000000", background=True)
    time.sleep(0.2)
    assert handle.wait().stdout.split() == [str(n + 1) for n in range(1000000)]


def test_a_profile_runs_and_keeps_the_path(sandbox):
    plain = out(sandbox, "echo $PATH", shell=["/bin/sh", "-c"]).strip().split(":")
    profile = "export SEEN=yes PATH=/first:/usr/bin:/bin:/last"
    out(sandbox, f"echo '{profile}' > ~/.bash_profile")
    seen, path = out(sandbox, "echo $SEEN $PATH $MITTEN_PATH").split()
    assert seen == "yes"
    wanted = dict.fromkeys(["/first", *plain, "/usr/bin", "/bin", "/last"])
    assert path.split(":") == list(wanted)


def test_a_timeout_ends_the_command(sandbox):
    with pytest.raises(TimeoutException):
        out(sandbox, "sleep 600", timeout=0.3)
    eventually(lambda: not sandbox.commands.list())


def test_background_list_and_kill(sandbox):
    handle = sandbox.commands.run("sleep 600", background=True, timeout=0)
    handle.disconnect()
    (listed,) = sandbox.commands.list()
    assert (listed.pid, listed.args) == (handle.pid, ["-l", "-c", "sleep 600"])
    out(sandbox, f"kill -0 {handle.pid}")
    again = sandbox.commands.connect(handle.pid)
    assert sandbox.commands.kill(handle.pid)
    with pytest.raises(CommandExitException) as killed:
        again.wait()
    assert killed.value.exit_code == 137
    assert not sandbox.commands.kill(handle.pid)
    with pytest.raises(NotFoundException):
        sandbox.commands.connect(handle.pid)


def test_a_client_that_comes_back_gets_the_latest_output(sandbox):
    handle = sandbox.commands.run("read; seq 3000000", background=True, stdin=True)
    handle.disconnect()
    sandbox.commands.send_stdin(handle.pid, "\n")
    eventually(lambda: not sandbox.commands.list())
    done = sandbox.commands.connect(handle.pid).wait()
    assert done.stdout.endswith("2999999\n3000000\n")
    assert 0 < len(done.stdout) <= 1 << 20
    assert "bytes of output were dropped" in done.stderr


def test_input(sandbox):
    handle = sandbox.commands.run("head -c 3 | od -An -tx1; wc -c", True, stdin=True)
    handle.send_stdin(b"\xff\x00\n")
    sandbox.commands.stream_input(handle.pid, [b"x" * (1 << 20)] * 9)
    handle.close_stdin()
    words = handle.wait().stdout.split()
    assert words == ["ff", "00", "0a", str(9 << 20)]
    closed = sandbox.commands.run("sleep 600", background=True)
    with pytest.raises(InvalidArgumentException, match="no input"):
        closed.send_stdin("x")


def test_a_terminal(sandbox):
    shell = sandbox.pty.create(PtySize(rows=30, cols=100), envs={"A": "7"})
    sandbox.pty.send_stdin(shell.pid, b"echo $((A * 6)) $(stty size); touch sized\n")
    eventually(lambda: sandbox.files.exists("sized"))
    sandbox.pty.resize(shell.pid, PtySize(rows=40, cols=120))
    wait = b'until [ "$(stty size)" = "40 120" ]; do sleep 0.05; done; '
    sandbox.pty.send_stdin(shell.pid, wait + b"echo $TERM; exit 3\n")
    screen = []
    with pytest.raises(CommandExitException) as ended:
        shell.wait(on_pty=screen.append)
    assert ended.value.exit_code == 3
    assert b"42 30 100\r\n" in b"".join(screen)
    assert b"xterm-256color\r\n" in b"".join(screen)


def test_killing_the_sandbox_ends_a_stream(sandbox):
    handle = sandbox.commands.run("sleep 600", background=True)
    sandbox.kill()
    with pytest.raises(TimeoutException, match="not found"):
        handle.wait()


def test_keep_alive_tag_and_sigterm(sandbox, server):
    """The SDKs have no options for these."""
    headers = {
        "E2b-Sandbox-Id": sandbox.sandbox_id,
        "E2b-Sandbox-Port": "49983",
        "X-Access-Token": sandbox._envd_access_token,
    }
    start = {"process": {"cmd": "sleep", "args": ["600"]}, "tag": "nap"}
    body = json.dumps(start).encode()
    streams = {"Content-Type": "application/connect+json"}
    streams["Keepalive-Ping-Interval"] = "1"
    url, framed = f"{server.url}/process.Process", len(body).to_bytes(5) + body
    with (
        httpx.Client(headers=headers, timeout=60) as client,
        client.stream("POST", f"{url}/Start", content=framed, headers=streams) as reply,
    ):
        pieces = reply.iter_bytes()
        assert any(b'"keepalive"' in piece for piece in pieces)
        signal = {"process": {"tag": "nap"}, "signal": "SIGNAL_SIGTERM"}
        assert client.post(f"{url}/SendSignal", json=signal).status_code == 200
        assert b'"exitCode":143' in b"".join(pieces)


def test_async():
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            runs = [sandbox.commands.run(f"echo {n}") for n in range(8)]
            done = await asyncio.gather(*runs)
            assert [one.stdout for one in done] == [f"{n}\n" for n in range(8)]
            heard = asyncio.Queue()
            cat = await sandbox.commands.run(
                "cat", background=True, stdin=True, on_stdout=heard.put_nowait
            )
            await cat.send_stdin("hello")
            assert await heard.get() == "hello"
            await cat.close_stdin()
            assert (await cat.wait()).exit_code == 0

    asyncio.run(asyncio.wait_for(work(), 120))


@pytest.fixture(scope="module")
def ruled(serve):
    rules = [
        {"tool": "system:shell", "args": {"command": "rm *"}, "action": "deny"},
        {"tool": "system:shell", "args": {"command": "factor *"}, "action": "allow"},
        {"tool": "process:input", "args": {"text": "*never*"}, "action": "deny"},
        {"tool": "process:start", "args": {"command": "yes*"}, "action": "deny"},
    ]
    return serve(
        {
            "rules": rules,
            "shell": {"unlisted": "ask"},
            "session": {"max_processes": 3},
            "serve": {"quotas": {"concurrent_calls": 1}},
        }
    )


def test_commands_count_as_processes_and_not_as_calls(ruled):
    with Sandbox.create(**ruled.options) as sandbox:
        handles = [sandbox.commands.run("sleep 600", True) for _ in range(3)]
        with pytest.raises(RateLimitException, match="max_processes"):
            out(sandbox, "true")
        assert handles[0].kill()
        assert out(sandbox, "echo room") == "room\n"


def test_rules_bind_commands_terminals_and_input(ruled):
    with Sandbox.create(**ruled.options) as sandbox:
        out(sandbox, "touch canary")
        assert out(sandbox, "factor 6") == "6: 2 3\n"
        with pytest.raises(SandboxException, match="rule 1"):
            out(sandbox, "true && rm canary")
        with pytest.raises(SandboxException, match="can approve"):
            out(sandbox, "tsort")
        # What is typed could be that command.
        with pytest.raises(SandboxException, match="rule 1.*can approve"):
            sandbox.pty.create(PtySize(rows=24, cols=80))
        with pytest.raises(SandboxException, match="rule 1.*can approve"):
            sandbox.commands.run("sh", background=True, stdin=True)
        assert sandbox.files.exists("canary")

        assert out(sandbox, "yes | head -1") == "y\n"
        with pytest.raises(SandboxException, match="rule 4"):
            out(sandbox, "yes | head -1", timeout=0)

        cat = sandbox.commands.run("cat", background=True, stdin=True)
        cat.send_stdin("fine")
        with pytest.raises(SandboxException, match="rule 3"):
            cat.send_stdin("never")
        cat.close_stdin()
        assert cat.wait().stdout == "fine"
    trail = [json.loads(line) for line in ruled.mitten("audit", "--json").splitlines()]
    denied = [r["tool"] for r in trail if r["decision"] == "deny"]
    assert {"system:exec", "system:input"} <= set(denied)
