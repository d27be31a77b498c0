"""Runs each *.test.mjs with Node, against the same server."""

import subprocess
from pathlib import Path

import pytest
from rig import NODE

FILES = sorted(Path(__file__).parent.glob("*.test.mjs"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_javascript(file):
    command = [NODE, "--test-reporter=tap", file]
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "# pass 0\n" not in done.stdout
    assert "# skipped 0\n" in done.stdout
