"""DeerFlow's `sandbox.use: mitten.deerflow:MittenSandboxProvider`."""

import contextlib
import errno
import hashlib
import json
import logging
import os
import posixpath
import re
import tempfile
import threading
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from deerflow.config import get_app_config
from deerflow.config.paths import get_paths
from deerflow.runtime.user_context import get_effective_user_id
from deerflow.sandbox.sandbox import Sandbox
from deerflow.sandbox.sandbox_provider import SandboxProvider
from deerflow.sandbox.search import GrepMatch
from deerflow.skills.projection import ensure_skill_projections
from deerflow.skills.storage import get_or_new_user_skill_storage

from ._framework import os_errors, remove_escapes, run, start_server
from ._session import Session

__all__ = ["MittenSandbox", "MittenSandboxProvider"]

_log = logging.getLogger("mitten")
_DATA = "/mnt/user-data"
_MAX_FILE = 100 << 20
_MAX_STREAM = 4 << 20
_MAX_IDLE = 16


class MittenSandbox(Sandbox):
    """One thread's sandbox. `data` is its user-data folder on the host."""

    persistent_shell_sessions = False

    def __init__(self, id: str, session: Session, data: Path, timeout: float) -> None:
        super().__init__(id)
        self._session, self._data, self._timeout = session, data, timeout

    def execute_command(
        self,
        command: str,
        env: dict[str, str] | None = None,
        timeout: float | None = None,
    ) -> str:
        for name in env or ():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
                raise ValueError(f"{name!r} cannot name a variable")
        argv, timeout = ["bash", "-c", command], timeout or self._timeout
        done = run(self._session, argv, _MAX_STREAM, env=env, timeout=timeout)
        parts = [s.decode(errors="replace") for s in (done.stdout, done.stderr)]
        if _MAX_STREAM in (len(done.stdout), len(done.stderr)):
            parts.append("Only the last 4 MiB of each stream are shown.")
        parts += done.blocked + self._sweep()
        if done.exit_code:
            parts.append(f"Exit Code: {done.exit_code}")
        text = ""
        for part in filter(None, parts):
            text += part if not text or text.endswith("\n") else "\n" + part
        return text or "(no output)"

    def _sweep(self) -> list[str]:
        """Clears the folders that the gateway serves of what leads elsewhere on the host."""
        notes = []
        for name in "uploads", "outputs":
            try:
                if removed := remove_escapes(self._data / name, self._data):
                    notes.append(
                        f"Removed from {_DATA}: {removed[:20]}. Only files, folders and"
                        " relative links to them can be served; copy a file instead."
                    )
            except (OSError, RecursionError) as error:
                _log.warning("cannot check %s for links: %s", self._data / name, error)
                notes.append(f"Part of {_DATA}/{name} is unreadable or too deep.")
        return notes

    def _read(self, path: str) -> bytes:
        with os_errors(path):
            return self._session.download(path, limit=_MAX_FILE)

    def _call(self, tool: str, path: str, **arguments: Any) -> Any:
        result = self._session.call(tool, {"path": path, **arguments})
        with os_errors(path):
            return result.unwrap()

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self._session.workspace, path))

    def read_file(
        self, path: str, start_line: int | None = None, end_line: int | None = None
    ) -> str:
        text = self._read(path).decode()
        if start_line is None and end_line is None:
            return text
        lines = text.removesuffix("\n").split("\n")
        return "\n".join(lines[max(start_line or 1, 1) - 1 : end_line])

    def download_file(self, path: str) -> bytes:
        if ".." in path.split("/") or not path.startswith(_DATA + "/"):
            raise PermissionError(errno.EACCES, f"it does not lie in {_DATA}", path)
        return self._read(path)

    def write_file(self, path: str, content: str, append: bool = False) -> None:
        if append:
            self._call("fs:write_file", path, content=content, append=True)
        else:
            self.update_file(path, content.encode())

    def update_file(self, path: str, content: bytes) -> None:
        with os_errors(path):
            self._session.upload(path, content)

    def list_dir(self, path: str, max_depth: int = 2) -> list[str]:
        found = self._call("fs:list_dir", path, depth=max_depth)
        names = [
            self._absolute(posixpath.join(path, entry["name"]))
            + ("/" if entry.get("is_dir") else "")
            for entry in found["entries"] or ()
        ]
        return names + ["(more entries are left out)"] * bool(found.get("truncated"))

    def glob(
        self,
        path: str,
        pattern: str,
        *,
        include_dirs: bool = False,
        max_results: int = 200,
    ) -> tuple[list[str], bool]:
        found = self._call(
            "fs:glob",
            path,
            # To DeerFlow, a bare name matches at any depth.
            pattern=pattern if "/" in pattern else f"**/{pattern}",
            include_dirs=include_dirs,
            max_results=max_results,
        )
        paths = [self._absolute(name) for name in found["paths"] or ()]
        return paths, bool(found.get("truncated"))

    def grep(
        self,
        path: str,
        pattern: str,
        *,
        glob: str | None = None,
        literal: bool = False,
        case_sensitive: bool = False,
        max_results: int = 100,
    ) -> tuple[list[GrepMatch], bool]:
        found = self._call(
            "fs:grep",
            path,
            pattern=pattern,
            glob=glob or "",
            literal=literal,
            case_sensitive=case_sensitive,
            max_results=max_results,
        )
        matches = [
            GrepMatch(self._absolute(match["path"]), match["line"], match["text"])
            for match in found["matches"] or ()
        ]
        return matches, bool(found.get("truncated"))


@dataclass
class _Running:
    """A sandbox with its server, which alone has the grants for that user and thread."""

    sandbox: MittenSandbox | None = None
    settings: object = None
    idle: threading.Timer | None = None
    ended: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)
    stack: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def stop(self) -> None:
        sandbox, self.sandbox = self.sandbox, None
        self.stack.close()
        if sandbox:
            sandbox._sweep()


class MittenSandboxProvider(SandboxProvider):
    """Gives each thread of each user a sandbox over that thread's host folders."""

    uses_thread_data_mounts = True
    needs_upload_permission_adjustment = False

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: dict[str, _Running] = {}

    def acquire(
        self, thread_id: str | None = None, *, user_id: str | None = None
    ) -> str:
        user, thread = user_id or get_effective_user_id(), thread_id or uuid.uuid4().hex
        id = "mitten-" + hashlib.sha256(f"{user}\0{thread}".encode()).hexdigest()[:32]
        paths, config = get_paths(), get_app_config()
        paths.ensure_thread_dirs(thread, user_id=user)
        data = Path(paths.sandbox_user_data_dir(thread, user_id=user))
        policy = _grants(config, user, data)
        acp = paths.acp_workspace_dir(thread, user_id=user)
        policy["read_paths"].append(_grant(acp, "/mnt/acp-workspace"))
        # A thread that was deleted and made again has other folders at the same paths.
        settings = policy, os.stat(data / "workspace").st_ino
        while True:
            with self._lock:
                running = self._all.setdefault(id, _Running())
                if running.idle:
                    running.idle.cancel()
                    running.idle = None
            with running.lock:
                if running.ended:
                    continue
                if running.sandbox is None or running.settings != settings:
                    running.stop()
                    session = _open(running.stack, config.sandbox, data, policy)
                    timeout = config.sandbox.bash_command_timeout
                    running.sandbox = MittenSandbox(id, session, data, timeout)
                    running.settings = settings
                return id

    def get(self, sandbox_id: str) -> Sandbox | None:
        # A released one must be acquired again, or it could end in the middle of a turn.
        running = self._all.get(sandbox_id)
        return running.sandbox if running and not running.idle else None

    def release(self, sandbox_id: str) -> None:
        """Keeps the sandbox, and so its processes, for the thread's next turn."""
        seconds = get_app_config().sandbox.idle_timeout
        seconds = 600 if seconds is None else seconds or threading.TIMEOUT_MAX
        sandbox = self.get(sandbox_id)
        with self._lock:
            running = self._all.get(sandbox_id)
            if running is None or running.idle:
                return
            timer = threading.Timer(seconds, lambda: self._end(sandbox_id, timer))
            running.idle, timer.daemon = timer, True
            timer.start()
            self._all[sandbox_id] = self._all.pop(sandbox_id)  # the newest comes last
            idle = [(id, one.idle) for id, one in self._all.items() if one.idle]
        if isinstance(sandbox, MittenSandbox):
            sandbox._sweep()
        for id, oldest in idle[:-_MAX_IDLE]:
            self._end(id, oldest)

    def _end(self, id: str, idle: threading.Timer | None = None) -> None:
        """Stops a sandbox. Given its timer, it spares one that was acquired since."""
        with self._lock:
            running = self._all.get(id)
            if running is None or idle and running.idle is not idle:
                return
            del self._all[id]
        if running.idle:
            running.idle.cancel()
        with running.lock:
            running.ended = True
            running.stop()

    def shutdown(self) -> None:
        for id in list(self._all):
            self._end(id)

    def reset(self) -> None:
        self.shutdown()


def _grant(path: object, at: str) -> dict[str, str]:
    return {"path": os.path.abspath(str(path)), "at": at}


def _grants(config: Any, user: str, data: Path) -> dict[str, list[dict[str, str]]]:
    # Each folder is a mount, so that no sandbox can put a link in its place.
    write = [_grant(data / name, f"{_DATA}/{name}") for name in ("uploads", "outputs")]
    read = [_grant(data, _DATA)]
    storage = get_or_new_user_skill_storage(user, app_config=config)
    skills = ensure_skill_projections(storage)
    for kind in "public", "custom", "legacy", "integrations":
        if (folder := getattr(skills, kind, None)) and os.path.isdir(folder):
            at = posixpath.join(config.skills.container_path, kind)
            read.append(_grant(folder, at))
    for mount in config.sandbox.mounts:
        grants = read if mount.read_only else write
        grants.append(_grant(mount.host_path, mount.container_path))
    return {"read_paths": read, "write_paths": write}


def _open(
    stack: contextlib.ExitStack, settings: Any, data: Path, policy: object
) -> Session:
    with contextlib.ExitStack() as opening:
        file = Path(opening.enter_context(tempfile.TemporaryDirectory()), "policy.json")
        text = json.dumps(policy, ensure_ascii=False).replace("${", "$${")
        file.write_text(text, encoding="utf-8")
        workspace, config = data / "workspace", getattr(settings, "mitten_config", None)
        client = opening.enter_context(start_server(workspace, file, config))
        session = client.session(
            folder=os.path.abspath(workspace),
            image=settings.image,
            workdir=f"{_DATA}/workspace",
            env=settings.environment,
        )
        stack.push(opening.pop_all())
        return session
