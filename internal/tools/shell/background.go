package shell

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/fs"
	"github.com/mitten/mitten/internal/yamlfile"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// InputName is what the audit trail calls input to a [Process].
const InputName = "system:input"

// Background is an [Exec] that is listed among the session's processes, and whose input comes in later calls.
type Background struct {
	Args []string
	// Login has a login shell run Args, which is then one command line. With no Args, that shell is interactive.
	Login bool
	Dir   string
	Env   map[string]string
	// Timeout is zero for no limit.
	Timeout time.Duration
	// Terminal, unless nil, holds all three streams. Its output goes to Stdout.
	Terminal *Size
	// OpenStdin gives it a pipe for input.
	OpenStdin      bool
	Stdout, Stderr io.Writer
	// Started must not block.
	Started func(*Process)
}

// Size is a terminal's.
type Size struct{ Rows, Cols uint16 }

// ExceedsShell reports whether it does what only process:start can: have a terminal, or outlast the longest call.
func (b Background) ExceedsShell(p policy.Policy) bool {
	return b.Terminal != nil || b.Timeout == 0 || p.MaxTimeout > 0 && b.Timeout > p.MaxTimeout
}

// BackgroundTool returns a tool for one call, which runs b to its end, and that call's arguments.
func (o Options) BackgroundTool(b Background, user string) (tool.Tool, json.RawMessage) {
	shown := execInput{
		Launch: Launch{Cwd: b.Dir, Env: b.Env}, TimeoutSeconds: b.Timeout.Seconds(), User: user,
		OpenStdin: b.OpenStdin || b.Terminal != nil, Terminal: b.Terminal != nil,
	}
	words := b.Args
	if b.Login && len(words) == 0 {
		words = []string{"bash"}
	} else if b.Login && strings.TrimSpace(words[0]) == "" {
		words = []string{":"}
	}
	if len(words) > 0 {
		shown.Command = words[0]
	}
	if len(words) > 0 && !b.Login {
		shown.Args = append([]string{}, words[1:]...)
	}
	args, _ := yamlfile.JSON(shown) // plain data always encodes
	in := shown.input()

	return tool.Tool{
		Name: ExecName, Like: Name, Description: "Run a program.", Parameters: json.RawMessage(anyObject), OwnTimeout: true, OwnOutputLimit: true,
		Inspect: scope.Handler(func(ctx context.Context, call *scope.Call, args json.RawMessage) (tool.Intent, error) {
			if err := (Exec{Args: words, Dir: b.Dir, User: user}).check(in); err != nil {
				return tool.Intent{}, err
			}
			intent, err := o.inspect(ctx, call, in)
			intent.LikeArguments = args
			return intent, err
		}),
		Run: scope.Handler(func(ctx context.Context, call *scope.Call, _ json.RawMessage) (any, error) {
			return b.run(ctx, call, in)
		}),
	}, args
}

func (b Background) run(ctx context.Context, call *scope.Call, in input) (out Exited, _ error) {
	sb, command, err := in.prepare(ctx, call)
	if err == nil && b.Login {
		err = logIn(ctx, call, sb, &command, in.Command, len(b.Args) == 0)
	}
	if err != nil {
		return out, err
	}
	if home := fs.AccountHome(ctx, call); home != "" { // the session's variables may describe another user
		command.Env = slices.Insert(command.Env, 0, "HOME="+home, "USER="+call.Account, "LOGNAME="+call.Account)
	}
	command.Trace, command.User, command.Timeout, command.LongRunning = call.Trace, call.Account, b.Timeout, b.ExceedsShell(call.Policy)

	// The reader may have chosen the output, to see which of its guesses is held back.
	redactor, log := call.Redactor().Blind(), new(backlog.Log)
	stdout, stderr := redactor.Writer(io.MultiWriter(log.Writer(0), b.Stdout)), redactor.Writer(io.MultiWriter(log.Writer(1), b.Stderr))
	p := &Process{writing: make(chan struct{}, 1)}
	finish := p.connect(&command, b, stdout, stderr)
	label := display.Clip(strings.Join(append([]string{in.Command}, in.Args...), " "), 200)
	job, ended, err := call.Jobs.Attach(label, log, func() (_ *box.Process, err error) {
		p.process, err = sb.Spawn(ctx, command)
		return p.process, err
	})
	if err != nil {
		return out, NotStarted(ctx, err, unstartable)
	}
	defer ended()
	p.id, p.PID = job.ID, p.process.PID()
	call.EndTurn()
	b.Started(p)

	exit, err := p.process.Wait()
	finish()
	if err = errors.Join(err, stdout.Close(), stderr.Close()); err != nil {
		return out, Interrupted(ctx, err)
	}
	return exited(call, sb, exit)
}

// A Process is a [Background] that has started.
type Process struct {
	// PID is its number inside the sandbox.
	PID int

	id       string
	process  *box.Process
	terminal *os.File
	input    io.WriteCloser
	// writing is held during a write, which may outlast its call.
	writing chan struct{}
}

// connect gives a command its streams. finish follows its end, and returns once all its output is written.
func (p *Process) connect(c *box.Command, b Background, stdout, stderr io.Writer) (finish func()) {
	if b.Terminal == nil {
		if c.Stdout, c.Stderr = stdout, stderr; !b.OpenStdin {
			return func() {}
		}
		reader, writer := io.Pipe()
		c.Stdin, p.input = reader, writer
		return func() { _ = reader.Close() }
	}
	copied := make(chan struct{})
	c.Terminal = &box.Terminal{Rows: b.Terminal.Rows, Cols: b.Terminal.Cols, Stdin: true, Stdout: true, Stderr: true, Attach: func(master *os.File) {
		p.terminal, p.input = master, master
		go func() {
			defer close(copied)
			copyTerminal(stdout, master)
		}()
	}}
	return func() {
		if p.terminal != nil {
			_ = p.terminal.SetReadDeadline(time.Now())
			<-copied
			_ = p.terminal.Close()
		}
	}
}

// copyTerminal copies until no process holds the terminal. A deadline says that the command
// has ended: what it left may hold the terminal for good, so only a moment's output follows.
func copyTerminal(to io.Writer, master *os.File) {
	if _, err := io.Copy(to, master); errors.Is(err, os.ErrDeadlineExceeded) {
		_ = master.SetReadDeadline(time.Now().Add(time.Second))
		rest, _ := io.ReadAll(io.LimitReader(master, backlog.Size)) // it ends with EIO, or at that deadline
		_, _ = to.Write(rest)
	}
}

// Signal signals its process group.
func (p *Process) Signal(signal syscall.Signal) error { return p.process.Signal(signal) }

// Resize changes the size of its terminal.
func (p *Process) Resize(size Size) error {
	if p.terminal == nil {
		return invalid("process %d has no terminal", p.PID)
	}
	raw, err := p.terminal.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
	return cmp.Or(closed, err)
}

// InputTool returns a tool for one call, which is judged as process:input and sends exact bytes, and that call's arguments.
func (p *Process) InputTool(data []byte, end bool) (tool.Tool, json.RawMessage) {
	text, hash := showInput(data)
	args, _ := yamlfile.JSON(struct { // plain data always encodes
		ID     string `json:"id"`
		Text   string `json:"text,omitempty"`
		SHA256 string `json:"text_sha256,omitempty"`
		Close  bool   `json:"close,omitempty"`
	}{p.id, text, hash, end})
	return tool.Tool{
		Name: InputName, Like: "process:input", Description: "Send input to a program.", Parameters: json.RawMessage(anyObject),
		Inspect: func(_ context.Context, args json.RawMessage) (intent tool.Intent, err error) {
			switch {
			case p.input == nil:
				err = invalid("process %d was started with no input", p.PID).WithHint("ask for stdin when you start it")
			case end && p.terminal != nil:
				err = invalid("a terminal's input cannot be closed").WithHint("send Ctrl-D, the byte 4")
			case len(data) > maxInput:
				err = invalid("the input has %d bytes, and the limit is %d", len(data), maxInput).WithHint("send it in parts")
			}
			return tool.Intent{LikeArguments: args}, err
		},
		Run: func(ctx context.Context, _ json.RawMessage) (any, error) { return struct{}{}, p.write(ctx, data, end) },
	}, args
}

// write never leaves a part behind: data that it has begun to write still arrives, whole and in order, if the call is given up.
func (p *Process) write(ctx context.Context, data []byte, end bool) error {
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-p.writing }()
		var err error
		if len(data) > 0 {
			_, err = p.input.Write(data)
		}
		if end {
			_ = p.input.Close() // a pipe's cannot fail
		}
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return tool.Errorf(tool.Failed, "the input of process %d is closed", p.PID)
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
