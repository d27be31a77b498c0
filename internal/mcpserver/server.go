// Package mcpserver offers a session's tools over the Model Context Protocol.
// It only translates: every decision is the session's.
package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/stack"
)

// Options are what the command line adds to a server.
type Options struct {
	Version string
	// Setup tells the model which config and state folder are in force.
	Setup string
	// Client is one of [ClientNames], to use whatever name the client sends.
	Client string
	// ResultSize, unless it is zero, is how many bytes of text the client shows whole.
	ResultSize int
}

// ServeStdio serves one client on standard input and output, until it closes
// its end, or ctx or the session ends. None is an error. The caller closes the session.
func ServeStdio(ctx context.Context, running *session.Session, o Options) error {
	in, restore := polledStdin()
	defer restore()
	return newServer(running.Scope().Workdir(), o).serve(ctx, running, in, os.Stdout)
}

// loadingTime stays within the ten seconds that some clients allow a server to start.
const loadingTime = 6 * time.Second

type server struct {
	sdk           *mcp.Server
	options       Options
	progressEvery time.Duration
	drainTime     time.Duration
	questions     questions
	// mayApprove says that the client may be asked for approvals, and reachable ends when its answers can no longer arrive.
	mayApprove bool
	reachable  context.Context
	// onStdio lets a reply overtake its audit record's end. A network server keeps both in order.
	onStdio bool
	// untold is a notice whose result never reached the model.
	untold atomic.Pointer[string]

	mu         sync.Mutex
	session    *session.Session
	started    time.Time
	unwatch    func()
	advertised map[string]*mcp.Tool
}

// newServer returns a server that has no tools until it follows a session.
func newServer(workspace string, o Options) *server {
	s := &server{options: o, progressEvery: time.Second, drainTime: time.Second, mayApprove: true, reachable: context.Background(), unwatch: func() {}}
	s.sdk = mcp.NewServer(&mcp.Implementation{Name: "mitten", Title: "Mitten", Version: o.Version}, &mcp.ServerOptions{
		Instructions: strings.TrimSpace(fmt.Sprintf("These tools run in a sandbox. The workspace is %s, and relative paths start there. "+
			"A refusal names the setting that would allow the action: tell the user, who alone can change it. %s", workspace, o.Setup)),
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
		// Replies name this user's workspace and tools.
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = "private" },
	})
	s.sdk.AddReceivingMiddleware(s.routeOtherNames, s.markTools)
	return s
}

func (s *server) serve(ctx context.Context, running *session.Session, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // a client that sees the server go can start a new session
		select {
		case <-running.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	s.onStdio = true
	s.follow(running)
	defer s.unfollow()
	stream := newStream(in, out, s.drainTime)
	client, err := s.sdk.Connect(ctx, stream, nil)
	if err != nil {
		return err
	}
	// Ending the stream cancels the calls in progress; closing the SDK's
	// session would wait for them.
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	if err := client.Wait(); err != nil && !stream.hungUp.Load() && ctx.Err() == nil {
		return fmt.Errorf("MCP connection: %w", err)
	}
	return nil
}

// follow offers a session's tools, in place of those of the one before.
func (s *server) follow(running *session.Session) {
	s.mu.Lock()
	same := s.session == running
	if !same {
		s.unwatch()
		s.session, s.started, s.unwatch = running, time.Now(), running.WatchTools(s.advertise)
	}
	s.mu.Unlock()
	if !same {
		s.advertise()
	}
}

func (s *server) unfollow() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unwatch()
}

// current returns the session that is followed, and since when.
func (s *server) current() (*session.Session, time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.session, s.started
}

// advertise brings the SDK's list in line with the session's. The SDK tells
// the client of any difference.
func (s *server) advertise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.session.Done():
		return // a client that heard of a change would list again, and so wake a successor
	default:
	}
	next := map[string]*mcp.Tool{}
	for _, entry := range s.session.Tools() {
		if entry.Unavailable != "" {
			continue
		}
		t := &mcp.Tool{
			Name:        entry.Advertised,
			Description: entry.Description,
			InputSchema: entry.Parameters,
			Annotations: annotations(entry.ReadOnly),
		}
		if reflect.DeepEqual(t, s.advertised[t.Name]) || s.add(t) {
			next[t.Name] = t
		}
	}
	for name := range s.advertised {
		if next[name] == nil {
			s.sdk.RemoveTools(name)
		}
	}
	s.advertised = next
}

// add reports whether the SDK took the tool. It panics on some sound schemas,
// such as one with a malformed x-mcp-header.
func (s *server) add(t *mcp.Tool) (added bool) {
	defer func() {
		if p := recover(); p != nil {
			slog.Warn("a tool cannot be advertised over MCP", "tool", t.Name, "reason", p)
		}
	}()
	s.sdk.AddTool(t, s.call)
	return true
}

// routeOtherNames hands the session the calls that the SDK would refuse: the
// canonical spelling works, and an unknown name gets an answer that the model sees.
func (s *server) routeOtherNames(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		stack.Reserve()
		if strings.HasPrefix(method, "prompts/") || strings.HasPrefix(method, "resources/") {
			// The SDK would answer for capabilities that the server does not declare.
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "Mitten offers only tools"}
		}
		if method == "tools/list" {
			// Many clients list once and ignore later changes, so slow tools get a moment.
			running, started := s.current()
			waiting, cancel := context.WithDeadline(ctx, started.Add(loadingTime))
			_ = running.Ready(waiting) // the rest is announced when it comes
			cancel()
		}
		if call, ok := request.(*mcp.CallToolRequest); ok && call.Params != nil {
			s.mu.Lock()
			known := s.advertised[call.Params.Name] != nil
			s.mu.Unlock()
			if !known {
				return s.call(ctx, call)
			}
		}
		return next(ctx, method, request)
	}
}

func (s *server) call(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	parent, _ := request.Params.Meta["traceparent"].(string)
	client := s.options.profile(request.ClientInfo())
	o := session.CallOptions{Traceparent: trace.Parent(parent), Room: client.room(), RecordBehind: s.onStdio}
	if token := request.Params.GetProgressToken(); token != nil {
		var stop func()
		ctx, o.Listen, stop = s.reportProgress(ctx, request.Session, token)
		defer stop()
	}
	if request.Extra != nil {
		o.Traceparent = cmp.Or(trace.Parent(request.Extra.Header.Get("Traceparent")), o.Traceparent)
	}
	result, question := s.callAsking(ctx, request, o)
	if untold := s.untold.Swap(nil); untold != nil {
		result.Notice = *untold
	}
	if result.Notice != "" && (question != nil || ctx.Err() != nil) {
		s.untold.Store(&result.Notice)
	}
	if question != nil {
		return question, nil
	}
	return client.reply(result), nil
}

// annotations leaves out what the protocol assumes: that a tool may destroy, and is not idempotent.
func annotations(readOnly bool) *mcp.ToolAnnotations {
	if !readOnly {
		return nil
	}
	return &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true}
}
