"""A loopback endpoint that plays a model in each vendor's format."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


class Endpoint(HTTPServer):
    """Each turn of the script is a text, or a list of (tool, arguments)."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests = [], []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        requests = self.server.requests
        requests.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        turn = self.server.script[len(requests) - 1]
        text, calls = (turn, []) if isinstance(turn, str) else (None, turn)
        calls = [(f"call_{len(requests)}_{i}", *call) for i, call in enumerate(calls)]
        (write,) = (write for path, write in PATHS.items() if path in self.path)
        body = json.dumps(write(text, calls)).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def quoted(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def chat(text, calls):
    message = {"role": "assistant", "content": text, "refusal": None}
    if calls:
        message["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": n, "arguments": quoted(a)},
            }
            for id, n, a in calls
        ]
    finish = "tool_calls" if calls else "stop"
    return {
        "id": "r",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "finish_reason": finish, "message": message}],
    }


def responses(text, calls):
    output = [{"type": "reasoning", "id": "rs", "summary": []}]
    for id, name, arguments in calls:
        if name.endswith("_call"):  # One of OpenAI's own tools.
            item = {"type": name, "id": f"i_{id}", "call_id": id, "status": "completed"}
            output.append(item | arguments)
            continue
        call = {"call_id": id, "name": name, "arguments": quoted(arguments)}
        output.append({"type": "function_call", "id": f"fc_{id}", **call})
    if text:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"role": "assistant", "status": "completed", "content": content}
        output.append({"type": "message", "id": "m", **message})
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": "scripted",
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def messages(text, calls):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}]
    content += [
        {"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in calls
    ]
    content += [{"type": "text", "text": text}] if text else []
    return {
        "id": "r",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": content,
        "stop_reason": "tool_use" if calls else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }


def gemini(text, calls):
    parts = [{"functionCall": {"name": n, "args": a}} for _, n, a in calls]
    parts += [{"text": text}] if text else []
    parts[0]["thoughtSignature"] = "c2lnbmVk"
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"content": content, "finishReason": "STOP"}]}


def interactions(text, calls):
    steps = [{"type": "thought", "signature": "c2lnbmVk"}]
    steps += [
        {"type": "function_call", "id": i, "name": n, "arguments": a}
        for i, n, a in calls
    ]
    if text:
        content = [{"type": "text", "text": text}]
        steps.append({"type": "model_output", "content": content})
    status = "requires_action" if calls else "completed"
    return {"id": "r", "model": "scripted", "status": status, "steps": steps}


PATHS = {
    "/interactions": interactions,
    "/chat/completions": chat,
    "/responses": responses,
    "/v1/messages": messages,
    ":generateContent": gemini,
}
