package mcpserver

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

type number struct {
	N int64 `json:"n"`
}

func (n number) Render() string { return fmt.Sprint("n is ", n.N) }

// fixture is a running server whose test:wait tool blocks until it is released.
type fixture struct {
	*testing.T
	tools     *tool.Registry
	workspace string
	in        io.WriteCloser
	out       io.ReadCloser
	lines     *bufio.Reader
	stop      context.CancelFunc
	wait      func() error

	started, release, cancelled chan struct{}
}

func start(t *testing.T, tweaks ...func(*server)) *fixture {
	f := &fixture{T: t, workspace: t.TempDir(), started: make(chan struct{}, 9), release: make(chan struct{}), cancelled: make(chan struct{}, 9)}
	rt, err := session.New(session.Options{State: t.TempDir(), Enabled: []string{"test:*"}})
	f.check(err)
	f.tools = rt.Tools()
	echo := tool.New("test:echo", "Echo.", func(_ context.Context, in number) (number, error) {
		if in.N < 0 {
			return in, tool.Errorf(tool.Denied, "negative").WithHint("add one")
		}
		return in, nil
	})
	echo.ReadOnly = true
	wait := tool.New("test:wait", "Wait.", func(ctx context.Context, _ struct{}) (string, error) {
		f.started <- struct{}{}
		select {
		case <-f.release:
			return "released", nil
		case <-ctx.Done():
			f.cancelled <- struct{}{}
			return "", ctx.Err()
		}
	})
	f.check(errors.Join(f.tools.Register(echo), f.tools.Register(wait), f.tools.Register(tool.Tool{Name: "test:off", Unavailable: "no key"})))
	running, err := rt.Open(session.Terms{Workspace: f.workspace})
	f.check(err)

	serverIn, in := io.Pipe()
	out, serverOut := io.Pipe()
	f.in, f.out, f.lines = in, out, bufio.NewReader(out)
	s := newServer(running.Workspace(), Options{Version: "1.2.3"})
	s.progressEvery = 5 * time.Millisecond
	for _, tweak := range tweaks {
		tweak(s)
	}
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- s.serve(ctx, running, serverIn, serverOut) }()
	f.stop, f.wait = stop, sync.OnceValue(func() error { return <-done })
	t.Cleanup(func() {
		if err := errors.Join(in.Close(), out.Close(), f.wait(), rt.Close()); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) check(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// eachVersion runs a test with the SDK's client, once for each protocol version.
func eachVersion(t *testing.T, test func(f *fixture, connect func(*mcp.ClientOptions) *mcp.ClientSession)) {
	for _, version := range mcp.SupportedProtocolVersions() {
		t.Run(version, func(t *testing.T) {
			f := start(t)
			test(f, func(options *mcp.ClientOptions) *mcp.ClientSession {
				client, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, options).
					Connect(t.Context(), &mcp.IOTransport{Reader: f.out, Writer: f.in}, &mcp.ClientSessionOptions{ProtocolVersion: version})
				f.check(err)
				t.Cleanup(func() { client.Close() })
				if got := client.InitializeResult().ProtocolVersion; got != version {
					t.Fatalf("negotiated %s", got)
				}
				return client
			})
		})
	}
}

func (f *fixture) list(client *mcp.ClientSession) (names []string) {
	for t, err := range client.Tools(f.Context(), nil) {
		f.check(err)
		names = append(names, t.Name)
		if (t.Annotations != nil && t.Annotations.ReadOnlyHint) != (t.Name == "test_echo") {
			f.Errorf("%s: annotations %+v", t.Name, t.Annotations)
		}
	}
	return names
}

func TestListAndCall(t *testing.T) {
	eachVersion(t, func(f *fixture, connect func(*mcp.ClientOptions) *mcp.ClientSession) {
		client := connect(nil)
		if hello := client.InitializeResult(); !strings.Contains(hello.Instructions, f.workspace) || hello.ServerInfo.Version != "1.2.3" {
			f.Errorf("greeting: %+v", hello)
		}
		if got := f.list(client); !slices.Equal(got, []string{"test_echo", "test_wait"}) {
			f.Errorf("tools: %v", got)
		}
		close(f.release)
		for _, c := range []struct {
			name, args, structured, text string
			failed                       bool
		}{
			{"test_echo", `{"n":9007199254740993}`, `{"n":9007199254740993}`, "n is 9007199254740993", false},
			{"test:echo", `{"n":1}`, `{"n":1}`, "n is 1", false},
			{"test_wait", `{}`, `{"result":"released"}`, `"released"`, false},
			{"test_echo", `{"n":-1}`, `{"error":{"code":"denied","hint":"add one","message":"negative"},"n":-1}`, "n is -1\nerror (denied): negative\nhint: add one", true},
			{"test_echo", `{"n":1,"n":2}`, `"code":"invalid_arguments"`, "given twice", true},
			{"test_ecko", `{}`, `"code":"unknown_tool"`, "did you mean test_echo?", true},
			{"test_off", `{}`, `"code":"unavailable"`, "no key", true},
			{"fs_read_file", `{}`, `"code":"unknown_tool"`, "enabled_tools", true},
		} {
			r, err := client.CallTool(f.Context(), &mcp.CallToolParams{Name: c.name, Arguments: json.RawMessage(c.args)})
			f.check(err)
			structured, _ := json.Marshal(r.StructuredContent)
			text := r.Content[0].(*mcp.TextContent).Text
			if r.IsError != c.failed || !strings.Contains(string(structured), c.structured) || !strings.Contains(text, c.text) {
				f.Errorf("%s %s: got %v, %s, %q", c.name, c.args, r.IsError, structured, text)
			}
		}
	})
}

func TestCallsOverlapReportProgressAndCancel(t *testing.T) {
	eachVersion(t, func(f *fixture, connect func(*mcp.ClientOptions) *mcp.ClientSession) {
		progress := make(chan *mcp.ProgressNotificationParams)
		client := connect(&mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			select {
			case progress <- r.Params:
			default:
			}
		}})
		var calls sync.WaitGroup
		ctx, cancel := context.WithCancel(f.Context())
		calls.Go(func() { _, _ = client.CallTool(ctx, &mcp.CallToolParams{Name: "test_wait"}) })
		calls.Go(func() {
			r, err := client.CallTool(f.Context(), &mcp.CallToolParams{Name: "test_wait", Meta: mcp.Meta{"progressToken": "kept"}})
			if err != nil || r.IsError {
				f.Errorf("the call that was not cancelled: %+v, %v", r, err)
			}
		})
		<-f.started
		<-f.started
		if first, second := <-progress, <-progress; first.ProgressToken != "kept" || second.Progress <= first.Progress {
			f.Errorf("progress: %+v, then %+v", first, second)
		}
		cancel()
		<-f.cancelled
		close(f.release)
		calls.Wait()
	})
}

func TestClientHearsOfChanges(t *testing.T) {
	eachVersion(t, func(f *fixture, connect func(*mcp.ClientOptions) *mcp.ClientSession) {
		changed := make(chan struct{}, 99)
		client := connect(&mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} }})
		f.list(client)
		run := func(context.Context, json.RawMessage) (any, error) { return nil, nil }
		f.check(f.tools.Register(tool.Tool{Name: "test:new", Parameters: json.RawMessage(`{"anyOf": [{}]}`), Run: run}))
		f.tools.Remove("test:wait")
		// The newest protocol's client subscribes in the background, and misses what comes sooner.
		for n := 0; len(changed) == 0; n++ {
			if time.Sleep(50 * time.Millisecond); n == 1200 {
				f.Fatal("the client heard of no change")
			}
			f.check(f.tools.Replace(tool.Tool{Name: "test:new", Description: strings.Repeat(".", n), Run: run}))
		}
		if got := f.list(client); !slices.Equal(got, []string{"test_echo", "test_new"}) {
			f.Errorf("tools: %v", got)
		}
	})
}

func TestResultsCarryTheirChanges(t *testing.T) {
	changes := &tool.Changes{Created: 1, Paths: []string{"a.txt"}}
	const listed = `{"id":"0123456789","created":1,"modified":0,"deleted":0,"paths":["a.txt"]}`
	for output, want := range map[string]string{
		`{"n":1}`:        `{"changes":` + listed + `,"n":1}`,
		`{"changes":[]}`: `{"call_changes":` + listed + `,"changes":[]}`,
	} {
		if got, _ := json.Marshal(structured(tool.Result{ID: "0123456789", OK: true, Output: []byte(output), Changes: changes})); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for _, own := range []json.RawMessage{nil, []byte(`[{"type":"text","text":"saved"}]`)} {
		blocks := content(tool.Result{ID: "0123456789", OK: true, Content: own, Changes: changes})
		if last := blocks[len(blocks)-1].(*mcp.TextContent).Text; last != "[changes 01234567: 1 created: a.txt]" {
			t.Errorf("the last block is %q", last)
		}
	}
}
