from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from mitten import AsyncClient, Change, Changes, Client, MittenError


def sh(session, command):
    return session.call("system:shell", {"command": command})


def test_a_call_is_listed_shown_and_undone(session, workspace):
    (workspace / "a").write_text("one\n")
    (workspace / "b").write_text("b\n")
    assert sh(session, "cat a").changes is None
    result = sh(session, "echo two > a; mv b é; echo done")
    assert result.changes == Changes(0, 2, 0, ["a", "é"])
    assert result.text == f"done\n[changes {result.id[:8]}: 2 modified: a, é]"

    (entry,) = session.history()
    assert (entry.id, entry.session, entry.undone) == (result.id, session.id, False)
    assert entry.changes == [Change("a", "modified"), Change("é", "renamed", "b")]
    assert abs(datetime.now(timezone.utc) - entry.time) < timedelta(minutes=10)
    assert "rename from b" in session.diff(result.id)
    diff = session.diff(paths=Path("a"))
    assert diff.endswith("-one\n+two\n") and not diff.truncated
    with pytest.raises(MittenError, match="not_found"):
        session.diff("missing")

    assert session.undo(dry_run=True).output["undone"] == [result.id]
    undo = session.undo()
    assert (workspace / "a").read_text() == "one\n" and (workspace / "b").exists()
    assert [(e.undo, e.undone) for e in session.history()] == [(1, 0), (0, 1)]

    (workspace / "a").write_text("mine\n")
    assert "conflict" in session.undo(undo.id).error.message
    assert session.undo(undo.id, force=True).ok
    assert (workspace / "a").read_text() == "two\n"


async def test_async_undo_of_some_paths_since_a_call(workspace):
    async with AsyncClient.local(workspace) as client, client.session() as session:
        first = await sh(session, "echo 1 > one; echo 1 > kept")
        await sh(session, "echo 2 > one")
        assert len(await session.history(limit=1)) == 1
        assert (await session.diff(since=first.id, paths="one")).endswith("@@\n+2\n")
        undo = await session.undo(since=first.id, paths=["one"])
        assert undo.changes == Changes(0, 0, 1, ["one"])
        assert [file.name for file in workspace.iterdir()] == ["kept"]


def test_an_agents_token_undoes_but_not_by_force(server):
    with Client(server.url, server.agent) as client, client.session() as session:
        session.upload("a", "")
        with pytest.raises(MittenError, match="permission_denied"):
            session.undo(force=True)
        assert session.undo().changes.deleted == 1
