package mcp_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// host is a folder with a config, a workspace, a state folder and the test server.
type host struct {
	*testing.T
	root string
	*session.Session

	mu  sync.Mutex
	log strings.Builder
}

func newHost(t *testing.T) *host {
	// The sandbox has a /tmp of its own, which would blur what it cannot see.
	root, err := os.MkdirTemp("/var/tmp", "mitten-mcp")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(root) })
	h := &host{T: t, root: root}
	script, err := os.ReadFile("testdata/server.py")
	h.check(err)
	h.write("server.py", string(script))
	h.write("ws/notes.txt", "notes")
	return h
}

func (h *host) check(err error) {
	if h.Helper(); err != nil {
		h.Fatal(err)
	}
}

func (h *host) write(name, content string) {
	path := filepath.Join(h.root, name)
	h.check(os.MkdirAll(filepath.Dir(path), 0o755))
	h.check(os.WriteFile(path, []byte(content), 0o644))
}

// Write takes the log.
func (h *host) Write(data []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.Write(data)
}

func (h *host) logged() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.log.String()
}

// open starts a session. In the config, RUN starts the test server and ROOT is the host's folder.
func (h *host) open(text string) *config.Config {
	h.Helper()
	h.write("config.yaml", strings.NewReplacer("RUN", "command: python3, args: [server.py]", "ROOT", h.root).Replace(text))
	c, err := config.Load(h.root + "/config.yaml")
	h.check(err)
	rt, err := session.New(session.Options{Config: c, State: h.root + "/state", Logger: slog.New(slog.NewTextHandler(h, nil))})
	h.check(err)
	h.Cleanup(func() { rt.Close() })
	h.Session, err = rt.Open(session.Terms{Workspace: h.root + "/ws"})
	h.check(err)
	return c
}

func (h *host) call(name, args string) tool.Result {
	return h.Call(h.Context(), name, []byte(strings.ReplaceAll(args, "ROOT", h.root)), session.CallOptions{Approved: true})
}

func (h *host) ok(name, args, want string) {
	h.Helper()
	if r := h.call(name, args); !r.OK || want != "" && r.Text() != want {
		h.Fatalf("%s %s gave %.900q, want %q\n%s", name, args, r.Text(), want, h.logged())
	}
}

func (h *host) fails(name, args string, code tool.Code, words ...string) {
	h.Helper()
	r := h.call(name, args)
	if r.OK || r.Error.Code != code {
		h.Fatalf("%s %s gave %.900q, want %s", name, args, r.Text(), code)
	}
	h.contains(r.Text(), words...)
}

func (h *host) contains(text string, words ...string) {
	h.Helper()
	for _, word := range words {
		if word = strings.ReplaceAll(word, "ROOT", h.root); !strings.Contains(text, word) {
			h.Errorf("%q lacks %q", text, word)
		}
	}
}

func (h *host) entry(name string) tool.Entry {
	h.Helper()
	entry, err := h.Tool(h.Context(), name)
	if err != nil {
		h.Fatalf("%v\n%s", err, h.logged())
	}
	return entry
}

func (h *host) eventually(what string, holds func() bool) {
	h.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			h.Fatalf("never saw %s\n%s", what, h.logged())
		}
	}
}

// traced returns the context of a call that goes straight to a tool.
func (h *host) traced(call *trace.Call) context.Context {
	return (&scope.Call{Scope: h.Scope(), Trace: call}).Context(h.Context())
}
