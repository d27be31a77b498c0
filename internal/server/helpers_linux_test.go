package server

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/review"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// A rig is a real server on loopback, with real sandboxes.
type rig struct {
	t *testing.T
	*Server
	url string
	// stop shuts the server down, and waits for it.
	stop func()
}

// start serves under a config's text. Each tweak sees the server before it serves.
func start(t *testing.T, configText string, tweaks ...func(*Server)) *rig {
	t.Helper()
	return startIn(t, t.TempDir(), configText, tweaks...)
}

func startIn(t *testing.T, state, configText string, tweaks ...func(*Server)) *rig {
	t.Helper()
	return startOn(t, state, must(sqlite.Open(state)), configText, tweaks...)
}

// ownPort stands in a config's text for the port that the server gets.
const ownPort = "OWN_PORT"

func startOn(t *testing.T, state string, db store.Store, configText string, tweaks ...func(*Server)) *rig {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	load := func(port string) *config.Config {
		succeed(t, os.WriteFile(path, []byte(strings.ReplaceAll(configText, ownPort, port)), 0o644))
		c := must(config.Load(path))
		c.Serve.Listen = cmp.Or(c.Serve.Listen, "127.0.0.1:0")
		return c
	}
	listener, url, err := Listen(load("1").Serve)
	succeed(t, err)
	c := load(url[strings.LastIndex(url, ":")+1:])
	logger := slog.New(slog.DiscardHandler)
	rt := must(session.New(session.Options{Config: c, State: state, Store: db, Logger: logger}))
	s := must(New(Options{
		Runtime: rt, Config: c, State: state, DB: db, Own: db, Logger: logger, Version: "test",
		Review: func(_ context.Context, user string) (review.Report, error) {
			return review.Report{Findings: []review.Finding{{Subject: user}}}, nil
		},
	}))
	for _, tweak := range tweaks {
		tweak(s)
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	accepting, began := context.WithCancel(ctx)
	go func() {
		defer began()
		served <- s.Serve(ctx, watchedListener{listener, began})
	}()
	<-accepting.Done() // so that a test may call the server's handler itself
	r := &rig{t, s, url, sync.OnceFunc(func() {
		cancel()
		for _, err := range []error{<-served, rt.Close(), db.Close()} {
			if err != nil {
				t.Errorf("shutting down: %v", err)
			}
		}
	})}
	t.Cleanup(r.stop)
	return r
}

// A watchedListener tells when the server has begun to accept.
type watchedListener struct {
	net.Listener
	began func()
}

func (l watchedListener) Accept() (net.Conn, error) {
	l.began()
	return l.Listener.Accept()
}

// A client speaks gRPC under one token.
type client struct {
	t *testing.T
	api.MittenServiceClient
	// web adds the token to any request.
	web   *http.Client
	token string
}

func (r *rig) as(user, role string) *client {
	secret, _, err := token.Issue(r.t.Context(), r.Own, user, role, 0)
	succeed(r.t, err)
	return r.with(secret)
}

func (r *rig) with(secret string) *client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	r.t.Cleanup(transport.CloseIdleConnections)
	web := &http.Client{Transport: bearer{secret, transport}}
	return &client{r.t, api.NewMittenServiceClient(web, r.url, connect.WithGRPC()), web, secret}
}

type bearer struct {
	token string
	next  http.RoundTripper
}

func (b bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); b.token != "" {
		r.Header.Set("Authorization", "Bearer "+b.token)
	}
	return b.next.RoundTrip(r)
}

func (c *client) open(r *api.CreateSessionRequest) *api.Session {
	c.t.Helper()
	reply, err := c.CreateSession(c.t.Context(), r)
	succeed(c.t, err)
	return reply.Session
}

type object = map[string]any

func request(session, tool string, args object) *api.CallToolRequest {
	return &api.CallToolRequest{Session: session, Tool: tool, ArgumentsJson: string(must(json.Marshal(args)))}
}

func shell(session, line string) *api.CallToolRequest {
	return request(session, "system:shell", object{"command": line})
}

// call fails the test on a status, but not on a tool's failure.
func (c *client) call(r *api.CallToolRequest) *api.Result {
	c.t.Helper()
	reply, err := c.CallTool(c.t.Context(), r)
	succeed(c.t, err)
	return reply.Result
}

// output returns that of a call that must succeed.
func (c *client) output(r *api.CallToolRequest) (out object) {
	c.t.Helper()
	result := c.call(r)
	if !result.Ok {
		c.t.Fatalf("%s: %s", r.Tool, result.Text)
	}
	succeed(c.t, json.Unmarshal([]byte(result.OutputJson), &out))
	return out
}

// sh returns all that a command line prints.
func (c *client) sh(session, line string) string {
	c.t.Helper()
	out := c.output(shell(session, line))
	return out["stdout"].(string) + out["stderr"].(string)
}

// anyCommand is the config of a test that is not about the shell's allowlist.
const anyCommand = "shell: {unlisted: allow}\n"

// askToDelete is needed for a question in a workspace of the session's own.
const askToDelete = "rules: [{tool: 'fs:delete', action: ask}]\n"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func wantStatus(t *testing.T, err error, code connect.Code, words string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want %v with %q", err, code, words)
	}
}

func wantFailure(t *testing.T, r *api.Result, code, words string) {
	t.Helper()
	if r.GetError().GetCode() != code || !strings.Contains(r.Text, words) {
		t.Errorf("got %q, want %s with %q", r.Text, code, words)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	// An emulated machine may have to boot meanwhile.
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// ran says that the gated command has written its line. The file exists a moment sooner.
func ran(workspace string) func() bool {
	return func() bool {
		text, _ := os.ReadFile(filepath.Join(workspace, "runs"))
		return len(text) > 0
	}
}

func exists(path ...string) func() bool {
	return func() bool {
		_, err := os.Stat(filepath.Join(path...))
		return err == nil
	}
}
