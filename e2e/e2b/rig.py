"""Runs mitten serve --e2b on loopback."""

import json
import os
import subprocess
import time
from pathlib import Path

BINARY = os.environ["MITTEN_TEST_BINARY"]
NODE = Path(os.environ["MITTEN_TEST_CLIENTS"], "node/bin/node")


def eventually(check, seconds=60):
    """Returns the first true value that check gives."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


class Server:
    def __init__(self, folder, config=None):
        self.folder, self.port = folder, 0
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
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def options(self):
        """The keyword arguments that lead an SDK's call here."""
        return {"api_url": self.url, "sandbox_url": self.url, "api_key": self.key}
