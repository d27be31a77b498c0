"""An MCP server whose one tool returns the image in its argument."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "paint", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "dot", "inputSchema": {}}]},
    "tools/call": {
        "content": [{"type": "image", "mimeType": "image/png", "data": sys.argv[1]}]
    },
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        reply = {"error": {"code": -32601, "message": "no such method"}}
        if request["method"] in RESULTS:
            reply = {"result": RESULTS[request["method"]]}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
