package git

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

type args = map[string]any

// session calls the tools in a real sandbox. Its workspace is a clone of
// remote that was there first, so the config is read-only. other is a second
// person's clone, which the sandbox cannot see.
type session struct {
	*testing.T
	scope                          *scope.Scope
	home, workspace, remote, other string
}

func start(t *testing.T, changes ...func(*policy.Policy)) *session {
	// The sandbox has a /tmp of its own, which would blur what it cannot see.
	root, err := os.MkdirTemp("/var/tmp", "mitten-git")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(root) })
	s := &session{T: t, home: root + "/home", workspace: root + "/project", remote: root + "/server/remote.git", other: root + "/other"}
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GIT_") || name == "EMAIL" || name == "XDG_CONFIG_HOME" {
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	t.Setenv("HOME", s.home)
	s.in(root, `mkdir home; printf '[user]\nname = Ada\nemail = ada@example.com\n[init]\ndefaultBranch = main\n' >home/.gitconfig
		git init -q --bare server/remote.git; git clone -q server/remote.git other; cd other
		echo one >a; echo one >b; git add .; git commit -qm Start; git push -q origin main main:topic
		cd ..; git clone -q server/remote.git project`)
	p := policy.ForTools(s.workspace).AllowWrite(root + "/server")
	for _, change := range changes {
		change(&p)
	}
	s.scope = scope.New(p, box.Options{State: root + "/state"})
	t.Cleanup(func() { _ = s.scope.Close() })
	return s
}

// in runs a script on the host.
func (s *session) in(dir, script string) string {
	s.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (s *session) sh(script string) string {
	s.Helper()
	return s.in(s.workspace, script)
}

func (s *session) exists(name string) bool {
	_, err := os.Lstat(filepath.Join(s.workspace, name))
	return err == nil
}

func (s *session) find(name string, a args) (tool.Tool, json.RawMessage) {
	tools := Tools()
	encoded, err := json.Marshal(a)
	if err != nil {
		s.Fatal(err)
	}
	return tools[slices.IndexFunc(tools, func(t tool.Tool) bool { return t.Name == "git:"+name })], encoded
}

func (s *session) call(name string, a args) (any, error) {
	t, encoded := s.find(name, a)
	return t.Run((&scope.Call{Scope: s.scope}).Context(s.Context()), encoded)
}

// ok makes a call that must succeed, with a rendering that holds a text.
func (s *session) ok(name string, a args, rendered string) any {
	s.Helper()
	out, err := s.call(name, a)
	if err != nil {
		s.Fatalf("%s %v: %v", name, a, err)
	}
	if got := out.(tool.Renderer).Render(); !strings.Contains(got, rendered) {
		s.Errorf("%s %v: got %q, want it to hold %q", name, a, got, rendered)
	}
	return out
}

// fails makes a call that must fail with a code, and a text in its message or hint.
func (s *session) fails(name string, a args, code tool.Code, text string) any {
	s.Helper()
	out, err := s.call(name, a)
	failure, coded := errors.AsType[*tool.Error](err)
	if !coded || failure.Code != code || !strings.Contains(failure.Message+"\n"+failure.Hint, text) {
		s.Fatalf("%s %v: got %#v, want %s with %q", name, a, err, code, text)
	}
	return out
}

func (s *session) equal(got, want any) {
	s.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		s.Errorf("(-want +got)\n%s", diff)
	}
}
