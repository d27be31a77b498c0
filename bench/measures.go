package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

var measures = []measure{
	{"spawn", "warm `/bin/true`, Go `sandbox` API, back to back", "ms", 500, backToBack(spawn)},
	{"spawn-pause", "the same after a pause", "ms", 300, afterPause(spawn)},
	{"shell", "warm `system:shell` of `/bin/true`, MCP, back to back", "ms", 200, backToBack(shell)},
	{"shell-pause", "the same after a pause", "ms", 200, afterPause(shell)},
	{"shell-sdk", "the same through MCP's TypeScript SDK", "ms", 200, afterPause(shellBySDK)},
	{"shell-line", "the same as a line for bash", "ms", 200, afterPause(lineBySDK)},
	{"read", "`fs:read_file` of 4 KB, MCP, back to back", "ms", 500, backToBack(read)},
	{"read-pause", "the same after a pause", "ms", 300, afterPause(read)},
	{"initialize", "`mitten mcp`, start to initialized", "ms", 30, initialize},
	{"run", "`mitten run -- /bin/true`, whole process", "ms", 200, wholeRun},
	{"build", "`go build` with an empty cache", "ms", 7, build},
	{"npm", "`npm install` of 4 packages and theirs, offline", "ms", 15, npmInstall},
	{"cargo", "`cargo build` with one dependency, from nothing", "ms", 7, cargoBuild},
	{"unpack", "unpack and delete 10,000 small files", "ms", 15, unpack},
	{"no-write", "a call that writes nothing, in Go's source tree", "ms", 1000, noWrite},
	{"first-call", "start and first call there", "ms", 40, firstCall},
	{"undo", "undo of a one-file edit there, MCP", "ms", 100, undo},
	{"status", "`git status` in Go's source tree", "ms", 200, status},
	{"grep-word", "`fs:grep` for a word in that tree, MCP", "ms", 30, grep("ErrShortWrite")},
	{"grep-pattern", "`fs:grep` for `func \\w+Deadline\\(`", "ms", 30, grep(`func \w+Deadline\(`)},
	{"idle-serve", "an idle session of `mitten serve`, PSS", "MiB", 1, idleServe},
	{"idle-mcp", "an idle `mitten mcp` with its sandbox, PSS", "MiB", 1, idleMCP},
	{"image-session", "from a cached image to a first result, Go API", "ms", 100, fromImage(false)},
	{"image-session-large", "the same with the large image", "ms", 100, fromImage(true)},
	{"image-checkpoint", "from a checkpoint to a first result, Go API", "ms", 100, fromCheckpoint(false)},
	{"image-checkpoint-large", "the same with the large image", "ms", 100, fromCheckpoint(true)},
	{"image-run", "`mitten run --image`, whole process", "ms", 100, runOnImage(false)},
	{"image-run-large", "the same with the large image", "ms", 100, runOnImage(true)},
	{"image-chain", "from the last of 200 checkpoints to a first result", "ms", 100, longChain},
	{"image-cost", "a checkpoint after one small file", "ms", 7, checkpointCost},
	{"image-forks", "each of 500 live forks, PSS", "MiB", 1, manyForks},
}

// warm starts a sandbox under the default policy, for as long as the measure lasts.
func (r *rig) warm(dir string) (*sandbox.Sandbox, error) {
	box, err := sandbox.Start(r.ctx, policy.ForTools(dir), sandbox.WithState(r.path("state")), sandbox.WithHistory(0, 0))
	if err == nil {
		r.started = append(r.started, func() { box.Close() })
	}
	return box, err
}

func spawn(r *rig) []*side {
	box, err := r.warm(r.project)
	return []*side{
		{err: err, sample: timed(func() error { return box.Command(r.ctx, "/bin/true").Run() })},
		{name: "`os/exec`", ratio: 1.3, sample: timed(func() error { return exec.Command("/bin/true").Run() })},
	}
}

// calling is one tool call to a running MCP server.
func (r *rig) calling(dir string, server []string, tool string, args map[string]any, right func(outcome) bool) *side {
	p, err := r.connect(dir, server...)
	return &side{err: err, sample: func() (float64, error) { return p.call(tool, args, right) }}
}

// With args a call starts no shell, as bubblewrap does not.
var runTrue = map[string]any{"command": "/bin/true", "args": []string{}}

func shell(r *rig) []*side {
	return r.withMitten(func(binary string) *side {
		return r.calling(r.project, r.server(binary), "system_shell", runTrue, exitedWell)
	}, r.starting(r.bubblewrap()).target(0.33), r.sandlockCall())
}

func shellBySDK(r *rig) []*side {
	return r.withMitten(func(binary string) *side { return r.callingBySDK(binary, runTrue) }, r.starting(r.bubblewrap()).target(0.33))
}

// lineBySDK is the call that a model usually makes.
func lineBySDK(r *rig) []*side {
	bash := r.bubblewrap()
	bash.name, bash.args = "bubblewrap with bash", bash.around("bash", "-c", `"$0" "$@"`)
	return r.withMitten(func(binary string) *side {
		return r.callingBySDK(binary, map[string]any{"command": "/bin/true"})
	}, r.starting(bash))
}

const fileServer = "filesystem server"

func (r *rig) fileServer() []string {
	return []string{r.nodeProgram("mcp-server-filesystem"), r.project}
}

func read(r *rig) []*side {
	args, right := map[string]any{"path": filepath.Join(r.project, "page.txt")}, func(o outcome) bool { return o.Content == page }
	peer := r.calling(r.project, r.fileServer(), "read_text_file", args, right)
	peer.name = fileServer
	return r.withMitten(func(binary string) *side {
		return r.calling(r.project, r.server(binary), "fs_read_file", args, right)
	}, peer.target(0.75))
}

func initialize(r *rig) []*side {
	starting := func(server ...string) *side {
		return &side{name: fileServer, sample: func() (float64, error) {
			defer r.release()
			began := time.Now()
			_, err := r.connect(r.project, server...)
			return since(began), err
		}}
	}
	return r.withMitten(func(binary string) *side { return starting(r.server(binary)...) }, starting(r.fileServer()...).target(0.1))
}

func wholeRun(r *rig) []*side {
	peers := r.eachWrapper(r.starting)
	peers[0].target(2.5)
	return r.withMitten(func(binary string) *side {
		run := mittenRun(binary)
		if binary == r.before {
			run.args = []string{binary, "run", "--state", r.path("state-before"), "--"}
		}
		return r.starting(run)
	}, peers...)
}

// confinedAndBare is a command that should print nothing, in a warm sandbox and outside it.
func (r *rig) confinedAndBare(dir string, ratio float64, args ...string) []*side {
	silent := func(out []byte, err error) error {
		if err != nil || len(out) > 0 {
			return fmt.Errorf("%s: %v: %s", args[0], err, out)
		}
		return nil
	}
	box, err := r.warm(dir)
	return []*side{
		{err: err, sample: timed(func() error { return silent(box.Command(r.ctx, args[0], args[1:]...).CombinedOutput()) })},
		{name: "bare", ratio: ratio, sample: timed(func() error { return silent(r.command(dir, args...).CombinedOutput()) })},
	}
}

// build compiles a program and the packages of the standard library beneath it, and links it.
func build(r *rig) []*side {
	const source = "package main\n\nimport (\n\t\"encoding/json\"\n\t\"os\"\n)\n\nfunc main() { json.NewEncoder(os.Stdout).Encode(os.Args) }\n"
	dir := r.path("build")
	err := cmp.Or(os.Mkdir(dir, 0o755), os.WriteFile(dir+"/main.go", []byte(source), 0o644))
	sides := r.confinedAndBare(dir, 1.1, "sh", "-ec", `go telemetry off; export GOCACHE=$PWD/cache; go build -o program main.go; rm -r program cache`)
	sides[0].failed(err)
	return sides
}

func status(r *rig) []*side {
	tree, err := r.tree()
	sides := r.confinedAndBare(tree, 1.05, "git", "status", "--short")
	sides[0].failed(err)
	return sides
}

// grep holds both sides to the same lines, found with the same options.
func grep(pattern string) func(*rig) []*side {
	return func(r *rig) []*side {
		tree, err := r.tree()
		ripgrep := []string{"rg", "--ignore-case", "--line-number", "--hidden", "--glob=!.git", pattern, "."}
		found, missing := r.output(tree, ripgrep...)
		lines := strings.Count(found, "\n")
		peer := &side{name: "ripgrep, " + strconv.Itoa(lines) + " lines", ratio: 2, err: missing, sample: timed(func() error {
			_, err := r.output(tree, ripgrep...)
			return err
		})}
		return r.withMitten(func(binary string) *side {
			return r.calling(tree, r.server(binary), "fs_grep", map[string]any{"pattern": pattern, "max_results": 1000}, func(o outcome) bool {
				return len(o.Matches) == lines || missing != nil && len(o.Matches) > 0
			}).failed(err)
		}, peer)
	}
}
