"""These tests need Python 3.12 and the frameworks: see scripts/frameworks.sh."""

import contextlib
import hashlib
import http.server
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
sys.path += [str(HERE.parent / "tests"), str(HERE / "standins")]

from support import BINARY, run

# No package may report anywhere, or fetch anything.
for name in list(os.environ):
    if name.startswith(("INSPECT_", "HARBOR_", "OTEL_", "MITTEN_CONFIG")):
        del os.environ[name]
os.environ.update(
    HARBOR_TELEMETRY="0",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    OTEL_SDK_DISABLED="true",
    MITTEN_BINARY=BINARY,
)


@pytest.fixture(scope="session", autouse=True)
def root():
    """A folder outside /tmp, which a sandbox replaces with its own."""
    folder = Path(tempfile.mkdtemp(prefix="mitten-frameworks", dir="/var/tmp"))
    for kind in "STATE", "CONFIG", "DATA", "CACHE":
        os.environ[f"XDG_{kind}_HOME"] = str(folder / kind.lower())
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def folder(root):
    return Path(tempfile.mkdtemp(dir=root))


@pytest.fixture
def state(root):
    return root / "state/mitten"


@pytest.fixture(scope="session")
def real_users(root):
    """Whether an image has other users than root here."""
    (root / "doctor").mkdir()
    doctor = [BINARY, "doctor", "--workspace", root / "doctor"]
    return b"real: " in subprocess.run(doctor, capture_output=True, check=False).stdout


@pytest.fixture
def configure(folder, monkeypatch):
    def write(**config):
        (folder / "mitten.json").write_text(json.dumps(config))
        monkeypatch.setenv("MITTEN_CONFIG", str(folder / "mitten.json"))

    return write


@pytest.fixture(scope="session")
def installed(root):
    """The variables of a program that finds the SDK's wheel, with its entry point."""
    build = sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", root
    run(*build, cwd=HERE.parent)
    with zipfile.ZipFile(next(root.glob("*.whl"))) as wheel:
        wheel.extractall(root / "site")
    return {"PYTHONPATH": str(root / "site"), "HOME": str(root)}


@pytest.fixture
def start(installed, folder):
    """Starts a framework's command line, which logs to the file `said`."""
    with contextlib.ExitStack() as stack:

        def start(program, *arguments, **env):
            # A background job inherits an ignored SIGINT.
            plainly = "env", "--default-signal=INT"
            process = subprocess.Popen(
                [*plainly, Path(sys.executable).with_name(program), *arguments],
                cwd=folder,
                env=os.environ | installed | env,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context((folder / "said").open("a")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def port():
    """A port on loopback that answers each request with "canary"."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\ncanary")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.server_port
        server.shutdown()


def tar_of(entries):
    """Packs bytes as a file, a str as a link, and a mode with an owner as a folder."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, value in entries.items():
            entry, data = tarfile.TarInfo(name), None
            if isinstance(value, bytes):
                entry.size, data = len(value), io.BytesIO(value)
                entry.mode = 0o755 if name.startswith("usr/") else 0o644
            elif isinstance(value, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, value
            else:
                entry.type, (entry.mode, entry.uid) = tarfile.DIRTYPE, value
            tar.addfile(entry, data)
    return packed.getvalue()


def make_image(root, name):
    """Makes an image of BusyBox and bash that has its name in /etc/image."""
    entries = {f: (0o755, 0) for f in ("app", "etc", "home", "root", "usr", "usr/bin")}
    entries |= {"tmp": (0o1777, 0), "var": (0o755, 0), "var/tmp": (0o1777, 0)}
    entries |= {f"usr/bin/{p}": "busybox" for p in run("busybox", "--list").split()}
    entries |= {
        "bin": "usr/bin",
        "home/user": (0o755, 1000),
        "usr/bin/busybox": Path("/bin/busybox").read_bytes(),
        "usr/bin/bash": Path("/bin/bash-static").read_bytes(),
        # Debian's BusyBox has none.
        "usr/bin/adduser": b'#!/bin/sh\n[ "$1" = -D ] || exec echo BusyBox\n'
        b'echo "$2:x:2000:2000::/tmp:/bin/sh" >>/etc/passwd\n',
        "etc/image": name.encode(),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
        "etc/group": b"root:x:0:\nuser:x:1000:\n",
    }
    layer = tar_of(entries)
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": {"WorkingDir": "/app", "Env": ["PATH=/usr/bin:/bin"]},
        "rootfs": {
            "type": "layers",
            "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()],
        },
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    files = {"config.json": config, "manifest.json": manifest}
    files = {file: json.dumps(value).encode() for file, value in files.items()}
    (root / f"{name}.tar").write_bytes(tar_of(files | {"layer.tar": layer}))
    return f"docker-archive:{root}/{name}.tar"


@pytest.fixture(scope="session")
def image(root):
    return make_image(root, "one")


@pytest.fixture(scope="session")
def other_image(root):
    return make_image(root, "two")
