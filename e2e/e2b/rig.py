"""Runs mitten serve --e2b on loopback."""

import functools
import json
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx

BINARY = os.environ["MITTEN_TEST_BINARY"]
NODE = Path(os.environ["MITTEN_TEST_CLIENTS"], "node/bin/node")

# httpx would give up after five seconds.
get = functools.partial(httpx.get, timeout=60)
post = functools.partial(httpx.post, timeout=60)


def eventually(check, seconds=60):
    """Returns the first true value that check gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, folder, config=None):
        # Bound but not listening, it keeps the port from others during a restart.
        self.reserved = socket.socket()
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        self.folder, self.port = folder, self.reserved.getsockname()[1]
        self.config = folder / "mitten.yaml"
        self.config.write_text(json.dumps(config or {}))
        self.key = self.token("alice")
        self.start()

    def mitten(self, *args):
        """Runs a command on this server's state, and returns its output."""
        command = [BINARY, *args, "--state", self.folder / "state"]
        return subprocess.check_output(command, text=True, cwd=self.folder).strip()

    def token(self, user, role="agent"):
        return self.mitten("token", "create", "--user", user, "--role", role)

    def start(self, flags=("--e2b",)):
        log = self.folder / "log"
        command = [BINARY, "serve", *flags, "--listen", f"127.0.0.1:{self.port}"]
        command += ["--state", self.folder / "state", "--config", self.config]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stderr=file, cwd=self.folder)
        eventually(lambda: '"url"' in log.read_text() or self.process.poll())
        lines = [line for line in log.read_text().splitlines() if '"url"' in line]
        assert lines, log.read_text()
        self.url = json.loads(lines[0])["url"]

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def options(self):
        """The keyword arguments that lead an SDK's call here."""
        return {"api_url": self.url, "sandbox_url": self.url, "api_key": self.key}
