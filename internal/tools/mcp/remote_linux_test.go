package mcp_test

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

func remoteServer(options *sdk.StreamableHTTPOptions) http.Handler {
	server := sdk.NewServer(&sdk.Implementation{Name: "test", Version: "1"}, nil)
	server.AddTool(&sdk.Tool{Name: "fill", InputSchema: json.RawMessage(`{"type": "object"}`)}, func(ctx context.Context, call *sdk.CallToolRequest) (*sdk.CallToolResult, error) {
		var args struct{ Size int }
		err := json.Unmarshal(call.Params.Arguments, &args)
		_ = call.Session.NotifyProgress(ctx, &sdk.ProgressNotificationParams{ProgressToken: call.Params.GetProgressToken(), Progress: 1})
		return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: strings.Repeat("x", args.Size)}}}, err
	})
	options.DisableLocalhostProtection = true // it is reached by a pinned name
	return sdk.NewStreamableHTTPHandler(func(*http.Request) *sdk.Server { return server }, options)
}

func TestRemoteServer(t *testing.T) {
	for name, options := range map[string]*sdk.StreamableHTTPOptions{"events": {}, "json": {JSONResponse: true}, "stateless": {Stateless: true}} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(remoteServer(options))
			t.Cleanup(server.Close)
			h := newHost(t)
			h.open(`mcp_servers: {r: {url: "` + server.URL + `"}}`)
			news := make(chan tool.Progress, 1)
			r := h.Call(tool.WithProgress(t.Context(), func(p tool.Progress) { news <- p }), "r:fill", []byte(`{"Size": 2}`), session.CallOptions{})
			if r.Text() != "xx" || len(news) != 1 && !options.JSONResponse {
				t.Fatalf("got %q and %d reports\n%s", r.Text(), len(news), h.logged())
			}
			h.fails("r:fill", `{"Size": 7000000}`, tool.LimitExceeded)
			h.ok("r:fill", `{"Size": 1}`, "x")
			var call trace.Call
			_, err := h.entry("r:fill").Run(h.traced(&call), []byte(`{}`))
			if reached, _, _ := call.Summary(); err != nil || len(reached) != 1 || reached[0] != server.Listener.Addr().String() {
				t.Errorf("the audit record would list %q (%v)", reached, err)
			}
		})
	}
}

func TestRemoteServerGetsItsSecretThroughTheGateway(t *testing.T) {
	handler := remoteServer(&sdk.StreamableHTTPOptions{})
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer the-real-value-0123" {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	h := newHost(t)
	h.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("SSL_CERT_FILE", h.root+"/ca.pem")
	t.Setenv("REAL", "the-real-value-0123")
	// The test certificate is for example.com, which the pin keeps on the loopback.
	at := fmt.Sprintf(`url: "https://example.com:%d/mcp?key=in-the-url", policy: {hosts: {example.com: 127.0.0.1}}`, server.Listener.Addr().(*net.TCPAddr).Port)
	h.open(`secrets: {TOKEN: {from_env: REAL, hosts: [example.com]}}
mcp_servers: {known: {` + at + `, headers: {Authorization: Bearer $secret(TOKEN)}}, stranger: {` + at + `}}`)
	h.ok("known:fill", `{"Size": 1}`, "x")
	reason := h.entry("stranger:*").Unavailable
	if h.contains(reason, "mcp_servers.stranger.headers"); strings.Contains(reason, "in-the-url") {
		t.Errorf("the reason repeats the URL: %s", reason)
	}
}
