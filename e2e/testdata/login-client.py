"""Is Mitten's user for the MCP conformance suite: logs in as a browser would, then calls a tool."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.request

mitten, url = sys.argv[1:]
given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
# The suite starts its authorization server on a port of its own choosing.
server = {"url": url, "policy": {"network": ["localhost:*"]}}
config = {"mcp_servers": {"s": server}, "rules": [{"tool": "s:*", "action": "allow"}]}
if "client_id" in given:
    server["oauth"] = {"client_id": given["client_id"], "client_secret": "$secret(CLIENT)"}
    config["secrets"] = {"CLIENT": {"from_env": "CLIENT", "hosts": ["localhost:*"]}}
    os.environ["CLIENT"] = given["client_secret"]


def log_in_and_call(folder):
    with open(folder + "/config.json", "w") as file:
        json.dump(config, file)
    flags = ["--config", file.name, "--state", folder + "/state"]
    login = subprocess.Popen([mitten, "tools", "login", "s", *flags], stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    for line in login.stderr:
        print(line, end="", file=sys.stderr)
        if line.startswith("  http://localhost:"):
            urllib.request.urlopen(line.strip()).close()
    if login.wait():
        sys.exit(1)
    return subprocess.run([mitten, "call", "s:test-tool", *flags], stderr=subprocess.PIPE, text=True)


with tempfile.TemporaryDirectory() as folder:
    call = log_in_and_call(folder)
    if advice := re.search(r"oauth.scopes to \[(.*?)\]", call.stderr):
        server["oauth"] = {"scopes": advice[1].split(", ")}
        call = log_in_and_call(folder)
    sys.exit(call.stderr if call.returncode else 0)
