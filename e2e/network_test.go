//go:build linux

package e2e

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
)

func greet(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

const goClient = `package main

import (
	"io"
	"net/http"
	"os"
)

func main() {
	request, _ := http.NewRequest("GET", os.Getenv("URL"), nil)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("API_TOKEN"))
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		panic(err)
	}
	io.Copy(os.Stdout, reply.Body)
}
`

func TestOnlyASecretsHostsReceiveIt(t *testing.T) {
	h := newNetworkHost(t, "curl", "python3", "node", "go")
	own, other := h.serve("svc.test", http.HandlerFunc(greet)), h.serve("other.test", http.HandlerFunc(greet))
	// The host's build cache is warm, and the sandbox's is not.
	h.write(h.outside+"/client.go", goClient)
	build := h.command("go", "build", "-o", h.workspace+"/client", h.outside+"/client.go")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	a := h.connect(h.configure(true)...)
	placeholder := a.succeeds(`printf %s "$API_TOKEN" >placeholder; cat placeholder`)
	if raw, _ := os.ReadFile(h.workspace + "/placeholder"); placeholder == "" || string(raw) != placeholder || placeholder == h.token {
		t.Fatalf("the variable holds %q", raw)
	}

	for _, script := range []string{
		`curl -fsS -H "Authorization: Bearer $API_TOKEN" $URL`,
		`curl -fsS --http1.1 -u "me:$API_TOKEN" $URL`,
		`git -c http.extraHeader="Authorization: Bearer $API_TOKEN" ls-remote $URL >/dev/null; echo hello`,
		`python3 -c 'import os, urllib.request as r
print(r.urlopen(r.Request(os.environ["URL"], headers={"Authorization": "Bearer " + os.environ["API_TOKEN"]})).read().decode())'`,
		`node -e 'fetch(process.env.URL, {headers: {authorization: "Bearer " + process.env.API_TOKEN}}).then(r => r.text()).then(console.log)'`,
		`./client`,
	} {
		for server, want := range map[*networkServer]string{own: h.token, other: placeholder} {
			got := a.succeeds("export URL=" + server.url + "\n" + script)
			if seen := slices.Compact(server.received()); got != "hello" || !slices.Equal(seen, []string{want}) {
				t.Errorf("%s\nprinted %q and sent %q to %s, want %q", script, got, seen, server.url, want)
			}
		}
	}
}

func TestAnEchoedSecretIsRedacted(t *testing.T) {
	h := newNetworkHost(t, "curl")
	server := h.serve("svc.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		echo := r.Header.Get("Authorization")
		w.Header().Set("Echo", echo)
		var body io.Writer = w
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			compressed := gzip.NewWriter(w)
			defer compressed.Close()
			body = compressed
		}
		// A flush in the middle of the token splits it between two reads.
		fmt.Fprint(body, echo[:len(echo)-10])
		w.(http.Flusher).Flush()
		fmt.Fprint(body, echo[len(echo)-10:])
	}))
	a := h.connect(h.configure(true)...)
	for _, header := range []string{`Bearer $API_TOKEN`, `Basic $(printf %s "me:$API_TOKEN" | base64 -w0)`} {
		for _, flags := range []string{"", "--http1.1", "--compressed"} {
			// The test reads files, since results are redacted once more.
			sent := a.succeeds(fmt.Sprintf(`sent="%s"; curl -fsS %s -D headers -o body -H "Authorization: $sent" %s; echo "$sent"`, header, flags, server.url))
			if seen := server.received(); !slices.Equal(seen, []string{h.token}) {
				t.Errorf("%s %s: the server got %q", header, flags, seen)
			}
			for _, file := range []string{"headers", "body"} {
				if got, _ := os.ReadFile(h.workspace + "/" + file); !strings.Contains(string(got), sent) || strings.Contains(string(got), h.token) {
					t.Errorf("%s %s: %s is %q, want it to echo %q", header, flags, file, got, sent)
				}
			}
		}
	}
}

func TestRedisThroughAnAllowedPort(t *testing.T) {
	h := newNetworkHost(t, "redis-server", "redis-cli")
	address := h.startRedis()
	port := fmt.Sprint(address.(*net.TCPAddr).Port)
	unlisted := h.connect()
	h.allow("svc.test", address)
	h.allow("localhost", address)
	a := h.connect(h.configure(false)...)

	if got := a.succeeds("redis-cli -h svc.test -p " + port + " set greeting hello; redis-cli -p " + port + " get greeting"); got != "OK\nhello" {
		t.Errorf("got %q", got)
	}
	for _, host := range []string{"svc.test", "localhost"} {
		if reply := unlisted.shell("redis-cli -h " + host + " -p " + port + " get greeting"); reply.ExitCode == 0 || !strings.Contains(reply.whole, "policy.network") {
			t.Errorf("%s with no network: %s", host, reply.whole)
		}
	}
}

func (h *networkHost) startRedis() net.Addr {
	address, err := net.ResolveTCPAddr("tcp", "127.0.0.1:"+h.reservePort())
	h.check(err)
	server := h.command("redis-server", "--bind", "127.0.0.1", "--port", fmt.Sprint(address.Port), "--save", "", "--dir", h.outside)
	log, err := server.StdoutPipe()
	h.check(err)
	h.check(server.Start())
	h.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	var said string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if said = lines.Text(); strings.Contains(said, "Ready to accept connections") {
			return address
		}
	}
	h.Fatalf("redis-server did not start: %s", said)
	return nil
}
