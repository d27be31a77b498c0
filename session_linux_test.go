package mitten_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

func TestSandboxCannotChangeTheConfig(t *testing.T) {
	workspace := t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", workspace)
	for _, name := range []string{"mitten/config.yaml", "extra", "plain"} {
		path := filepath.Join(workspace, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte("{}"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	rt, _ := open(t, load(t, workspace, "{}"), mitten.WithProtected(filepath.Join(workspace, "extra")))
	session, err := rt.Open(t.Context(), workspace)
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{"plain": "x", "config.yaml": "{}", "mitten/config.yaml": "{}", "extra": "{}"} {
		r := session.Call(t.Context(), "fs:write_file", json.RawMessage(`{"path": "`+name+`", "content": "x"}`))
		if want != "x" {
			wantFailure(t, r, tool.Denied, name)
		}
		if got, err := os.ReadFile(filepath.Join(workspace, name)); string(got) != want {
			t.Errorf("%s holds %q, %v; the call gave %s", name, got, err, r.Text())
		}
	}
}

func TestSandboxLastsAsLongAsItsSession(t *testing.T) {
	state := t.TempDir()
	rt, session := open(t, mitten.WithState(state))
	other, err := rt.Open(t.Context(), session.Workspace())
	if err != nil {
		t.Fatal(err)
	}
	if r := session.Call(t.Context(), "system:shell", json.RawMessage(`{"command": "echo kept > /tmp/note"}`)); !r.OK {
		t.Fatal(r.Text())
	}
	read := json.RawMessage(`{"path": "/tmp/note"}`)
	if r := session.Call(t.Context(), "fs:read_file", read); !r.OK || !strings.Contains(r.Text(), "kept") {
		t.Errorf("the same session: %s", r.Text())
	}
	wantFailure(t, other.Call(t.Context(), "fs:read_file", read), tool.NotFound, "note")
	for i, s := range []*mitten.Session{session, other} {
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		if left, err := os.ReadDir(filepath.Join(state, "sessions")); err != nil || len(left) != 1-i {
			t.Errorf("session folders: %v, %v", left, err)
		}
	}
}
