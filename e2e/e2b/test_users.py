"""Commands and files in an image."""

import os

import pytest
from e2b import InvalidArgumentException, PtySize, Sandbox

PASSWD = (
    "root:x:0:0::/root:\nuser:x:1000:1000::/home/user:\nann:x:1001:1001::/srv/ann:\n"
)


@pytest.fixture
def sandbox(image):
    with Sandbox.create(image, envs={"PATH": "/opt/venv:/bin"}) as sandbox:
        yield sandbox


def test_the_root_is_the_sandboxs_own(sandbox):
    files, run = sandbox.files, sandbox.commands.run
    files.make_dir("/etc")
    watch = files.watch_dir("/etc")
    files.write("/etc/profile", "export PATH=/usr/bin:/bin SEEN=yes", user="user")
    assert [e.type.value for e in watch.get_new_events()] == ["create", "write"]
    show = "echo $SEEN $PATH"
    assert run(show, user="user").stdout == "yes /opt/venv:/bin:/usr/bin\n"
    shell, screen = sandbox.pty.create(PtySize(rows=24, cols=80)), []
    sandbox.pty.send_stdin(shell.pid, f"{show}; exit\n".encode())
    shell.wait(on_pty=screen.append)
    assert b"yes /opt/venv:/bin:/usr/bin" in b"".join(screen)
    files.remove("/etc/profile")
    assert not files.exists("/etc/profile")


def test_files_belong_to_their_user(sandbox):
    files, run = sandbox.files, sandbox.commands.run
    files.write("/etc/passwd", PASSWD)
    files.write("/etc/group", "root:x:0:\nstaff:x:1001:\n")
    with pytest.raises(InvalidArgumentException, match="no such user|only root"):
        run("true", user="missing")
    try:
        assert run("echo $UID $USER ~", user="ann").stdout == "1001 ann /srv/ann\n"
    except InvalidArgumentException as error:
        # Without real users, no file may pass for another's either.
        assert os.geteuid() != 0 and "only root" in str(error)
        with pytest.raises(InvalidArgumentException, match="only root"):
            files.write("a/b", "x", user="ann")
        return

    with pytest.raises(InvalidArgumentException, match="no such user"):
        files.write("/a", "x", user="missing")
    for data in ("small", "x" * (5 << 20)):
        assert files.write("a/b", data, user="ann").path == "/srv/ann/a/b"
        files.make_dir("made", user="ann")
        listed = files.list("/srv/ann", depth=2)
        assert [(e.owner, e.group) for e in listed] == [("ann", "staff")] * 3
    run("echo more >> /srv/ann/a/b; echo new > /srv/ann/made/c", user="ann")
    files.write("mine", "x", user="user")
    files.write("roots", "x")
    assert {e.name: e.owner for e in files.list(".")} == {
        "mine": "user",
        "roots": "root",
    }
    assert run("echo $UID; echo y > mine", user="user").stdout == "1000\n"
