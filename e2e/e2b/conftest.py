import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from rig import Server

# No package may report anywhere, or find a real key or endpoint.
for name in list(os.environ):
    vendors = ("E2B_", "OPENAI_", "HF_", "OTEL_", "MITTEN_CONFIG")
    if name.startswith(vendors) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    E2B_DOMAIN="localhost",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
)


@pytest.fixture(scope="session")
def root():
    """A folder outside /tmp, which a sandbox replaces with its own."""
    folder = Path(tempfile.mkdtemp(prefix="mitten-e2b", dir="/var/tmp"))
    os.environ["XDG_CONFIG_HOME"] = str(folder / "config")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def serve(root):
    """Starts a server with a config of its own, which lasts until all tests end."""
    started = []

    def start(config=None):
        started.append(Server(Path(tempfile.mkdtemp(dir=root)), config))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture(scope="session", autouse=True)
def server(serve, root):
    """The server that the SDKs' variables name. It has the default settings."""
    server = serve({"serve": {"images": [f"docker-archive:{root}/*.tar"]}})
    os.environ.update(
        E2B_API_URL=server.url, E2B_SANDBOX_URL=server.url, E2B_API_KEY=server.key
    )
    return server


@pytest.fixture
def sandbox():
    from e2b_code_interpreter import Sandbox

    with Sandbox.create() as sandbox:
        yield sandbox


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@pytest.fixture(scope="session")
def image(root):
    """The template of an image that has only bash."""
    layer = tar_of({"bin/bash": Path("/bin/bash-static").read_bytes()})
    ids = ["sha256:" + hashlib.sha256(layer).hexdigest()]
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": ids}}
    config["architecture"] = subprocess.getoutput("dpkg --print-architecture")
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    files = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(value).encode() for name, value in files.items()}
    (root / "bash.tar").write_bytes(tar_of(files | {"layer.tar": layer}))
    return f"docker-archive:{root}/bash.tar"
