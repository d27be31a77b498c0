package server

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/server/api"
)

// The newest version with MCP sessions, and the first without.
const stateful, stateless = "2025-11-25", "2026-07-28"

func inBothStyles(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{stateful, stateless} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

// An mcpClient is the official Go client.
type mcpClient struct {
	t *testing.T
	*mcp.ClientSession
}

func (r *rig) connectMCP(c *client, query, version string, options *mcp.ClientOptions) mcpClient {
	r.t.Helper()
	transport := &mcp.StreamableClientTransport{Endpoint: r.url + "/mcp" + query, HTTPClient: c.web, MaxRetries: -1}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, options).Connect(r.t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version})
	succeed(r.t, err)
	r.t.Cleanup(func() { session.Close() })
	return mcpClient{r.t, session}
}

// call returns the whole result as JSON.
func (c mcpClient) call(name string, args object) string {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &mcp.CallToolParams{Name: name, Arguments: args})
	succeed(c.t, err)
	return string(must(json.Marshal(result)))
}

func (c mcpClient) sh(line string) string {
	c.t.Helper()
	return c.call("system_shell", object{"command": line})
}

// A wire sends MCP messages as they are written.
type wire struct {
	t            *testing.T
	web          *http.Client
	url, version string
	header       http.Header
}

// wire shakes hands if the version has that. It always claims to show forms.
func (r *rig) wire(c *client, query, version string) wire {
	r.t.Helper()
	w := wire{r.t, c.web, r.url + "/mcp" + query, version, http.Header{}}
	if version != stateful {
		return w
	}
	reply := w.send(r.t.Context(), "POST", w.message("initialize", hello()))
	reply.want(200, "protocolVersion")
	w = w.with("Mcp-Session-Id", reply.Header.Get("Mcp-Session-Id"))
	w.post(object{"jsonrpc": "2.0", "method": "notifications/initialized"}).want(202, "")
	return w
}

func hello() object {
	return object{"protocolVersion": stateful, "clientInfo": object{"name": "test", "version": "1"}, "capabilities": object{"elicitation": object{}}}
}

func (w wire) with(name, value string) wire {
	w.header = w.header.Clone()
	w.header.Set(name, value)
	return w
}

// as sends the same MCP session id under another token.
func (w wire) as(c *client) wire {
	w.web = c.web
	return w
}

func (w wire) message(method string, params object) object {
	if w.version == stateless {
		params["_meta"] = object{
			mcp.MetaKeyProtocolVersion: stateless, mcp.MetaKeyClientInfo: hello()["clientInfo"], mcp.MetaKeyClientCapabilities: hello()["capabilities"],
		}
	}
	return object{"jsonrpc": "2.0", "id": rand.Text(), "method": method, "params": params}
}

// send takes a message, or a body's text.
func (w wire) send(ctx context.Context, method string, body any) answer {
	text, isText := body.(string)
	if !isText {
		text = string(must(json.Marshal(body)))
	}
	request := must(http.NewRequestWithContext(ctx, method, w.url, strings.NewReader(text)))
	request.Header, request.Host = w.header.Clone(), w.header.Get("Host")
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json, text/event-stream")
	request.Header.Set("Mcp-Protocol-Version", w.version)
	if message, ok := body.(object); ok && w.version == stateless && message["method"] != nil {
		request.Header.Set("Mcp-Method", message["method"].(string))
		if name, ok := message["params"].(object)["name"].(string); ok {
			request.Header.Set("Mcp-Name", name)
		}
	}
	response, err := w.web.Do(request) //nolint:bodyclose // The test's context ends it.
	if err != nil {
		response = &http.Response{Body: io.NopCloser(strings.NewReader(err.Error()))}
	}
	return answer{w.t, response, bufio.NewReader(response.Body)}
}

func (w wire) post(body any) answer { return w.send(w.t.Context(), "POST", body) }

func (w wire) list() answer { return w.post(w.message("tools/list", object{})) }

func (w wire) calling(name string, args object) object {
	return w.message("tools/call", object{"name": name, "arguments": args})
}

func (w wire) sh(line string) answer {
	return w.post(w.calling("system_shell", object{"command": line}))
}

// background starts a call, whose answer comes later.
func (w wire) background(ctx context.Context, message object) <-chan string {
	done := make(chan string, 1)
	go func() { done <- w.send(ctx, "POST", message).rest() }()
	return done
}

// listen opens the stream of notifications.
func (w wire) listen() answer {
	w.t.Helper()
	if w.version == stateless {
		stream := w.post(w.message("subscriptions/listen", object{"notifications": object{"toolsListChanged": true}}))
		stream.until("acknowledged")
		return stream
	}
	stream := w.send(w.t.Context(), "GET", "")
	stream.until(": ok")
	return stream
}

type answer struct {
	t *testing.T
	*http.Response
	lines *bufio.Reader
}

// rest waits for the end of the body.
func (a answer) rest() string {
	text, _ := io.ReadAll(a.lines)
	return string(text)
}

func (a answer) want(code int, words string) string {
	a.t.Helper()
	text := a.rest()
	if a.StatusCode != code || !strings.Contains(text, words) {
		a.t.Fatalf("got %d %.1000s, want %d with %q", a.StatusCode, text, code, words)
	}
	return text
}

// until returns the next line that has the words.
func (a answer) until(words string) string {
	a.t.Helper()
	for seen := ""; ; {
		line, err := a.lines.ReadString('\n')
		if strings.Contains(line, words) {
			return line
		}
		if seen += line; err != nil {
			a.t.Fatalf("the stream ended without %q: %s", words, seen)
		}
	}
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("no %s in %.1000s", word, text)
		}
	}
}

func defaultWorkspace(c *client) string {
	return must(c.GetSession(c.t.Context(), &api.GetSessionRequest{})).Session.Workspace
}
