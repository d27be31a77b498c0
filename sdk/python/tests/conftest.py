import importlib.metadata
import json
import os
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from scripted import Endpoint
from support import BINARY, PNG, Server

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
    UV_PYTHON_DOWNLOADS="never",
    no_proxy="127.0.0.1,localhost",
    MITTEN_BINARY=BINARY,
)

# The standard sandbox suite describes deepagents 0.6. In 0.7, write replaces a
# file and glob gives absolute paths of files alone, on which its deny rules
# depend. scripts/test runs the suite on both.
ONLY_FOR_DEEPAGENTS_0_6 = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


def pytest_collection_modifyitems(config, items):
    if not importlib.metadata.version("deepagents").startswith("0.6."):
        older = [item for item in items if item.name in ONLY_FOR_DEEPAGENTS_0_6]
        config.hook.pytest_deselected(items=older)
        items[:] = [item for item in items if item not in older]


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
def painter(root, workspace):
    """A session with the tool paint:dot, which returns an image."""
    script = str(Path(__file__).parent / "paint/server.py")
    servers = {"paint": {"command": "/usr/bin/python3", "args": [script, PNG]}}
    config = root / "paint.yaml"
    config.write_text(json.dumps({"mcp_servers": servers}))
    with Client.local(workspace, config=config) as client, client.session() as session:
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
