"""Answers a request with that request, and echoes all that follows an upgrade."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, code, headers, body=b""):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.headers["Upgrade"]:
            self.reply(101, {"Connection": "Upgrade", "Upgrade": "websocket"})
            for line in self.rfile:
                self.wfile.write(line)
        elif self.path.startswith("/redirect?"):
            self.reply(302, {"Location": self.path.partition("?")[2], "Content-Length": 0})
        else:
            size = len(self.rfile.read(int(self.headers["Content-Length"] or 0)))
            body = f"{self.requestline}\n{self.headers}{size} bytes".encode()
            self.reply(200, {"Set-Cookie": "site=1; Path=/", "Content-Length": len(body)}, body)

    do_PUT = do_GET


ThreadingHTTPServer(("127.0.0.1", 8000), Site).serve_forever()
