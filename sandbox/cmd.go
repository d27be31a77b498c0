package sandbox

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/secrets/redact"
)

// maxCollected bounds what Output and CombinedOutput hold in memory.
const maxCollected = 256 << 20

// Cmd is a command for a sandbox. It runs once.
type Cmd struct {
	// Args holds the program, which is looked up on the sandbox's PATH, and its arguments.
	Args []string
	// Dir is the working folder. A relative one starts at the workspace.
	Dir string
	// Env holds NAME=value entries that add to the policy's environment.
	Env []string
	// A nil stream is /dev/null. The others are copied through pipes, even if they are files.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout starts as the policy's. Zero means no limit.
	Timeout time.Duration
	// Terminal, when set, takes the place of the streams that it names.
	Terminal *Terminal
	// OnDenial, when set, hears of refused connections as they happen. It must not block.
	OnDenial func(Denial)

	ctx      context.Context
	box      *box.Box
	id       string
	trace    trace.Call
	process  *box.Process
	exit     box.Exit
	redactor *redact.Redactor
	// held is history's note on what the command deleted.
	held atomic.Value
}

// Terminal is a pseudo-terminal of the sandbox's own. The caller's never goes inside.
type Terminal struct {
	Rows, Cols            uint16
	Stdin, Stdout, Stderr bool
	// Attach is given the master side before [Cmd.Start] returns, and must close it.
	// Reading it ends with an error once no process holds the terminal open.
	Attach func(master *os.File)
}

// Command returns a command that is yet to start. When ctx ends or its time is
// up, it and all that it started get SIGINT, then SIGTERM, and SIGKILL after 3 seconds.
func (s *Sandbox) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, args...), Timeout: s.timeout, ctx: ctx, box: s.box, id: rand.Text(), redactor: s.redactor}
}

// Start starts the command. If its program cannot run, the error is a [*StartError].
func (c *Cmd) Start() (err error) {
	if c.process != nil {
		return errors.New("sandbox: the command has started already")
	} else if c.Terminal != nil && c.Terminal.Attach == nil {
		return errors.New("sandbox: a Terminal needs Attach")
	}
	c.trace.Author = c.author()
	command := box.Command{
		Args: c.Args, Dir: c.Dir, Env: c.Env, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr,
		Timeout: c.Timeout, Terminal: (*box.Terminal)(c.Terminal), Trace: &c.trace,
	}
	if hear := c.OnDenial; hear != nil {
		command.Denied = func(d box.Denial) { hear(Denial(d)) }
	}
	c.process, err = c.box.Spawn(c.ctx, command)
	failed, ok := errors.AsType[*box.StartError](err)
	if !ok {
		return hint.SpellOut(err)
	}
	if failed.Denial != nil {
		c.exit.Denials = []box.Denial{*failed.Denial}
	}
	return &StartError{failed.Code, failed.Message}
}

func (c *Cmd) author() *history.Author {
	return &history.Author{
		Call: history.Call{ID: c.id, Tool: "run", Summary: display.Line(c.redactor.String(strings.Join(c.Args, " ")), 200), User: hostfs.AccountName()},
		Wrote: func(p *history.Part) {
			if p != nil && history.HeldNote(p) != "" {
				c.held.Store(history.HeldNote(p))
			}
		},
	}
}

var errNotStarted = errors.New("sandbox: the command has not started")

// Wait waits for the command, but not for what it leaves running. The error is
// a [*LimitError] after a limit, an [*ExitError] for an exit code other than 0,
// and the context's error if that ended first.
func (c *Cmd) Wait() error {
	if c.process == nil {
		return errNotStarted
	}
	exit, err := c.process.Wait()
	c.exit = exit
	switch {
	case err != nil:
		return err
	case exit.Limit != nil:
		return &LimitError{Limit: exit.Limit.Name, Hint: exit.Limit.Hint, Code: exit.Code, message: exit.Limit.Message}
	case exit.Code != 0:
		return &ExitError{Code: exit.Code}
	default:
		return nil
	}
}

// Run starts the command and waits for it.
func (c *Cmd) Run() error {
	if err := c.Start(); err != nil {
		return err
	}
	return c.Wait()
}

// Output runs the command and returns its standard output, which may be up to
// 256 MiB. Unless Stderr is set, an [*ExitError] holds the start of that stream.
func (c *Cmd) Output() ([]byte, error) {
	if c.Stdout != nil {
		return nil, errors.New("sandbox: Stdout is set already")
	}
	stdout, stderr := &collector{room: maxCollected}, &collector{room: 64 << 10, lossy: true}
	c.Stdout = stdout
	if c.Stderr == nil {
		c.Stderr = stderr
	}
	err := c.Run()
	if exit := (*ExitError)(nil); errors.As(err, &exit) {
		exit.Stderr = stderr.held.Bytes()
	}
	return stdout.held.Bytes(), err
}

// CombinedOutput runs the command and returns both its output streams, in the
// order written. They may be up to 256 MiB.
func (c *Cmd) CombinedOutput() ([]byte, error) {
	if c.Stdout != nil || c.Stderr != nil {
		return nil, errors.New("sandbox: Stdout or Stderr is set already")
	}
	both := &collector{room: maxCollected}
	c.Stdout, c.Stderr = both, both
	err := c.Run()
	return both.held.Bytes(), err
}

// Signal sends a signal to the command's process group.
func (c *Cmd) Signal(signal syscall.Signal) error {
	if c.process == nil {
		return errNotStarted
	}
	return c.process.Signal(signal)
}

// Denials lists what the policy refused the command, once it has ended. Files
// are found by their names in its error output, so Stderr must not be nil.
func (c *Cmd) Denials() []Denial { return denials(c.exit.Denials) }

// ID names the command's entry in history.
func (c *Cmd) ID() string { return c.id }

// Hosts lists up to 100 each of the hosts, with their ports, that the command has reached and has been refused.
func (c *Cmd) Hosts() (reached, refused []string) {
	reached, refused, _ = c.trace.Summary()
	return reached, refused
}

// Notes say how the command ran otherwise than it would have outside, once it has ended.
func (c *Cmd) Notes() []string {
	if held, ok := c.held.Load().(string); ok {
		return append(slices.Clip(c.exit.Notes), held)
	}
	return c.exit.Notes
}

// Left has the command lines of what it left running when it ended.
func (c *Cmd) Left() (commands []string) {
	for _, stray := range c.exit.Left {
		commands = append(commands, stray.Command)
	}
	return commands
}

// collector holds a bounded amount of output. Beyond that it fails, unless it is lossy.
type collector struct {
	held  bytes.Buffer
	room  int
	lossy bool
}

func (c *collector) Write(data []byte) (int, error) {
	n, _ := c.held.Write(data[:min(len(data), c.room-c.held.Len())])
	if n < len(data) && !c.lossy {
		return n, &LimitError{Limit: "output", message: "the command wrote more than 256MiB; set Stdout to stream it"}
	}
	return len(data), nil
}
