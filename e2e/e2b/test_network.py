"""The ways into a sandbox and out of it, and addressing by host name."""

import contextlib
import os
import socket
import socketserver
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException
from rig import NODE, eventually, get
from websockets.sync.client import connect

DOMAIN = "sandboxes.test"
TRAFFIC = "E2B-Traffic-Access-Token"

# Answers with the request's headers, or greets a WebSocket and echoes one short frame.
APP = """
import base64, hashlib, http.server

class App(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        key = self.headers["Sec-WebSocket-Key"]
        if not key:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{self.path} {self.headers}".encode())
            return
        digest = hashlib.sha1((key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest.digest()).decode())
        self.end_headers()
        size, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[i % 4] for i, byte in enumerate(self.rfile.read(size)))
        self.wfile.write(bytes([129, size]) + text.upper())

http.server.ThreadingHTTPServer(("127.0.0.1", 8000), App).serve_forever()
"""


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    with server:
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def start_app(sandbox):
    sandbox.files.write("app.py", APP)
    sandbox.commands.run("python3 app.py", background=True)
    sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done")


def visit(server, sandbox, headers=(), port=8000):
    headers = {"Host": sandbox.get_host(port), **dict(headers)}
    return get(f"{server.url}/a?b", headers=headers)


def open_websocket(server, sandbox):
    return connect(
        f"ws://{sandbox.get_host(8000)}",
        sock=socket.create_connection(("127.0.0.1", server.port)),
        additional_headers={TRAFFIC: sandbox.traffic_access_token},
        open_timeout=60,
        ping_interval=None,
    )


def test_a_port_needs_its_sandboxes_token(sandbox, server):
    start_app(sandbox)
    token = {TRAFFIC: sandbox.traffic_access_token}
    ours = {"X-API-Key": server.key, "X-Access-Token": sandbox._envd_access_token}
    seen = visit(server, sandbox, token | ours).text
    assert seen.startswith("/a?b") and sandbox.get_host(8000) in seen
    assert not any(secret in seen for secret in (token | ours).values())
    assert "its-own" in visit(server, sandbox, token | {"X-API-Key": "its-own"}).text
    assert visit(server, sandbox, token, port=8001).status_code == 502

    with Sandbox.create() as other:
        for headers in {}, ours, {TRAFFIC: other.traffic_access_token}:
            assert visit(server, sandbox, headers).status_code == 401

    by_header = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert get(f"{server.url}/x", headers=by_header | token).text.startswith("/x")
    assert get(f"{server.url}/x", headers=by_header).status_code == 401

    with open_websocket(server, sandbox) as websocket:
        websocket.send("hello")
        assert websocket.recv() == "HELLO"


def test_traffic_keeps_a_sandbox_from_being_idle(serve):
    server = serve({"session": {"idle_timeout": "1s"}})

    def start():
        sandbox = Sandbox.create(**server.options)
        # A command that runs counts as use too, but not what one leaves behind.
        command = sandbox.commands.run("sleep 600", background=True, timeout=0)
        sandbox.files.write("app.py", APP)
        sandbox.commands.run(f"python3 app.py {sandbox.sandbox_id} >/dev/null 2>&1 &")
        sandbox.commands.run("until curl -s localhost:8000; do sleep 0.05; done")
        return sandbox, command

    def serves(sandbox):
        search = ["pgrep", "-f", f"app.py {sandbox.sandbox_id}"]
        return subprocess.run(search, capture_output=True, check=False).stdout

    (visited, first), (alone, second) = start(), start()
    assert serves(alone)
    with open_websocket(server, visited) as websocket:
        assert first.kill() and second.kill()
        eventually(lambda: not serves(alone))
        websocket.send("hello")
        assert websocket.recv() == "HELLO"
    eventually(lambda: not serves(visited))


def test_the_operator_can_make_ports_public(serve):
    server = serve({"serve": {"e2b_public_ports": True}})
    public = Sandbox.create(**server.options)
    private = Sandbox.create(network={"allow_public_traffic": False}, **server.options)
    start_app(public)
    assert visit(server, public).status_code == 200
    assert visit(server, private).status_code == 401
    for port in 49983, 49999:
        assert visit(server, public, port=port).status_code == 401
    public.pause()
    assert "paused" in visit(server, public).text


def test_a_request_only_narrows_the_network(serve):
    class Canary(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with serving(HTTPServer(("127.0.0.1", 0), Canary)) as port:
        allowed = [f"localhost:{port}", "other.example.com"]
        server = serve({"policy": {"network": allowed}})

        def reaches(**options):
            with Sandbox.create(**options, **server.options) as sandbox:
                line = f"curl -s -o /dev/null -w '%{{http_code}}' localhost:{port} || :"
                answers = {
                    one.commands.run(line).stdout for one in (sandbox, *sandbox.fork())
                }
                return answers.pop() == "204" if len(answers) == 1 else None

        def only(*hosts):
            return {"deny_out": ["0.0.0.0/0"], "allow_out": list(hosts)}

        assert reaches() is True
        assert reaches(allow_internet_access=False) is False
        assert reaches(network=only()) is False
        assert reaches(network=only("localhost")) is True
        assert reaches(network=only("*.example.com")) is False
        with pytest.raises(SandboxException, match="does not allow 192.0.2.0/24"):
            reaches(network=only("192.0.2.0/24"))


@pytest.fixture(scope="module")
def by_name(serve, root):
    """The variables of programs that reach a server over TLS, by wildcard names."""
    cert, key = root / "cert.pem", root / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-days", "1", "-subj", "/CN=test"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", f"subjectAltName=DNS:*.{DOMAIN}"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*command, "-out", cert, "-keyout", key], check=True)
    tls = {"cert": str(cert), "key": str(key)}
    server = serve({"serve": {"tls": tls, "ports_domain": DOMAIN}})

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Proxy(socketserver.StreamRequestHandler):
        """Leads every name to the server, in place of DNS."""

        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", server.port)) as far:
                threading.Thread(
                    target=pump, args=(far, self.request), daemon=True
                ).start()
                pump(self.request, far)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy)
    proxy.daemon_threads = True
    with serving(proxy) as port:
        env = {k: v for k, v in os.environ.items() if not k.startswith("E2B_")}
        env["E2B_API_KEY"] = server.key
        yield {
            "by_name.py": env
            | {
                "E2B_DOMAIN": DOMAIN,
                "HTTPS_PROXY": f"http://127.0.0.1:{port}",
                "SSL_CERT_FILE": str(cert),
            },
            "by_name.mjs": env
            | {
                "E2B_DOMAIN": f"{DOMAIN}:{server.port}",
                "NODE_EXTRA_CA_CERTS": str(cert),
            },
        }


@pytest.mark.parametrize("program", ["by_name.py", "by_name.mjs"])
def test_addressing_by_host_name(by_name, program):
    runner = sys.executable if program.endswith(".py") else NODE
    command, env = [runner, Path(__file__).with_name(program)], by_name[program]
    printed = subprocess.check_output(command, env=env, text=True, timeout=120)
    assert printed.split() == [env["E2B_DOMAIN"], "42", "written", "written"]
