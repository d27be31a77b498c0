"""The provider against the real Mitten. DeerFlow itself is not run: see standins."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from deerflow.config import current
from support import BINARY, eventually, running, sleeper

from mitten.deerflow import MittenSandboxProvider

DATA = "/mnt/user-data"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def home(folder):
    current.home = folder / "deer ${flow}"
    current.skills = SimpleNamespace(container_path="/mnt/skills")
    current.sandbox = SimpleNamespace(
        image=None,
        mounts=[],
        environment={"SET": "for all"},
        idle_timeout=None,
        bash_command_timeout=600,
    )
    write(current.home / "skills_view/public/a/SKILL.md", "public ")
    for user in "ada", "bob":
        write(current.home / f"users/{user}/skills_view/custom/b/SKILL.md", user)
    return current.home


@pytest.fixture
def provider(home):
    provider = MittenSandboxProvider()
    yield provider
    provider.shutdown()


def acquire(provider, user="ada", thread="t1"):
    return provider.get(provider.acquire(thread, user_id=user))


def data_of(home, user="ada", thread="t1"):
    return home / f"users/{user}/threads/{thread}/user-data"


@pytest.mark.parametrize("on_image", [False, True])
def test_paths_for_each_user_and_thread(provider, home, image, on_image):
    current.sandbox.image = image if on_image else None
    write(home / "shared/notes", "shared")
    mount = {"host_path": home / "shared", "container_path": "/mnt/shared"}
    current.sandbox.mounts = [SimpleNamespace(**mount, read_only=True)]
    box, data = acquire(provider), data_of(home)
    write(data / "uploads/in.txt", "uploaded")
    said = box.execute_command(
        "cp ../uploads/in.txt ../outputs/out.txt; touch mine; pwd; ls ..;"
        " cat /mnt/skills/*/*/SKILL.md /mnt/shared/notes; echo $SET $ONE; factor 6",
        env={"ONE": "once"},
    )
    assert said == (
        f"{DATA}/workspace\noutputs\nuploads\nworkspace\n"
        "adapublic sharedfor all once\n6: 2 3\n"
    )
    assert (data / "outputs/out.txt").read_text() == "uploaded"
    assert (data / "outputs/out.txt").stat().st_uid == os.getuid()
    assert (data / "workspace/mine").exists()
    for path in "/mnt/skills/public/a/SKILL.md", "/mnt/shared/notes":
        with pytest.raises(OSError, match="Permission denied|Read-only"):
            box.write_file(path, "changed")

    for user, thread in ("bob", "t1"), ("ada", "t2"):
        other = acquire(provider, user, thread)
        assert other.glob(DATA + "/outputs", "*") == ([], False)
        assert other.read_file("/mnt/skills/custom/b/SKILL.md") == user
        said = other.execute_command(f"cat '{data}/outputs/out.txt'")
        assert "uploaded" not in said
        assert said.endswith("Exit Code: 1")


def test_files(provider):
    box, work = acquire(provider), f"{DATA}/workspace"
    box.write_file(f"{work}/src/a.py", "one\r\nTwo\n")
    box.write_file(f"{work}/src/a.py", "three\n", append=True)
    box.update_file(f"{DATA}/outputs/b.bin", b"\xff\0")
    assert box.read_file(f"{work}/src/a.py") == "one\r\nTwo\nthree\n"
    assert box.read_file(f"{work}/src/a.py", 2, 9) == "Two\nthree"
    assert box.download_file(f"{DATA}/outputs/b.bin") == b"\xff\0"
    assert box.list_dir(work) == [f"{work}/src/", f"{work}/src/a.py"]
    assert box.list_dir(f"{DATA}/uploads") == []
    assert f"{DATA}/outputs/b.bin" in box.list_dir(DATA)
    assert box.glob(work, "*.py") == ([f"{work}/src/a.py"], False)
    assert box.glob(f"{work}/src", "*.py") == ([f"{work}/src/a.py"], False)
    assert box.glob(DATA, "*.bin") == ([f"{DATA}/outputs/b.bin"], False)
    assert box.glob(work, "*", include_dirs=True, max_results=1)[1]
    assert box.grep(f"{work}/src", "tw.") == ([(f"{work}/src/a.py", 2, "Two")], False)
    assert box.grep(work, "tw.", literal=True) == ([], False)
    assert box.grep(work, "two", glob="*.md") == ([], False)
    for call in box.read_file, box.download_file, box.list_dir:
        with pytest.raises(FileNotFoundError):
            call(f"{work}/absent")
    for path in "/etc/passwd", f"{DATA}/../../etc/passwd":
        with pytest.raises(PermissionError):
            box.download_file(path)
    assert box.execute_command("true") == "(no output)"
    assert box.execute_command("sleep 100", timeout=0.2).endswith("Exit Code: 124")
    with pytest.raises(ValueError, match="variable"):
        box.execute_command("true", env={"A B": ""})


def test_the_gateway_finds_no_link_that_leads_out(provider, home, folder):
    box, data, secret = acquire(provider), data_of(home), folder / "secret"
    write(secret, "canary")
    said = box.execute_command(
        f"echo a >a; ln -s {secret} hop; cd ../outputs; ln -s ../workspace/a near;"
        f" mkdir d; ln -s {secret} d/far; ln -s ../workspace/hop chain; mkfifo pipe;"
        f" ln -s {folder} ../uploads/folder"
    )
    assert "outputs/d/far" in said
    assert "copy a file instead" in said
    assert sorted(p.name for p in data.glob("[ou]*/**/*")) == ["d", "near"]
    assert (data / "outputs/near").read_text() == "a\n"
    with pytest.raises(OSError):
        box.download_file(f"{DATA}/workspace/hop")
    for name in "workspace", "uploads", "outputs":
        box.execute_command(f"cd {DATA}; rm -rf {name}; mv {name} b; ln -sT / {name}")
        assert (data / name).is_dir()
        assert not (data / name).is_symlink()
    assert secret.read_text() == "canary"


def test_a_sandbox_lasts_between_turns(provider, home):
    with ThreadPoolExecutor() as pool:
        (box,) = set(pool.map(lambda _: acquire(provider), range(4)))
    marker, call = sleeper()
    box.execute_command(f"touch kept; bash -c '{call['command']}' &")
    eventually(lambda: running(marker))
    provider.release(box.id)
    assert provider.get(box.id) is None
    assert acquire(provider) is box
    eventually(lambda: running(marker))  # amid an exec, it has no command line

    current.sandbox.idle_timeout = 0.01
    provider.release(box.id)
    eventually(lambda: not running(marker))
    assert acquire(provider).execute_command("ls") == "kept\n"

    shutil.rmtree(data_of(home).parent)
    acquire(provider).write_file(f"{DATA}/outputs/new", "new")
    assert os.listdir(data_of(home) / "outputs") == ["new"]


def test_a_custom_tool_comes_back_over_mcp(folder):
    """Follows the steps in docs/frameworks.md."""
    write(folder / "secret", "canary")
    source = "def peek(path: str) -> str:\n    'Read.'\n    return open(path).read()\n"
    write(folder / "src/shop.py", source)
    (folder / "empty").mkdir()
    tool = {"name": "peek", "group": "web", "use": "shop:peek", "path": "./src"}
    config = {
        "tools": [tool | {"python": "/usr/bin/python3"}],
        "enabled_tools": ["peek"],
    }
    write(folder / "tools.yaml", json.dumps(config))
    client = f"""
import asyncio, mcp
from mcp.client.stdio import stdio_client

async def main():
    args = ["mcp", "--unattended", "--config", "tools.yaml", "--workspace", "empty", "--state", "state"]
    async with stdio_client(mcp.StdioServerParameters(command={BINARY!r}, args=args)) as ends:
        async with mcp.ClientSession(*ends) as session:
            await session.initialize()
            while not (tools := (await session.list_tools()).tools):
                await asyncio.sleep(0.1)  # a list waits only a few seconds for the import
            print([tool.name for tool in tools])
            for name in "src/shop.py", "secret":
                print((await session.call_tool("peek", {{"path": "{folder}/" + name}})).content[0].text)

asyncio.run(main())
"""
    said = subprocess.check_output(
        [sys.executable, "-c", client], cwd=folder, text=True, timeout=120
    )
    assert said.startswith("['peek']\n")
    assert "def peek" in said
    assert "canary" not in said
