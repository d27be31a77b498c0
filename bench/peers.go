package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Each peer gets what Mitten gives by default: a writable project, a readable system and no network.
const (
	srtSettings = `{"network": {"allowedDomains": [], "deniedDomains": []},
"filesystem": {"denyRead": [".env"], "allowWrite": ["."], "denyWrite": []}}`

	codexSettings = `check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {exporter = "none", trace_exporter = "none", metrics_exporter = "none"}
`

	// sandlock is a Python library. This runs its arguments once, and sandlockLoop once for each line of input.
	sandlockSetup = `import os, sys, sandlock
def run():
    readable = [p for p in ("/usr", "/lib", "/lib64", "/bin", "/etc", "/proc", "/dev") if os.path.exists(p)]
    result = sandlock.Sandbox(fs_readable=readable, fs_writable=[os.getcwd()]).run(sys.argv[1:])
    if not result.success:
        sys.exit(repr(result))
`
	sandlockOnce = sandlockSetup + "run()"
	sandlockLoop = sandlockSetup + "for _ in sys.stdin:\n    run()\n    print(flush=True)"
)

// A wrapper confines the command that follows its own arguments.
type wrapper struct {
	name  string
	args  []string
	every int
}

func (w wrapper) around(args ...string) []string { return slices.Concat(w.args, args) }

func mittenRun(binary string) wrapper { return wrapper{"Mitten", []string{binary, "run", "--"}, 1} }

func (r *rig) bubblewrap() wrapper {
	return wrapper{"bubblewrap", []string{
		"bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--ro-bind", "/", "/",
		"--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", r.project, r.project, "--",
	}, 1}
}

// eachWrapper measures bubblewrap, and then the peers that no target names.
func (r *rig) eachWrapper(measure func(wrapper) *side) []*side {
	// Codex's own binary, without the Node script that npm starts it by.
	codex := filepath.Join(r.peers, "node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
	if found, _ := filepath.Glob(codex); len(found) > 0 {
		codex = found[0]
	}
	return []*side{
		measure(r.bubblewrap()),
		measure(wrapper{"Codex", []string{codex, "sandbox", "--permission-profile", ":workspace", "--"}, 5}),
		measure(wrapper{"nono", []string{filepath.Join(r.peers, "nono"), "run", "--silent", "--allow", ".", "--block-net", "--"}, 5}),
		measure(wrapper{"srt", []string{r.nodeProgram("srt"), "--"}, 20}),
		measure(wrapper{"sandlock", []string{r.python(), "-c", sandlockOnce}, 5}),
	}
}

func (r *rig) nodeProgram(name string) string {
	return filepath.Join(r.peers, "node_modules/.bin", name)
}

func (r *rig) python() string { return filepath.Join(r.peers, "venv/bin/python") }

// confines makes sure that a wrapper is measured with its sandbox on: it can write in the project, and not beside it.
func (r *rig) confines(w wrapper) error {
	inside, outside := filepath.Join(r.project, "canary"), r.path("canary")
	defer os.Remove(inside)
	if _, err := r.output(r.project, w.around("/bin/touch", inside)...); err != nil {
		return err
	}
	if _, err := os.Stat(inside); err != nil {
		return fmt.Errorf("its write in the project was lost: %w", err)
	}
	_, _ = r.output(r.project, w.around("/bin/touch", outside)...) // the file is the verdict
	if os.Remove(outside) == nil {
		return errors.New("it let a command write outside the project")
	}
	return nil
}

// starting is the whole process of a wrapper around /bin/true.
func (r *rig) starting(w wrapper) *side {
	run := func() error { return r.command(r.project, w.around("/bin/true")...).Run() }
	return &side{name: w.name, every: w.every, sample: timed(run), err: r.confines(w)}
}

// sandlockCall is /bin/true in a new sandlock sandbox, with Python already running.
func (r *rig) sandlockCall() *side {
	python, err := r.launch(r.project, r.python(), "-c", sandlockLoop, "/bin/true")
	return &side{name: "sandlock, in a running Python", every: 5, err: err, sample: timed(func() error {
		if _, err := io.WriteString(python.in, "\n"); err != nil {
			return err
		}
		_, err := python.line()
		return err
	})}
}
