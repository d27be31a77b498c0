package git

import (
	"cmp"
	"context"
	"io"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// environment keeps git from waiting for a person. A command has no terminal,
// so ssh could ask only through an askpass program.
var environment = []string{
	"GIT_TERMINAL_PROMPT=0", "GIT_ASKPASS=", "SSH_ASKPASS_REQUIRE=never", "GCM_INTERACTIVE=never",
	"GIT_EDITOR=:", "GIT_SEQUENCE_EDITOR=:", "GIT_MERGE_AUTOEDIT=no",
	// Failures are told apart by their wording. Unlike LC_ALL, this leaves hooks their encoding.
	"LANGUAGE=en",
}

// prefix starts every command. Its settings beat those of any config file.
var prefix = []string{
	"git", "--no-pager", "--no-optional-locks",
	"-c", "color.ui=false",
	"-c", "core.quotePath=false",
	"-c", "core.fsmonitor=false",
	// git diff rewrites the index despite --no-optional-locks.
	"-c", "diff.autoRefreshIndex=false",
	"-c", "log.showSignature=false",
	"-c", "protocol.ext.allow=never",
	// An address made up from the sandbox's host name would be nobody's.
	"-c", "user.useConfigOnly=true",
	// Housekeeping in the background would hold locks during the next call.
	"-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false",
}

const (
	// maxAnswer bounds an answer that is parsed, not shown.
	maxAnswer = 1 << 20
	// maxRemarks bounds what git, its hooks and a server say on the side.
	maxRemarks = 4 << 10
)

// repo runs git in one folder, for the length of one call.
type repo struct {
	ctx       context.Context
	box       *box.Box
	trace     *trace.Call
	workspace string
	dir       string
	saved     capture.Folder
	// limit is the size that a result should keep to.
	limit int
}

func open(ctx context.Context, call *scope.Call, dir string) (*repo, error) {
	if err := checkText("repo", dir); err != nil {
		return nil, err
	}
	sb, err := call.Box(ctx)
	if err != nil {
		return nil, err
	}
	r := &repo{
		ctx: ctx, trace: call.Trace, box: sb, workspace: call.Workdir(), dir: dir,
		saved: shell.OutputFolder(call),
		limit: cmp.Or(call.OutputLimit(1), capture.DefaultLimit),
	}
	return r, shell.CheckCwd(sb, r.workspace, dir)
}

// command is one run of git.
type command struct {
	args  []string
	stdin string
	// stdout, when set, takes the output. Otherwise the reply has its first
	// keep bytes, or maxAnswer.
	stdout io.Writer
	keep   int
}

// reply is how a run of git ended.
type reply struct {
	verb           string
	code           int
	stdout, stderr string
	truncated      bool
	denials        []box.Denial
	notes          []string
}

// try runs git. An exit code is not an error.
func (r *repo) try(c command) (reply, error) {
	kept := &head{room: cmp.Or(c.keep, maxAnswer)}
	stderr := capture.New(r.saved, "stderr", min(r.limit, maxRemarks))
	spawn := box.Command{Args: slices.Concat(prefix, c.args), Dir: r.dir, Env: environment, Stdout: kept, Stderr: stderr, Trace: r.trace}
	if c.stdout != nil {
		spawn.Stdout = c.stdout
	}
	if c.stdin != "" {
		spawn.Stdin = strings.NewReader(c.stdin)
	}
	process, err := r.box.Spawn(r.ctx, spawn)
	if err != nil {
		return reply{}, shell.NotStarted(r.ctx, err, shell.Unusable("git", "repo", "install git, and let the policy read and run it"))
	}
	exit, err := process.Wait()
	// Git LFS tries to install its hooks whenever it runs, and does without.
	exit.Denials = slices.DeleteFunc(exit.Denials, func(d box.Denial) bool {
		return d.Hint == protect.GitHint && path.Base(path.Dir(d.Target)) == "hooks" && strings.Contains(d.Target, ".git/")
	})
	answer := reply{
		verb: c.args[0], code: exit.Code, denials: exit.Denials, notes: exit.Notes,
		stdout: kept.text.String(), truncated: kept.truncated, stderr: stderr.Finish().Text,
	}
	switch {
	case err != nil:
		return answer, shell.Interrupted(r.ctx, err)
	case exit.Limit != nil:
		return answer, &tool.Error{Code: tool.LimitExceeded, Message: exit.Limit.Message, Hint: exit.Limit.Hint}
	}
	if !slices.Contains([]string{"switch", "pull", "merge", "rebase"}, answer.verb) {
		return answer, nil
	}
	// Git goes on, and may even succeed, when it cannot replace a file.
	readOnly := r.readOnlyIn(answer.stderr)
	answer.denials = append(readOnly, answer.denials...)
	if exit.Code == 0 && (len(readOnly) > 0 || slices.ContainsFunc(exit.Denials, func(d box.Denial) bool {
		return d.Kind == protect.Protected || d.Kind == protect.Ruled || d.Kind == protect.Unkept
	})) {
		return answer, answer.leftBehind()
	}
	return answer, nil
}

// unwritten matches git's complaints about files of the working tree.
var unwritten = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?m)^\w+: (?:unable to (?:unlink|unlink old|rmdir|create file|create symlink)|cannot create directory at) '?(.*?)'?: (?:Read-only file system|Permission denied)$`)
})

// readOnlyIn returns the denials behind those. Git names files from the top, which may lie above the workspace.
func (r *repo) readOnlyIn(stderr string) (denials []box.Denial) {
	matches := unwritten().FindAllStringSubmatch(stderr, -1)
	if len(matches) == 0 {
		return nil
	}
	top, _ := r.query("rev-parse", "--show-toplevel") // without it, the names start at /, which is read-only too
	for _, match := range matches {
		if denial, blocked := r.box.Explain(path.Join("/", top, match[1]), true); blocked {
			denials = append(denials, denial)
		}
	}
	return denials
}

// run runs a command that has to succeed.
func (r *repo) run(c command) (reply, error) {
	answer, err := r.try(c)
	if err == nil && answer.code != 0 {
		err = answer.failure()
	}
	return answer, err
}

// git is run, for a command that is only arguments.
func (r *repo) git(args ...string) (reply, error) { return r.run(command{args: args}) }

// query returns git's answer, which is empty where git says "none" by exiting with 1.
func (r *repo) query(args ...string) (string, error) {
	answer, err := r.try(command{args: args})
	if err == nil && answer.code > 1 {
		err = answer.failure()
	}
	return strings.TrimSuffix(answer.stdout, "\n"), err
}

// records splits output that was asked for with -z, less a last record that was cut short.
func (a reply) records() []string {
	records := strings.Split(a.stdout, "\x00")
	return records[:len(records)-1]
}

// head keeps the start of a stream.
type head struct {
	text      strings.Builder
	room      int
	truncated bool
}

func (h *head) Write(p []byte) (int, error) {
	n := min(len(p), h.room-h.text.Len())
	h.text.Write(p[:n])
	h.truncated = h.truncated || n < len(p)
	return len(p), nil
}
