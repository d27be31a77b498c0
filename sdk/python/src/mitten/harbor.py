"""Harbor's `--env mitten.harbor:MittenEnvironment`. It needs the extra `harbor`."""

import asyncio
import codecs
import contextlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode

from ._caller import in_thread
from ._exec import Chunk
from ._framework import os_errors, remove_escapes, run, server
from ._session import Session
from ._types import MittenError

__all__ = ["MittenEnvironment"]

_MAX_STREAM = 64 << 20
_BUILD = (
    "Mitten builds no images: build it elsewhere, then set docker_image under"
    " [environment] in task.toml, to a registry reference or docker-archive:FILE"
)


class MittenEnvironment(BaseEnvironment):
    """A trial's environment: a session on the task's prebuilt image."""

    options_model = EnvironmentOptions
    _opened: tuple[Session, contextlib.ExitStack] | None = None

    @staticmethod
    def type() -> str:
        return "mitten"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv6_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            network_allowlist_ipv6_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    def _validate_definition(self) -> None:
        """Leaves a task's faults to `start`, since an error here ends the whole job."""
        if self._host_mounts:
            raise ValueError(
                "Mitten takes no mounts from Harbor: grant the folder in its config,"
                " under policy.read_paths or policy.write_paths"
            )

    def _check_task(self, force_build: bool) -> None:
        if (self.environment_dir / "docker-compose.yaml").exists():
            raise ValueError("Mitten does not run a task's docker-compose.yaml")
        if not self.task_env_config.docker_image:
            raise ValueError(f"the task names no prebuilt image, and {_BUILD}")
        if force_build and (self.environment_dir / "Dockerfile").exists():
            raise ValueError(f"--force-build: {_BUILD}")

    def _policy(self) -> dict[str, Any]:
        """Returns the task's settings, by which the server narrows its policy."""
        policy: dict[str, Any] = {}
        if cpus := self._effective_cpus:
            policy.setdefault("limits", {})["cpus"] = cpus
        if memory := self._effective_memory_mb:
            policy.setdefault("limits", {})["memory"] = f"{memory}MiB"
        network, stated = self.network_policy, self.task_env_config.model_fields_set
        if network.network_mode != NetworkMode.PUBLIC:
            policy["network"] = [
                f"[{host}]:*" if ":" in host and "/" not in host else f"{host}:*"
                for host in network.allowed_hosts
            ] or "none"
        # Public is also Harbor's default. A task that says nothing gets the config's.
        elif "network_mode" in stated:
            policy["network"] = "full"
        return policy

    @property
    def _session(self) -> Session:
        if self._opened is None:
            raise RuntimeError("the environment is not running")
        return self._opened[0]

    async def start(self, force_build: bool) -> None:
        task, stack = self.task_env_config, contextlib.ExitStack()
        opening = server.session(self._policy(), image=task.docker_image)
        try:
            self._check_task(force_build)
            session = await in_thread(
                lambda: stack.enter_context(opening), lambda _: stack.close()
            )
        except (ValueError, MittenError) as error:
            # Harbor's summary names only the exception's class.
            self.logger.error("%s: %s", self.environment_name, error)
            raise
        self._opened = session, stack
        if workdir := task.workdir:
            await self._file_call(workdir, lambda: session.mkdir(workdir))
        await self._upload_environment_dir_after_start()
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code != 0:
            raise RuntimeError(f"cannot make Harbor's folders: {made.stderr}")

    async def stop(self, delete: bool) -> None:
        opened, self._opened = self._opened, None
        if opened:
            await asyncio.shield(in_thread(opened[1].close))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user, watch = self._resolve_user(user), self._watcher()
        done = await in_thread(
            lambda: run(
                self._session,
                ["bash", "-c", command],
                _MAX_STREAM,
                watch,
                cwd=cwd or self.task_env_config.workdir,
                env=self._merge_env(env),
                user=None if user is None else str(user),
                timeout=timeout_sec or None,
            )
        )
        for line in done.blocked:
            self.logger.warning("%s", line)
        if done.error and done.error.code == "timeout":
            raise RuntimeError(f"Command timed out: {done.error.message}")
        # A command that never ran must not count as a wrong answer.
        if done.error and done.error.code != "limit_exceeded":
            raise done.error
        return ExecResult(
            stdout=done.stdout.decode(errors="replace"),
            stderr=done.stderr.decode(errors="replace"),
            return_code=done.exit_code,
        )

    def _watcher(self) -> Callable[[Chunk], None] | None:
        """Returns what passes output from a thread to Harbor's listener, if it has one."""
        if (listen := self._output_callback()) is None:
            return None
        loop, decoder = asyncio.get_running_loop(), codecs.getincrementaldecoder("utf8")
        decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}

        async def tell(chunk: Chunk) -> None:
            await listen(decoders[chunk.stream].decode(chunk.data), chunk.stream)

        return lambda c: asyncio.run_coroutine_threadsafe(tell(c), loop).result()

    async def _file_call(self, path: str, call: Callable[[], object]) -> None:
        with os_errors(path):
            await in_thread(call)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        def upload() -> None:
            with open(source_path, "rb") as file:
                self._session.upload(target_path, file)
                mode = os.fstat(file.fileno()).st_mode & 0o777
            if stat.S_IMODE(self._session.stat(target_path).mode) != mode:
                done = self._session.exec(["chmod", f"{mode:o}", "--", target_path])
                if done.exit_code != 0:
                    raise OSError(done.stderr.decode(errors="replace"))

        await self._file_call(target_path, upload)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._file_call(
            target_dir, lambda: self._session.upload_folder(target_dir, source_dir)
        )

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        def download() -> None:
            target = Path(target_path)
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                with (draft := Path(folder, "draft")).open("wb") as file:
                    file.writelines(self._session.download_stream(source_path))
                draft.chmod(self._session.stat(source_path).mode & 0o755 | 0o600)
                draft.replace(target)

        await self._file_call(source_path, download)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        def download() -> None:
            try:
                left_out = self._session.download_folder(source_dir, target_dir)
            finally:
                # Harbor reads and writes there, and would follow a link on the host.
                exists = os.path.isdir(target_dir)
                removed = remove_escapes(target_dir, target_dir) if exists else []
            if names := left_out + removed:
                self.logger.warning("Left out of %s: %r", source_dir, names[:20])

        await self._file_call(source_dir, download)
