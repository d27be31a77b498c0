package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box"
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

	ctx     context.Context
	box     *box.Box
	process *box.Process
	denials []Denial
}

// Command returns a command that is yet to start. When ctx ends or its time is
// up, it and all that it started get SIGINT, then SIGTERM, and SIGKILL after 3 seconds.
func (s *Sandbox) Command(ctx context.Context, name string, args ...string) *Cmd {
	return &Cmd{Args: append([]string{name}, args...), Timeout: s.timeout, ctx: ctx, box: s.box}
}

// Start starts the command. For a missing program the error wraps
// [fs.ErrNotExist], and for one that may not start, [fs.ErrPermission].
func (c *Cmd) Start() (err error) {
	if c.process != nil {
		return errors.New("sandbox: the command has started already")
	}
	c.process, err = c.box.Spawn(c.ctx, box.Command{
		Args: c.Args, Dir: c.Dir, Env: c.Env, Stdin: c.Stdin, Stdout: c.Stdout, Stderr: c.Stderr, Timeout: c.Timeout,
	})
	var failed *box.StartError
	if !errors.As(err, &failed) {
		return err
	}
	if failed.Denial != nil {
		c.denials = []Denial{Denial(*failed.Denial)}
	}
	if failed.Code == 126 {
		return startError{failed.Message, fs.ErrPermission}
	}
	return startError{failed.Message, fs.ErrNotExist}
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
	c.denials = nil
	for _, denial := range exit.Denials {
		c.denials = append(c.denials, Denial(denial))
	}
	switch {
	case err != nil:
		return err
	case exit.Limit != nil:
		return &LimitError{Limit: exit.Limit.Name, message: exit.Limit.Message}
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
	if c.Stdout = stdout; c.Stderr == nil {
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
func (c *Cmd) Denials() []Denial { return c.denials }

// Denial is one thing that the policy refused.
type Denial struct {
	// Kind is read, write, exec, hidden, protected, spawn or network.
	Kind   string
	Target string
	// Hint says why, and names the setting that would allow it.
	Hint string
	// Shared says that another command may have been the one refused.
	Shared bool
}

// ExitError is a command that ended by itself and failed.
type ExitError struct {
	// Code is the exit status, or 128+N after signal N.
	Code int
	// Stderr is filled by [Cmd.Output].
	Stderr []byte
}

func (e *ExitError) Error() string { return fmt.Sprintf("exit status %d", e.Code) }

// LimitError is a command that a limit ended, or made fail.
type LimitError struct {
	// Limit is timeout, memory, processes, cpu_time, open_files, file_size, tmp or output.
	Limit   string
	message string
}

func (e *LimitError) Error() string { return e.message }

type startError struct {
	message string
	kind    error
}

func (e startError) Error() string { return e.message }
func (e startError) Unwrap() error { return e.kind }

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
