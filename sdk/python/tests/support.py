"""A shared server, an unreliable network, and ways to wait."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
SOURCE = str(REPOSITORY / "sdk/python/src")
# One pixel, with both of the characters that URL-safe base64 lacks.
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGMQ/M8JAAI+ARr4/PgRAAAAAElFTkSuQmCC"
BINARY = os.environ.get("MITTEN_TEST_BINARY") or shutil.which("mitten")
assert BINARY, "set MITTEN_TEST_BINARY to the absolute path of a built mitten"


def eventually(holds, seconds=60):
    """Waits for what another process does. The limit only turns a hang into a failure."""
    limit = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < limit, "gave up waiting"
        time.sleep(0.01)


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def running(marker):
    """Reports whether any process has marker in its command line."""
    # A glob would raise for a process that ends while it looks.
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if marker.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                return True
    return False


def sleeper():
    """Returns a marker, and a command that has it in its command line."""
    marker = uuid.uuid4().hex
    return marker, {"command": f"echo started; sleep 100; echo {marker}"}


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=300, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Server:
    """mitten serve on a loopback port, with a token for each role."""

    def __init__(self, state):
        self.state = state
        create = (BINARY, "token", "create", "--state", state, "--user", "u", "--role")
        self.agent, self.approver = run(*create, "agent"), run(*create, "approver")
        self.start()

    def start(self, *flags):
        log = self.state.with_suffix(".log")
        command = [BINARY, "serve", "--state", self.state, "--listen", "127.0.0.1:0"]
        with log.open("w") as file:
            self.process = subprocess.Popen([*command, *flags], stderr=file)
        eventually(lambda: '"url"' in log.read_text() or self.process.poll())
        lines = [line for line in log.read_text().splitlines() if '"url"' in line]
        assert lines, log.read_text()
        self.url = json.loads(lines[0])["url"]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.wait()


class Relay:
    """Passes connections on to a server's current port, until told to cut them."""

    def __init__(self, server):
        self.server = server
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.up, self.refused, self.sockets = True, 0, []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                if not self.up:
                    self.refused += 1
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.server.port))
                self.sockets += [near, far]
                for ends in (near, far), (far, near):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    def cut(self):
        self.up = False
        while self.sockets:
            # No close, or a thread about to read might get the next connection's bytes.
            with contextlib.suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
