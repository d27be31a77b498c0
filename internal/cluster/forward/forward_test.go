package forward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/mitten/mitten/internal/server/relay"
)

type handler = func(http.ResponseWriter, *http.Request, relay.Hop) *relay.Moved

// A table stands for the database's rows.
type table struct {
	mu   sync.Mutex
	rows []Replica
}

func (db *table) read(context.Context) ([]Replica, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.rows), nil
}

func (db *table) write(row Replica) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rows = append(slices.DeleteFunc(db.rows, func(old Replica) bool { return old.Name == row.Name }), row)
}

// start serves a replica that has no row yet.
func (db *table) start(t *testing.T, name string, handle handler) *Channel {
	t.Helper()
	c, err := Listen("127.0.0.1:0")
	succeed(t, err)
	c.recheckEvery = 100 * time.Millisecond
	c.Join(name, db.read, slog.New(slog.DiscardHandler))
	go func() { _ = c.Serve(handle) }()
	t.Cleanup(func() {
		c.web.Close()
		c.Close()
	})
	return c
}

func (db *table) join(t *testing.T, name string, handle handler) *Channel {
	t.Helper()
	c := db.start(t, name, handle)
	db.write(Replica{name, c.Addr().String(), c.Key(), true})
	return c
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plainly(next http.HandlerFunc) handler {
	return func(w http.ResponseWriter, r *http.Request, _ relay.Hop) *relay.Moved {
		next(w, r)
		return nil
	}
}

// pass forwards a request to the replica named owner, as the server does.
func pass(from *Channel, w http.ResponseWriter, r *http.Request) error {
	body := relay.Keep(w, r, 1<<20)
	defer body.Close(time.Second)
	r = r.WithContext(r.Context())
	r.GetBody = body.Outgoing
	return from.Forward(w, r, "owner", relay.Hop{Counted: true})
}

func get(from *Channel, url string, header http.Header) (*httptest.ResponseRecorder, error) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, url, nil)
	if header != nil {
		r.Header = header
	}
	return w, pass(from, w, r)
}

// front serves clients over HTTP/2, with room for any number of stalled streams.
func front(t *testing.T, from *Channel) (url string, client *http.Client) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := pass(from, w, r); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL, server.Client()
}

func TestOnlyTheKeysInTheRowsAreTrusted(t *testing.T) {
	var db table
	var served atomic.Int32
	count := plainly(func(http.ResponseWriter, *http.Request) { served.Add(1) })
	owner, newcomer := db.join(t, "owner", count), db.start(t, "newcomer", nil)
	if _, err := get(newcomer, "/", nil); err == nil || served.Load() != 0 {
		t.Fatalf("a key with no row was served: %v", err)
	}
	db.write(Replica{"newcomer", newcomer.Addr().String(), newcomer.Key(), true})
	if _, err := get(newcomer, "/", nil); err != nil || served.Load() != 1 {
		t.Fatalf("with a row: %v", err)
	}

	// Another program at the owner's address, as when a pod's is used again.
	other := db.start(t, "other", count)
	db.write(Replica{"owner", other.Addr().String(), owner.Key(), true})
	_, err := get(db.join(t, "front", nil), "/", nil)
	if failure, _ := errors.AsType[*relay.Unreachable](err); failure == nil || failure.Sent || !errors.Is(failure.Cause, errStranger) || served.Load() != 1 {
		t.Errorf("a request for another key gives %#v", err)
	}
}

func TestARequestArrivesAsItsClientSentIt(t *testing.T) {
	var db table
	db.join(t, "owner", func(w http.ResponseWriter, r *http.Request, hop relay.Hop) *relay.Moved {
		fmt.Fprintln(w, r.RemoteAddr, r.Host, r.URL.RequestURI(), r.TLS != nil, hop, r.Header)
		return nil
	})
	from := db.join(t, "front", nil)
	for scheme, secure := range map[string]bool{"http": false, "https": true} {
		w, err := get(from, scheme+"://example.com/a%2F..//b?c=;%zz", http.Header{envelopeHeader: {`{"client": "a claim", "placed": true}`}, "Cookie": {"a=1"}})
		if want := fmt.Sprintln("192.0.2.1:1234 example.com /a%2F..//b?c=;%zz", secure, "{true false []} map[Cookie:[a=1]]"); err != nil || w.Body.String() != want {
			t.Errorf("got %q, want %q: %v", w.Body, want, err)
		}
	}
}

func TestOnlyAReplicaCanSendARequestOn(t *testing.T) {
	var db table
	db.join(t, "owner", func(w http.ResponseWriter, r *http.Request, _ relay.Hop) *relay.Moved {
		if r.URL.Path == "/moved" {
			return &relay.Moved{To: "next"}
		}
		w.Header().Set(movedHeader, `{"to": "next"}`) // as a published port might
		w.WriteHeader(http.StatusMisdirectedRequest)
		return nil
	})
	from := db.join(t, "front", nil)
	w, err := get(from, "/moved", nil)
	if moved, _ := errors.AsType[*relay.Moved](err); moved == nil || moved.To != "next" || len(w.Header()) > 0 {
		t.Errorf("a replica's answer gives %v, and writes %v", err, w.Header())
	}
	if w, err := get(from, "/port", nil); err != nil || w.Code != http.StatusMisdirectedRequest {
		t.Errorf("a port's answer gives %d: %v", w.Code, err)
	}
}

func TestAFailureSaysWhetherTheRequestWasSent(t *testing.T) {
	var db table
	var owner *Channel
	var served atomic.Int32
	ready := make(chan struct{})
	owner = db.join(t, "owner", plainly(func(_ http.ResponseWriter, r *http.Request) {
		if served.Add(1) > 1 { // the first has left a connection to use again
			<-ready
			go owner.web.Close()
			<-r.Context().Done()
		}
	}))
	close(ready)
	from := db.join(t, "front", nil)
	_, err := get(from, "/", nil)
	succeed(t, err)
	for _, sent := range []bool{true, false} {
		_, err := get(from, "/", nil)
		if failure, _ := errors.AsType[*relay.Unreachable](err); failure == nil || failure.Sent != sent || served.Load() != 2 {
			t.Errorf("got %v after %d requests, want sent to be %v", err, served.Load(), sent)
		}
	}
	db.join(t, "owner", plainly(func(http.ResponseWriter, *http.Request) {}))
	if _, err := get(from, "/", nil); err != nil {
		t.Errorf("after a restart with a new key: %v", err)
	}
}

func TestAStreamThatBreaksOffEndsAsUnavailable(t *testing.T) {
	for name, option := range map[string]connect.ClientOption{"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(), "Connect": connect.WithProtoJSON()} {
		t.Run(name, func(t *testing.T) {
			var db table
			halfSent := make(chan struct{})
			owner := db.join(t, "owner", plainly(func(w http.ResponseWriter, r *http.Request) {
				connect.NewServerStreamHandlerSimple("/s/m", func(ctx context.Context, _ *wrapperspb.StringValue, out *connect.ServerStream[wrapperspb.StringValue]) error {
					_ = out.Send(wrapperspb.String(strings.Repeat("x", 2*maxHeld)))
					_, _ = w.Write(frame(0, make([]byte, 100))[:50])
					w.(http.Flusher).Flush()
					close(halfSent)
					<-ctx.Done()
					return nil
				}, connect.WithCompression("gzip", nil, nil)).ServeHTTP(w, r)
			}))
			url, web := front(t, db.join(t, "front", nil))
			stream, err := connect.NewClient[wrapperspb.StringValue, wrapperspb.StringValue](web, url+"/s/m", option).CallServerStream(t.Context(), connect.NewRequest(wrapperspb.String("")))
			succeed(t, err)
			defer stream.Close()
			if !stream.Receive() || len(stream.Msg().Value) != 2*maxHeld {
				t.Fatal(stream.Err())
			}
			<-halfSent
			owner.web.Close()
			if stream.Receive() || connect.CodeOf(stream.Err()) != connect.CodeUnavailable || !strings.Contains(stream.Err().Error(), "may have run") {
				t.Errorf("the stream ends with %v", stream.Err())
			}
		})
	}
}

// endless counts what is taken of it.
type endless struct{ taken *atomic.Int64 }

func (e endless) Read(p []byte) (int, error) {
	e.taken.Add(int64(len(p)))
	return len(p), nil
}

func TestStalledStreamsHoldNoOtherUp(t *testing.T) {
	const stalled = maxStreams + 10
	var db table
	var arrived, taken, given atomic.Int64
	db.join(t, "owner", plainly(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/echo" {
			_, _ = io.Copy(w, r.Body)
			return
		}
		arrived.Add(1)
		_, _ = io.Copy(w, endless{&given}) // and it never reads
	}))
	from := db.join(t, "front", nil)
	send := func(path string, body io.Reader) (*http.Response, error) {
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, "https://example.com"+path, body)
		if r.GetBody == nil {
			r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(body), nil }
		}
		return from.Client(r, "owner", relay.Hop{}).Do(r)
	}
	for range stalled {
		reply, err := send("/stall", endless{&taken})
		succeed(t, err)
		defer reply.Body.Close()
	}
	for deadline := time.Now().Add(time.Minute); min(taken.Load(), given.Load()) < stalled*streamWindow; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d streams have moved only %d and %d bytes", arrived.Load(), taken.Load(), given.Load())
		}
	}
	text := strings.Repeat("x", 4*streamWindow)
	reply, err := send("/echo", strings.NewReader(text))
	succeed(t, err)
	defer reply.Body.Close()
	if echo, err := io.ReadAll(reply.Body); string(echo) != text {
		t.Errorf("got %d bytes back: %v", len(echo), err)
	}
}

func TestAClientOnAUnixSocketStaysOne(t *testing.T) {
	var db table
	db.join(t, "owner", plainly(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey).(net.Addr).Network())
	}))
	from := db.join(t, "front", nil)
	for _, local := range []net.Addr{&net.UnixAddr{Net: "unix"}, new(net.TCPAddr)} {
		w, ctx := httptest.NewRecorder(), context.WithValue(t.Context(), http.LocalAddrContextKey, local)
		if err := pass(from, w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)); w.Body.String() != local.Network() {
			t.Errorf("got %q, want %s: %v", w.Body, local.Network(), err)
		}
	}
}

func TestAFloodOfConnectionsClosesOnlyItsOwn(t *testing.T) {
	var db table
	owner, err := Listen("127.0.0.1:0")
	succeed(t, err)
	owner.Join("owner", db.read, slog.New(slog.DiscardHandler))
	owner.web.ReadHeaderTimeout = 0 // so that only the bound closes any
	go func() {
		_ = owner.Serve(plainly(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	}()
	defer owner.Close()
	defer owner.web.Close()
	db.write(Replica{"owner", owner.Addr().String(), owner.Key(), true})
	from := db.join(t, "front", nil)
	body, more := io.Pipe()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPut, "https://example.com/", body)
	r.GetBody = func() (io.ReadCloser, error) { return body, nil }
	go func() { _, _ = more.Write(make([]byte, 64<<10)) }()
	running, err := from.Client(r, "owner", relay.Hop{}).Do(r)
	succeed(t, err)
	defer running.Body.Close()

	var flood []net.Conn
	for range maxUnproven + 1 {
		conn, err := net.Dial("tcp", owner.Addr().String())
		succeed(t, err)
		defer conn.Close()
		flood = append(flood, conn)
	}
	succeed(t, flood[0].SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := flood[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest gives %v", err)
	}
	if _, err := get(db.join(t, "newcomer", nil), "/", nil); err != nil {
		t.Errorf("a replica was kept out: %v", err)
	}
	more.Close()
	if n, err := io.Copy(io.Discard, running.Body); n != 64<<10 || err != nil {
		t.Errorf("a replica's request ended after %d bytes: %v", n, err)
	}
}

func TestAForgottenReplicaIsTrustedNoLonger(t *testing.T) {
	var db table
	var served atomic.Int32
	count := plainly(func(w http.ResponseWriter, r *http.Request) {
		if served.Add(1); r.URL.Path == "/stream" {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}
	})
	stays, forgotten := db.join(t, "stays", count), db.join(t, "forgotten", count)
	// It goes by the rows as they were, and so closes nothing itself.
	before := table{rows: slices.Clone(db.rows)}
	forgotten.directory.turn <- struct{}{}
	forgotten.directory.rows = before.read
	<-forgotten.directory.turn
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	send := func(from, to *Channel, path string) (*http.Response, error) {
		r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://example.com"+path, nil)
		return from.Client(r, to.name, relay.Hop{}).Do(r)
	}
	both := [][2]*Channel{{forgotten, stays}, {stays, forgotten}}
	var streams []io.Reader
	for _, ends := range both {
		reply, err := send(ends[0], ends[1], "/stream")
		succeed(t, err)
		defer reply.Body.Close()
		streams = append(streams, reply.Body)
	}

	db.mu.Lock()
	db.rows = db.rows[:1]
	db.mu.Unlock()
	for _, stream := range streams {
		if _, _ = io.Copy(io.Discard, stream); ctx.Err() != nil {
			t.Fatal("a stream has outlasted the row")
		}
	}
	for _, ends := range both {
		reply, err := send(ends[0], ends[1], "/")
		if err == nil {
			reply.Body.Close()
		}
		if err == nil || served.Load() != 2 {
			t.Errorf("a request of %s was served: %v", ends[0].name, err)
		}
	}

	db.write(before.rows[1])
	for _, ends := range both {
		reply, err := send(ends[0], ends[1], "/")
		succeed(t, err)
		reply.Body.Close()
	}
}
