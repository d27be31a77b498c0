import json
import os
import sys

import pytest
from support import BINARY, REPOSITORY, SOURCE, run

CHECK = (
    "system_shell",
    {"command": "python3 -B -c 'import add; print(\"sum\", add.add(20, 22))'"},
)


@pytest.mark.parametrize(
    "example", ["coding-agent/coding_agent.py", "openai-agents/mcp_agent.py"]
)
def test_the_example_fixes_a_bug(example, workspace, endpoint, tmp_path):
    (workspace / "add.py").write_text("def add(a, b):\n    return a - b\n")
    endpoint.script = [
        [("fs_read_file", {"path": "add.py"}), CHECK],
        [
            (
                "fs_str_replace",
                {"path": "add.py", "old_str": "a - b", "new_str": "a + b"},
            )
        ],
        [CHECK],
        "It adds now.",
    ]
    (tmp_path / "mitten").symlink_to(BINARY)
    env = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        # The MCP client passes no XDG variable on.
        "HOME": str(tmp_path),
        "PYTHONPATH": SOURCE,
        "OPENAI_BASE_URL": endpoint.url,
        "OPENAI_API_KEY": "none",
    }
    script = REPOSITORY / "examples" / example
    printed = run(
        sys.executable, script, "scripted", "Fix add.", cwd=workspace, env=env
    )
    assert printed == "It adds now.\n"
    sent = json.dumps(endpoint.requests[-1])
    assert sent.index("sum -2") < sent.index("sum 42")
