package web

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/tool"
)

const insideServer = `
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(b"inside")
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("ready", flush=True)
server.serve_forever()
`

func TestAListenerInsideWins(t *testing.T) {
	w := newWorld(t)
	allowed, unlisted := w.serve("localhost", fixed("text/plain", "host")), w.host("localhost", fixed("text/plain", "host"))
	ctx, call := t.Context(), w.session()
	want := func(url, body string) {
		t.Helper()
		if out, err := fetch(ctx, call, fetchInput{URL: url}); err != nil || out.Body != body {
			t.Fatalf("%s: got %+v, %v, want %q", url, out, err, body)
		}
	}
	want(allowed, "host")
	_, err := fetch(ctx, call, fetchInput{URL: unlisted})
	wantError(t, err, tool.Denied, "localhost")

	sb, err := call.Box(ctx)
	if err != nil {
		t.Fatal(err)
	}
	for _, url := range []string{allowed, unlisted} {
		said, stdout := io.Pipe()
		port := strings.TrimPrefix(url, "http://localhost:")
		server, err := sb.Spawn(ctx, box.Command{Args: []string{"python3", "-c", insideServer, port}, Stdout: stdout})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			_, err := server.Wait()
			stdout.CloseWithError(err)
		}()
		if _, err := bufio.NewReader(said).ReadString('\n'); err != nil {
			t.Fatalf("the server did not start: %v", err)
		}
		want(url, "inside")
	}

	// A service's key is not for whatever listens inside.
	if r, err := w.endpoint(allowed).get(ctx, call, nil, nil); err != nil || string(r.body) != "host" {
		t.Errorf("got %q, %v", r.body, err)
	}
}
