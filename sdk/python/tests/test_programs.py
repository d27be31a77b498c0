import asyncio
import errno
import io
import os
import random
import signal
import tarfile

import pytest

from mitten import AsyncClient, Chunk, ExecError, MittenError, ToolError
from mitten._archive import unpack

DATA = random.Random(0).randbytes(9 << 20)


def test_exec_carries_bytes(session):
    script = 'cat; printf "$X\\377$PWD" >&2; exit 3'
    for stdin in (b"", b"\0\xff", DATA):
        done = session.exec(["sh", "-c", script], stdin=stdin, cwd="/", env={"X": "x"})
        assert (done.exit_code, done.stderr) == (3, b"x\xff/")
        assert done.stdout == stdin
    for stdin in (io.BytesIO(b"abc"), iter([b"a", b"", b"bc"]), "abc"):
        assert session.exec(["cat"], stdin=stdin).stdout == b"abc"
    assert session.exec(["head", "-c", "1"], stdin=DATA).stdout == DATA[:1]
    assert session.exec(["touch", "a"]).result.changes.created == 1


def test_exec_raises_what_is_not_an_exit(session):
    with pytest.raises(ExecError) as missing:
        session.exec(["no-such-program"])
    assert (missing.value.code, missing.value.errno) == ("not_found", errno.ENOENT)
    with pytest.raises(ExecError) as late:
        session.exec(["sleep", "60"], timeout=0.05)
    assert (late.value.code, late.value.limit) == ("timeout", "timeout")
    with pytest.raises(ExecError, match="approval_required"):
        session.exec(["factor", "4"])
    with pytest.raises(TypeError):
        session.exec("ls -l")

    def broken():
        yield b"half"
        raise KeyError("the source failed")

    with pytest.raises(KeyError):
        session.exec(["sh", "-c", "cat && touch whole"], stdin=broken())
    assert session.listdir() == []


def test_a_process_takes_input_and_signals(session):
    with session.spawn(["cat"], open_stdin=True) as process:
        process.write(b"one")
        assert next(iter(process)) == Chunk("stdout", b"one")
        process.write(b"two")
        process.close_stdin()
        assert process.wait().stdout == b"two"
        with pytest.raises(BrokenPipeError):
            process.write(b"three")
    with session.spawn(["sleep", "60"]) as process:
        process.signal(signal.SIGINT)
        assert process.wait().exit_code == 130


def test_programs_ask_the_approver(client, workspace):
    asked = []
    with client.session(approve=lambda r: not asked.append(r.tool)) as session:
        assert session.exec(["factor", "4"]).stdout == b"4: 2 2\n"
        session.upload("a", b"")
        session.remove("a")
    assert (asked, os.listdir(workspace)) == (["system:exec", "fs:delete"], [])


def describe(folder):
    return {
        path.relative_to(folder): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else None,
            path.read_bytes() if path.is_file() else None,
        )
        for path in folder.rglob("*")
    }


def test_folders_and_streams_travel_whole(session, workspace, tmp_path):
    local = tmp_path / "local"
    (local / "deep/void").mkdir(parents=True, mode=0o700)
    (local / "deep" / os.fsdecode(b"\xff" + b"n" * 200)).write_bytes(DATA)
    (local / "run").touch(0o750)
    (local / "link").symlink_to("/no/where")
    session.upload_folder("up", local)
    assert session.download_folder("up", tmp_path / "back") == []
    assert describe(local) == describe(workspace / "up") == describe(tmp_path / "back")
    assert session.download_folder("up/deep/void", tmp_path / "void") == []

    for data in (io.BytesIO(DATA), iter([DATA[:5], DATA[5:]])):
        session.upload("file", data)
        assert b"".join(session.download_stream("file")) == DATA
    session.mkdir("a/b")
    session.move("file", "a/file")
    kinds = [(info.name, info.kind) for info in session.listdir("a")]
    assert kinds == [("b", "folder"), ("file", "file")]
    assert session.stat("a/file").size == len(DATA)
    assert session.stat("up/link").link == "/no/where"

    for fail, number in (
        (lambda: session.download("absent"), errno.ENOENT),
        (lambda: session.download_folder("absent", tmp_path / "no"), errno.ENOENT),
        (lambda: session.upload("a", b""), errno.EISDIR),
        (lambda: session.listdir("a/file"), errno.ENOTDIR),
        (lambda: session.remove("a"), errno.EACCES),
    ):
        with pytest.raises(ToolError) as failure:
            fail()
        assert failure.value.errno == number
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    "names", ["../out/x", "{out}/x", "link link/x", "link link/ link/x", "d/ d d/x"]
)
def test_an_archive_stays_in_its_folder(tmp_path, names):
    out = tmp_path / "out"
    out.mkdir()
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name in ["fine/", "fine/x", *names.split()]:
            member = tarfile.TarInfo(name.format(out=out))
            if name.endswith("/"):
                member.type = tarfile.DIRTYPE
            elif not name.endswith("x"):
                member.type, member.linkname = tarfile.SYMTYPE, str(out)
            archive.addfile(member)
    with pytest.raises((MittenError, OSError)):
        unpack(io.BytesIO(data.getvalue()), str(tmp_path / "in"))
    assert (os.listdir(out), os.listdir(tmp_path / "in/fine")) == ([], ["x"])


def test_programs_under_asyncio(workspace):
    async def main():
        async with AsyncClient.local(workspace) as client, client.session() as s:
            await s.upload("a", b"\xff")
            assert (await s.exec(["cat", "a"])).stdout == b"\xff"
            assert [part async for part in s.download_stream("a")] == [b"\xff"]
            async with await s.spawn(["cat"], open_stdin=True) as process:
                await process.write(b"x")
                await process.close_stdin()
                assert [chunk.data async for chunk in process] == [b"x"]
                assert (await process.wait()).exit_code == 0
            async with await s.spawn(["sleep", "600"]) as process:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(process.wait(), 0.05)

    asyncio.run(main())
