import asyncio
import io
import os

import pytest
from e2b import (
    AsyncSandbox,
    FileNotFoundException,
    FileType,
    InvalidArgumentException,
    RateLimitException,
    Sandbox,
    SandboxException,
)


def events(watch):
    return [(e.type.value, e.name) for e in watch.get_new_events()]


def test_write_and_read(sandbox):
    files, data = sandbox.files, os.urandom(5 << 20)
    written = files.write("a/b.txt", "é")
    assert (written.name, written.path) == ("b.txt", "/home/user/a/b.txt")
    assert written.type == FileType.FILE
    assert files.read("~/a/b.txt", user="user") == "é"
    for options in ({}, {"gzip": True}, {"use_octet_stream": False}):
        files.write("/tmp/data", io.BytesIO(data), **options)
        assert files.read("/tmp/data", "bytes", gzip=True) == data
        files.write("/tmp/data", "")
        assert files.read("/tmp/data") == ""
    names = ["x/one", '/tmp/y/"two" ü', "back\\slash"]
    many = files.write_files([{"path": name, "data": name} for name in names])
    assert [files.read(one.path) for one in many] == names
    assert [b"".join(files.read(n, "stream")).decode() for n in names] == names


def test_failures(sandbox):
    files = sandbox.files
    files.write("file", "x")
    for missing in (files.read, files.list, files.get_info, files.watch_dir):
        with pytest.raises(FileNotFoundException):
            missing("missing")
    with pytest.raises(FileNotFoundException):
        files.rename("missing", "other")
    for wrong_kind in (files.list, files.make_dir, files.watch_dir):
        with pytest.raises(InvalidArgumentException):
            wrong_kind("file")
    with pytest.raises(InvalidArgumentException, match="folder"):
        files.read("/home/user")
    with pytest.raises(SandboxException, match="403"):
        files.write("/usr/canary", "x")
    with pytest.raises(SandboxException, match="does not support metadata"):
        files.write("file", "y", metadata={"a": "b"})
    assert not files.exists("file/beneath")
    assert files.read("file") == "x"


def test_folders(sandbox):
    files = sandbox.files
    assert files.make_dir("a/b")
    assert not files.make_dir("a/b")
    files.write("a/b/c", "123")
    sandbox.commands.run("ln -s b a/link; chmod 640 a/b/c")
    assert [e.name for e in files.list("a")] == ["b", "link"]
    deep = {e.path.removeprefix("/home/user/"): e for e in files.list("a", depth=3)}
    assert list(deep) == ["a/b", "a/b/c", "a/link"]
    file, link = deep["a/b/c"], deep["a/link"]
    assert file == files.get_info("a/b/c")
    assert (file.size, file.mode, file.permissions) == (3, 0o640, "-rw-r-----")
    assert (file.owner, file.group, file.type) == ("user", "user", FileType.FILE)
    assert (link.type, link.symlink_target) == (FileType.SYMLINK, "b")
    assert link.symlink_target_type == FileType.DIR
    assert files.rename("a/b", "new/place").path == "/home/user/new/place"
    for path in ("new", "new", "a/link"):
        files.remove(path)
        assert not files.exists(path)
    assert files.list("a") == []


def test_watching(sandbox):
    files = sandbox.files
    files.make_dir("w/old")
    flat = files.watch_dir("w")
    deep = files.watch_dir("w", recursive=True, include_entry=True)
    files.write("w/a", "1")
    assert events(flat) == [("create", "a"), ("write", "a")]
    assert {e.entry.size for e in deep.get_new_events()} == {1}
    files.write("w/a", "2")
    assert events(flat) == [("write", "a")]
    sandbox.commands.run("cd w; echo >> a; chmod 600 a; mv a b; rm b")
    assert events(flat) == [
        ("write", "a"),
        ("chmod", "a"),
        ("rename", "a"),
        ("create", "b"),
        ("remove", "b"),
    ]
    events(deep)
    files.write("w/old/x", "1")
    files.write("w/new/inner/y", "1")
    assert events(flat) == [("create", "new")]
    assert {("write", "old/x"), ("write", "new/inner/y")} <= set(events(deep))
    files.rename("w/new", "w/moved")
    files.rename("w/old", "outside")
    events(deep)
    files.remove("outside/x")
    files.remove("w/moved/inner/y")
    assert events(deep) == [("remove", "moved/inner/y")]
    flat.stop()
    files.rename("w", "elsewhere")
    with pytest.raises(SandboxException, match="ends its watch"):
        events(deep)


def test_watches_are_bounded(sandbox):
    watches = [sandbox.files.watch_dir(".") for _ in range(16)]
    with pytest.raises(RateLimitException, match="16 watches"):
        sandbox.files.watch_dir(".")
    watches[0].stop()
    sandbox.files.watch_dir(".")


def test_async():
    async def work():
        async with await AsyncSandbox.create() as sandbox:
            heard = asyncio.Queue()
            watch = await sandbox.files.watch_dir(".", heard.put_nowait)
            await sandbox.files.write("a", "text")
            assert (await heard.get()).name == "a"
            await watch.stop()
            assert await sandbox.files.read("a") == "text"

    asyncio.run(asyncio.wait_for(work(), 120))


def test_rules_and_hidden_files(serve, root):
    shared = root / "shared"
    (shared / "private").mkdir(parents=True)
    (shared / "key").write_text("canary")
    hidden = [str(shared / "key"), str(shared / "private")]
    rules = [
        {"tool": "fs:list_dir", "args": {"path": "a/closed/**"}, "action": "deny"},
        {"tool": "fs:delete", "args": {"path": "kept"}, "action": "deny"},
    ]
    policy = {"read_paths": [str(shared)], "hidden_paths": hidden}
    server = serve({"rules": rules, "policy": policy})
    with Sandbox.create(**server.options) as sandbox:
        files = sandbox.files
        for path in ("a/closed/x", "kept"):
            files.write(path, "")
        assert [e.name for e in files.list("a")] == ["closed"]
        files.watch_dir("a").stop()
        with pytest.raises(SandboxException, match="rule 1"):
            files.list("a", depth=2)
        with pytest.raises(SandboxException, match="rule 1"):
            files.watch_dir("a", recursive=True)
        with pytest.raises(SandboxException, match="rule 2"):
            files.remove("kept")

        watch = files.watch_dir(str(shared), recursive=True)
        for name in ("key", "private/inner", "open"):
            (shared / name).write_text("canary")
        assert {name for _, name in events(watch)} == {"open"}
        assert files.read(f"{shared}/open") == "canary"
        for call, name in ((files.read, "key"), (files.watch_dir, "private")):
            with pytest.raises(SandboxException, match="hidden"):
                call(f"{shared}/{name}")
        listed = files.list(str(shared), depth=2)
        assert "inner" not in [e.name for e in listed]


def test_rename_crosses_mounts(sandbox):
    files, run = sandbox.files, sandbox.commands.run
    run(
        "mkdir -p /tmp/d/e; echo a > /tmp/d/e/f; chmod 750 /tmp/d/e/f; ln -s e /tmp/d/l"
    )
    files.rename("/tmp/d", "moved")
    assert run("cat moved/l/f; stat -c %a moved/e/f").stdout == "a\n750\n"
    files.write("/tmp/old", "old")
    files.rename("moved/e/f", "/tmp/old")
    assert files.read("/tmp/old") == "a\n"
    assert not files.exists("/tmp/d") and not files.exists("moved/e/f")
    run("mkdir /tmp/odd; touch /tmp/odd/kept; mkfifo /tmp/odd/pipe")
    with pytest.raises(SandboxException, match="pipe"):
        files.rename("/tmp/odd", "odd")
    assert files.exists("/tmp/odd/kept") and not files.exists("odd")


def test_a_tool_that_is_turned_off_is_refused_and_no_fault(serve):
    server = serve({"enabled_tools": ["fs:write_file"]})
    with Sandbox.create(**server.options) as sandbox:
        sandbox.files.write("a", "")
        with pytest.raises(SandboxException, match="^403.*fs:read_file"):
            sandbox.files.read("a")
