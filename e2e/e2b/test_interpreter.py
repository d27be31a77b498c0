"""E2B's code interpreter, through its Python SDK."""

import base64
import os
from pathlib import Path

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox, Sandbox

PNG = b"\x89PNG"


def test_text_logs_and_state(sandbox):
    first = sandbox.run_code(
        "import sys; x = 20; print('é\\x85\\u2028'); print('e', file=sys.stderr)"
    )
    assert "".join(first.logs.stdout) == "é\x85\u2028\n"
    assert "".join(first.logs.stderr) == "e\n"
    assert (first.results, first.error, first.execution_count) == ([], None, 1)
    second = sandbox.run_code("import asyncio\nawait asyncio.sleep(0, x + 22)")
    assert (second.text, second.execution_count) == ("42", 2)
    assert sandbox.run_code("import os; os.getcwd()").text == "/home/user"
    assert sandbox.run_code("{'a': [1]}").results[0].json == {"a": [1]}
    assert sandbox.run_code("'v' * 300_000").text == "v" * 300_000
    flood = sandbox.run_code("print('€' * 500_000)")
    assert "".join(flood.logs.stdout) == "€" * 500_000 + "\n"


def test_errors(sandbox):
    seen = []
    run = sandbox.run_code("print('before')\nraise KeyError('k')", on_error=seen.append)
    assert (run.error.name, run.error.value) == ("KeyError", "'k'")
    assert "line 2" in run.error.traceback
    assert ("".join(run.logs.stdout), seen) == ("before\n", [run.error])
    # smolagents passes its final answer this way.
    assert (
        len(sandbox.run_code("raise Exception('x' * 300_000)").error.value) == 300_000
    )
    assert "exit code 3" in sandbox.run_code("import os; os._exit(3)").error.value
    after = sandbox.run_code("1")
    assert after.text == "1"
    assert "state is lost" in after.logs.stderr[0]
    assert sandbox.run_code("#" * (2 << 20)).error.name == "invalid_arguments"


def test_output_comes_while_the_code_runs(sandbox):
    code = "import os, time\nprint('wait', end='')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    run = sandbox.run_code(
        code, on_stdout=lambda _: sandbox.run_code("touch go", language="bash")
    )
    assert (run.logs.stdout, run.error) == (["wait"], None)


def test_a_timeout_interrupts_and_keeps_the_state(sandbox):
    for language, endless in ("python", "while True: pass"), ("js", "for (;;);"):
        sandbox.run_code("x = 42", language=language)
        with pytest.raises(TimeoutException):
            sandbox.run_code(endless, language=language, timeout=0.3)
        assert sandbox.run_code("x", language=language, timeout=60).text == "42"


def test_a_kill_ends_the_code():
    sandbox = Sandbox.create()
    with pytest.raises(TimeoutException, match="killed"):
        sandbox.run_code(
            "print(1)\nwhile True: pass", on_stdout=lambda _: sandbox.kill()
        )


def test_variables():
    with Sandbox.create(envs={"A": "own"}) as sandbox:
        for language, code in {
            "python": "import os; print(os.environ['A'])",
            "javascript": "console.log(process.env.A)",
            "bash": "echo $A",
        }.items():
            for envs, want in ({"A": "given"}, "given\n"), (None, "own\n"):
                run = sandbox.run_code(code, language=language, envs=envs)
                assert "".join(run.logs.stdout) == want


def test_languages(sandbox):
    assert sandbox.run_code("await Promise.resolve(6 * 7)", language="js").text == "42"
    assert sandbox.run_code("null.x", language="javascript").error.name == "TypeError"
    assert sandbox.run_code("cd /usr; exit 3", language="bash").error.value == "3"
    assert sandbox.run_code("pwd", language="bash").logs.stdout == ["/usr\n"]
    with pytest.raises(SandboxException, match='does not support the language .*"r'):
        sandbox.run_code("1", language="r")
    with pytest.raises(SandboxException, match="does not support the language"):
        sandbox.create_code_context(language="java")


def test_contexts(sandbox):
    sandbox.run_code("x = 'default'\n!mkdir sub")
    mine = sandbox.create_code_context(cwd="/home/user/sub")
    node = sandbox.create_code_context(language="javascript")
    assert (node.language, node.cwd) == ("javascript", "/home/user")
    assert {mine.id, node.id} < {c.id for c in sandbox.list_code_contexts()}
    assert sandbox.run_code("typeof x", context=node).text == "undefined"
    where = "import os; os.getcwd(), 'x' in dir()"
    run = sandbox.run_code(where, context=mine)
    assert (run.text, run.execution_count) == ("('/home/user/sub', False)", 1)

    sandbox.run_code("x = 1", context=mine)
    sandbox.restart_code_context(mine)
    assert sandbox.run_code(where, context=mine).text == "('/home/user/sub', False)"
    sandbox.remove_code_context(mine)
    assert mine.id not in [c.id for c in sandbox.list_code_contexts()]
    with pytest.raises(NotFoundException):
        sandbox.run_code("1", context=mine)
    with pytest.raises(NotFoundException):
        sandbox.restart_code_context(mine)
    with pytest.raises(NotFoundException, match="none"):
        sandbox.create_code_context(cwd="none")
    assert sandbox.run_code("x").text == "default"


@pytest.mark.asyncio
async def test_async():
    async with await AsyncSandbox.create() as sandbox:
        context = await sandbox.create_code_context()
        assert (await sandbox.run_code("6 * 7", context=context)).text == "42"


def test_frames_figures_and_rules(serve):
    venv = Path(os.environ["MITTEN_TEST_PYTHON"]).parent.parent
    rule = {"tool": "system:shell", "args": {"command": "node*"}, "action": "deny"}
    server = serve({"policy": {"read_paths": [str(venv)]}, "rules": [rule]})
    with Sandbox.create(**server.options) as sandbox:
        assert sandbox.run_code("1", language="js").error.name == "denied"
        sandbox.run_code(f"ln -s {venv} .venv", language="bash")

        (frame,) = sandbox.run_code(
            "import pandas as pd; d = pd.DataFrame({'n': range(20_000)}); d"
        ).results
        assert frame.is_main_result
        assert frame.data == {"n": list(range(20_000))}
        assert "<table" in frame.html
        assert "20000 rows" in frame.text

        shown = []
        code = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show(); display({'text/x': 'y'}, raw=True); 5"
        run = sandbox.run_code(code, on_result=shown.append)
        assert [r.is_main_result for r in shown] == [False, False, True]
        assert base64.b64decode(shown[0].png).startswith(PNG)
        assert (shown[1].extra, run.text) == ({"text/x": "y"}, "5")

        (image,) = sandbox.run_code(
            "from PIL import Image; Image.new('L', (2, 2))"
        ).results
        assert image.is_main_result
        assert base64.b64decode(image.png).startswith(PNG)


@pytest.mark.parametrize("pip", ["!pip", "%pip"])
def test_a_package_is_importable_once_pip_has_installed_it(pip):
    wheel = """
import zipfile
with zipfile.ZipFile('NAME-1-py3-none-any.whl', 'w') as z:
    z.writestr('NAME.py', 'n = 42')
    z.writestr('NAME-1.dist-info/METADATA', 'Metadata-Version: 2.1\\nName: NAME\\nVersion: 1')
    z.writestr('NAME-1.dist-info/WHEEL', 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any')
    z.writestr('NAME-1.dist-info/RECORD', '')
PIP install --no-index --disable-pip-version-check NAME-1-py3-none-any.whl
import NAME
NAME.n
"""
    with Sandbox.create(envs={"PATH": "/usr/bin:/bin"}) as sandbox:
        run = sandbox.run_code(wheel.replace("NAME", "made_here").replace("PIP", pip))
    assert run.text == "42", run.logs


def test_the_policy_bounds_a_run(serve):
    server = serve({"policy": {"timeout": "1s", "max_timeout": "2s"}})
    with Sandbox.create(**server.options) as sandbox:
        error = sandbox.run_code("while True: pass", timeout=0).error
    assert error.name == "timeout"
    assert "after 2s" in error.value


def test_a_pause_ends_every_context(sandbox):
    context = sandbox.create_code_context()
    sandbox.run_code("x = 1")
    sandbox.pause()
    sandbox.connect()
    with pytest.raises(NotFoundException, match="pause"):
        sandbox.run_code("1", context=context)
    run = sandbox.run_code("x")
    assert run.error.name == "NameError"
    assert "state is lost" in run.logs.stderr[0]
