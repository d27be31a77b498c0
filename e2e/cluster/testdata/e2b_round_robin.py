"""Uses E2B's own SDK through a proxy that sends each request to the next of three replicas."""

import os
import time
import urllib.error
import urllib.request

from e2b_code_interpreter import Sandbox

# Three requests in a row meet every replica.
THRICE = range(3)
PROXY = os.environ["E2B_API_URL"]


def fetch(url: str, headers: dict[str, str]) -> tuple[int, bytes]:
    try:
        with urllib.request.urlopen(urllib.request.Request(url, None, headers)) as r:
            return r.status, r.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, b""


sandbox = Sandbox.create(metadata={"test": "round robin"}, idempotency_key="once")
name = sandbox.sandbox_id
for _ in THRICE:
    again = Sandbox.create(metadata={"test": "round robin"}, idempotency_key="once")
    assert again.sandbox_id == name
for i in THRICE:
    sandbox.files.write(f"f{i}", "canary")
for i in THRICE:
    assert sandbox.files.read(f"f{i}") == "canary"
for _ in THRICE:
    assert sandbox.commands.run("cat f0").stdout == "canary"
sandbox.run_code("n = 0")
for i in THRICE:
    assert sandbox.run_code("n += 1; n").text == str(i + 1)

cat = sandbox.commands.run("head -c 3", background=True, stdin=True)
for _ in THRICE:
    sandbox.commands.send_stdin(cat.pid, "x")
assert cat.wait().stdout == "xxx"

for _ in THRICE:
    sandbox.set_timeout(600)
for _ in THRICE:
    assert sandbox.get_metrics()[0].mem_total > 0
for _ in THRICE:
    assert [one.sandbox_id for one in Sandbox.list().next_items()] == [name]

signed = sandbox.download_url("f0", use_signature_expiration=600)
for headers in ({}, {"Host": f"49983-{name}.localhost"}):
    for _ in THRICE:
        assert fetch(signed, headers) == (200, b"canary")
    for _ in THRICE:
        assert fetch(signed.replace("f0", "f1"), headers)[0] == 401

sandbox.commands.run("python3 -m http.server 8000", background=True)
port = {"Host": f"8000-{name}.localhost"}
allowed = port | {"E2b-Traffic-Access-Token": str(sandbox.traffic_access_token)}
while fetch(PROXY, allowed)[0] == 502:
    time.sleep(0.02)
for _ in THRICE:
    assert fetch(f"{PROXY}/f0", allowed) == (200, b"canary")

# Another user has a sandbox, and so tokens, of their own.
other = Sandbox.create(api_key=os.environ["OTHER_KEY"])
borrowed = port | {"E2b-Traffic-Access-Token": str(other.traffic_access_token)}
for _ in THRICE:
    assert fetch(f"{PROXY}/f0", borrowed)[0] == 401
for _ in THRICE:
    assert fetch(f"{PROXY}/sandboxes/{name}", {"X-Api-Key": os.environ["OTHER_KEY"]})[0] == 404
for _ in THRICE:
    assert not Sandbox.kill(name, api_key=os.environ["OTHER_KEY"])

sandbox.pause()
assert Sandbox.connect(name).files.read("f0") == "canary"
snapshot = sandbox.create_snapshot()
for _ in THRICE:
    assert Sandbox.create(snapshot.snapshot_id).commands.run("cat f0").stdout == "canary"
assert sandbox.kill()
for _ in THRICE:
    assert not sandbox.is_running()
