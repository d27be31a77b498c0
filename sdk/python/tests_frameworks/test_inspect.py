import asyncio
import contextlib
import json
import shutil
import signal
import uuid
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.util import (
    ComposeConfig,
    ComposeService,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)
from inspect_ai.util._sandbox import self_check
from support import BINARY, eventually, running

from mitten import MittenError
from mitten.inspect import MittenSandboxEnvironment as Environment


@contextlib.asynccontextmanager
async def sample(config=None, metadata=None):
    made = await Environment.sample_init("task", config, metadata or {})
    try:
        yield made
    finally:
        await Environment.sample_cleanup("task", config, made, False)


@contextlib.asynccontextmanager
async def sandbox(**service):
    config = ComposeConfig(services={"default": ComposeService(**service)})
    async with sample(config) as made:
        yield made["default"]


async def sh(box, line, **options):
    return await box.exec(["sh", "-c", line], **options)


async def test_inspects_self_check(image, real_users):
    """Each check has a sandbox of its own, so that those which sleep do so together."""
    turns = asyncio.Semaphore(8)

    async def check(name, **service):
        async with turns, sandbox(image=image, **service) as box:
            try:
                await getattr(self_check, name)(box)
            except Exception as error:  # noqa: BLE001
                return name, service.get("user"), repr(error)

    names = sorted(self_check.__all__, key=lambda name: "timeout" not in name)
    users = {"user": "root"}, {"user": "user", "working_dir": "/home/user"}
    users = users if real_users else users[:1]
    results = await asyncio.gather(*(check(n, **u) for n in names for u in users))
    failures = list(filter(None, results))
    assert len(names) == 50
    # That one expects a file's mode to keep root from reading it.
    known = {"test_read_file_not_allowed"}
    if not real_users:
        known |= {
            f"test_{call}_as_user" for call in ("exec", "read_file", "write_file")
        }
    assert {f[:2] for f in failures} == {(name, "root") for name in known}, failures


def evaluate(start, folder, task, env, **arguments):
    shutil.copy(Path(__file__).with_name("evaluation.py"), folder)
    (folder / "arguments.json").write_text(json.dumps(arguments))
    flags = "--task-config=arguments.json", "--display=plain", "--max-sandboxes=1"
    return start("inspect", "eval", f"evaluation.py@{task}", *flags, **env)


def leftovers(state):
    return [*state.glob("volumes/*"), *state.glob("users/*/*"), *state.glob("homes/*")]


def test_an_evaluation_on_one_server(start, folder, state, image, other_image):
    counter = folder / "mitten"
    counter.write_text(f'#!/bin/sh\necho start >>{folder}/starts\nexec {BINARY} "$@"')
    counter.chmod(0o755)
    compose = folder / "pair-compose.yaml"
    compose.write_text(f"""
services:
  other: {{image: "{image}", network_mode: none}}
  default:
    image: ${{SAMPLE_METADATA_IMAGE}}
    command: tail -f /dev/null
    init: true
    environment: ["WORD=${{UNSET_WORD:-hello}}"]
""")
    before, env = leftovers(state), {"MITTEN_BINARY": str(counter)}
    arguments = {"one": image, "two": other_image, "compose": str(compose)}
    process = evaluate(start, folder, "images", env, **arguments)
    assert process.wait(300) == 0, (folder / "said").read_text()
    log = read_eval_log(next(folder.glob("logs/*.eval")))
    assert log.status == "success", log.error
    answers = [one.output.completion for one in log.samples]
    assert [one.scores["includes"].value for one in log.samples] == ["C"] * 4, answers
    assert (folder / "starts").read_text() == "start\n"
    assert leftovers(state) == before


def test_an_interrupt_leaves_nothing(start, folder, state, image):
    marker, before = uuid.uuid4().hex, leftovers(state)
    process = evaluate(start, folder, "endless", {}, image=image, marker=marker)
    eventually(lambda: running(marker[::-1] + "\0") or process.poll() is not None, 300)
    assert leftovers(state) != before, (folder / "said").read_text()
    process.send_signal(signal.SIGINT)
    process.wait(120)
    assert read_eval_log(next(folder.glob("logs/*.eval"))).status == "cancelled"
    assert not running(marker[::-1])
    assert leftovers(state) == before


async def test_commands(image):
    async with sandbox(image=image, mem_limit="64m") as box:
        assert (await box.exec(["absent"])).returncode == 127
        assert (await sh(box, "sleep 100 & echo on", timeout=7200)).stdout == "on\n"
        with override_sandbox_output_limit(6):
            assert (await box.exec(["seq", "100000"])).stdout == "00000\n"
        with pytest.raises(SandboxTimeoutError) as timeout:
            await sh(box, "echo begun; sleep 100", timeout=1)
        assert timeout.value.reason == "command"
        with pytest.raises(SandboxUserUnsupportedError):
            await box.read_file("/etc/image", user="nobody-here")
        fill = "dd if=/dev/zero of=/dev/null count=1 bs="
        assert (await sh(box, fill + "16M")).success
        assert "memory" in (await sh(box, fill + "200M")).stderr


async def test_the_config_binds_and_a_task_only_narrows_it(image, configure, port):
    policy = {"network": [f"localhost:{port}"], "limits": {"memory": "1GiB"}}
    rules = [{"tool": "system:shell", "args": {"command": "id"}, "action": "ask"}]
    configure(policy=policy | {"timeout": "3s"}, rules=rules)
    fetch = ["wget", "-qO-", f"http://127.0.0.1:{port}/"]
    async with sandbox(image=image) as box:
        assert (await box.exec(fetch, timeout=7200)).stdout == "canary"
        async with sandbox(image=image, network_mode="none") as closed:
            assert "refused" in (await closed.exec(fetch, timeout=60)).stderr
        with pytest.raises(MittenError, match="limits.memory.*\n.*MITTEN_CONFIG"):
            await sandbox(image=image, mem_limit="2g").__aenter__()
        with pytest.raises(PermissionError, match="approv"):
            await box.exec(["id"])
        # With a network, a push could leave.
        with pytest.raises(PermissionError, match="git push"):
            await box.exec(["git", "push"])
        with pytest.raises(TimeoutError):
            await box.exec(["sleep", "100"])


async def test_a_push_asks_where_a_host_folder_is_writable(image, configure, folder):
    async with sandbox(image=image) as box:
        assert (await box.exec(["git", "push"])).returncode == 127
    (folder / "out").mkdir()
    configure(policy={"write_paths": [str(folder / "out")], "max_timeout": "1m"})
    async with sandbox(image=image) as box:
        with pytest.raises(PermissionError, match="git push"):
            await box.exec(["git", "push"])
        assert "max_timeout" in (await box.exec(["true"], timeout=61)).stderr


@pytest.mark.parametrize(
    ("service", "message"),
    [
        ("build: .", "a.build: Mitten builds no images"),
        ("image: a, x-local: true", "a.x-local: Mitten builds no images"),
        ("image: a, command: nginx", "a.command: .*setup script"),
        ("image: a, volumes: ['.:/a']", "a.volumes: .*does not support"),
        ("image: a, network_mode: host", "a.network_mode: .*does not support"),
        ("image: a, deploy: {replicas: 2}", "a.deploy.replicas"),
        ("image: a, mem_limit: much", "not a size"),
        ("image: '${UNSET_IMAGE}'", "UNSET_IMAGE is not set"),
        ("user: a", "a.image: name one"),
    ],
)
async def test_what_compose_cannot_have(folder, service, message):
    (folder / "compose.yaml").write_text(f"services: {{a: {{{service}}}}}")
    with pytest.raises(ValueError, match=message):
        await Environment.sample_init("task", str(folder / "compose.yaml"), {})


async def test_a_failed_start_leaves_nothing(image, state):
    with pytest.raises(ValueError, match="builds no images"):
        await Environment.sample_init("task", "/task/Dockerfile", {})
    before, absent = leftovers(state), "docker-archive:/absent.tar"
    services = {"a": ComposeService(image=image), "b": ComposeService(image=absent)}
    with pytest.raises(MittenError, match="absent.tar"):
        await Environment.sample_init("task", ComposeConfig(services=services), {})
    assert leftovers(state) == before
