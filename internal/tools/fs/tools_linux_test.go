package fs

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const canary = "canary-7f3a"

type args = map[string]any

// session calls the tools in a real sandbox, which starts on the first call.
// Its workspace, data, lies beside a folder with a canary.
type session struct {
	t         *testing.T
	workspace string
	policy    policy.Policy
	scope     *scope.Scope
}

func newSession(t *testing.T) *session {
	top, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	s := &session{t: t, workspace: top + "/data", policy: policy.ForTools(top + "/data")}
	must(t, os.Mkdir(s.workspace, 0o755))
	s.put("../data-old/secrets", canary)
	return s
}

// with returns another session on the same files.
func (s *session) with(p policy.Policy) *session {
	return &session{t: s.t, workspace: s.workspace, policy: p}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *session) abs(name string) string { return filepath.Join(s.workspace, name) }

func (s *session) put(name, content string) {
	s.t.Helper()
	must(s.t, os.MkdirAll(filepath.Dir(s.abs(name)), 0o755))
	must(s.t, os.WriteFile(s.abs(name), []byte(content), 0o644))
}

func (s *session) holds(name, want string) {
	s.t.Helper()
	if got, err := os.ReadFile(s.abs(name)); err != nil || string(got) != want {
		s.t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (s *session) context() context.Context { return s.newCall(false).Context(s.t.Context()) }

func (s *session) newCall(judgesPaths bool) *scope.Call {
	if s.scope == nil {
		s.scope = scope.New(s.policy, box.Options{State: s.t.TempDir()})
		s.t.Cleanup(func() { must(s.t, s.scope.Close()) })
	}
	return &scope.Call{Scope: s.scope, JudgesPaths: judgesPaths}
}

func named(name string) tool.Tool {
	tools := Tools()
	return tools[slices.IndexFunc(tools, func(t tool.Tool) bool { return t.Name == "fs:"+name })]
}

func (s *session) call(name string, a args) (any, *tool.Error) {
	s.t.Helper()
	encoded, _ := json.Marshal(a)
	out, err := named(name).Run(s.context(), encoded)
	var coded *tool.Error
	if err != nil && (!errors.As(err, &coded) || coded.Code == tool.Unavailable || out != nil) {
		s.t.Fatalf("%s %v: %v, with output %v", name, a, err, out)
	}
	return out, coded
}

// says makes a call that must succeed, and checks its text for the model.
func (s *session) says(name string, a args, want string) any {
	s.t.Helper()
	out, err := s.call(name, a)
	if err != nil {
		s.t.Fatalf("%s %.200v: %+v", name, a, *err)
	}
	if got := out.(tool.Renderer).Render(); got != want {
		s.t.Errorf("%s %.200v says %q, want %q", name, a, got, want)
	}
	return out
}

func (s *session) fails(name string, a args, code tool.Code, words string) {
	s.t.Helper()
	if _, err := s.call(name, a); err == nil || err.Code != code || !strings.Contains(err.Message+"\n"+err.Hint, words) {
		s.t.Errorf("%s %.200v: got error %#v, want %s with %q", name, a, err, code, words)
	}
}

func TestEachToolsOutput(t *testing.T) {
	s := newSession(t)
	for _, c := range []struct {
		name       string
		args       args
		text, json string
	}{
		{"list_dir", args{}, "[the folder is empty]", `{"path":".","entries":[],"truncated":false}`},
		{"write_file", args{"path": "src/a", "content": "1\n2\n3\n"}, "wrote 6 bytes to src/a", `{"success":true,"path":"src/a","bytes_written":6}`},
		{"write_file", args{"path": "src/a", "content": "NAo1Cg==", "encoding": "base64", "append": true}, "wrote 4 bytes to src/a", ""},
		{"str_replace", args{"path": "src/a", "old_str": "4", "new_str": "$1"}, "made 1 replacement in src/a", `{"path":"src/a","replacements":1}`},
		{"read_file", args{"path": "src/a", "start_line": json.Number("3.0")}, "3\n$1\n5\n", `{"content":"3\n$1\n5\n","truncated":false,"size":11}`},
		{"list_dir", args{"depth": 2}, "src/\nsrc/a (11 bytes)\n",
			`{"path":".","entries":[{"name":"src","is_dir":true,"size":0},{"name":"src/a","is_dir":false,"size":11}],"truncated":false}`},
		{"glob", args{"pattern": "**/a"}, "src/a\n", `{"paths":["src/a"],"truncated":false}`},
		{"grep", args{"pattern": "$1", "literal": true}, "src/a:4:$1\n", `{"matches":[{"path":"src/a","line":4,"text":"$1"}],"truncated":false}`},
		{"delete", args{"path": "src", "recursive": true}, "deleted the folder src", `{"success":true,"path":"src","was_directory":true}`},
	} {
		if got, _ := json.Marshal(s.says(c.name, c.args, c.text)); c.json != "" && string(got) != c.json {
			t.Errorf("%s gives %s, want %s", c.name, got, c.json)
		}
	}
	s.fails("read_file", args{"path": "src/a"}, tool.NotFound, "does not exist")
	s.fails("write_file", args{"path": "b", "content": "!", "encoding": "base64"}, tool.InvalidArguments, "base64")
}

func TestReadTellsHowToGoOn(t *testing.T) {
	s := newSession(t)
	s.policy.Limits.Output = 32
	long := strings.Repeat("x", 32)
	s.put("a", "one\n"+long+"end")
	s.says("read_file", args{"path": "a"}, "one\n[truncated at byte 4 of 39; go on with start_line=2]")
	s.says("read_file", args{"path": "a", "start_line": 2}, long+"\n[truncated at byte 36 of 39; go on with offset=36]")
	s.says("read_file", args{"path": "a", "offset": 36}, "end")
	s.says("read_file", args{"path": "a", "offset": 4, "encoding": "base64"}, strings.Repeat("eHh4", 8)+"\n[truncated at byte 28 of 39; go on with offset=28]")
}

func TestOnlyGrantsAreReached(t *testing.T) {
	s := newSession(t)
	must(t, os.Symlink("../data-old/secrets", s.abs("out")))
	for _, path := range []string{"../data-old/secrets", s.abs("../data-old/secrets"), "out", strings.Repeat("../", 20) + "var/log"} {
		s.fails("read_file", args{"path": path}, tool.Denied, "read_paths")
		s.fails("write_file", args{"path": path, "content": "x"}, tool.Denied, "write_paths")
	}
	s.holds("../data-old/secrets", canary)

	reader := s.with(s.policy.AllowRead(s.abs("../data-old")))
	reader.says("read_file", args{"path": "out"}, canary)
	reader.fails("write_file", args{"path": "out", "content": "x"}, tool.Denied, "write_paths")

	writer := s.with(s.policy.AllowWrite(s.abs("../data-old/secrets")))
	writer.says("str_replace", args{"path": "out", "old_str": canary, "new_str": "x"}, "made 1 replacement in "+s.abs("../data-old/secrets"))
	writer.fails("write_file", args{"path": "../data-old/beside", "content": "x"}, tool.Denied, "write_paths")
	s.holds("../data-old/secrets", "x")
}

func TestWorkspaceGivenThroughALink(t *testing.T) {
	s := newSession(t)
	s.put("a", "text")
	must(t, os.Symlink("data", s.abs("../link")))
	s.policy = policy.ForTools(s.abs("../link"))
	for _, path := range []string{"a", s.abs("a"), s.abs("../link/a")} {
		s.says("read_file", args{"path": path}, "text")
	}
}

func TestHiddenAndProtectedPaths(t *testing.T) {
	s := newSession(t)
	if out, err := exec.Command("git", "init", s.workspace).CombinedOutput(); err != nil {
		t.Skipf("git init: %v: %s", err, out)
	}
	s.put("conf/keys/a", canary)
	s.put("conf/plain", "plain")
	s.says("grep", args{"pattern": "canary"}, "conf/keys/a:1:"+canary+"\n")
	s.put(".env", canary)

	s = s.with(s.policy.Hide("conf/keys"))
	for _, path := range []string{".env", "conf/keys/a"} {
		s.fails("read_file", args{"path": path}, tool.Denied, "hidden")
		s.fails("write_file", args{"path": path, "content": "x"}, tool.Denied, "hidden")
		s.fails("str_replace", args{"path": path, "old_str": canary, "new_str": "x"}, tool.Denied, "hidden")
		s.fails("delete", args{"path": path}, tool.Denied, "hidden")
		s.holds(path, canary)
	}
	s.fails("list_dir", args{"path": "conf/keys"}, tool.Denied, "hidden")
	if out, err := s.call("grep", args{"pattern": "canary"}); err != nil || len(out.(grepOutput).Matches) > 0 {
		t.Errorf("grep gives %v, %v", out, err)
	}
	for _, path := range []string{".git/config", ".git/hooks/pre-commit"} {
		s.fails("write_file", args{"path": path, "content": "x"}, tool.Denied, ".git")
	}
	for _, path := range []string{".", "conf"} {
		s.fails("delete", args{"path": path, "recursive": true}, tool.Denied, "")
	}
	s.holds("conf/plain", "plain")
	s.says("delete", args{"path": "conf/plain"}, "deleted conf/plain")
	// Nothing runs for a config or hook that is gone.
	if _, err := s.call("delete", args{"path": ".git", "recursive": true}); err != nil {
		t.Errorf("deleting .git: %v", err)
	}
}

func TestPrivateTmpAndItsLimit(t *testing.T) {
	s := newSession(t)
	s.policy.Limits.Tmp = 2 * policy.MiB
	path := "/tmp/" + filepath.Base(filepath.Dir(filepath.Dir(s.workspace))) + ".txt"
	s.says("write_file", args{"path": path, "content": "old"}, "wrote 3 bytes to "+path+"\n["+privateNote(true)[0]+"]")
	if _, err := os.Stat(path); !os.IsNotExist(err) {
		t.Errorf("the host has %s: %v", path, err)
	}
	for _, appending := range []bool{false, true} {
		s.fails("write_file", args{"path": path, "content": strings.Repeat("x", 3<<20), "append": appending}, tool.LimitExceeded, "no space")
		s.says("read_file", args{"path": path}, "old")
	}
	must(t, os.Symlink(path, s.abs("link")))
	s.says("read_file", args{"path": "link"}, "old")
	s.fails("write_file", args{"path": "link", "content": "x"}, tool.Denied, "outside")
}

func TestSavedOutputIsReadable(t *testing.T) {
	s := newSession(t)
	s.says("list_dir", args{}, "[the folder is empty]")
	must(t, os.WriteFile(filepath.Join(s.scope.OutputDir(), "log"), []byte("a\x00b\nc\n"), 0o644))
	s.says("read_file", args{"path": box.OutputDir + "/log", "start_line": 2}, "c\n")
	s.fails("write_file", args{"path": box.OutputDir + "/log", "content": ""}, tool.Denied, "read-only")
}

func TestWriteKeepsTheModeButNotSetuid(t *testing.T) {
	s := newSession(t)
	s.put("run", "old")
	must(t, os.Chmod(s.abs("run"), 0o750|os.ModeSetuid))
	s.says("write_file", args{"path": "run", "content": "new"}, "wrote 3 bytes to run")
	if info, err := os.Stat(s.abs("run")); err != nil || info.Mode() != 0o750 {
		t.Errorf("got %v, %v", info, err)
	}
}

func TestDeleteAsksAboutTheRealPath(t *testing.T) {
	s := newSession(t)
	s.put("real/dir/a", "a")
	must(t, os.Symlink("real", s.abs("link")))
	intent, err := named("delete").Inspect(s.context(), json.RawMessage(`{"path":"link/dir","recursive":true}`))
	if err != nil || len(intent.Asks) != 1 || intent.Asks[0].Reason != "it deletes real/dir and all that it holds" {
		t.Errorf("got %+v, %v", intent, err)
	}
	s.holds("real/dir/a", "a")
}

func TestCanaryHoldsWhileALinkIsSwapped(t *testing.T) {
	s := newSession(t)
	s.put("dir/secrets", "inside")
	must(t, os.Symlink("../data-old", s.abs("link")))
	ctx, stop := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	defer swapper.Wait()
	defer stop()
	swapper.Go(func() {
		for ctx.Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, s.abs("dir"), unix.AT_FDCWD, s.abs("link"), unix.RENAME_EXCHANGE)
		}
	})
	for round, served, refused := 0, 0, 0; round < 100 || served == 0 || refused == 0; round++ {
		switch out, err := s.call("read_file", args{"path": "dir/secrets"}); {
		case err != nil && err.Code == tool.Denied:
			refused++
		case err == nil && out.(readOutput).Text == "inside":
			served++
		default:
			t.Fatalf("got %v, %v", out, err)
		}
		_, _ = s.call("write_file", args{"path": "dir/secrets", "content": "inside"})
	}
	s.holds("../data-old/secrets", canary)
}
