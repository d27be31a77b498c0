package gateway

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/policy"
)

// patience only turns a hang into a failure.
const patience = 30 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func destinations(list string) (all []policy.Destination) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, must(policy.ParseDestination(text)))
	}
	return all
}

func network(list string) policy.Network {
	rest, full := strings.CutPrefix(list, "full")
	return policy.Network{Full: full, Allow: destinations(rest)}
}

func env(pairs ...string) func(string) string {
	return func(name string) string {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i] == name {
				return pairs[i+1]
			}
		}
		return ""
	}
}

// newGateway keeps a gateway off the real resolver, environment and network.
func newGateway(t testing.TB, o Options) *Gateway {
	if o.Getenv == nil {
		o.Getenv = env()
	}
	if o.Resolve == nil {
		o.Resolve = func(_ context.Context, name string) ([]netip.Addr, error) {
			t.Errorf("resolved %s", name)
			return nil, errors.ErrUnsupported
		}
	}
	if o.Dial == nil {
		o.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if !strings.HasPrefix(address, "127.0.0.1:") {
				return nil, errors.ErrUnsupported
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	g := must(New(o))
	t.Cleanup(g.Close)
	return g
}

func portOfListener(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

// serve starts a loopback server and returns its port.
func serve(t testing.TB, handle func(*net.TCPConn)) int {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return portOfListener(l)
}

func echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }

func connect(t testing.TB, port int) *net.TCPConn {
	conn := must(net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return conn
}

// door stands in for a sandbox's side: each connection to it is relayed to one target.
type door struct {
	port    int
	mu      sync.Mutex
	reasons string
}

func newDoor(t testing.TB, g *Gateway, target Target) *door {
	d := &door{}
	d.port = serve(t, func(inside *net.TCPConn) {
		if outside, err := g.Dial(t.Context(), target); err == nil {
			g.Relay(t.Context(), inside, outside, target, func(r *Refusal) {
				d.mu.Lock()
				defer d.mu.Unlock()
				d.reasons += r.Reason + "\n"
			})
		}
	})
	return d
}

// wantRefusal checks the reasons given so far; an empty want means none.
func (d *door) wantRefusal(t *testing.T, want string) {
	t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !strings.Contains(d.reasons, want) || want == "" && d.reasons != "" {
		t.Errorf("refusals: got %q, want %q", d.reasons, want)
	}
}

func pinnedOptions() Options {
	return Options{
		Network: network("svc.test:* other.test:* localhost:*"),
		Hosts:   map[string]string{"svc.test": "127.0.0.1", "other.test": "127.0.0.1"},
	}
}

// doorTo relays svc.test to a loopback port.
func doorTo(t testing.TB, port int) *door {
	return newDoor(t, newGateway(t, pinnedOptions()), Target{"svc.test", port})
}

// serveTLS starts an HTTPS server for host, and returns its port and the file with its root.
func serveTLS(t *testing.T, host string, handler http.HandlerFunc) (port int, rootFile string) {
	a := must(newAuthority([]secret{{hosts: must(newRules([]policy.Destination{{Host: host}}))}}))
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.EnableHTTP2 = true
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*must(a.leaf(host, time.Now()))}, NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return portOfListener(server.Listener), writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Raw}))
}

func writeFile(t *testing.T, content []byte) string {
	file := filepath.Join(t.TempDir(), "file.pem")
	if err := os.WriteFile(file, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func send(t *testing.T, w io.Writer, text string) {
	t.Helper()
	if _, err := io.WriteString(w, text); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %.200q, %v; want %.200q", got[:n], err, want)
	}
}

func wantRefused(t *testing.T, err error, want string) {
	t.Helper()
	if r, ok := errors.AsType[*Refusal](err); !ok || !strings.Contains(r.Reason, want) || r.Hint == "" {
		t.Errorf("got %v, want a refusal with %q and a hint", err, want)
	}
}
