package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"connectrpc.com/connect"
)

// e2bTimeout is a sandbox's time to live, in seconds. It outlasts any run.
const e2bTimeout = 24 * 60 * 60

// An e2bSandbox is a session as E2B's API names it.
type e2bSandbox struct{ SandboxID, EnvdAccessToken string }

func (s e2bSandbox) address(header http.Header) {
	header.Set("E2b-Sandbox-Id", s.SandboxID)
	header.Set("E2b-Sandbox-Port", "49983")
	header.Set("X-Access-Token", s.EnvdAccessToken)
}

// e2b sends a request to a sandbox, or with the zero one to the control API. It words a failure as gRPC's client would.
func (c *client) e2b(ctx context.Context, to e2bSandbox, method, path, body string) (string, error) {
	r, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	if to == (e2bSandbox{}) {
		r.Header.Set("X-Api-Key", c.token)
	} else {
		to.address(r.Header)
	}
	reply, err := c.transport.RoundTrip(r)
	if err != nil {
		return "", connect.NewError(connect.CodeUnavailable, err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return "", connect.NewError(connect.CodeUnavailable, err)
	} else if reply.StatusCode >= http.StatusMultipleChoices {
		codes := map[int]connect.Code{404: connect.CodeNotFound, 409: connect.CodeAlreadyExists, 503: connect.CodeUnavailable}
		return "", connect.NewWireError(max(codes[reply.StatusCode], connect.CodeUnknown), fmt.Errorf("%s %s: %s", method, path, text))
	}
	return string(text), nil
}

func (c *client) control(ctx context.Context, path string, body object, reply any) error {
	text, _ := json.Marshal(body) // it holds only strings and numbers
	answer, err := c.e2b(ctx, e2bSandbox{}, http.MethodPost, path, string(text))
	if err != nil || reply == nil {
		return err
	}
	return json.Unmarshal([]byte(answer), reply)
}

type plainJSON struct{}

func (plainJSON) Name() string                          { return "json" }
func (plainJSON) Marshal(message any) ([]byte, error)   { return json.Marshal(message) }
func (plainJSON) Unmarshal(data []byte, into any) error { return json.Unmarshal(data, into) }

type processMessage struct {
	Event struct {
		Data struct{ Stdout, Stderr []byte }
		End  *struct{ ExitCode int }
	}
}

// command runs a script as E2B's SDKs do.
func (c *client) command(ctx context.Context, s e2bSandbox, script string) (out output, err error) {
	r := connect.NewRequest(&object{"process": object{"cmd": "/bin/bash", "args": []string{"-l", "-c", script}}, "stdin": false})
	s.address(r.Header())
	start := connect.NewClient[object, processMessage](&http.Client{Transport: c.transport}, c.url+"/process.Process/Start", connect.WithCodec(plainJSON{}))
	stream, err := start.CallServerStream(ctx, r)
	if err != nil {
		return out, err
	}
	defer stream.Close()
	ended := false
	for stream.Receive() {
		e := stream.Msg().Event
		out.Stdout, out.Stderr = out.Stdout+string(e.Data.Stdout), out.Stderr+string(e.Data.Stderr)
		if e.End != nil {
			ended, out.ExitCode = true, e.End.ExitCode
		}
	}
	if stream.Err() == nil && !ended {
		return out, errors.New("the command's stream had no end")
	}
	return out, stream.Err()
}
