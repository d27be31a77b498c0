"""A private server, which lasts while this process holds its standard input open."""

import collections
import contextlib
import importlib.metadata
import json
import logging
import os
import selectors
import shutil
import subprocess
import threading
import weakref
from typing import IO

from ._types import MittenError

StrPath = str | os.PathLike[str]

_log = logging.getLogger("mitten")
_START_SECONDS = 60
_STOP_SECONDS = 30


def find_binary() -> str:
    if named := os.environ.get("MITTEN_BINARY"):
        return named
    # The wheel's own comes before PATH, since it matches this version.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("mitten-sdk") or ():
            if file.name == "mitten" and os.path.isfile(path := str(file.locate())):
                return os.path.normpath(path)
    if found := shutil.which("mitten"):
        return found
    raise MittenError(
        "unavailable",
        "there is no mitten program on PATH: install it or the platform wheel,"
        " or set MITTEN_BINARY",
    )


class LocalServer:
    def __init__(
        self, binary: StrPath | None, mode: str = "--local", /, **flags: StrPath | None
    ) -> None:
        command = [os.fspath(binary or find_binary()), "serve", mode]
        for name, path in flags.items():
            if path is not None:
                command += [f"--{name}", os.path.expanduser(path)]
        pipe = subprocess.PIPE
        try:
            # In a session of its own, it does not get the terminal's Ctrl-C.
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except OSError as error:
            message = f"cannot start {command[0]}: {error.strerror}"
            raise MittenError("unavailable", message) from None
        assert process.stdin and process.stdout and process.stderr
        self.pid = process.pid
        self.stop = weakref.finalize(self, _stop, process, os.getpid())
        _lifelines.add(process.stdin)
        said: collections.deque[str] = collections.deque(maxlen=20)
        relay = threading.Thread(
            target=_relay, args=(process.stderr, said), daemon=True
        )
        relay.start()
        try:
            greeting = json.loads(_first_line(process.stdout))
            self.address: str = greeting["address"]
            self.agent_token: str = greeting["agent_token"]
            self.approver_token: str = greeting["approver_token"]
        except (ValueError, KeyError, TypeError):
            self.stop()
            relay.join(10)
            cause = "\n".join(said) or "it gave no address"
            raise MittenError(
                "unavailable", f"{command[0]} did not start: {cause}"
            ) from None
        except BaseException:
            self.stop()
            raise


def _first_line(stream: IO[bytes]) -> bytes:
    with selectors.DefaultSelector() as selector:
        selector.register(stream, selectors.EVENT_READ)
        return stream.readline(1 << 16) if selector.select(_START_SECONDS) else b""


def _relay(stream: IO[bytes], said: collections.deque[str]) -> None:
    with stream:
        for line in stream:
            said.append(line.decode(errors="replace").rstrip())
            _log.warning("%s", said[-1])


def _stop(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:
        return
    assert process.stdin and process.stdout
    process.stdin.close()
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    process.stdout.close()


_lifelines: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()


def _let_go() -> None:
    """Keeps a forked child from holding a server open after its owner has died."""
    for lifeline in list(_lifelines):
        lifeline.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)
