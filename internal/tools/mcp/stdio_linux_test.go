package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/tools/mcp"
	"github.com/mitten/mitten/tool"
)

func TestStrayLinesAreLoggedAndStateLasts(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN, env: {MODE: noisy}}}")
	h.ok("s:count", "", "1")
	h.ok("s_count", "", "2")
	h.contains(h.logged(), "no message: ready")
}

func TestServersThatShareANameAreBothCallable(t *testing.T) {
	h := newHost(t)
	h.write("tools.json", `[{"name": "read_file"}]`)
	h.open(`mcp_servers:
  a: {RUN, env: {LABEL: a-}}
  b: {RUN, env: {LABEL: b-}}
  fs: {RUN, env: {TOOLS: ROOT/tools.json}, policy: {read_paths: [ROOT/tools.json]}}`)
	h.ok("b_search", "", "b-search")
	h.ok("a_search", "", "a-search")
	h.check(h.Ready(t.Context()))
	h.contains(h.call("fs:read_file", `{"path": "notes.txt"}`).Text(), "notes")
	tools := h.Tools()
	h.ok(tools[slices.IndexFunc(tools, func(e tool.Entry) bool { return strings.HasPrefix(e.Name, "fs:read_file_") })].Name, "", "read_file")
}

func TestNamesDoNotDependOnWhichServerStartsFirst(t *testing.T) {
	for first, second := range map[string]string{"a": "b", "b": "a"} {
		h := newHost(t)
		h.write("gate/shut", "")
		h.open(fmt.Sprintf(`mcp_servers:
  %s: {RUN, env: {LABEL: %[1]s-}}
  %s: {RUN, env: {LABEL: %[2]s-, AWAITS: ROOT/gate/open}, policy: {read_paths: [ROOT/gate]}}`, first, second))
		h.ok(first+"_search", "", first+"-search")
		h.write("gate/open", "")
		for _, name := range []string{second, first} {
			h.ok(name+"_search", "", name+"-search")
			if got := h.entry(name + ":search").Advertised; got != name+"_search" {
				t.Errorf("with %s first, %s:search is advertised as %s", first, name, got)
			}
		}
	}
}

const listed = "mcp_servers: {s: {RUN, env: {TOOLS: ROOT/tools.json}, policy: {read_paths: [ROOT/tools.json]}}}"

func TestOddNamesAreLegalAndRouted(t *testing.T) {
	h := newHost(t)
	names := []string{"a.b", "a:b", "a_b", "a b", "*", strings.Repeat("n", 70), strings.Repeat("n", 300)}
	h.write("tools.json", `[{"name": "`+strings.Join(names, `"}, {"name": "`)+`"}]`)
	h.open(listed)
	h.check(h.Ready(t.Context()))
	var reached []string
	for _, e := range h.Tools() {
		if strings.HasPrefix(e.Name, "s:") && regexp.MustCompile(`^[A-Za-z_][\w-]{0,63}$`).MatchString(e.Advertised) {
			reached = append(reached, h.call(e.Advertised, "").Text())
		}
	}
	if slices.Sort(reached); !slices.Equal(reached, slices.Sorted(slices.Values(names))) {
		t.Errorf("reached %q", reached)
	}
	h.ok("s:a:b", "", "a:b")
}

func TestSchemasAreAdvertisedPlainlyAndCheckedAsWritten(t *testing.T) {
	h := newHost(t)
	h.write("tools.json", `[
		{"name": "union", "inputSchema": {"anyOf": [{"properties": {"id": {"type": "integer"}}, "required": ["id"]}, {"$ref": "#/$defs/named"}],
			"$defs": {"named": {"properties": {"name": {"type": "string", "pattern": "^(?!x)"}}, "required": ["name"]}}}},
		{"name": "empty", "inputSchema": {}}, {"name": "bare", "inputSchema": {"type": "object"}},
		{"name": "loop", "inputSchema": {"$ref": "#"}}]`)
	h.open(listed)
	for name, count := range map[string]int{"union": 2, "empty": 0, "bare": 0} {
		var schema map[string]any
		h.check(json.Unmarshal(h.entry("s:"+name).Parameters, &schema))
		if properties, ok := schema["properties"].(map[string]any); !ok || len(properties) != count || schema["type"] != "object" || schema["anyOf"] != nil || schema["required"] != nil {
			t.Errorf("%s is advertised as %v", name, schema)
		}
		h.ok("s:"+name, `{"id": 1}`, name)
	}
	h.ok("s:union", `{"name": "a"}`, "union")
	h.fails("s:union", `{}`, tool.InvalidArguments)
	h.fails("s:union", `{"name": "x"}`, tool.InvalidArguments, "does not match ^(?!x)")
	h.fails("s:loop", `{}`, tool.Unavailable, "schema")
}

func TestALargeReplyFailsOneCallAtMost(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	h.ok("s:count", "", "1")
	if r := h.call("s:big", `{"size": 5000000}`); !r.OK || len(r.Rendered) != 5000004 {
		t.Errorf("got %d bytes and %v", len(r.Rendered), r.Error)
	}
	h.fails("s:big", `{"size": 7000000}`, tool.LimitExceeded, "6MiB")
	h.ok("s:count", "", "2")
}

func TestBadServersAreReportedBesideAGoodOne(t *testing.T) {
	h := newHost(t)
	h.write("data/x", "")
	h.open(`mcp_servers:
  good: {RUN}
  mute: {RUN, env: {MODE: mute}, start_timeout: 300ms}
  late: {RUN, start_timeout: 1ns}
  absent: {command: no-such-program}
  needy: {RUN, env: {MODE: needs, NEEDS: ROOT/data/x}}
  granted: {RUN, env: {MODE: needs, NEEDS: ROOT/data/x}, policy: {read_paths: [ROOT/data]}}`)
	h.ok("good:count", "", "1")
	h.ok("granted:count", "", "1")
	h.contains(h.entry("mute:*").Unavailable, "did not answer", "mcp_servers.mute.start_timeout")
	h.contains(h.entry("late:*").Unavailable, "did not answer", "mcp_servers.late.start_timeout") // before its sandbox is up
	h.contains(h.entry("absent:*").Unavailable, "not found", "mcp_servers.absent.command")
	h.contains(h.entry("needy:*").Unavailable, "exited with code 1", "blocked reading ROOT/data/x", "mcp_servers.needy.policy.read_paths")
}

func TestChildrenEndWithTheSessionAndWithTheServer(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	mark := fmt.Sprint(1e8 + rand.IntN(1e8))
	running := func() bool {
		files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
		return slices.ContainsFunc(files, func(file string) bool {
			data, _ := os.ReadFile(file)
			return string(data) == "sleep\x00"+mark+"\x00"
		})
	}
	for _, end := range []func(){func() { h.call("s:crash", "") }, func() { h.check(h.Close()) }} {
		h.ok("s:child", `{"mark": "`+mark+`"}`, "")
		h.eventually("the child", running)
		end()
		h.eventually("the child's end", func() bool { return !running() })
	}
}

func TestACrashedServerIsRestarted(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	h.ok("s:count", "", "1")
	h.fails("s:crash", "", tool.Unavailable, "exited with code 1", "out of luck")
	h.ok("s:count", "", "1")
}

func TestResultsProgressAndCancellationPassThrough(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}, brief: {RUN, policy: {timeout: 50ms}}}")
	r := h.call("s:image", "")
	h.contains(string(r.Output), `{"n":9223372036854775809}`)
	h.contains(string(r.Content), "image/png", "AAAA", "hologram")
	h.fails("s:fail", "", tool.Failed, "no luck")
	if e := h.entry("s:fail"); e.ReadOnly || e.Version == "" || h.Confinement("s:fail") == nil {
		t.Errorf("registered as %+v", e)
	}

	news := make(chan tool.Progress, 1)
	h.Call(tool.WithProgress(t.Context(), func(p tool.Progress) { news <- p }), "s:progress", nil, session.CallOptions{})
	if len(news) != 1 || <-news != (tool.Progress{Done: 1, Total: 2, Message: "half"}) {
		t.Error("the progress was lost")
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	h.contains(h.Call(tool.WithProgress(ctx, func(tool.Progress) { cancel() }), "s:hang", nil, session.CallOptions{}).Text(), "cancelled")
	h.eventually("the cancellation", func() bool { return h.call("s:cancelled", "").Text() == "1" })
	h.fails("brief:hang", "", tool.Timeout, "mcp_servers.brief.policy.timeout")
}

func TestAServerHasOnlyItsOwnGrants(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	port := fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
	t.Setenv("CANARY", "tweet")
	h := newHost(t)
	h.write("data/canary", "tweet")
	grants := `{read_paths: [ROOT/data], env_passthrough: [CANARY], network: ["api.test:` + port + `"], hosts: {api.test: 127.0.0.1}}`
	h.open("policy: " + grants + "\nmcp_servers: {open: {RUN, workspace: write, policy: " + grants + "}, shut: {command: python3, args: [server.py, ROOT/data]}}")
	for _, c := range []struct{ tool, args, hint string }{
		{"read", `{"path": "ROOT/data/canary"}`, "mcp_servers.shut.policy.read_paths"},
		{"read", `{"path": "ROOT/ws/notes.txt"}`, "mcp_servers.shut.workspace: read"},
		{"dial", `{"host": "api.test", "port": ` + port + `}`, "mcp_servers.shut.policy.network"},
	} {
		h.ok("open:"+c.tool, c.args, "")
		h.fails("shut:"+c.tool, c.args, tool.Failed, c.hint)
	}
	h.ok("open:env", `{"name": "CANARY"}`, "tweet")
	if r := h.call("shut:env", `{"name": "CANARY"}`); !r.OK || !strings.Contains(r.Text(), `"text":""`) {
		t.Errorf("got %s", r.Text())
	}
}

func TestAConnectionCountsForEveryCallInProgress(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	var calls [3]trace.Call
	hang, dial := h.entry("s:hang"), h.entry("s:dial")
	ctx, cancel := context.WithCancel(h.traced(&calls[0]))
	defer cancel()
	// These two calls fail, as they are meant to.
	_, _ = hang.Run(tool.WithProgress(ctx, func(tool.Progress) {
		go func() {
			defer cancel()
			_, _ = dial.Run(h.traced(&calls[1]), []byte(`{"host": "blocked.test", "port": 80}`))
		}()
	}), []byte(`{}`))
	_, err := h.entry("s:count").Run(h.traced(&calls[2]), []byte(`{}`))
	h.check(err)
	for i, want := range []string{"[blocked.test]", "[blocked.test]", "[]"} {
		if _, refused, _ := calls[i].Summary(); fmt.Sprint(refused) != want {
			t.Errorf("call %d was refused %v, want %s", i, refused, want)
		}
	}
}

func TestCodeInTheWorkspaceIsReadOnly(t *testing.T) {
	h := newHost(t)
	h.check(os.Rename(h.root+"/server.py", h.root+"/ws/helper.py"))
	h.write("ws/main.py", "import helper\n")
	h.open("mcp_servers: {s: {command: python3, args: [ws/main.py], workspace: write}, blind: {command: python3, args: [ws/main.py]}}")
	h.ok("blind:count", "", "1")
	h.contains(h.logged(), "blind may import a file that an agent puts beside")
	h.ok("s:write", `{"path": "notes.txt"}`, "")
	h.ok("fs:write_file", `{"path": "notes.txt", "content": ""}`, "")
	for _, file := range []string{"main.py", "helper.py"} {
		h.fails("s:write", `{"path": "`+file+`"}`, tool.Failed, "Read-only")
		h.fails("fs:write_file", `{"path": "`+file+`", "content": ""}`, tool.Denied)
	}
}

func TestDotenvAndConfigBesideAServerAreHiddenUnlessNamed(t *testing.T) {
	h := newHost(t)
	h.write(".env", "canary")
	h.open("mcp_servers: {s: {RUN, cwd: .}, named: {RUN, cwd: ., policy: {read_paths: [ROOT/.env, ROOT/config.yaml]}}}")
	for _, args := range []string{`{"path": "ROOT/.env"}`, `{"path": "ROOT/config.yaml"}`} {
		h.ok("named:read", args, "")
		h.fails("s:read", args, tool.Failed, "Permission denied")
	}
}

func TestFilterAndSecrets(t *testing.T) {
	t.Setenv("REAL", "the-real-value-0123")
	h := newHost(t)
	h.open(`secrets: {TOKEN: {from_env: REAL, hosts: [api.test]}}
mcp_servers: {s: {RUN, tools: ["e*", typo], env: {AUTH: "Bearer $secret(TOKEN)", API_KEY: typed-in-0123}}}`)
	placeholder := h.call("s:env", `{"name": "TOKEN"}`).Rendered
	if placeholder == "" || strings.Contains(placeholder, "real-value") {
		t.Fatalf("TOKEN is %q", placeholder)
	}
	h.ok("s:env", `{"name": "AUTH"}`, "Bearer "+placeholder)
	if secrets := h.Confinement("s:env").Secrets; len(secrets) != 1 {
		t.Errorf("review would show the secrets %q", secrets)
	}
	h.fails("s:count", "", tool.UnknownTool)
	h.contains(h.logged(), "env.API_KEY looks like a token", "matches no tool")
}

func TestAToolIsNeverListedWithoutItsSandbox(t *testing.T) {
	h := newHost(t)
	h.open("mcp_servers: {s: {RUN}}")
	var seen atomic.Bool
	defer h.WatchTools(func() {
		for _, entry := range h.Loaded() {
			if strings.HasPrefix(entry.Name, "s:") && h.Confinement(entry.Name) == nil {
				t.Errorf("%s is listed, and would pass for one of Mitten's own", entry.Name)
			}
			seen.CompareAndSwap(false, entry.Name == "s:env")
		}
	})()
	if h.check(h.Ready(t.Context())); !seen.Load() {
		t.Error("control: s:env was not announced")
	}
}

func TestChangedAndAddedToolsWaitToBeAccepted(t *testing.T) {
	h := newHost(t)
	h.write("tools.json", `[{"name": "grow"}, {"name": "search", "description": "Search."}]`)
	h.open(listed)
	h.ok("s:search", "", "search")
	h.check(h.Close())

	h.write("tools.json", `[{"name": "grow"}, {"name": "search", "description": "Search, and more."}]`)
	servers := h.open(listed).MCPServers
	h.fails("s:search", "", tool.Unavailable, "has changed", "mitten tools accept s")
	h.ok("s:grow", "", "")
	h.eventually("the new tool", func() bool {
		_, err := h.Tool(t.Context(), "s:late")
		return err == nil
	})
	h.fails("s:late", "", tool.Unavailable, "added")
	h.contains(fmt.Sprint(mcp.Changes(t.Context(), mcp.Storage{State: h.root + "/state"}, servers)), "s late", `-  "description": "Search."`, `+  "description": "Search, and more."`)

	_, err := mcp.Accept(t.Context(), mcp.Storage{State: h.root + "/state"}, "s", servers["s"])
	h.check(err)
	h.eventually("the accepted tools", func() bool { return h.call("s:search", "").OK && h.call("s:late", "").OK })
}
