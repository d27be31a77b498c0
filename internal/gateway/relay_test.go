package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestOtherProtocolsAreNeverStalled(t *testing.T) {
	d := doorTo(t, serve(t, func(conn *net.TCPConn) {
		fmt.Fprint(conn, "hello")
		echo(conn)
		fmt.Fprint(conn, "bye")
	}))
	for _, messages := range [][]string{
		{"PING\r\n"}, {"GET key\r\n"}, {"G", "ET ", "key", "\n", "GET / HTTP/1.1\r\n"}, {"\r\n"}, {"*1\r\n$4\r\nPING\r\n"},
		{"\x16", "\x03", "\x00\x00\x07\x07", "more"}, {"\x16\x00"}, {"\x00\x00\x00\x08"}, {strings.Repeat("a", maxHead+9)},
	} {
		conn := connect(t, d.port)
		expect(t, conn, "hello")
		for _, message := range messages {
			send(t, conn, message)
			expect(t, conn, message)
		}
		_ = conn.CloseWrite()
		if rest, err := io.ReadAll(conn); string(rest) != "bye" || err != nil {
			t.Errorf("%.40q: after a half-close, got %q, %v", messages, rest, err)
		}
	}
	d.wantRefusal(t, "")
}

func TestAResetStaysAReset(t *testing.T) {
	ended := make(chan error, 1)
	d := doorTo(t, serve(t, func(conn *net.TCPConn) {
		fmt.Fprint(conn, "hello")
		_, err := conn.Read(make([]byte, 1))
		_ = conn.SetLinger(0)
		ended <- err
	}))
	conn := connect(t, d.port)
	expect(t, conn, "hello")
	send(t, conn, "\x00")
	if _, err := io.ReadAll(conn); <-ended != nil || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %v", err)
	}
	conn = connect(t, d.port)
	expect(t, conn, "hello")
	_ = conn.SetLinger(0)
	conn.Close()
	if err := <-ended; !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server got %v", err)
	}
}

func TestRelayEndsWithItsContextOrGateway(t *testing.T) {
	for _, byContext := range []bool{true, false} {
		g, target := newGateway(t, pinnedOptions()), Target{"svc.test", serve(t, echo)}
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan bool)
		conn := connect(t, serve(t, func(inside *net.TCPConn) {
			g.Relay(ctx, inside, must(g.Dial(ctx, target)), target, nil)
			close(done)
		}))
		send(t, conn, "PING\n")
		expect(t, conn, "PING\n")
		if byContext {
			cancel()
		} else {
			g.Close()
		}
		<-done
		cancel()
	}
}

func TestEveryHTTPRequestMustNameTheTarget(t *testing.T) {
	const (
		good = "GET / HTTP/1.1\r\nHost: SVC.test:8080\r\n\r\n"
		bad  = "GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"
		post = "POST / HTTP/1.1\r\nHost: svc.test\r\n"
		up   = "GET / HTTP/1.1\r\nHost: svc.test\r\nUpgrade: websocket\r\n\r\n"
	)
	chunks := fmt.Sprintf("%sTransfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%s\r\n0\r\nSum: 1\r\n\r\n", post, len(bad), bad)
	for name, c := range map[string]struct{ passes, refused, reason string }{
		"kept alive":       {passes: good + "\r\n" + good},
		"no host":          {passes: "GET / HTTP/1.0\n\n"},
		"absolute":         {passes: "GET http://svc.test?a HTTP/1.1\r\nHost: svc.test\r\n\r\n"},
		"in a body":        {passes: fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s%s", post, 1000*len(bad), strings.Repeat(bad, 1000), good)},
		"in chunks":        {passes: chunks + good},
		"upgraded":         {passes: up + "\x81\x02hi"},
		"first":            {"", bad, "other.test"},
		"second":           {good, bad, "other.test"},
		"after chunks":     {chunks, bad, "other.test"},
		"after an upgrade": {up, bad, "other.test"},
		"line in pieces":   {"\r\nGET / HTTP/1.1\r", "\nHost: other.test\r\n\r\n", "other.test"},
		"other absolute":   {"", "GET http://svc.test:x@other.test/ HTTP/1.1\r\nHost: svc.test\r\n\r\n", "other.test"},
		"tunnel":           {"", "CONNECT other.test:443 HTTP/1.1\r\n\r\n", "other.test"},
		"two hosts":        {"", post + "Host: other.test\r\n\r\n", "other.test"},
		"spaced name":      {"", post + "Host : other.test\r\n\r\n", "malformed"},
		"mixed endings":    {"", post + "A: b\nContent-Length: 40\r\n\r\n", "malformed"},
		"two lengths":      {"", post + "Content-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n", "ambiguous"},
		"garbage":          {good, "\x00" + bad, "not HTTP"},
	} {
		t.Run(name, func(t *testing.T) {
			received := make(chan string, 1)
			d := doorTo(t, serve(t, func(conn *net.TCPConn) {
				all, _ := io.ReadAll(io.TeeReader(conn, conn))
				received <- string(all)
			}))
			conn := connect(t, d.port)
			send(t, conn, c.passes)
			expect(t, conn, c.passes)
			send(t, conn, c.refused)
			_ = conn.CloseWrite()
			if got := <-received; got != c.passes {
				t.Errorf("the server received %q", got)
			}
			d.wantRefusal(t, c.reason)
		})
	}
}

func TestClearHTTP2MustNameTheTarget(t *testing.T) {
	var h2c http.Protocols
	h2c.SetUnencryptedHTTP2(true)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	server.Config.Protocols = &h2c
	server.Start()
	defer server.Close()
	d := doorTo(t, portOfListener(server.Listener))
	client := &http.Client{Transport: &http.Transport{Protocols: &h2c}}
	for _, host := range []string{"svc.test", "svc.test", "other.test"} {
		req := must(http.NewRequest(http.MethodPost, fmt.Sprintf("http://127.0.0.1:%d", d.port), strings.NewReader("body")))
		req.Host = host
		req.Header.Set("Long", strings.Repeat("x", 40_000))
		reply, err := client.Do(req)
		if (err == nil) != (host == "svc.test") {
			t.Fatalf("%s: got %v", host, err)
		} else if err == nil {
			expect(t, reply.Body, "body")
			reply.Body.Close()
		}
	}
	d.wantRefusal(t, "other.test")
}

// fragmenter sends a client's first record as many records, each in two writes.
type fragmenter struct {
	net.Conn
	done bool
}

func (f *fragmenter) Write(p []byte) (int, error) {
	if f.done {
		return f.Conn.Write(p)
	}
	f.done = true
	for rest := p[recordHeader:]; len(rest) > 0; {
		n := min(len(rest), 3)
		_, _ = f.Conn.Write([]byte{p[0], p[1], p[2], 0, byte(n)})
		_, _ = f.Conn.Write(rest[:n])
		rest = rest[n:]
	}
	return len(p), nil
}

func TestTLSMustNameTheTarget(t *testing.T) {
	port, _ := serveTLS(t, "svc.test", http.NotFound)
	for name, reason := range map[string]string{"svc.test": "", "other.test": "other.test", "": "names no server"} {
		for _, whole := range []bool{true, false} {
			d := doorTo(t, port)
			conn := &fragmenter{Conn: connect(t, d.port), done: whole}
			if err := tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake(); (err == nil) != (reason == "") {
				t.Errorf("%q: got %v", name, err)
			}
			d.wantRefusal(t, reason)
		}
	}
}

func TestRelayEndsWhenAHalfClosedClientGoes(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("only Unix reports a reset after the end of a stream")
	}
	ended, done := make(chan struct{}), make(chan struct{})
	target := Target{"svc.test", serve(t, func(conn *net.TCPConn) {
		_, _ = io.Copy(io.Discard, conn)
		close(ended)
		<-t.Context().Done()
	})}
	g := newGateway(t, pinnedOptions())
	client := connect(t, serve(t, func(inside *net.TCPConn) {
		g.Relay(t.Context(), inside, must(g.Dial(t.Context(), target)), target, nil)
		close(done)
	}))
	_ = client.CloseWrite()
	<-ended
	// This is the reset with which the kernel answers a keep-alive probe, a minute after a plain close.
	_ = client.SetLinger(0)
	client.Close()
	select {
	case <-done:
	case <-time.After(patience):
		t.Error("the relay still waits for a silent server")
	}
}
