package clustertest

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// A Client speaks gRPC to one server, with one token.
type Client struct {
	api.MittenServiceClient
	token     string
	transport *http.Transport
}

// Client connects to the replica when first used, and again after a restart.
func (r *Replica) Client(token string) *Client { return NewClient(r.URL, token) }

// NewClient is for a server at any URL.
func NewClient(url, token string) *Client {
	c := &Client{token: token, transport: &http.Transport{Protocols: new(http.Protocols)}}
	c.transport.Protocols.SetUnencryptedHTTP2(true)
	c.MittenServiceClient = api.NewMittenServiceClient(c, url, connect.WithGRPC())
	return c
}

// Do sends any request with the token, over HTTP/2.
func (c *Client) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+c.token)
	return c.transport.RoundTrip(r)
}

// Request is a call of a tool.
func Request(session, tool string, arguments map[string]any) *api.CallToolRequest {
	text, err := json.Marshal(arguments)
	if err != nil {
		panic(err)
	}
	return &api.CallToolRequest{Session: session, Tool: tool, ArgumentsJson: string(text)}
}

// Output is what a shell command or a read gave.
type Output struct {
	Stdout, Stderr, Content string
	ExitCode                int `json:"exit_code"`
	// Result is set whenever the call got one.
	Result *api.Result `json:"-"`
}

// Call makes a call. A result that is not ok is an error, as is an exit code other than 0.
func (c *Client) Call(ctx context.Context, r *api.CallToolRequest) (out Output, err error) {
	reply, err := c.CallTool(ctx, r)
	if err != nil {
		return out, err
	}
	if out.Result = reply.Result; !out.Result.GetOk() {
		return out, fmt.Errorf("%s: %s", out.Result.GetError().GetCode(), out.Result.GetError().GetMessage())
	}
	if err := json.Unmarshal([]byte(out.Result.OutputJson), &out); err != nil {
		return out, err
	}
	if out.ExitCode != 0 {
		return out, fmt.Errorf("exit code %d: %s", out.ExitCode, out.Stderr)
	}
	return out, nil
}

// Shell runs a command that must succeed.
func (c *Client) Shell(t testing.TB, session, command string) Output {
	t.Helper()
	out, err := c.Call(t.Context(), Request(session, "system:shell", map[string]any{"command": command}))
	if err != nil {
		t.Fatalf("%s: %v", command, err)
	}
	return out
}
