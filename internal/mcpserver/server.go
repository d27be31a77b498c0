// Package mcpserver offers a session's tools over the Model Context Protocol.
// It only translates: every decision is the session's.
package mcpserver

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

// ServeStdio serves one client on standard input and output, until it closes
// its end, or ctx or the session ends. None is an error. The caller closes the session.
func ServeStdio(ctx context.Context, session *mitten.Session, version string) error {
	return newServer(session, version).serve(ctx, os.Stdin, os.Stdout)
}

// loadingTime stays within the ten seconds that some clients allow a server to start.
const loadingTime = 6 * time.Second

type server struct {
	session       *mitten.Session
	sdk           *mcp.Server
	progressEvery time.Duration
	started       time.Time
	questions     questions

	mu         sync.Mutex
	advertised map[string]*mcp.Tool
}

func newServer(session *mitten.Session, version string) *server {
	s := &server{session: session, progressEvery: time.Second, started: time.Now()}
	s.sdk = mcp.NewServer(&mcp.Implementation{Name: "mitten", Title: "Mitten", Version: version}, &mcp.ServerOptions{
		Instructions: fmt.Sprintf("These tools run in a sandbox. The workspace is %s, and relative paths start there. "+
			"A refusal names the setting that would allow the action: tell the user, who alone can change it.", session.Workspace()),
		Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}},
		// Replies name this user's workspace and tools.
		SetCacheable: func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = "private" },
	})
	s.sdk.AddReceivingMiddleware(s.routeOtherNames)
	return s
}

func (s *server) serve(ctx context.Context, in io.Reader, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // a client that sees the server go can start a new session
		select {
		case <-s.session.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	defer s.session.WatchTools(s.advertise)()
	s.advertise()
	stream := newStream(in, out)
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

// advertise brings the SDK's list in line with the session's. The SDK tells
// the client of any difference.
func (s *server) advertise() {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := map[string]*mcp.Tool{}
	for _, entry := range s.session.Tools() {
		if entry.Unavailable != "" {
			continue
		}
		t := &mcp.Tool{
			Name:        entry.Advertised,
			Description: entry.Description,
			InputSchema: entry.Parameters,
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: entry.ReadOnly, IdempotentHint: entry.ReadOnly, DestructiveHint: new(!entry.ReadOnly)},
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
		if method == "tools/list" {
			// Many clients list once and ignore later changes, so slow tools get a moment.
			waiting, cancel := context.WithDeadline(ctx, s.started.Add(loadingTime))
			_ = s.session.Ready(waiting) // the rest is announced when it comes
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
	if token := request.Params.GetProgressToken(); token != nil {
		var stop func()
		ctx, stop = s.reportProgress(ctx, request.Session, token)
		defer stop()
	}
	result, question := s.callAsking(ctx, request)
	if question != nil {
		return question, nil
	}
	return &mcp.CallToolResult{
		Content:           content(result),
		StructuredContent: structured(result),
		IsError:           !result.OK,
	}, nil
}

// content returns a tool's own blocks where it has some, and otherwise the result as text.
func content(result tool.Result) []mcp.Content {
	var own mcp.CallToolResult
	if result.Content != nil && json.Unmarshal(slices.Concat([]byte(`{"content":`), result.Content, []byte("}")), &own) == nil && len(own.Content) > 0 {
		said := func(c mcp.Content) bool {
			text, ok := c.(*mcp.TextContent)
			return ok && text.Text != "" && strings.Contains(result.Error.Message, strings.TrimSpace(text.Text))
		}
		if result.OK || result.Error.Hint == "" && slices.ContainsFunc(own.Content, said) {
			return own.Content
		}
		result.Output, result.Rendered = nil, ""
	}
	// Some vendors refuse an empty text block.
	return append(own.Content, &mcp.TextContent{Text: cmp.Or(result.Text(), "done")})
}

// structured returns the output, plus the error if there is one. Most protocol
// versions demand an object, so any other output goes under "result".
func structured(result tool.Result) any {
	isObject := len(result.Output) > 0 && result.Output[0] == '{'
	if isObject && result.OK {
		return result.Output
	}
	fields := map[string]json.RawMessage{}
	if isObject {
		// The session encoded the output, so it decodes.
		_ = json.Unmarshal(result.Output, &fields)
	} else if len(result.Output) > 0 {
		fields["result"] = result.Output
	}
	if !result.OK {
		fields["error"], _ = json.Marshal(result.Error)
	}
	return fields
}
