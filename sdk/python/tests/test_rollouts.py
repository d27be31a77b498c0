"""Runs examples/rollouts.py as an ordinary user, against a registry on loopback."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from support import BINARY, REPOSITORY, SOURCE, eventually, run

OCI = "application/vnd.oci.image"
# It has no account, and so no subordinate ids.
STRANGER = 54900


@pytest.fixture
def registry(workspace):
    config, log = workspace / "registry.yaml", workspace / "registry.log"
    storage = {"filesystem": {"rootdirectory": str(workspace / "registry")}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    config.write_text(json.dumps(settings))
    with log.open("w") as file:
        command = ["docker-registry", "serve", config]
        process = subprocess.Popen(command, stdout=file, stderr=file)
    try:
        eventually(lambda: "listening on" in log.read_text() or process.poll())
        yield re.findall(r"listening on ([\d.:]+)", log.read_text())[0]
    finally:
        process.kill()
        process.wait()


def send(method, url, data=b"", kind="application/octet-stream"):
    request = urllib.request.Request(url, data, {"Content-Type": kind}, method=method)
    with urllib.request.urlopen(request) as reply:
        return reply.headers


def push(registry, tar):
    url = f"http://{registry}/v2/debian"

    def blob(kind, data):
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        place = send("POST", f"{url}/blobs/uploads/")["Location"]
        send("PUT", f"{place}&digest={digest}", data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}

    layer = blob("layer.v1.tar", tar.read_bytes())
    config = {
        "os": "linux",
        "architecture": run("dpkg", "--print-architecture").strip(),
        "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [layer],
    }
    send(
        "PUT",
        f"{url}/manifests/12",
        json.dumps(manifest).encode(),
        manifest["mediaType"],
    )
    return f"{registry}/debian:12"


def build_package(folder):
    files = {
        "DEBIAN/control": "Package: canary\nVersion: 1\nArchitecture: all\n"
        "Maintainer: Nobody <nobody@example.com>\nDescription: runs chown\n",
        "DEBIAN/postinst": "#!/bin/sh -e\nchown man:mail /usr/share/canary\necho chown worked\n",
        "usr/share/canary": "installed\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    run("chmod", "-R", "755", folder)
    run("dpkg-deb", "--root-owner-group", "--build", folder)
    return folder.with_suffix(".deb")


def test_an_ordinary_user_runs_100_rollouts(registry, root):
    image = push(registry, Path(os.environ["MITTEN_TEST_DEBIAN"]))
    home = root / "stranger"
    shutil.copytree(SOURCE, home / "src")
    (home / "work").mkdir()
    script = shutil.copy(REPOSITORY / "examples/rollouts.py", home)
    command = [sys.executable, script, image, build_package(home / "canary")]
    if os.geteuid() == 0:
        root.chmod(0o711)
        run("chown", "-R", f"{STRANGER}:{STRANGER}", home)
        ids = [f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"]
        command = ["setpriv", *ids, "--inh-caps=-all", *command]
    env = {"HOME": home, "PATH": "/usr/bin:/bin", "PYTHONPATH": home / "src"}
    printed = run(*command, cwd=home / "work", env=env | {"MITTEN_BINARY": BINARY})
    assert "chown worked\n" in printed
    assert printed.endswith("100 of 100 rollouts saw only their own change\n")
