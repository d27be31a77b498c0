package custom_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func draft(source string, changes object) object {
	d := object{"name": "made", "description": "A test.", "language": "shell", "source": source, "parameters": object{"type": "object"}}
	maps.Copy(d, changes)
	return d
}

func (s session) create(source string, changes object) tool.Result {
	return s.call("tools:create", draft(source, changes), mitten.Approved())
}

// saved lists what lies in the users' folders.
func (h *host) saved() string {
	paths, _ := filepath.Glob(h.tools + "/_created/*/*")
	for i, path := range paths {
		paths[i] = filepath.Base(path)
	}
	return strings.Join(paths, " ")
}

func TestCreateInEachLanguage(t *testing.T) {
	for _, c := range []struct{ language, program, source string }{
		{"python", "python3", "print(input())"},
		{"javascript", "node", `if (require.main === module) process.stdin.pipe(process.stdout)`},
		{"javascript", "node", `import fs from "node:fs"; console.log(await fs.readFileSync(0, "utf8"))`},
		{"ruby", "ruby", "puts gets"},
		{"shell", "bash", `read -r line && echo "$line"`},
	} {
		t.Run(c.language, func(t *testing.T) {
			need(t, c.program)
			h := newHost(t)
			s := h.open(h.start(""))
			h.gives(s.create(c.source, object{"name": " :Echo-It! ", "language": c.language}), `"tool_name":"echo_it"`)
			h.fails(s.create("x = (", object{"name": "echo_it", "language": c.language}), tool.InvalidArguments, "syntax error")
			h.gives(s.call("echo_it", object{"n": 1}), `{"n":1}`)
		})
	}
}

func TestCreateAlwaysAsks(t *testing.T) {
	h := newHost(t)
	var shown []string
	rt := h.start(`rules: [{tool: "*", action: allow}]`)
	s := h.open(rt, mitten.WithApprover(func(_ context.Context, r mitten.ApprovalRequest) (mitten.Answer, error) {
		shown = append(shown, r.Preview)
		return mitten.Answer{Approve: len(shown) < 3, ForSession: true}, nil
	}))
	h.fails(h.open(rt).call("tools:create", draft("echo 0", nil)), tool.ApprovalRequired, "made")
	h.gives(s.call("tools:create", draft("echo 1", nil)), "made")
	h.gives(s.call("made", nil), "1")
	h.gives(s.call("tools:create", draft("true\neval echo 2", object{"workspace": "read", "network": []string{"example.com"}})), "made")
	h.fails(s.call("tools:create", draft("echo 3", nil)), tool.Denied, "declined")
	h.gives(s.call("made", nil), "2")
	for _, want := range []string{"Replaces the tool made", "workspace: read; network: example.com", "line 2: eval", "true\neval echo 2"} {
		if len(shown) != 3 || !strings.Contains(shown[1], want) {
			t.Errorf("the previews lack %q: %q", want, shown)
		}
	}

	off := h.open(h.start("runtime_tools: false"))
	h.fails(off.create("echo 4", nil), tool.Unavailable, "runtime_tools")
	h.fails(off.call("made", nil), tool.Unavailable, "runtime_tools")
}

func TestApprovalHoldsForTheVersionThatItReplaces(t *testing.T) {
	h := newHost(t)
	rt := h.start("")
	other := h.open(rt)
	s := h.open(rt, mitten.WithApprover(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) {
		h.gives(other.create("echo 1", nil), "made")
		return mitten.Answer{Approve: true}, nil
	}))
	h.fails(s.call("tools:create", draft("echo 2", nil)), tool.Denied, "no longer")
	h.gives(s.call("made", nil), "1")
}

func TestCreateRefusesBeforeAsking(t *testing.T) {
	h := newHost(t)
	h.script("by_hand", "echo 1", "")
	rt := h.start(`enabled_tools: [tools:create, made, "db:*"]
mcp_servers: {My-Files: {command: "false"}}
tools: [{name: configured, use: "absent:function"}]`)
	h.check(rt.Tools().Register(tool.Tool{Name: "db:query", Unavailable: "a test"}))
	s := h.open(rt)
	h.fails(s.call("tools:create", draft("echo 1", nil)), tool.ApprovalRequired, "")
	for _, c := range []struct {
		key   string
		value any
		want  string
	}{
		{"name", "../..", "name"}, {"name", strings.Repeat("a", 65), "name"}, {"name", "1st", "name"},
		{"name", "fs:read_file", "built-in"}, {"name", "system_shell", "built-in"}, {"name", "tools_create", "built-in"},
		{"name", "by_hand", "belongs"}, {"name", "configured", "configured"}, {"name", "db_query", "another tool"},
		{"name", "My-Files:read", "MCP server"},
		{"description", " ", "description"}, {"source", "", "empty"}, {"source", strings.Repeat("#", 1<<17), "limit"},
		{"parameters", object{"type": "array"}, "object"}, {"parameters", object{"$ref": "#/absent"}, "parameters"},
		{"network", []string{"https://example.com"}, "URL"},
	} {
		h.fails(s.call("tools:create", draft("echo 1", object{c.key: c.value})), tool.InvalidArguments, c.want)
	}
	h.fails(s.call("tools:create", draft("echo 1", object{"name": "other"})), tool.Denied, "enabled_tools")
	if entries, _ := os.ReadDir(h.tools); len(entries) != 1 {
		t.Errorf("tools_dir holds %v", entries)
	}
}

func TestCreatedToolBelongsToItsUser(t *testing.T) {
	h := newHost(t)
	rt := h.start("")
	ada, again, bob := h.open(rt, mitten.WithUser("ada")), h.open(rt, mitten.WithUser("ada")), h.open(rt, mitten.WithUser("../ada"))
	// A sandbox that is running already must protect what is saved.
	h.gives(ada.call("system:shell", object{"command": "sleep 600 >/dev/null 2>&1 &"}), "")
	h.gives(ada.create("echo 1", nil), "made")
	h.gives(ada.call("system:shell", object{"command": "echo >>tools/_created/ada/made/main.sh"}), "Read-only")
	h.gives(again.call("made", nil), "1")
	h.fails(bob.call("made", nil), tool.UnknownTool, "")
	h.gives(bob.create("echo 2", nil), "made")
	h.gives(bob.call("made", nil), "2")
	h.gives(h.open(h.start(""), mitten.WithUser("ada")).call("made", nil), "1")
}

func TestCreatedToolHasNoMoreThanItsSession(t *testing.T) {
	need(t, "curl")
	h := newHost(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `"served"`) }))
	defer server.Close()
	rt := h.start("")
	wide := h.open(rt, mitten.WithSessionPolicy(policy.ForTools(h.workspace).AllowLocalhost()))
	readOnly := policy.ForTools(h.workspace).AllowRead(h.workspace).Hide("note")
	readOnly.WritePaths = nil
	narrow := h.open(rt, mitten.WithSessionPolicy(readOnly))
	for _, c := range []struct {
		source string
		grant  object
		want   string
	}{
		{`echo 1 | tee "$MITTEN_WORKSPACE/new"`, object{"workspace": "write"}, "Read-only"},
		{`cat "$MITTEN_WORKSPACE/note"`, object{"workspace": "read"}, "hidden"},
		{"curl -sS " + strings.Replace(server.URL, "127.0.0.1", "localhost", 1), object{"network": "localhost"}, "(network)"},
	} {
		h.gives(wide.create(c.source, c.grant), "made")
		h.gives(wide.call("made", nil), "")
		h.fails(narrow.call("made", nil), tool.Denied, c.want)
		h.gives(wide.create(c.source, nil), "made")
		if r := wide.call("made", nil); r.OK || !strings.Contains(r.Error.Hint, "blocked") {
			t.Errorf("without its grant, %s gave %+v", c.source, r.Error)
		}
	}
}

func TestSavedFormatStillLoads(t *testing.T) {
	h := newHost(t)
	h.check(os.CopyFS(h.tools, os.DirFS("testdata/v1")))
	s := h.open(h.start("policy: {network: full}"), mitten.WithUser("ada"))
	h.gives(s.call("echo", object{"n": 1}), `{"n":1}`)
	entry, err := s.Tool(t.Context(), "echo")
	h.check(err)
	if n := h.confinement("ada", "echo").Policy.Network; !strings.Contains(entry.Description, "${HOME}") || n.Full || len(n.Allow) != 1 {
		t.Errorf("read as %q with %v", entry.Description, n)
	}
}

func TestInterruptedSaveKeepsAWholeVersion(t *testing.T) {
	h := newHost(t)
	ada, saved := mitten.WithUser("ada"), h.tools+"/_created/ada/"
	rt := h.start("")
	h.gives(h.open(rt, ada).create("echo 1", nil), "made")
	h.check(rt.Close())
	// As a crash leaves it: first between the two renames, then after both.
	h.check(os.Rename(saved+"made", saved+".previous-made"))
	for _, left := range []string{".draft-X", ".previous-made"} {
		h.write(saved+left+"/main.sh", "echo 2")
		rt = h.start("")
		if h.gives(h.open(rt, ada).call("made", nil), "1"); h.saved() != "made" {
			t.Errorf("left behind: %s", h.saved())
		}
		h.check(rt.Close())
	}
}

func TestACallFinishesInTheVersionThatItBeganIn(t *testing.T) {
	h := newHost(t)
	s := h.open(h.start(""))
	h.check(syscall.Mkfifo(h.workspace+"/gate", 0o666))
	h.gives(s.create(`cat "$MITTEN_WORKSPACE/gate"; test -e main.sh && echo 1`, object{"workspace": "read"}), "made")
	var running sync.WaitGroup
	running.Go(func() { h.gives(s.call("made", nil), "1") })
	gate, err := os.OpenFile(h.workspace+"/gate", os.O_WRONLY, 0) // it waits for the reader
	h.check(err)
	h.gives(s.create("echo 2", nil), "made")
	h.gives(s.call("made", nil), "2")
	h.check(gate.Close())
	running.Wait()
}

func TestRuntimesSaveAtOnce(t *testing.T) {
	h := newHost(t)
	var sessions []session
	for range 4 {
		sessions = append(sessions, h.open(h.start("")))
	}
	var saving sync.WaitGroup
	for i, s := range sessions {
		saving.Go(func() {
			for range 3 {
				h.gives(s.create(fmt.Sprint("echo ", i), object{"description": fmt.Sprint(i)}), "made")
				if r := s.call("made", nil); !r.OK {
					h.fails(r, tool.Unavailable, "just been replaced")
				}
			}
		})
	}
	saving.Wait()
	s := h.open(h.start(""))
	entry, err := s.Tool(t.Context(), "made")
	h.check(err)
	if h.gives(s.call("made", nil), entry.Description); h.saved() != "made" {
		t.Errorf("left behind: %s", h.saved())
	}
}
