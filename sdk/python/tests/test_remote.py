import asyncio
import contextlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import scripted
from support import BINARY, SOURCE, Relay, eventually, run, running, sleeper

from mitten import AsyncClient, Client, MittenError

COUNTED = {
    "command": "echo x >> count; until [ -e go ]; do sleep 0.01; done; echo over"
}


@pytest.fixture
def relay(server):
    with contextlib.closing(Relay(server)) as relay:
        yield relay


def test_tokens(server):
    with (
        Client(server.url, token="wrong") as client,
        pytest.raises(MittenError, match="unauthenticated"),
    ):
        client.session()
    with (
        Client(server.url, token=server.agent) as client,
        pytest.raises(MittenError, match="approver_token"),
    ):
        client.session(approve=lambda _: True)
    create = ("token", "create", "--state", server.state, "--user", "v", "--role")
    with (
        Client(
            server.url, server.agent, approver_token=run(BINARY, *create, "approver")
        ) as client,
        pytest.raises(MittenError, match="cannot answer for u"),
    ):
        client.session(approve=lambda _: True)
    for tokens in (
        {"token": server.agent, "approver_token": server.approver},
        {"token": server.approver},
    ):
        with (
            Client(f"127.0.0.1:{server.port}", **tokens) as client,
            client.session(approve=lambda _: True) as session,
        ):
            assert session.call("system:shell", {"command": "git push"}).ok


async def test_sessions_that_were_left_open_can_be_closed(server):
    with Client(server.url, server.agent) as client:
        reply = json.dumps(scripted.chat(None, [("a", "fs_list_dir", {})]))
        assert client.session(name="left").dispatch(reply.encode()).results[0].ok
    async with AsyncClient(server.url, server.agent) as client:
        (left,) = await client.sessions()
        assert left.name == "left"
        await left.close()
        assert await client.sessions() == []


@pytest.mark.parametrize(
    "url, token",
    [
        ("ftp://127.0.0.1:1", "t"),
        ("http://127.0.0.1:1/mcp", "t"),
        ("", "t"),
        ("127.0.0.1:1", "a\nb"),
    ],
)
def test_a_bad_address_or_token_is_refused_at_once(url, token):
    with pytest.raises(ValueError, match="address must be|a token is"):
        Client(url, token)


def test_tls(server, workspace):
    cert, key = workspace / "cert.pem", workspace / "key.pem"
    make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    run(
        *make.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-out",
        cert,
        "-keyout",
        key,
    )
    server.kill()
    server.start("--tls-cert", cert, "--tls-key", key)
    with (
        Client(server.url, server.agent, ca=cert) as client,
        client.session() as session,
    ):
        assert session.call("process:list").ok
    with (
        Client(server.url, server.agent, reconnect=0) as client,
        pytest.raises(MittenError, match="unavailable"),
    ):
        client.session()


@pytest.mark.parametrize("way", ["call", "stream", "dispatch"])
@pytest.mark.parametrize("ends_unseen", [False, True])
def test_a_lost_connection_does_not_run_a_call_twice(way, ends_unseen, server, relay):
    with (
        Client(relay.url, server.agent, reconnect=60) as client,
        client.session() as session,
        ThreadPoolExecutor() as pool,
    ):
        folder = Path(session.workspace)
        reply = scripted.chat(None, [("a", "system_shell", COUNTED)])
        result = pool.submit(
            {
                "call": lambda: session.call("system:shell", COUNTED),
                "stream": lambda: list(session.stream("system:shell", COUNTED))[-1],
                "dispatch": lambda: session.dispatch(reply).results[0],
            }[way]
        )
        eventually((folder / "count").exists)
        relay.cut()
        if ends_unseen:
            (folder / "go").touch()
        eventually(lambda: relay.refused)
        relay.up = True
        eventually(lambda: relay.sockets)
        (folder / "go").touch()
        assert result.result(60).output["stdout"] == "over\n"
        assert (folder / "count").read_text() == "x\n"


def test_a_person_is_asked_once_across_a_reconnect(server, relay):
    asked = []

    def approve(request):
        asked.append(request)
        relay.cut()
        relay.up = True
        return True

    with (
        Client(relay.url, server.approver) as client,
        client.session(approve=approve) as session,
    ):
        assert session.call("system:shell", {"command": "git push"}).ok
    assert len(asked) == 1


def test_a_crashed_server_does_not_run_a_call_twice(server, relay):
    with (
        Client(relay.url, server.agent, reconnect=60) as client,
        client.session() as session,
        ThreadPoolExecutor() as pool,
    ):
        count = Path(session.workspace) / "count"
        result = pool.submit(session.call, "system:shell", COUNTED)
        eventually(lambda: count.exists() and count.read_text())
        server.kill()
        relay.cut()
        server.start()
        relay.up = True
        with pytest.raises(MittenError, match="aborted: .*will not run it again"):
            result.result(60)
        assert session.download("count") == b"x\n"


async def test_giving_a_call_up_stops_it(server):
    async with (
        AsyncClient(server.url, server.agent) as client,
        client.session() as session,
    ):
        marker, arguments = sleeper()
        task = asyncio.create_task(session.call("system:shell", arguments))
        await asyncio.to_thread(eventually, lambda: running(marker))
        task.cancel()
        await asyncio.to_thread(eventually, lambda: not running(marker))

        for _ in session.sync.stream("system:shell", arguments):
            assert running(marker)
            break
        eventually(lambda: not running(marker))


def test_python_exits_with_a_stream_open(server):
    code = """
import sys, mitten
events = mitten.Client(*sys.argv[1:]).session().stream("system:shell", {"command": "echo a; sleep 100"})
print(next(events).text)
"""
    assert (
        run(sys.executable, "-c", code, server.url, server.agent, cwd=SOURCE) == "a\n\n"
    )


def test_a_request_waits_for_the_rate_quota(server):
    config = server.state.with_suffix(".yaml")
    config.write_text("serve: {quotas: {requests_per_second: 5}}")
    server.kill()
    server.start("--config", config)
    with (
        Client(server.url, server.agent, reconnect=0) as client,
        client.session() as session,
    ):
        assert all(session.call("process:list").ok for _ in range(12))
        session.upload("a", "x")
        assert session.download("a") == b"x"


def test_reconnecting_gives_up(server, relay):
    relay.cut()
    with (
        Client(relay.url, server.agent, reconnect=0.3) as client,
        pytest.raises(MittenError, match=f"unavailable: {relay.url}"),
    ):
        client.session()
