package custom_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func need(t *testing.T, program string) {
	if _, err := exec.LookPath(program); err != nil {
		t.Skipf("%s is not installed", program)
	}
}

func TestExampleToolsWork(t *testing.T) {
	for _, c := range []struct {
		program, name string
		args          object
		want          string
	}{
		{"python3", "word_count", object{"text": "un été chaud"}, `{"words":3}`},
		{"node", "json_keys", object{"path": "a.json"}, `{"keys":["a","b"]}`},
		{"ruby", "todo_list", object{"item": "café"}, `{"open":1}`},
	} {
		t.Run(c.name, func(t *testing.T) {
			need(t, c.program)
			h := newHost(t)
			h.check(os.CopyFS(h.tools, os.DirFS("../../../examples/tools")))
			h.write(h.workspace+"/a.json", `{"a": 1, "b": 2}`)
			s := h.open(h.start(""))
			h.gives(s.call(c.name, c.args), c.want)
			h.fails(s.call(c.name, nil), tool.InvalidArguments, "")
		})
	}
}

func TestFolderToolHasOnlyItsOwnGrants(t *testing.T) {
	need(t, "curl")
	h := newHost(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `"served"`) }))
	defer server.Close()
	address := strings.Replace(server.URL, "http://127.0.0.1", "localhost", 1)
	t.Setenv("DATABASE_URL", "canary")
	t.Setenv("TEST_TOKEN", "a-real-token-value")
	h.write(h.root+"/data/canary", `"canary"`)
	cases := []struct {
		name, source, grant string
		code                tool.Code
		want                string
	}{
		{"read", `cat "$MITTEN_WORKSPACE/note"`, "workspace: read", tool.Failed, "workspace to read"},
		{"write", `echo 1 | tee "$MITTEN_WORKSPACE/new"`, "workspace: write", tool.Denied, "workspace to write"},
		{"path", "cat " + h.root + "/data/canary", "policy: {read_paths: [../data]}", tool.Failed, "path's own policy.read_paths"},
		{"env", `echo "\"${DATABASE_URL:?}\""`, "policy: {env_passthrough: [DATABASE_URL]}", tool.Failed, "DATABASE_URL"},
		{"secret", `echo "\"${TOKEN:?}\""`, "secrets: [TOKEN]", tool.Failed, "TOKEN"},
		{"dotenv", "cat .env", "policy: {read_paths: [tools/dotenv_granted/.env]}", tool.Denied, "dotenv's own policy.read_paths"},
		{"net", "curl -sS http://" + address, `policy: {network: ["` + address + `"]}`, tool.Denied, "net's own policy.network"},
	}
	for _, c := range cases {
		h.script(c.name, c.source, "")
		h.script(c.name+"_granted", c.source, c.grant)
	}
	h.write(h.tools+"/dotenv/.env", `"canary"`)
	h.write(h.tools+"/dotenv_granted/.env", `"canary"`)
	s := h.open(h.start(`policy: {read_paths: [../data], env_passthrough: [DATABASE_URL], network: [api.example.com, "` + address + `"]}
secrets: {TOKEN: {from_env: TEST_TOKEN, hosts: [api.example.com]}}`))
	if own := h.confinement("", "secret_granted"); own == nil || len(own.Secrets) != 1 {
		t.Errorf("review would show %+v", own)
	}
	for _, c := range cases {
		h.gives(s.call(c.name+"_granted", nil), "")
		r := s.call(c.name, nil)
		if h.fails(r, c.code, c.want); r.Error != nil && strings.Contains(r.Error.Hint, "--") {
			t.Errorf("the hint names a flag: %s", r.Error.Hint)
		}
	}
}

func TestNoSandboxChangesAToolsCode(t *testing.T) {
	h := newHost(t)
	h.script("self", "echo 1 | tee main.sh", "workspace: write")
	h.write(h.workspace+"/lib/shared.sh", "echo 1")
	h.write(h.workspace+"/lib/linked.sh", "echo 1")
	h.write(h.tools+"/far/tool.yaml", "description: A test.\nrun: [bash, ../../lib/shared.sh]\nworkspace: read")
	h.check(os.Symlink("../../lib/linked.sh", h.tools+"/far/linked.sh"))
	s := h.open(h.start(""))
	h.gives(s.call("far", nil), "1")
	h.fails(s.call("self", nil), tool.Denied, "Read-only")
	h.gives(s.call("system:shell", object{"command": "echo >>lib/other"}), `"exit_code":0`)
	for _, file := range []string{"tools/self/main.sh", "tools/new", "lib/shared.sh", "lib/linked.sh"} {
		h.gives(s.call("system:shell", object{"command": "echo >>" + file}), "Read-only")
	}
}

func TestFolderToolFailures(t *testing.T) {
	h := newHost(t)
	h.script("slow", "echo begun; sleep 600", "policy: {timeout: 200ms}")
	h.script("flood", "yes", "policy: {limits: {output: 1KiB}}")
	h.script("prose", "echo hello", "")
	h.script("crash", "seq 100000 >&2; exit 3", "")
	h.write(h.tools+"/absent/tool.yaml", "description: A test.\nrun: [no-such-program]")
	s := h.open(h.start(""))
	h.fails(s.call("slow", nil), tool.Timeout, "slow's own policy.timeout")
	h.fails(s.call("flood", nil), tool.LimitExceeded, "flood's own policy.limits.output")
	h.fails(s.call("prose", nil), tool.Failed, "JSON")
	h.fails(s.call("crash", nil), tool.Failed, "99999\n100000")
	h.fails(s.call("absent", nil), tool.Unavailable, "install no-such-program")
}

func TestBrokenToolsAreListedAndShadowNothing(t *testing.T) {
	h := newHost(t)
	h.script("good", "echo 1", "version: 1\ngroup: [any]")
	cases := []struct{ folder, more, listed, want string }{
		{"typo", "workspce: read", "typo", `did you mean "workspace"`},
		{"newer", "novelty: 1\nversion: 2", "newer", "upgrade Mitten"},
		{"array", "parameters: {type: array}", "array", "must describe an object"},
		{"flat", "parameters: {text: {type: string}}", "flat", "looks like a parameter"},
		{"typed", "parameters: {properties: {type: {type: [array, 'null'], items: {type: str}}}}", "typed", `"str" is not a type`},
		{"octal", "parameters: {type: object, maxProperties: 010}", "octal", "ambiguous"},
		{"a_copy", "name: good", "tools_dir:a_copy", "belongs to the tool in"},
		{"plain", "name: fs_read_file", "tools_dir:plain", "built-in"},
		{"colon", "name: fs:read_file", "tools_dir:colon", "built-in"},
		{"spaced", "name: a b", "tools_dir:spaced", "not a tool's name"},
	}
	for _, c := range cases {
		h.script(c.folder, "echo 2", c.more)
	}
	s := h.open(h.start(""))
	for _, c := range cases {
		h.fails(s.call(c.listed, nil), tool.Unavailable, c.want)
	}
	h.gives(s.call("good", nil), "1")
	h.gives(s.call("fs_read_file", object{"path": "note"}), "a note")
}

func TestVersionFollowsCodeAndPolicy(t *testing.T) {
	h := newHost(t)
	version := func(source, more string) string {
		h.script("it", source, more)
		entry, err := h.open(h.start("")).Tool(t.Context(), "it")
		h.check(err)
		return entry.Version
	}
	first := version("echo 1", "")
	if first != version("echo 1", "") || first == version("echo 2", "") || first == version("echo 1", "workspace: read") {
		t.Error("the version must change with the code and the policy, and only with them")
	}
}
