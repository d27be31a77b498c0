"""Installing as users do, each time into an environment of its own."""

import platform
import shutil
import sys

import pytest
from support import BINARY, REPOSITORY, run

ARCH, OTHER = (
    ("amd64", "arm64") if platform.machine() == "x86_64" else ("arm64", "amd64")
)
USE = """
from mitten import Client
with Client.local(".") as client, client.session(approve=lambda _: True, policy={"timeout": "9s"}) as s:
    s.upload("a", "installed")
    print(s.call("system:shell", {"command": "cat a"}).output["stdout"], s.call("fs:delete", {"path": "a"}).ok)
"""


def install(folder, *arguments):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *arguments,
    )
    return python


def test_from_a_path_with_the_oldest_dependencies(tmp_path, workspace):
    # Those versions have wheels up to Python 3.11.
    oldest = ["grpcio==1.49.1", "protobuf==4.21.6"] * (sys.version_info < (3, 12))
    python = install(tmp_path, REPOSITORY / "sdk/python", *oldest)
    assert run(python, "-I", "-c", USE, cwd=workspace) == "installed True\n"


def test_from_a_git_url(tmp_path, workspace):
    clone = tmp_path / "clone"
    shutil.copytree(REPOSITORY / "sdk", clone / "sdk")
    shutil.copy(REPOSITORY / ".gitignore", clone)
    git = (
        "git",
        "-C",
        clone,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
    )
    for command in ["init"], ["add", "-A"], ["commit", "--no-gpg-sign", "-m", "Start"]:
        run(*git, *command)
    python = install(tmp_path / "venv", f"git+file://{clone}#subdirectory=sdk/python")
    assert run(python, "-I", "-c", USE, cwd=workspace) == "installed True\n"


def test_the_platform_wheel_carries_the_program(tmp_path, workspace):
    wheel = run(REPOSITORY / "scripts/wheel", BINARY, ARCH, tmp_path).strip()
    assert platform.machine() in wheel
    python = install(tmp_path / "venv", wheel)
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}
    assert run(python, "-I", "-c", USE, cwd=workspace, env=bare) == "installed True\n"
    assert run(python.with_name("mitten"), "version").startswith("mitten ")
    with pytest.raises(AssertionError, match=f"not a Linux program for {OTHER}"):
        run(REPOSITORY / "scripts/wheel", BINARY, OTHER, tmp_path)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the compiler needs 3.11")
def test_the_stubs_match_the_contract(tmp_path):
    for part in "proto", "scripts":
        shutil.copytree(REPOSITORY / part, tmp_path / part)
    (tmp_path / "sdk/python/src").mkdir(parents=True)
    run(tmp_path / "scripts/python-stubs")
    for fresh in (tmp_path / "sdk/python/src/mitten/v1").iterdir():
        kept = REPOSITORY / fresh.relative_to(tmp_path)
        assert fresh.read_text() == kept.read_text(), "run scripts/python-stubs"
