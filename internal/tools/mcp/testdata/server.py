"""An MCP server written against the wire, so that it can misbehave.

Its tools are the JSON list in the file $TOOLS, or else one for each behaviour.
"""
import json, os, socket, subprocess, sys, time

MODE = os.environ.get("MODE", "")
NAMES = "count search big read write dial env image fail progress hang cancelled crash child grow reply"
count, cancelled, extra = 0, [], []


def send(**message):
    if MODE == "noisy":
        print("ready\n" + json.dumps({"level": "info"}))
    print(json.dumps({**message, "jsonrpc": "2.0"}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def tools():
    if "TOOLS" in os.environ:
        with open(os.environ["TOOLS"]) as f:
            return json.load(f) + extra
    return [{"name": n, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}} for n in NAMES.split()] + extra


def call(name, args, meta):
    global count
    if name == "count":
        count += 1
        return text(count)
    if name == "big":
        return text('"}{\\' + "x" * args["size"])
    if name == "read":
        return text(open(args["path"]).read())
    if name == "write":
        with open(args["path"], "a") as f:
            return text(f.write("#"))
    if name == "dial":
        socket.create_connection((args["host"], args["port"])).close()
        return text("connected")
    if name == "env":
        return text(os.environ.get(args["name"], ""))
    if name == "reply":
        return print(args["line"].replace("ID", str(request["id"])), flush=True)
    if name == "image":
        return {"content": [{"type": "image", "data": "AAAA", "mimeType": "image/png"}, {"type": "hologram"}], "structuredContent": {"n": 2**63 + 1}}
    if name == "fail":
        raise ValueError("no luck")
    if name in ("progress", "hang"):
        send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": 1, "total": 2, "message": "half"})
        return text("done") if name == "progress" else None
    if name == "cancelled":
        return text(len(cancelled))
    if name == "crash":
        sys.exit("out of luck")
    if name == "child":
        subprocess.Popen(["sleep", args["mark"]], start_new_session=True)
    if name == "grow":
        extra.append({"name": "late", "inputSchema": {}})
        send(method="notifications/tools/list_changed")
    return text(os.environ.get("LABEL", "") + name)


while "AWAITS" in os.environ and not os.path.exists(os.environ["AWAITS"]):
    time.sleep(0.01)
if MODE == "needs":
    open(os.environ["NEEDS"]).close()
for line in sys.stdin:
    request = json.loads(line)
    method, params, result = request["method"], request.get("params") or {}, None
    if method == "initialize" and MODE != "mute":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "test", "version": "1"}}
    elif method == "tools/list":
        at = int(params.get("cursor", 0))
        result = {"tools": tools()[at:at + 2]}
        if at + 2 < len(tools()):
            result["nextCursor"] = str(at + 2)
        elif "LAST_CURSOR" in os.environ:
            result["nextCursor"] = os.environ["LAST_CURSOR"]
        if "LIST" in os.environ:
            result = json.loads(os.environ["LIST"])
    elif method == "tools/call":
        try:
            result = call(params["name"], params["arguments"], params["_meta"])
        except Exception as e:
            result = {**text(e), "isError": True}
    elif method == "notifications/cancelled":
        cancelled.append(params["requestId"])
    if result is not None:
        send(result=result, id=request["id"])
