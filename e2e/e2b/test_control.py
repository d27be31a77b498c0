"""Sandboxes: making, finding, pausing, copying and ending them."""

from datetime import UTC, datetime, timedelta

import pytest
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
)
from rig import eventually, get, post


def sh(sandbox, line, **options):
    return sandbox.commands.run(line, **options).stdout.strip()


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def ids(**query):
    found = Sandbox.list(SandboxQuery(**query)).next_items()
    return [one.sandbox_id for one in found]


def test_a_sandbox_runs_until_it_is_killed(server):
    sandbox = Sandbox.create(metadata={"job": "one"}, envs={"COLOUR": "red"})
    assert sandbox.is_running()
    assert sh(Sandbox.connect(sandbox.sandbox_id), "echo $COLOUR") == "red"
    info = sandbox.get_info()
    assert (info.template_id, info.metadata) == ("base", {"job": "one"})
    assert (info.state, info.memory_mb) == (SandboxState.RUNNING, 2048)
    assert sandbox.get_host(80) == f"80-{sandbox.sandbox_id}.localhost:{server.port}"

    assert sandbox.kill()
    assert not sandbox.is_running()
    assert not sandbox.kill()
    with pytest.raises(SandboxNotFoundException):
        sandbox.get_info()
    with pytest.raises(TimeoutException, match="killed"):
        sandbox.commands.run("true")


async def test_the_async_sdk():
    async with await AsyncSandbox.create() as sandbox:
        assert (await sandbox.commands.run("echo hi")).stdout == "hi\n"


def test_the_home_and_the_user_are_as_programs_assume(sandbox):
    line = "echo $PWD ~ $HOME ~user $USER $(whoami) $(id -gn)"
    expected = ["/home/user"] * 4 + ["user"] * 3
    assert sh(sandbox, line).split() == expected
    for user in "user", "root":
        assert sh(sandbox, line, user=user).split() == expected
    assert sh(sandbox, "touch a && chown user:user a && stat -c %U a") == "user"
    with pytest.raises(SandboxException, match="with an image"):
        sh(sandbox, "true", user="nobody")


def test_an_image_is_a_template(image):
    with Sandbox.create(image) as sandbox:
        assert sh(sandbox, "echo $PWD ~", user="user") == "/home/user /home/user"
        sh(sandbox, "echo kept > /marker")
        with Sandbox.create(sandbox.create_snapshot().snapshot_id) as copy:
            assert sh(copy, "echo $(</marker) ~ $USER") == "kept /home/user"


def test_ordinary_work_asks_nobody(sandbox, server):
    sandbox.files.write(".env", "KEY=1")
    sh(sandbox, "git init -q . && echo 'true' > .git/hooks/pre-commit")
    sh(sandbox, "echo 'export A=1' >> .bashrc; redis-cli --version")
    assert sh(sandbox, "cat .env") == sandbox.files.read(".env") == "KEY=1"
    sandbox.files.remove(".git")
    assert not sandbox.files.exists(".git")
    sandbox.files.write(".vscode/settings.json", "{}")
    records = server.mitten("audit", "--json").splitlines()
    assert any("redis-cli" in line and '"unattended"' in line for line in records)


def test_a_call_that_needs_approval_fails_at_once_and_runs_when_approved(serve):
    rule = {"tool": "system:shell", "args": {"command": "touch *"}, "action": "ask"}
    server = serve({"rules": [rule], "shell": {"unlisted": "ask"}})
    with Sandbox.create(**server.options) as sandbox:
        with pytest.raises(SandboxException, match="approve request") as refusal:
            sh(sandbox, "touch a")
        assert not sandbox.files.exists("a")
        request = str(refusal.value).split("approve request ")[1].split()[0]
        server.mitten("approvals", "approve", request)
        sh(sandbox, "touch a")
        assert sandbox.files.exists("a")
        with pytest.raises(SandboxException, match="approve request"):
            sh(sandbox, "not-on-the-list")


def test_a_list_is_filtered_and_paged():
    odd = {"a key=&%": "é + %41", "list": "x"}
    made = [Sandbox.create(metadata=odd) for _ in range(3)]
    other = Sandbox.create(metadata={"list": "x"})
    newest = [one.sandbox_id for one in reversed(made)]
    assert ids(metadata=odd) == newest
    assert ids(metadata=odd, template="another") == []
    began = other.get_info().started_at - timedelta(milliseconds=1)
    assert ids(metadata={"list": "x"}, started_after=began) == [other.sandbox_id]
    made[0].pause()
    assert ids(metadata=odd, state=[SandboxState.PAUSED]) == newest[2:]

    pages = Sandbox.list(SandboxQuery(metadata=odd), limit=2, order="asc")
    assert [one.sandbox_id for one in pages.next_items()] == newest[:0:-1]
    made[1].kill()
    assert [one.sandbox_id for one in pages.next_items()] == newest[:1]
    assert not pages.has_next


def test_timeouts():
    sandbox = Sandbox.create(timeout=1000)
    assert 500 < seconds_left(sandbox) <= 1000
    sandbox.connect(timeout=10)
    assert 500 < seconds_left(sandbox) <= 1000
    sandbox.connect(timeout=5000)
    assert seconds_left(sandbox) > 4000
    sandbox.set_timeout(1)
    eventually(lambda: not sandbox.is_running())
    with pytest.raises(SandboxNotFoundException):
        sandbox.connect()


def test_a_pause_keeps_files_and_not_processes(sandbox):
    sandbox.files.write("kept", "yes")
    sandbox.files.write("/tmp/lost", "yes")
    sandbox.commands.run("sleep 1000", background=True)
    assert len(sandbox.commands.list()) == 1
    with pytest.raises(SandboxException, match="memory"):
        sandbox.pause(keep_memory=True)
    assert sandbox.pause()
    assert not sandbox.pause()
    assert not sandbox.is_running()
    assert sandbox.get_info().state == SandboxState.PAUSED
    with pytest.raises(SandboxException, match="paused"):
        sandbox.set_timeout(10)

    sandbox.connect()
    assert sandbox.files.read("kept") == "yes"
    assert not sandbox.files.exists("/tmp/lost")
    assert sandbox.commands.list() == []
    with pytest.raises(CommandExitException):
        sh(sandbox, "pgrep -x sleep")


def test_a_timeout_can_pause_and_a_request_resume():
    lifecycle = {"on_timeout": "pause", "auto_resume": True, "paused_retention": 3600}
    with Sandbox.create(lifecycle=lifecycle) as sandbox:
        sandbox.files.write("kept", "yes")
        sleeper = sandbox.commands.run("sleep 1000", background=True)
        sandbox.set_timeout(0)
        with pytest.raises(SandboxException):
            sleeper.wait()
        sandbox.pause()  # asking after its health may have resumed it
        info = sandbox.get_info()
        assert info.paused_expires_at - info.end_at == timedelta(hours=1)
        sandbox.set_paused_retention(None)
        assert sandbox.get_info().paused_expires_at is None
        assert sandbox.files.read("kept") == "yes"
        assert sandbox.get_info().state == SandboxState.RUNNING


def test_snapshots(sandbox):
    sandbox.files.write("state", "first")
    named = sandbox.create_snapshot(name="ready")
    sandbox.files.write("state", "second")
    unnamed = sandbox.create_snapshot()
    assert (named.names, unnamed.names) == (["ready"], [])
    assert sandbox.list_snapshots().next_items() == [unnamed, named]
    assert Sandbox.list_snapshots(name="ready").next_items() == [named]
    for template, state in ("ready", "first"), (unnamed.snapshot_id, "second"):
        with Sandbox.create(template) as copy:
            assert sh(copy, "cat ~/state") == state
            assert copy.list_snapshots().next_items() == []
    assert Sandbox.delete_snapshot(named.snapshot_id)
    assert not Sandbox.delete_snapshot(named.snapshot_id)
    with pytest.raises(SandboxException, match="no template"):
        Sandbox.create("ready")


def test_forks_start_alike_and_then_part(sandbox):
    sh(sandbox, "echo 1 > count")
    sandbox.commands.run("while sleep 0.01; do echo 1 >> count; done", background=True)
    first, second = sandbox.fork(count=2, timeout=2000)
    assert first.files.read("count") == second.files.read("count") != ""
    first.files.write("own", "x")
    assert not second.files.exists("own") and not sandbox.files.exists("own")
    assert seconds_left(second) > 1000


def test_metrics_and_limits():
    with Sandbox.create(memory_mb=512, cpu_count=1) as sandbox:
        sandbox.files.write("large", b"x" * 3_000_000)
        hog = "python3 -c 'a = b\"x\" * 50_000_000\nwhile True: pass'"
        sandbox.commands.run(hog, background=True)
        eventually(lambda: sandbox.get_metrics()[0].mem_used > 50_000_000)
        eventually(lambda: sandbox.get_metrics()[0].cpu_used_pct > 0)
        [now] = sandbox.get_metrics()
        assert (now.cpu_count, now.mem_total) == (1, 512 << 20)
        assert 3_000_000 <= now.disk_used < 10_000_000 < now.disk_total
        with pytest.raises(SandboxException, match="past"):
            sandbox.get_metrics(end=datetime.now(UTC) - timedelta(hours=1))


def test_an_idempotency_key_makes_one_sandbox():
    with Sandbox.create(idempotency_key="once") as first:
        assert Sandbox.create(idempotency_key="once").sandbox_id == first.sandbox_id
        with pytest.raises(SandboxException, match="other options"):
            Sandbox.create(idempotency_key="once", timeout=5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"template": "missing"}, "no template"),
        ({"template": "registry.example.com/app:1"}, "serve.images"),
        ({"timeout": 10**9}, "365 days"),
        ({"memory_mb": 4096}, "limits.memory"),
        ({"envs": {"a b": "c"}}, "env:"),
        ({"mcp": {"exa": {}}, "template": "base"}, 'support the option "mcp"'),
        ({"volume_mounts": {"/data": "x"}}, "volumeMounts"),
        ({"network": {"mask_request_host": "x"}}, "maskRequestHost"),
        ({"network": {"deny_out": ["192.0.2.1"]}}, "only some"),
        ({"network": {"allow_out": ["example.com"]}}, "policy.network"),
        ({"network": {"allow_public_traffic": True}}, "e2b_public_ports"),
        ({"lifecycle": {"on_timeout": {"action": "pause", "mode": "full"}}}, "memory"),
    ],
)
def test_what_cannot_be_had_is_refused(options, words):
    with pytest.raises(SandboxException, match=words):
        Sandbox.create(metadata={"refused": "yes"}, **options)
    assert ids(metadata={"refused": "yes"}) == []


def test_other_routes_are_refused(sandbox, server):
    with pytest.raises(SandboxException, match="does not support PUT"):
        sandbox.update_network({"deny_out": ["0.0.0.0/0"]})
    key = {"X-API-Key": server.key}
    for query in "limit=0", "state=gone", "nextToken=x", "metadata=%25":
        assert get(f"{server.url}/v2/sandboxes?{query}", headers=key).status_code == 400
    for body in b"{", b'{"timeout": "soon"}', b'{"cpuCount": -1}':
        answer = post(f"{server.url}/v2/sandboxes", headers=key, content=body)
        assert answer.json()["code"] == answer.status_code == 400


def test_no_user_reaches_anothers(sandbox, server):
    sandbox.create_snapshot(name="private")
    for key in server.token("bob"), server.token("root", "admin"):
        assert Sandbox.list(api_key=key).next_items() == []
        assert not Sandbox.kill(sandbox.sandbox_id, api_key=key)
        assert not Sandbox.delete_snapshot("private", api_key=key)
        for method in Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.fork:
            with pytest.raises(SandboxNotFoundException):
                method(sandbox.sandbox_id, api_key=key)
        with pytest.raises(SandboxException, match="no template"):
            Sandbox.create("private", api_key=key)
    with pytest.raises(SandboxException, match="metrics"):
        Sandbox.create(api_key=server.token("alice", "metrics"))
    with pytest.raises(AuthenticationException, match="not known"):
        Sandbox.create(api_key="mitten_wrong")
    assert sandbox.is_running()


def test_each_token_opens_one_thing(sandbox, server):
    def health(port, token, header="X-Access-Token"):
        headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": str(port)}
        return get(f"{server.url}/health", headers=headers | {header: token})

    traffic = sandbox.traffic_access_token
    with Sandbox.create() as other:
        for port in 49983, 49999:
            assert health(port, sandbox._envd_access_token).is_success
            for token in "", server.key, traffic, other._envd_access_token:
                assert health(port, token).status_code == 401
            assert health(port, traffic, "E2B-Traffic-Access-Token").status_code == 401


def test_a_sandbox_outlasts_a_restart_and_its_tokens_end_with_the_key(serve):
    server = serve()
    sandbox, paused = Sandbox.create(**server.options), Sandbox.create(**server.options)
    sandbox.files.write("kept", "yes")
    paused.pause()
    server.stop()
    server.start()
    assert sandbox.files.read("kept") == "yes"
    assert not paused.is_running()

    options = server.options | {"api_key": server.token("alice")}
    server.mitten("token", "revoke", server.key)
    with pytest.raises(AuthenticationException, match="revoked"):
        sandbox.files.read("kept")
    assert Sandbox.connect(sandbox.sandbox_id, **options).files.read("kept") == "yes"


def test_signed_urls(sandbox):
    sandbox.files.write("page.html", "<script></script>")
    sandbox.files.write("other", "private")
    url = sandbox.download_url("page.html", use_signature_expiration=1000)
    answer = get(url)
    assert answer.text == "<script></script>"
    assert "sandbox" in answer.headers["Content-Security-Policy"]
    assert get(url.replace("page.html", "other")).status_code == 401
    assert get(url + "0").status_code == 401
    assert post(url, files={"file": b"x"}).status_code == 401
    expired = sandbox.download_url("page.html", use_signature_expiration=-10)
    assert "expired" in get(expired).text

    url = sandbox.upload_url("new")
    assert post(url, files={"file": ("other", b"sent")}).is_success
    assert get(url).status_code == 401
    assert [sandbox.files.read(name) for name in ("new", "other")] == [
        "sent",
        "private",
    ]


def test_a_server_answers_only_when_asked_to(serve):
    server = serve()
    server.stop()
    server.start(flags=())
    answer = post(f"{server.url}/v2/sandboxes", headers={"X-API-Key": server.key})
    assert answer.status_code == 404
