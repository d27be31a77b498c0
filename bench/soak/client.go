package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/server/api"
)

// client speaks gRPC for one user, over a connection of its own.
type client struct {
	api.MittenServiceClient
	url, token string
	transport  *http.Transport
	conn       atomic.Pointer[net.TCPConn]
	cuts       disturbance
}

func newClient(s *server, token string) *client {
	c := &client{url: "http://" + s.address, token: token, transport: &http.Transport{Protocols: new(http.Protocols)}}
	c.transport.Protocols.SetUnencryptedHTTP2(true)
	c.transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		// A restart changes the port, and the old one may be another program's by then.
		s.up.RLock()
		defer s.up.RUnlock()
		if s.address == "" {
			return nil, errors.New("the server is down")
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, s.address)
		if err == nil {
			c.conn.Store(conn.(*net.TCPConn))
		}
		return conn, err
	}
	c.MittenServiceClient = api.NewMittenServiceClient(c, c.url, connect.WithGRPC())
	return c
}

func (c *client) Do(r *http.Request) (*http.Response, error) {
	r.Header.Set("Authorization", "Bearer "+c.token)
	return c.transport.RoundTrip(r)
}

// cut resets the connection with no goodbye, which is all that a server sees of a killed client.
func (c *client) cut() {
	if conn := c.conn.Load(); conn != nil {
		_ = conn.SetLinger(0) // it may be closed already
		_ = conn.Close()
	}
}

// toolError is a result that is not ok.
type toolError struct{ tool, code, message string }

func (e *toolError) Error() string { return e.tool + ": " + e.code + ": " + e.message }

// output holds the fields of every tool that the checks look at.
type output struct {
	record string

	Stdout, Stderr, Content, Value, ID string
	ExitCode                           int `json:"exit_code"`
	Truncated, Running                 bool
	Paths                              []string
	Entries                            []struct{ Name string }
	Matches                            []struct{ Path, Text string }
}

func request(session, tool string, args object) *api.CallToolRequest {
	text, _ := json.Marshal(args) // it holds only strings and numbers
	return &api.CallToolRequest{Session: session, Tool: tool, ArgumentsJson: string(text)}
}

func outputOf(r *api.Result) (output, error) {
	out := output{record: r.GetId()}
	if !r.GetOk() {
		return out, &toolError{r.GetTool(), r.GetError().GetCode(), r.GetError().GetMessage()}
	}
	err := json.Unmarshal([]byte(r.OutputJson), &out)
	return out, err
}

func (c *client) call(ctx context.Context, r *api.CallToolRequest) (output, error) {
	reply, err := c.CallTool(ctx, r)
	if err != nil {
		return output{}, err
	}
	return outputOf(reply.Result)
}

// stream passes all but the result to news.
func (c *client) stream(ctx context.Context, r *api.CallToolRequest, news func(*api.StreamCallResponse)) (output, error) {
	stream, err := c.StreamCall(ctx, &api.StreamCallRequest{Call: r})
	if err != nil {
		return output{}, err
	}
	defer stream.Close()
	var result *api.Result
	for stream.Receive() {
		if result = stream.Msg().GetResult(); result == nil {
			news(stream.Msg())
		}
	}
	if err := stream.Err(); err != nil {
		return output{}, err
	}
	return outputOf(result)
}

// expect passes err on, or else compares two values as they print.
func expect(err error, got, want any) error {
	if got, want := fmt.Sprint(got), fmt.Sprint(want); err == nil && got != want {
		return fmt.Errorf("got %.300q, want %.300q", got, want)
	}
	return err
}
