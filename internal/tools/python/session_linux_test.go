package python

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// session calls tools in real sandboxes. Its config lies in the workspace, beside src.
type session struct {
	*testing.T
	dir   string
	scope *scope.Scope
	tools tool.Registry
	// trace, when set, is that of the next calls.
	trace *trace.Call
}

// basePython is the interpreter under test. Set $MITTEN_TEST_BASE_PYTHON to try another version.
func basePython(t *testing.T) string {
	t.Helper()
	for _, name := range []string{os.Getenv("MITTEN_TEST_BASE_PYTHON"), "/usr/bin/python3"} {
		if found, err := exec.LookPath(name); err == nil {
			return found
		}
	}
	t.Skip("install python3")
	return ""
}

func newSession(t *testing.T) *session {
	s := &session{T: t, dir: t.TempDir()}
	s.check(os.CopyFS(s.dir+"/src", os.DirFS("testdata")))
	return s
}

func (s *session) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *session) write(file, text string) {
	s.Helper()
	file = hostfs.Anchor(s.dir, file)
	s.check(os.MkdirAll(filepath.Dir(file), 0o755))
	s.check(os.WriteFile(file, []byte(text), 0o644))
}

// load takes the keys of each tool. path and python have defaults.
func (s *session) load(entries ...string) *session {
	s.Helper()
	var c config.PythonTools
	node, err := yamlfile.Parse([]byte("[{" + strings.Join(entries, "}, {") + "}]"))
	s.check(err)
	s.check(yamlfile.Decode(node, &c))
	for i := range c {
		if c[i].Path == "" {
			c[i].Path = "src"
		}
		if c[i].Python == "" {
			c[i].Python = basePython(s.T)
		}
	}
	p := New(new(hostfs.Reader), c, s.dir+"/config.yaml")
	s.scope = scope.New(policy.ForTools(s.dir), box.Options{State: s.TempDir(), Protected: p.Code()})
	s.Cleanup(func() { _ = s.scope.Close() })
	p.Provide(s.Context(), s.scope, &s.tools)()
	return s
}

func (s *session) entry(name string) tool.Entry {
	s.Helper()
	e, err := s.tools.Lookup(name)
	s.check(err)
	return e
}

func (s *session) call(ctx context.Context, name, args string) (string, error) {
	e, err := s.tools.Lookup(name)
	if err != nil || e.Unavailable != "" {
		return "", errors.Join(err, errors.New(e.Unavailable))
	}
	valid, err := e.Validate(json.RawMessage(args))
	if err != nil {
		return "", err
	}
	out, err := e.Run((&scope.Call{Scope: s.scope, Trace: s.trace}).Context(ctx), valid)
	value, _ := out.(result)
	return string(value), err
}

func (s *session) want(name, args, want string) {
	s.Helper()
	if got, err := s.call(s.Context(), name, args); err != nil || got != want {
		s.Errorf("%s %.200s: got %.500s, %v\nwant %.500s", name, args, got, err, want)
	}
}

func (s *session) fails(name, args string, code tool.Code, words ...string) string {
	s.Helper()
	got, err := s.call(s.Context(), name, args)
	failure, ok := errors.AsType[*tool.Error](err)
	if !ok || failure.Code != code {
		s.Fatalf("%s %s: got %.200s, %#v; want %s", name, args, got, err, code)
	}
	s.holds(failure.Message+failure.Hint, words...)
	return failure.Message
}

func (s *session) holds(text string, words ...string) {
	s.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			s.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

func exists(file string) bool { return new(hostfs.Reader).Exists(file) }
