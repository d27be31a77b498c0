package shell

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/permit/cmdline"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/tool"
)

// ExecName is what the audit trail calls an [Exec].
const ExecName = "system:exec"

const anyObject = `{"type":"object","additionalProperties":true}`

// maxInput bounds Exec.Input.
const maxInput = 4 << 20

// Exec is a command that a program runs, with bytes in and out. The public mitten.Command describes its fields.
type Exec struct {
	Args           []string
	Dir            string
	Env            map[string]string
	User           string
	Timeout        time.Duration
	Input          []byte
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Started        func(signal func(syscall.Signal) error)
}

// execInput is an Exec as the shell's arguments, and what those cannot say.
type execInput struct {
	Launch
	Stdin          string  `json:"stdin,omitempty"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty"`
	User           string  `json:"user,omitempty"`
	// StdinSHA256 binds an approval to input that is not UTF-8, which Stdin can only resemble.
	StdinSHA256 string `json:"stdin_sha256,omitempty"`
	// OpenStdin says that more input will follow, which nothing has judged.
	OpenStdin bool `json:"open_stdin,omitempty"`
	Terminal  bool `json:"terminal,omitempty"`
}

// Exited is the output of an [Exec].
type Exited struct {
	// ExitCode is absent if the command never started, or was cancelled.
	ExitCode *int `json:"exit_code,omitempty"`
	// Limit is the policy's key for the limit that it reached, such as timeout or memory.
	Limit       string       `json:"limit,omitempty"`
	Denials     []box.Denial `json:"denials,omitempty"`
	LeftRunning []jobs.Left  `json:"left_running,omitempty"`
}

// ExecTool returns a tool for one call, which runs e, and that call's arguments. guarded says that a guardrail judges calls.
func (o Options) ExecTool(e Exec, guarded bool) (tool.Tool, json.RawMessage) {
	shown := execInput{Launch: Launch{Args: []string{}, Cwd: e.Dir, Env: e.Env}, TimeoutSeconds: e.Timeout.Seconds(), User: e.User, OpenStdin: e.Stdin != nil}
	if len(e.Args) > 0 {
		shown.Command, shown.Args = e.Args[0], e.Args[1:]
	}
	shown.Stdin, shown.StdinSHA256 = showInput(e.Input)
	args, _ := yamlfile.JSON(shown) // plain data always encodes
	in := shown.input()
	in.Stdin, in.TimeoutSeconds = shown.Stdin, shown.TimeoutSeconds

	return tool.Tool{
		Name: ExecName, Like: Name, Description: "Run a program.", Parameters: json.RawMessage(anyObject),
		OwnTimeout: true, OwnOutputLimit: true,
		Inspect: scope.Handler(func(ctx context.Context, call *scope.Call, args json.RawMessage) (tool.Intent, error) {
			if err := e.check(in); err != nil {
				return tool.Intent{}, err
			}
			intent, err := o.inspect(ctx, call, in)
			if intent.LikeArguments = args; err == nil && e.Stdin != nil {
				intent.Asks = append(intent.Asks, unreadInput(in.read(), guarded)...)
			}
			return intent, err
		}),
		Run: scope.Handler(func(ctx context.Context, call *scope.Call, _ json.RawMessage) (any, error) {
			return e.run(ctx, call, in)
		}),
	}, args
}

// showInput gives input as text, and its hash if that text is not exact.
func showInput(data []byte) (text, hash string) {
	if len(data) <= maxInput {
		text = strings.ToValidUTF8(string(data), "?")
	}
	if !utf8.Valid(data) {
		sum := sha256.Sum256(data)
		hash = hex.EncodeToString(sum[:])
	}
	return text, hash
}

func (e Exec) check(in input) error {
	switch {
	case len(e.Args) == 0 || e.Args[0] == "":
		return invalid("name a program to run").WithHint(`give it and its arguments as a list, such as ["ls", "-l"]`)
	case len(e.Input) > maxInput:
		return invalid("the input has %d bytes, and the limit is %d", len(e.Input), maxInput).WithHint("send more as a stream")
	case len(e.User) > 256:
		return invalid("user has %d bytes, and the limit is 256", len(e.User))
	case slices.ContainsFunc(slices.Concat(e.Args, in.environ(), []string{e.Dir, e.User}), func(s string) bool { return !utf8.ValidString(s) }):
		// Rules would judge another text than the one that runs.
		return invalid("an argument, a variable, the folder or the user is not UTF-8").WithHint("pass such data as input")
	}
	return nil
}

// unreadInput asks about streamed input wherever the shell's stdin would have been read before it ran.
func unreadInput(line cmdline.Line, guarded bool) []tool.Ask {
	ask := tool.Ask{Hint: "give the input whole, up to 4 MiB, or add a rule that allows this command in system:shell", Each: true}
	switch {
	case slices.ContainsFunc(line.Doubts, func(d cmdline.Doubt) bool { return d.Piped }):
		ask.Reason = "a shell takes its commands from a stream, which cannot be read beforehand and may run git push"
	case guarded:
		ask.Reason = "its input is a stream, which the guardrail cannot read"
	default:
		return nil
	}
	return []tool.Ask{ask}
}

func (e Exec) run(ctx context.Context, call *scope.Call, in input) (out Exited, _ error) {
	sb, command, err := in.prepare(ctx, call)
	if err != nil {
		return out, err
	}
	command.Trace, command.User, command.Timeout = call.Trace, e.User, Timeout(call.Policy, in.TimeoutSeconds)
	if e.Stdin != nil {
		command.Stdin = io.MultiReader(bytes.NewReader(e.Input), e.Stdin)
	} else if len(e.Input) > 0 {
		command.Stdin = bytes.NewReader(e.Input)
	}
	// The reader may have chosen the output, to see which of its guesses is held back.
	redactor := call.Redactor().Blind()
	stdout, stderr := redactor.Writer(orDiscard(e.Stdout)), redactor.Writer(orDiscard(e.Stderr))
	if reflect.ValueOf(e.Stdout).IsValid() && reflect.ValueOf(e.Stdout).Comparable() && e.Stdout == e.Stderr {
		stderr = stdout
	}
	command.Stdout, command.Stderr = stdout, stderr

	process, err := sb.Spawn(ctx, command)
	if err != nil {
		return out, NotStarted(ctx, err, unstartable)
	}
	if e.Started != nil {
		e.Started(process.Signal)
	}
	exit, err := process.Wait()
	if err = errors.Join(err, stdout.Close(), stderr.Close()); err != nil {
		return out, Interrupted(ctx, err)
	}
	return exited(call, sb, exit)
}

func unstartable(failed *box.StartError) error {
	switch failed.Code {
	case 0: // the folder or the user
		return &tool.Error{Code: tool.InvalidArguments, Message: failed.Message}
	case 127:
		return &tool.Error{Code: tool.NotFound, Message: failed.Message, Errno: syscall.ENOENT}
	}
	return &tool.Error{Code: tool.Failed, Message: failed.Message, Errno: failed.Errno}
}

func exited(call *scope.Call, sb *box.Box, exit box.Exit) (out Exited, _ error) {
	out.ExitCode, out.Denials = &exit.Code, exit.Denials
	out.LeftRunning, _ = call.Jobs.Adopt(sb, exit.Left)
	if exit.Limit == nil {
		return out, nil
	} else if out.Limit = exit.Limit.Name; out.Limit == "timeout" {
		return out, tool.Errorf(tool.Timeout, "%s", exit.Limit.Message).WithHint("give a longer timeout; policy.max_timeout bounds it")
	}
	return out, limitError(exit.Limit)
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}
