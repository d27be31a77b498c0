import asyncio
import os
import pty
import subprocess
import sys

import pytest
import scripted
from support import SOURCE, run

from mitten import Answer, AsyncClient, Client, ToolError

DELETE = ("fs:delete", {"path": "a.txt"})


@pytest.fixture
def file(workspace):
    (workspace / "a.txt").touch()
    return workspace / "a.txt"


async def agree(_):
    await asyncio.sleep(0)
    return True


async def fail(_):
    raise RuntimeError("no dialog")


@pytest.mark.parametrize(
    "approve, said",
    [
        (lambda _: True, None),
        (agree, None),
        (None, "approval_required"),
        (lambda _: False, "declined"),
        (lambda _: Answer(False, reason="keep it" + "é" * 9000), "keep it"),
        (lambda _: "no", "nobody approved this call: the approver failed"),
        (lambda _: 1 / 0, "nobody approved this call: the approver failed"),
        (fail, "nobody approved this call: the approver failed"),
    ],
)
def test_only_a_yes_runs_the_call(approve, said, client, file):
    result = client.session(approve=approve).call(*DELETE)
    assert result.ok == (said is None) == (not file.exists())
    assert result.ok or said in result.text


def test_a_yes_covers_one_call_unless_it_is_for_the_session(client, workspace):
    asked, answers = [], iter([True, Answer(True, for_session=True)])
    session = client.session(approve=lambda r: asked.append(r) or next(answers))
    for name in "abc":
        (workspace / name).touch()
    calls = [(name, "fs_delete", {"path": name}) for name in "abc"]
    assert all(r.ok for r in session.dispatch(scripted.chat(None, calls)).results)
    assert [(r.tool, r.arguments["path"]) for r in asked] == [
        ("fs:delete", "a"),
        ("fs:delete", "b"),
    ]


def test_a_call_that_asks_each_time_is_approved_once(client):
    asked = []
    session = client.session(
        approve=lambda r: asked.append(r.scope) or Answer(True, for_session=True)
    )
    for _ in range(2):
        assert session.call("system:shell", {"command": "x=version; git $x"}).ok
    assert asked == ["", ""]


def test_an_approved_command_is_still_confined(client, workspace):
    (workspace.parent / "canary").write_text("outside")
    (workspace / "read.sh").write_text("echo ran; cat ../canary")
    asked = []
    session = client.session(approve=lambda r: asked.append(r) or True)
    output = session.call(
        "system:shell", {"command": "factor 1 >/dev/null; sh read.sh"}
    ).unwrap()
    assert asked and (output["stdout"], output["exit_code"]) == ("ran\n", 1)


def test_an_upload_asks(root, workspace):
    config = root / "ask.yaml"
    config.write_text('rules: [{tool: "fs:write_file", action: ask}]')
    with Client.local(workspace, config=config) as client:
        with pytest.raises(ToolError, match="declined"):
            client.session(approve=lambda _: False).upload("a", "no")
        assert not (workspace / "a").exists()
        client.session(approve=lambda _: True).upload("a", "yes")
    assert (workspace / "a").read_text() == "yes"


async def test_async_callbacks(workspace, file):
    loop, asked, withdrawn = (
        asyncio.get_running_loop(),
        asyncio.Event(),
        asyncio.Event(),
    )

    async def ponder(_):
        assert asyncio.get_running_loop() is loop
        asked.set()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    async with AsyncClient.local(workspace) as client:
        task = asyncio.create_task((await client.session(approve=ponder)).call(*DELETE))
        await asyncio.wait_for(asked.wait(), 60)
        task.cancel()
        await asyncio.wait_for(withdrawn.wait(), 60)
        assert file.exists()
        for approve in agree, lambda _: True:
            session = await client.session(approve=approve)
            assert (await session.call(*DELETE)).ok
            file.touch()
            # As in a notebook: a blocking call, inside a running loop.
            assert session.sync.call(*DELETE).ok
            file.touch()


ASKER = r"""
import sys
from mitten import Client, ask_in_terminal
with Client.local(sys.argv[1]) as client:
    session = client.session(approve=ask_in_terminal)
    for _ in range(2):
        print(session.call("system:shell", {"command": "factor 4 # \x1b[2J"}).ok)
"""


@pytest.mark.parametrize(
    "typed, printed",
    [
        ([b"y\n", b"yes, but later\n"], "True False"),
        ([b"s\n"], "True True"),
        ([b"\n", b"\x04"], "False False"),
    ],
)
def test_the_terminal_prompt(typed, printed, workspace):
    person, terminal = pty.openpty()
    os.write(person, b"y\n")  # typed before the question
    with subprocess.Popen(
        [sys.executable, "-c", ASKER, workspace],
        env={**os.environ, "PYTHONPATH": SOURCE},
        stdin=terminal,
        stderr=terminal,
        stdout=subprocess.PIPE,
        text=True,
    ) as asker:
        os.close(terminal)
        for line in typed:
            shown = b""
            while not shown.endswith(b"[y/N]: "):
                shown += os.read(person, 4096)
            assert b"\x1b" not in shown and rb"\x1b[2J" in shown
            os.write(person, line)
        assert asker.communicate(timeout=60)[0].split() == printed.split()
    os.close(person)


def test_a_pipe_is_no_terminal(workspace):
    env = {**os.environ, "PYTHONPATH": SOURCE}
    printed = run(sys.executable, "-c", ASKER, workspace, env=env, input="y\ny\n")
    assert printed.split() == ["False", "False"]
