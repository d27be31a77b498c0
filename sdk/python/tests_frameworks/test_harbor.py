import json
import os

import pytest
from harbor.models.task.config import EnvironmentConfig
from harbor.models.trial.paths import TrialPaths
from support import BINARY, run

from mitten.harbor import MittenEnvironment

CHECK = '[ "$(cat /app/sum)" = 5 ] && echo 1 >$reward || echo 0 >$reward'


def make_task(folder, settings, solve="", check=CHECK, files=()):
    files = {
        "task.toml": f"[environment]\n{settings}\n",
        "instruction.md": "Write the sum of the numbers in /app/numbers to /app/sum.",
        "environment/numbers": "2 3\n",
        "solution/solve.sh": f"#!/bin/bash\n{solve}\n"
        "read a b <numbers; echo $((a + b)) >sum; echo done >/logs/artifacts/note\n",
        "tests/test.sh": f"#!/bin/bash\nreward=/logs/verifier/reward.txt\n{check}\n",
        **dict(files),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def harbor(start, path, agent):
    flags = "--env", "mitten.harbor:MittenEnvironment", "--job-name", agent, "--quiet"
    return start("harbor", "run", "--path", path, "--agent", agent, *flags)


def outcomes(folder, agent):
    """Returns each task's reward or error."""
    found = {}
    for file in folder.glob(f"jobs/{agent}/*/result.json"):
        trial = json.loads(file.read_text())
        error, result = trial["exception_info"], trial["verifier_result"]
        outcome = error["exception_message"] if error else result["rewards"]["reward"]
        found[trial["task_name"]] = outcome
    assert found, (folder / "said").read_text()
    return found


def test_tasks_through_harbors_command_line(start, folder, image, configure, port):
    configure(policy={"network": "localhost", "limits": {"memory": "1GiB", "cpus": 1}})
    prebuilt, tasks = f'docker_image = "{image}"\n', folder / "tasks"
    fetch = f"wget -qO- http://127.0.0.1:{port}/ | grep canary || exit"
    fill = "dd if=/dev/zero of=/dev/null count=1 bs=200M || exit"
    allow = 'network_mode = "allowlist"\nallowed_hosts = '
    for name, (settings, solve) in {
        "sum": ("", ""),
        "online": ("", fetch),
        "offline": ('network_mode = "no-network"', fetch),
        "listed": (allow + '["localhost"]', fetch),
        "unlisted": (allow + '["example.com", "2001:db8::1", "2001:db8::/32"]', ""),
        "public": ('network_mode = "public"', ""),
        "roomy": ("memory_mb = 512\ncpus = 0.5", fill),
        "tight": ("memory_mb = 64", fill),
        "greedy": ("memory_mb = 2048", ""),
        "busy": ("cpus = 2", ""),
    }.items():
        make_task(tasks / name, prebuilt + settings, solve)
    make_task(tasks / "unbuilt", "", files={"environment/Dockerfile": "FROM scratch"})
    (folder / "secret").write_text("1")
    make_task(tasks / "link", prebuilt, check=f"ln -s {folder}/secret $reward")

    jobs = harbor(start, tasks, "oracle"), harbor(start, tasks / "sum", "nop")
    for job in jobs:
        job.wait(300)
    assert outcomes(folder, "nop") == {"sum": 0}
    got = outcomes(folder, "oracle")
    rewards = {"sum": 1, "online": 1, "offline": 0, "listed": 1, "roomy": 1, "tight": 0}
    assert {name: got[name] for name in rewards} == rewards, got
    for name, key in {
        "unlisted": "network",
        "public": "network",
        "greedy": "limits.memory",
        "busy": "limits.cpus",
    }.items():
        assert f"{key}: a client may only narrow" in got[name], got[name]
    assert "Mitten builds no images" in got["unbuilt"]
    assert "Mitten builds no images" in (folder / "said").read_text()
    assert "No reward file" in got["link"]
    (note,) = folder.glob("jobs/oracle/sum*/artifacts/**/note")
    assert note.read_text() == "done\n"


def environment(folder, **settings):
    task = EnvironmentConfig(**settings)
    return MittenEnvironment(folder / "environment", "a", "b", TrialPaths(folder), task)


async def test_a_compose_file_is_refused(folder, image):
    make_task(folder, "", files={"environment/docker-compose.yaml": ""})
    with pytest.raises(ValueError, match="docker-compose.yaml"):
        await environment(folder, docker_image=image).start(force_build=False)


async def test_commands_and_files(folder, image, real_users):
    uid = 1000 if real_users else 0
    # That is beyond a server's usual 2 GiB.
    settings = {"workdir": "/tmp/new", "env": {"A": "a"}, "memory_mb": 2100}
    box, heard = environment(folder, docker_image=image, **settings), []

    async def listen(text, stream):
        heard.append((stream, text))

    await box.start(force_build=False)
    try:
        with box.scoped_output_callback(listen):
            done = await box.exec(
                "echo $PWD $A$B $UID; exit 3", env={"B": "b"}, user=uid
            )
        assert (done.return_code, done.stdout) == (3, f"/tmp/new ab {uid}\n")
        assert heard == [("stdout", done.stdout)]
        keys = {"MODEL_API_KEY": "canary-key", "MODEL": "canary-name"}
        assert "canary-key" in (await box.exec("env", env=keys)).stdout
        trail = run(BINARY, "audit", "--json")
        assert "canary-name" in trail
        assert "canary-key" not in trail
        with pytest.raises(RuntimeError, match="timed out"):
            await box.exec("sleep 100", timeout_sec=1)

        (folder / "tool").write_text("#!/bin/sh\necho ran")
        (folder / "tool").chmod(0o755)
        await box.upload_file(folder / "tool", "/opt/a/tool")
        assert (await box.exec("/opt/a/tool")).stdout == "ran\n"
        await box.download_file("/opt/a/tool", folder / "back/tool")
        assert os.access(folder / "back/tool", os.X_OK)
        with pytest.raises(FileNotFoundError):
            await box.download_file("/absent", folder / "back/tool")
        assert (folder / "back/tool").read_text().endswith("ran")

        await box.exec("ln -s tool near; ln -s ../tool far; ln -s .. up", cwd="/opt/a")
        await box.download_dir("/opt/a", folder / "back")
        assert sorted(os.listdir(folder / "back")) == ["near", "tool"]
    finally:
        await box.stop(delete=True)
