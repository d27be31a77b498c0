package history_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/tool"
)

// A rig is a real session in a workspace of its own.
type rig struct {
	*testing.T
	*mitten.Session
	runtime    *mitten.Runtime
	dir, state string
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := cmp.Or(errs...); err != nil {
		t.Fatal(err)
	}
}

func tempDir(t testing.TB) string {
	dir := hostfs.Real(t.TempDir())
	t.Cleanup(func() { _ = hostfs.RemoveTree(dir) })
	return dir
}

// start takes lines to add to the config, and a script that fills the workspace, outside the sandbox.
func start(t *testing.T, config, setup string) *rig {
	t.Helper()
	return startIn(t, tempDir(t), tempDir(t), config, setup)
}

func startIn(t *testing.T, dir, state, config, setup string) *rig {
	t.Helper()
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(tempDir(t), "config"))
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	r := &rig{T: t, dir: dir, state: state}
	r.outside("git config --global user.name Tester; git config --global user.email tester@example.com; git config --global init.defaultBranch main\n" + setup)
	file := filepath.Join(tempDir(t), "config.yaml")
	must(t, os.WriteFile(file, []byte("shell: {unlisted: allow}\n"+config), 0o600))
	c, err := mitten.LoadConfig(file)
	must(t, err)
	r.runtime, err = mitten.New(mitten.WithConfig(c), mitten.WithState(state), mitten.WithLogger(slog.New(slog.DiscardHandler)))
	must(t, err)
	t.Cleanup(func() { _ = r.runtime.Close() })
	return r.another()
}

// another opens a further session in the same workspace.
func (r *rig) another(options ...mitten.SessionOption) *rig {
	r.Helper()
	other := *r
	var err error
	other.Session, err = r.runtime.Open(r.Context(), r.dir, options...)
	must(r, err)
	return &other
}

// eachKind runs a test under every kind of isolation, and gives it the config's line for that.
func eachKind(t *testing.T, test func(t *testing.T, config string)) {
	for _, kind := range []string{"namespaces", "landlock", "gvisor"} {
		t.Run(kind, func(t *testing.T) {
			test(t, fmt.Sprintf("isolation: %s\ngvisor: {path: %q}\n", kind, os.Getenv("MITTEN_TEST_RUNSC")))
		})
	}
}

// fakes reports whether gVisor says that a script succeeded, although nothing reached the host.
func fakes(config, script string) bool {
	return strings.Contains(config, "isolation: gvisor") && (strings.HasPrefix(script, "mkfifo") || strings.HasPrefix(script, "chmod"))
}

// outside runs a script as the user would.
func (r *rig) outside(script string) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "bash", "-ec", script)
	cmd.Dir = r.dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

type object = map[string]any

func (r *rig) call(name string, args object, options ...mitten.CallOption) tool.Result {
	text, _ := json.Marshal(args)
	return r.Call(r.Context(), name, text, options...)
}

type shell struct {
	tool.Result
	Stdout, Stderr string
	ExitCode       int `json:"exit_code"`
	Denials        []struct{ Kind, Target, Hint string }
}

func (r *rig) try(script string) (s shell) {
	result := r.call("system:shell", object{"command": script, "timeout_seconds": 600})
	_ = json.Unmarshal(result.Output, &s)
	s.Result = result
	return s
}

// sh runs a script that must succeed.
func (r *rig) sh(script string) shell {
	r.Helper()
	s := r.try("set -e; " + script)
	if !s.OK || s.ExitCode != 0 {
		r.Fatalf("%s:\n%s", script, s.Text())
	}
	return s
}

// refused runs a script that must fail, with a denial that holds why.
func (r *rig) refused(script, why string) {
	r.Helper()
	if s := r.try("set -e; " + script); s.ExitCode == 0 || !strings.Contains(fmt.Sprint(s.Denials), why) {
		r.Errorf("%s: want a refusal with %q, got:\n%s", script, why, s.Text())
	}
}

func (r *rig) ok(result tool.Result) tool.Result {
	r.Helper()
	if !result.OK {
		r.Fatal(result.Text())
	}
	return result
}

func (r *rig) fails(result tool.Result, code tool.Code, texts ...string) tool.Result {
	r.Helper()
	if result.OK || result.Error.Code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(result.Text(), text) }) {
		r.Fatalf("want %s with %q, got:\n%s", code, texts, result.Text())
	}
	return result
}

func (r *rig) undo(id string) tool.Result {
	return r.Undo(r.Context(), mitten.Choice{ID: id}, mitten.UndoOptions{})
}

func (r *rig) has(script, want string) {
	r.Helper()
	if got := r.outside(script); got != want {
		r.Errorf("%s gave %q, want %q", script, got, want)
	}
}

// A tree says of each path its mode, its content or target, and the first name of the same file.
type tree map[string]string

func (r *rig) tree() tree {
	r.Helper()
	found, names := tree{}, map[uint64]string{}
	var visit func(name string)
	visit = func(name string) {
		file := filepath.Join(r.dir, name)
		info, err := os.Lstat(file)
		must(r, err)
		if info.Mode().Type() != fs.ModeSymlink && info.Mode()&0o500 != 0o500 && os.Geteuid() != 0 {
			must(r, os.Chmod(file, info.Mode()|0o500))
			defer func() { must(r, os.Chmod(file, info.Mode())) }()
		}
		target, _ := os.Readlink(file)
		found[name] = fmt.Sprint(info.Mode(), " ", target)
		if inode := info.Sys().(*syscall.Stat_t).Ino; info.Mode().IsRegular() {
			content, err := os.ReadFile(file)
			must(r, err)
			names[inode] = cmp.Or(names[inode], name)
			found[name] += fmt.Sprintf("%d bytes %.4x, as %s", len(content), sha256.Sum256(content), names[inode])
		} else if info.IsDir() {
			entries, err := os.ReadDir(file)
			must(r, err)
			for _, entry := range entries {
				visit(filepath.Join(name, entry.Name()))
			}
		}
	}
	visit(".")
	return found
}

func (r *rig) is(want tree, when string) {
	r.Helper()
	got, all := r.tree(), maps.Clone(want)
	maps.Copy(all, got)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			r.Errorf("%s is %q, want %q", name, got[name], want[name])
		}
	}
	if !maps.Equal(got, want) {
		r.Fatal("that was " + when)
	}
}
