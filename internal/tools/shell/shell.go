// Package shell provides system:shell, which runs a program or a bash command
// line in the session's sandbox.
package shell

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/tool"
)

// Options is the shell block of the config.
type Options struct {
	// Allow adds to the built-in list of commands that run without asking. An
	// entry such as PATH= lets a command line set that variable.
	Allow []string
	// Unlisted is what other commands meet: auto (also when empty), ask, allow or deny.
	Unlisted string
}

const description = "Run a bash command line in the sandbox, or with args one program and no shell. " +
	"Each call starts a new shell in the workspace: files last, variables and cd only with keep_state. " +
	"A non-zero exit code is a normal result. Long output keeps its head and tail, and names a file with the rest. " +
	"For a server or a watcher, use process:start."

// Tool returns system:shell.
func Tool(options Options) tool.Tool {
	t := tool.New(Name, description, scope.Handler(run))
	t.Inspect = tool.Inspector(scope.Handler(func(ctx context.Context, call *scope.Call, in input) (tool.Intent, error) {
		in, _ = in.resume(call)
		return options.inspect(ctx, call, in)
	}))
	if !slices.Contains([]string{"", "auto", "ask", "allow", "deny"}, options.Unlisted) {
		t.Unavailable = fmt.Sprintf("shell.unlisted is %q: set it to auto, ask, allow or deny", options.Unlisted)
	}
	return t
}

func run(ctx context.Context, call *scope.Call, in input) (any, error) {
	in, kept := in.resume(call)
	sb, command, err := in.prepare(ctx, call)
	if err != nil {
		return nil, err
	}
	var stateFile string
	if in.KeepState {
		stateFile = kept.restore(call, sb, in, &command)
	}
	folder := OutputFolder(call)
	stdout := capture.New(folder, "stdout", call.OutputLimit(2)).Echo(call.Listen)
	stderr := capture.New(folder, "stderr", call.OutputLimit(2)).Echo(call.Listen)
	command.Stdout, command.Stderr, command.Timeout = stdout, stderr, Timeout(call.Policy, in.TimeoutSeconds)
	if in.Stdin != "" {
		command.Stdin = strings.NewReader(in.Stdin)
	}

	command.Trace = call.Trace
	process, err := sb.Spawn(ctx, command)
	if err != nil {
		return notStarted(ctx, in, err)
	}
	exit, err := process.Wait()
	out := newOutput(stdout.Finish(), stderr.Finish())
	if err != nil {
		return out, Interrupted(ctx, err)
	}
	out.ExitCode, out.Denials = &exit.Code, append(out.Denials, helpful(exit.Denials, exit.Code, strings.Join(command.Args, " "), out.Stdout, out.Stderr)...)
	out.Notes = append(out.Notes, exit.Notes...)
	if stateFile != "" {
		out.Notes = append(out.Notes, kept.save(ctx, call, sb, in, stateFile)...)
	}
	out.LeftRunning, _ = call.Jobs.Adopt(sb, exit.Left)
	return out, limitError(exit.Limit)
}

// notStarted gives a program that cannot start the result it would have in a
// shell. Any other failure to start is an error, with no exit code.
func notStarted(ctx context.Context, in input, err error) (any, error) {
	if start, ok := errors.AsType[*box.StartError](err); ok && start.Code != 0 && in.direct() {
		out := newOutput(capture.Result{}, capture.Result{Text: start.Message + "\n"})
		out.ExitCode = &start.Code
		if start.Denial != nil {
			out.Denials = append(out.Denials, *start.Denial)
		}
		if strings.ContainsAny(in.Command, " \t\n") {
			out.Notes = append(out.Notes, "with args, command is one program's name; leave args out to run a command line")
		}
		return out, nil
	}
	if start, ok := errors.AsType[*box.StartError](err); ok && start.Code == 0 && start.Denial == nil && in.KeepState {
		return nil, tool.Errorf(tool.NotFound, "%s", start.Message).WithHint("with keep_state a call starts in the kept folder; give an absolute cwd to leave it")
	}
	return nil, NotStarted(ctx, err, Unusable("bash", "cwd", "install bash and let the policy read and run it, or pass args to run a program without a shell"))
}

func limitError(limit *box.Limit) error {
	if limit == nil {
		return nil
	}
	if limit.Name == "timeout" {
		return tool.Errorf(tool.Timeout, "%s", limit.Message).
			WithHint("pass a larger timeout_seconds (policy.max_timeout bounds it), or use process:start")
	}
	return &tool.Error{Code: tool.LimitExceeded, Message: limit.Message, Hint: limit.Hint}
}
