//go:build linux

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mitten/mitten/tool"
)

// shut writes a config that pins the servers' names and allows none of them.
func (h *networkHost) shut(more string) []string {
	file := h.home + "/shut.yaml"
	h.write(file, "shell: {unlisted: allow}\npolicy: {hosts: {svc.test: 127.0.0.1, other.test: 127.0.0.1}}\n"+more+"\n")
	return []string{"--config", file}
}

func isolated(kind string) string {
	if kind == "gvisor" {
		return "isolation: gvisor\ngvisor: {path: '" + os.Getenv("MITTEN_TEST_RUNSC") + "'}\n"
	}
	return "isolation: " + kind + "\n"
}

// mitten runs a command on the host's state, which must succeed.
func (h *networkHost) mitten(words ...string) string {
	h.Helper()
	out, err := h.command(binary, append(words, "--state", h.state)...).CombinedOutput()
	if err != nil {
		h.Fatalf("mitten %q: %v\n%s", words, err, out)
	}
	return string(out)
}

func (s *networkServer) host() string {
	u, _ := url.Parse(s.url)
	return u.Host
}

func (a *mcpAgent) request(want tool.Code, hosts ...string) mcpReply {
	a.Helper()
	reply := a.call("network_request", map[string]any{"hosts": hosts, "reason": "packages"})
	if reply.Error.Code != want {
		a.Fatalf("requesting %q gave %s, want the code %q", hosts, reply.whole, want)
	}
	return reply
}

// open has an agent ask for a server, and a person say yes.
func (h *networkHost) open(a *mcpAgent, host string, flags ...string) {
	h.Helper()
	h.mitten(append([]string{"approvals", "approve", a.request(tool.ApprovalRequired, host).Error.ApprovalID}, flags...)...)
	a.request("", host)
}

func (a *mcpAgent) wantReach(s *networkServer, want bool) mcpReply {
	a.Helper()
	reply := a.shell("curl -sS " + s.url)
	if reached := len(s.received()) > 0; reached != want || (reply.Stdout == "hello") != want {
		a.Fatalf("%s was reached: %v, want %v: %s", s.url, reached, want, reply.whole)
	}
	return reply
}

func (a *mcpAgent) offers(name string) bool {
	list, err := a.client.ListTools(a.Context(), nil)
	a.check(err)
	return slices.ContainsFunc(list.Tools, func(t *mcp.Tool) bool { return t.Name == name })
}

func TestAYesOpensAHostInTheRunningSandbox(t *testing.T) {
	for _, kind := range []string{"namespaces", "landlock", "gvisor"} {
		t.Run(kind, func(t *testing.T) {
			h := newNetworkHost(t, "curl")
			wanted, other := h.serve("svc.test", http.HandlerFunc(greet)), h.serve("other.test", http.HandlerFunc(greet))
			config := isolated(kind) + "rules: [{tool: 'network:*', action: allow}]" // which does not spare the question
			a := h.connect(h.shut(config)...)
			a.succeeds(`echo kept >"${TMPDIR:-/tmp}/mark"`)
			if reply := a.wantReach(wanted, false); !strings.Contains(reply.whole, "network:request") || a.offers("http_fetch") {
				t.Errorf("the hint does not name the tool, or http:fetch is offered: %s", reply.whole)
			}
			a.request(tool.ApprovalRequired, wanted.host())
			a.wantReach(wanted, false)

			h.open(a, wanted.host())
			a.wantReach(wanted, true)
			a.wantReach(other, false)
			a.succeeds(`grep kept "${TMPDIR:-/tmp}/mark"`)
			h.eventually("http:fetch is offered", func() bool { return a.offers("http_fetch") })
			if reply := a.call("http_fetch", map[string]any{"url": wanted.url}); !strings.Contains(reply.whole, "hello") || len(wanted.received()) != 1 {
				t.Errorf("http:fetch gave %s", reply.whole)
			}
			h.connect(h.shut(config)...).wantReach(wanted, false)
		})
	}
}

func TestARememberedHostLastsUntilItIsRevoked(t *testing.T) {
	h := newNetworkHost(t, "curl")
	server := h.serve("svc.test", http.HandlerFunc(greet))
	first := h.connect(h.shut("")...)
	h.open(first, server.host(), "--remember")
	first.wantReach(server, true)
	second := h.connect(h.shut("")...)
	second.wantReach(server, true)
	for _, words := range [][]string{{"hosts"}, append([]string{"review"}, h.shut("")...)} {
		if out := h.mitten(words...); !strings.Contains(out, server.host()) {
			t.Errorf("mitten %s does not show it:\n%s", words[0], out)
		}
	}

	h.write(h.outside+"/file", "")
	h.connect(append(h.shut(""), "--workspace", h.outside)...).wantReach(server, false)
	h.connect(h.shut("rules: [{tool: 'network:request', args: {hosts: svc.test}, action: deny}]")...).wantReach(server, false)

	runReaches := func(flags ...string) bool {
		out, _ := h.command(binary, slices.Concat([]string{"run", "--state", h.state}, flags, []string{"--", "curl", "-sS", server.url})...).Output()
		return len(server.received()) > 0 && string(out) == "hello"
	}
	if !runReaches(h.shut("")...) || runReaches(append(h.shut(""), "--net", "none")...) || runReaches(h.shut("rules: [{tool: 'network:request', action: deny}]")...) {
		t.Error("mitten run does not reach it, or does where that is forbidden")
	}

	h.mitten("hosts", "revoke", "svc.test")
	first.wantReach(server, false)
	second.wantReach(server, false)
	if runReaches(h.shut("")...) {
		t.Error("mitten run still reaches it")
	}
	if out, err := h.command(binary, "hosts", "revoke", "svc.test", "--state", h.state).CombinedOutput(); err == nil || !strings.Contains(string(out), "not remembered") {
		t.Errorf("a second revocation gave %s (%v)", out, err)
	}
}

func TestAnMCPClientsFormCanRememberAHost(t *testing.T) {
	h := newNetworkHost(t, "curl")
	server := h.serve("svc.test", http.HandlerFunc(greet))
	for _, decision := range []string{"no", "once", "remember"} {
		a := h.connectAs("", &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"decision": decision}}, nil
		}}, h.shut("")...)
		a.request(map[string]tool.Code{"no": tool.Denied}[decision], server.host())
		a.wantReach(server, decision != "no")
		h.connect(h.shut("")...).wantReach(server, decision == "remember")
	}
}

// Nothing here connects: each request is judged before anybody is asked.
func TestSomeHostsCannotBeRequested(t *testing.T) {
	h := newNetworkHost(t, "curl")
	server := h.serve("svc.test", http.HandlerFunc(greet))
	a := h.connect(h.shut("rules: [{tool: 'network:request', args: {hosts: svc.test}, action: deny}]")...)
	a.request(tool.ApprovalRequired, "other.test")
	for _, host := range []string{"localhost:80", "a.localhost", "127.0.0.1", "127.0.0.0/8", "[::1]:80", "*.test", "other.test:*", "other.test/udp", "svc.test", "SVC.test.", server.host()} {
		a.request(tool.Denied, "other.test", host)
	}
	for _, host := range []string{"full", "https://other.test", "", "127.1", "other.test:0"} {
		a.request(tool.InvalidArguments, host)
	}
	if reply := a.wantReach(server, false); strings.Contains(reply.whole, "network:request") || !strings.Contains(reply.whole, "--net") {
		t.Errorf("the hint for a denied host is %s", reply.whole)
	}
}

func TestAServersPolicyBoundsARequest(t *testing.T) {
	h := newNetworkHost(t)
	config := h.home + "/serve.yaml"
	h.write(config, "policy: {network: [svc.test]}\n")
	d := h.startDaemon(true, "--listen", "unix:"+h.home+"/socket", "--config", config)
	admin := tokenText.FindString(d.greeting)
	d.viaSocket()
	var narrow struct{ Session struct{ ID string } }
	reply := d.post(admin, "CreateSession", `{"policy": {"network": "none"}}`)
	if err := json.Unmarshal([]byte(reply), &narrow); err != nil || narrow.Session.ID == "" {
		t.Fatalf("no session in %s (%v)", reply, err)
	}
	const call = `{"session": %q, "tool": "network:request", "arguments": {"hosts": [%q], "reason": "packages"}}`
	d.want(admin, "CallTool", fmt.Sprintf(call, narrow.Session.ID, "svc.test"), "needs approval")
	d.want(admin, "CallTool", fmt.Sprintf(call, narrow.Session.ID, "other.test"), "policy does not allow other.test")
	d.want(admin, "CallTool", fmt.Sprintf(call, narrow.Session.ID, "svc.test:22"), "policy does not allow svc.test:22")
	d.want(admin, "CallTool", fmt.Sprintf(call, "", "other.test"), "has all the network")
}
