"""The tools that Anthropic and OpenAI define themselves, by way of their packages."""

import base64
import json

import anthropic
import pytest
import scripted
from openai.types.responses import ResponseInputItemParam, ToolParam
from support import BINARY, PNG, run
from test_vendors import model_for, validate

from mitten import Client, MittenError, run_agent

EDITOR = "str_replace_based_edit_tool"


def edit(command, path, **more):
    return EDITOR, {"command": command, "path": str(path), **more}


def bash(command):
    return "bash", {"command": command}


def shell(*commands, **limits):
    return "shell_call", {"action": {"commands": list(commands), **limits}}


def patch(kind, path, **diff):
    return "apply_patch_call", {"operation": {"type": kind, "path": path, **diff}}


def claude(session, *calls):
    """Returns the tool_result of each call."""
    reply = scripted.messages(None, [(f"c{i}", *c) for i, c in enumerate(calls)])
    answers = session.dispatch(anthropic.types.Message.model_validate(reply))
    validate(anthropic.types.MessageParam, answers)
    return answers[0]["content"]


def gpt(session, *calls):
    reply = scripted.responses(None, [(f"c{i}", *c) for i, c in enumerate(calls)])
    answers = session.dispatch(reply)
    validate(ResponseInputItemParam, answers)
    return answers


def exited(code, stdout="", stderr=""):
    outcome = {"type": "exit", "exit_code": code}
    return {"stdout": stdout, "stderr": stderr, "outcome": outcome}


def declared(tools):
    return {tool.get("name") or tool["type"] for tool in tools}


def configured(root, workspace, **config):
    file = root / f"{workspace.name}.yaml"
    file.write_text(json.dumps(config))
    return Client.local(workspace, config=file)


def test_claude_works_with_its_own_tools(session, workspace, endpoint):
    file = workspace / "src/a.py"
    (workspace / "dot.png").write_bytes(base64.b64decode(PNG))
    endpoint.script = [
        [edit("create", file, file_text="x = 1\nprint(x)\n"), bash("cd src")],
        [
            edit("str_replace", file, old_str="= 1", new_str="= 6"),
            edit("insert", file, insert_line=1, insert_text="x *= 7\n"),
            bash("export RUN=python3"),
            bash("$RUN a.py"),
        ],
        [
            edit("view", file),
            edit("view", "src/a.py", view_range=[2, 2]),
            edit("view", workspace),
            edit("view", "dot.png"),
            edit("view", "missing"),
        ],
        [("bash", {"restart": True}), bash('echo "$PWD:$RUN"')],
        "Done.",
    ]
    model = model_for("anthropic", endpoint.url)
    done = run_agent(session, model, "Go.", format="anthropic", vendor_tools=True)

    assert done.finished and done.text == "Done."
    tools = endpoint.requests[0]["tools"]
    validate(anthropic.types.ToolUnionParam, tools)
    validate(anthropic.types.MessageParam, done.messages)
    assert declared(tools) ^ declared(session.tools("anthropic")) == {
        *("bash", "system_shell"),
        *(EDITOR, "fs_read_file", "fs_write_file", "fs_str_replace"),
    }
    _, edits, views, restart = (
        [block["content"] for block in message["content"]]
        for message in endpoint.requests[-1]["messages"][2::2]
    )
    assert edits[3] == "42\n"
    assert views[0] == "     1\tx = 6\n     2\tx *= 7\n     3\tprint(x)\n"
    assert views[1] == "     2\tx *= 7\n"
    assert "src/a.py" in views[2]
    assert views[3][1]["source"]["data"] == PNG
    assert "not_found" in views[4]
    assert restart[1] == f"{workspace}:\n"
    assert [r.error.code for r in done.results if r.error] == ["not_found"]
    assert session.repair_history(done.messages, "anthropic") == done.messages
    changed = [entry.tool for entry in reversed(session.history())]
    assert changed == ["fs:write_file", "fs:str_replace", "fs:patch"]


def test_insert(session, workspace):
    cases = [
        (b"a\nb\n", 0, "x", b"x\na\nb\n"),
        (b"a\nb\n", 2, "x\n\ny\n", b"a\nb\nx\n\ny\n"),
        (b"a\nb", 2, "x", b"a\nb\nx"),
        (b"a", 1, "x", b"a\nx"),
        (b"a\r\nb\r\n", 1, "x\ny\r\n", b"a\r\nx\r\ny\r\nb\r\n"),
        (b"", 0, "x\n", b"x\n"),
        (b"a\n", 1, "\n", b"a\n\n"),
        (b"a\n", 0, "-- a\n++ b\n@@\n\\ c", b"-- a\n++ b\n@@\n\\ c\na\n"),
        (b"a\n", 2, "x", b"a\n"),
    ]
    (workspace / "a").mkdir()
    name = 'a/"é"\t\n b '
    for before, line, text, after in cases:
        (workspace / name).write_bytes(before)
        call = edit("insert", name, insert_line=line, insert_text=text)
        (answer,) = claude(session, call)
        assert (workspace / name).read_bytes() == after, answer
        assert answer["is_error"] == (before == after)
    assert "insert_line 2 is past the end" in answer["content"]
    _, older = edit("insert", name, insert_line=0, new_str="x")
    claude(session, ("str_replace_editor", older))
    assert (workspace / name).read_text() == "x\na\n"


def test_a_long_view_says_where_to_go_on(session, workspace):
    (workspace / "long").write_text("".join(f"{n:99}\n" for n in range(1, 20_000)))
    (answer,) = claude(session, edit("view", "long", view_range=[5, -1]))
    *_, last, note = answer["content"].splitlines()
    number, text = map(int, last.split())
    assert number == text and note.endswith(f"view_range=[{number + 1}, -1]]")


def test_gpt_works_with_its_own_tools(session, workspace, endpoint):
    (workspace / "old").write_text("old\n")
    argv = {"type": "exec", "command": ["printenv", "A"], "env": {"A": "b c"}}
    endpoint.script = [
        [
            patch("create_file", "src/a.py", diff="+def f():\n+    print(1)\n+f()\n"),
            patch("create_file", "empty", diff=""),
            patch(
                "update_file",
                "src/a.py",
                diff="@@ def f():\n-    print(1)\n+    print(42)\n",
            ),
            patch("update_file", "src/a.py", diff="@@\n-absent\n+x\n"),
            patch("delete_file", "old"),
            shell("python3 src/a.py", "echo no >&2; exit 3", "cat empty"),
            shell("seq 1000 | sed s/$/é/; echo end >&2", max_output_length=100),
            shell("sleep 60", "touch late", timeout_ms=100),
            ("local_shell_call", {"action": argv}),
        ],
        "Done.",
    ]
    model = model_for("responses", endpoint.url)
    done = run_agent(session, model, "Go.", format="responses", vendor_tools=True)

    assert done.finished and done.text == "Done."
    tools = endpoint.requests[0]["tools"]
    validate(ToolParam, tools)
    swapped = {"shell", "system_shell", "apply_patch", "fs_patch"}
    assert declared(tools) ^ declared(session.tools("responses")) == swapped
    *patches, three, long, slow, local = endpoint.requests[-1]["input"][-9:]
    # OpenAI's type for this item lacks the call_id that its Agents SDK sends.
    assert local.pop("call_id") == local["id"] == "call_1_8"
    validate(ResponseInputItemParam, [*patches, three, long, slow, local])
    assert [p["status"] == "completed" for p in patches] == [1, 1, 1, 0, 1]
    assert "does not fit" in patches[3]["output"]
    assert three["output"] == [exited(0, "42\n"), exited(3, stderr="no\n"), exited(0)]
    (cut,) = long["output"]
    assert long["max_output_length"] == len(cut["stdout"] + cut["stderr"]) == 100
    assert cut["stdout"].endswith("1000é\n") and cut["stderr"] == "end\n"
    timed_out, skipped = slow["output"]
    assert timed_out["outcome"] == {"type": "timeout"}
    assert skipped["outcome"]["exit_code"] == 126 and "did not run" in skipped["stderr"]
    assert json.loads(local["output"]) == exited(0, "b c\n")
    assert sorted(file.name for file in workspace.iterdir()) == ["empty", "src"]

    assert session.repair_history(done.messages, "responses") == done.messages
    repaired = session.repair_history(done.messages[:10], "responses")
    validate(ResponseInputItemParam, repaired)
    assert json.dumps(repaired).count("its result is lost") == 8


def test_a_call_that_mitten_cannot_answer_is_an_error(session, workspace, endpoint):
    click = "computer_call", {"pending_safety_checks": []}
    endpoint.script = [[shell("touch made"), click]]
    with pytest.raises(MittenError, match="computer_call"):
        model = model_for("responses", endpoint.url)
        run_agent(session, model, "Go.", format="responses")
    assert not (workspace / "made").exists()
    (answer,) = claude(session, ("memory", {"command": "view", "path": "/memories"}))
    assert answer["is_error"] and "unknown_tool" in answer["content"]


def test_rules_approvals_and_the_audit_trail_apply(root, workspace):
    rules = [
        {"tool": "system:shell", "args": {"command": "mkdir *"}, "action": "ask"},
        {"tool": "fs:*", "args": {"path": "kept*"}, "action": "deny"},
    ]
    (workspace / "kept").write_text("canary\n")
    asked = []

    def approve(request):
        asked.append(request.arguments["command"])
        assert (workspace / "first").exists() and not (workspace / "last").exists()
        return asked[-1] != "mkdir no"

    with configured(root, workspace, rules=rules) as client:
        session = client.session(approve=approve)
        refused = claude(
            session,
            edit("view", "kept"),
            edit("create", "kept", file_text=""),
            edit("str_replace", "kept", old_str="canary"),
            edit("insert", "kept", insert_line=0, insert_text="x"),
        )
        assert all("denies this call" in answer["content"] for answer in refused)
        restart, first, no = claude(
            session, ("bash", {"restart": True}), bash("touch first"), bash("mkdir no")
        )
        assert not restart["is_error"] and not first["is_error"] and no["is_error"]
        deleted, _, resumed = gpt(
            session,
            patch("delete_file", "kept"),
            shell("mkdir no", "touch skipped"),
            shell("mkdir yes", "touch last"),
        )
    assert deleted["status"] == "failed"
    assert [part["outcome"]["exit_code"] for part in resumed["output"]] == [0, 0]
    assert asked == ["mkdir no", "mkdir no", "mkdir yes"]
    assert {f.name for f in workspace.iterdir()} == {"kept", "first", "yes", "last"}
    assert (workspace / "kept").read_text() == "canary\n"
    records = run(BINARY, "audit", "--json", "--session", session.id, cwd=workspace)
    trail = [(r["tool"], r["decision"]) for r in map(json.loads, records.splitlines())]
    assert len(trail) == 12 and ("system:shell", "approved") in trail
    assert trail.count(("fs:patch", "deny")) == 2


def test_enabled_tools_apply(root, workspace):
    (workspace / "a").write_text("a\n")
    with configured(root, workspace, enabled_tools=["fs:read_file"]) as client:
        session = client.session()
        tools = session.tools("anthropic", vendor_tools=True)
        assert declared(tools) == {"fs_read_file"}
        view, *others = claude(
            session,
            edit("view", "a"),
            edit("view", "."),
            edit("create", "b", file_text=""),
            edit("insert", "a", insert_line=0, insert_text="x"),
            bash("touch b"),
            ("bash", {"restart": True}),
        )
        others += gpt(session, shell("touch b"), patch("delete_file", "a"))
    assert view["content"] == "     1\ta\n"
    assert all("is switched off" in json.dumps(answer) for answer in others)
    assert [file.name for file in workspace.iterdir()] == ["a"]


def test_the_command_line_prints_them(workspace):
    printed = run(
        BINARY, "tools", "--format=responses", "--vendor-tools", cwd=workspace
    )
    assert {"shell", "apply_patch"} < declared(json.loads(printed))
