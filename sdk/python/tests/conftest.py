import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from scripted import Endpoint
from support import BINARY, Server

from mitten import Client

# No package may report anywhere, or find a real key or endpoint.
for name in list(os.environ):
    vendors = ("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "LANGSMITH_")
    if name.startswith((*vendors, "LANGCHAIN_", "OTEL_", "MITTEN_CONFIG")):
        del os.environ[name]
os.environ.update(
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    OTEL_SDK_DISABLED="true",
    no_proxy="127.0.0.1,localhost",
    MITTEN_BINARY=BINARY,
)


@pytest.fixture(scope="session", autouse=True)
def root():
    """A folder outside /tmp, which a sandbox replaces with its own."""
    folder = Path(tempfile.mkdtemp(prefix="mitten-sdk", dir="/var/tmp"))
    os.environ.update(
        XDG_STATE_HOME=str(folder / "state"), XDG_CONFIG_HOME=str(folder / "config")
    )
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def workspace(root):
    return Path(tempfile.mkdtemp(prefix="café au lait ", dir=root))


@pytest.fixture
def client(workspace):
    with Client.local(workspace) as client:
        yield client


@pytest.fixture
def session(client):
    with client.session() as session:
        yield session


@pytest.fixture
def server(root):
    server = Server(Path(tempfile.mkdtemp(dir=root)))
    yield server
    server.kill()


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.01,)).start()
        yield endpoint
        endpoint.shutdown()
