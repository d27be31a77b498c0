import asyncio
import hashlib
import io
import json
import os
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from support import BINARY, alive, eventually, run

from mitten import AsyncClient, Client, MittenError


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(scope="module")
def image(root):
    """An archive of an image that has only BusyBox's shell."""
    layer = tar_of({"bin/sh": Path("/bin/busybox").read_bytes()})
    ids = ["sha256:" + hashlib.sha256(layer).hexdigest()]
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": ids}}
    config["architecture"] = run("dpkg", "--print-architecture").strip()
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    files = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(value).encode() for name, value in files.items()}
    (root / "tiny.tar").write_bytes(tar_of(files | {"layer.tar": layer}))
    return f"docker-archive:{root}/tiny.tar"


def sh(session, line):
    done = session.exec(["/bin/sh", "-c", line])
    assert done.exit_code == 0, done.stderr
    return done.stdout.decode()


def files_of_sessions(state):
    return [*state.glob("volumes/*"), *state.glob("users/*/*"), *state.glob("homes/*")]


def test_checkpoints_outlast_a_private_server(image, root, workspace, monkeypatch):
    state, file = workspace.with_suffix(".state"), workspace / "ready"
    with Client.local(workspace, state=state) as client:
        monkeypatch.chdir(root)
        terms = {"workdir": "/testbed", "env": {"CI": "1"}, "labels": {"task": "17"}}
        s = client.session(image="docker-archive:tiny.tar", ttl=600, **terms)
        assert (s.image, s.workspace) == (image, "/testbed")
        sh(s, "echo one > /note; echo mine > mine")
        ready = s.checkpoint("ready")
        sh(s, "echo two > /note")
        twin = s.fork(labels={"try": "2"})
        s.restore(ready)
        assert [sh(x, "cat /note; echo $CI") for x in (s, twin)] == [
            "one\n1\n",
            "two\n1\n",
        ]
        assert twin.expires == s.expires is not None
        assert [x.id for x in client.sessions(labels={"try": "2"})] == [twin.id]
        with pytest.raises(MittenError, match="folder of the host"):
            client.session().checkpoint()
        with pytest.raises(MittenError, match="not_found"):
            client.export_checkpoint("missing", file)
        assert not list(workspace.iterdir())
        client.export_checkpoint(ready, file)
    assert not files_of_sessions(state)

    with Client.local(workspace, state=state) as client:
        assert client.checkpoints() == [ready]
        client.delete_checkpoint(ready)
        with pytest.raises(io.UnsupportedOperation), open(os.devnull, "wb") as sink:
            client.import_checkpoint(sink)
        assert client.import_checkpoint(file, name="back").name == "back"
        other = client.session(checkpoint="back")
        assert sh(other, "cat /note /testbed/mine") == "one\nmine\n"
        other.renew(timedelta(milliseconds=1))
        eventually(lambda: not list(state.glob("volumes/*")))


def test_the_next_server_removes_what_a_killed_one_left(image, workspace):
    state, config = workspace.with_suffix(".state"), workspace.with_suffix(".yaml")
    config.write_text("session: {idle_timeout: 1h}")  # its volumes outlast their runs
    with Client.local(workspace, state=state, config=config) as client:
        sh(client.session(image=image), "echo one > /note")
        sh(client.session(image=image, folder=workspace), "echo two > kept")
        os.kill(pid := client._connection.server.pid, signal.SIGKILL)
        eventually(lambda: not alive(pid))
    assert len(list(state.glob("volumes/*"))) == 2
    with Client.local(workspace, state=state):
        eventually(lambda: not list(state.glob("volumes/*")))
    assert (workspace / "kept").read_text() == "two\n"


def test_500_sessions_live_at_once(image, client):
    with client.session(image=image) as first:
        ready = first.checkpoint()

    def start(number):
        session = client.session(checkpoint=ready)
        sh(session, f"echo {number} > /dev/shm/number")  # only a live sandbox keeps it
        return session

    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(start, range(500)))
        seen = pool.map(lambda s: int(sh(s, "cat /dev/shm/number")), sessions[::20])
        assert list(seen) == list(range(0, 500, 20))


def test_the_async_client_has_checkpoints(image, workspace):
    async def main():
        state = workspace.with_suffix(".state")
        async with AsyncClient.local(workspace, state=state) as client:
            s = await client.session(image=image, labels={"a": "b"})
            await s.upload("note", "one")
            ready, file = await s.checkpoint(), io.BytesIO()
            await s.upload("note", "two")
            async with s.fork(ttl=60) as twin:
                await s.restore(ready)
                assert [await x.download("note") for x in (s, twin)] == [b"one", b"two"]
            await s.renew(60)
            assert s.expires and len(await client.sessions(labels={"a": "b"})) == 1
            await client.export_checkpoint(ready, file)
            await client.delete_checkpoint(ready.id)
            back = await client.import_checkpoint(io.BytesIO(file.getvalue()))
            assert await client.checkpoints() == [back]

    asyncio.run(main())


def test_an_admin_manages_tokens(server):
    create = (BINARY, "token", "create", "--state", server.state, "--user", "boss")
    with Client(server.url, run(*create, "--role", "admin")) as admin:
        made = admin.create_token("bot", ttl=60)
        assert made.secret not in repr(made) and made.expires
        with Client(server.url, made.secret) as bot:
            with pytest.raises(MittenError, match="permission_denied"):
                bot.tokens()
            admin.revoke_token(made)
            with pytest.raises(MittenError, match="revoked"):
                bot.sessions()
        assert [(t.id, t.secret) for t in admin.tokens() if t.revoked] == [
            (made.id, "")
        ]
