//go:build amd64 || arm64

package box

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/limits"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display"
)

// Process is a command that has started.
type Process struct {
	box                     *Box
	request                 *wire.Request
	args                    []string
	dir                     string
	timeout                 time.Duration
	streams                 *streams
	flush                   func()
	trace                   *trace.Call
	longRunning, background bool
	denied                  func(Denial)
	// While the command runs, the monitor's lock guards these four.
	pid      int
	denials  []Denial
	reached  []string
	breached string // the limit for which the watchdog wants it killed
	service

	mu sync.Mutex
	// ended is set when it is too late to kill the command; killed is closed when a kill is complete.
	ended  bool
	killed chan struct{}
	limit  string
	err    error

	exited chan struct{} // PID 1 has reported the end
	done   chan struct{} // exit and err are final
	exit   Exit
}

// Spawn starts a command. When ctx ends, the command's whole tree is stopped and
// Wait returns ctx's error.
func (b *Box) Spawn(ctx context.Context, c Command) (*Process, error) {
	p := &Process{
		box: b, args: c.Args, dir: b.plan.Workspace, timeout: c.Timeout, denied: c.Denied, trace: c.Trace, longRunning: c.LongRunning || c.Background, background: c.Background,
		exited: make(chan struct{}), done: make(chan struct{}),
	}
	if path.IsAbs(c.Dir) {
		p.dir = c.Dir
	} else if c.Dir != "" {
		p.dir = path.Join(p.dir, c.Dir)
	}
	words := slices.Concat([]string{p.dir}, c.Args, b.environment(c))
	if len(c.Args) == 0 || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(word, "\x00") }) {
		return nil, &StartError{Code: 126, Message: "a command needs a program, and cannot hold a NUL byte"}
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}

	b.thawed.RLock()
	defer b.thawed.RUnlock()
	p.request = b.pid1.NewRequest()
	alone := b.Idle()
	if err := b.begin(p); err != nil {
		b.pid1.Forget(p.request)
		return nil, err
	}
	from := writer{author: c.Trace.Writer(), alone: alone, unattended: p.longRunning}
	if c.Background {
		from.denied = c.Denied
	}
	b.writes.begin(p.request.ID, from)
	if err := p.start(ctx, c, words); err != nil {
		close(p.exited)
		b.pid1.Forget(p.request)
		b.writes.end(p.request.ID, false)
		b.finish(p, wire.Exit{}, "")
		return nil, err
	}
	return p, nil
}

func (p *Process) start(ctx context.Context, c Command, words []string) (err error) {
	b := p.box
	if p.streams, err = openStreams(c); err != nil {
		return fmt.Errorf("make pipes: %w", err)
	}
	spawn := &wire.Spawn{Args: len(c.Args), Streams: p.streams.kinds, User: c.User}
	if c.Terminal != nil {
		spawn.Rows, spawn.Cols = c.Terminal.Rows, c.Terminal.Cols
	}
	met := b.pid1.Deadline(6 * wire.StopTimeout)
	reply, flush, err := b.instance.Spawn(p.request, &wire.Message{
		Op: wire.OpSpawn, Spawn: spawn, Data: []byte(strings.Join(words, "\x00") + "\x00"), FDs: p.streams.theirs,
	})
	met()
	if err == nil && reply.Failure != nil {
		wire.CloseAll(reply.FDs)
		err = p.startError(c, reply.Failure)
	}
	if err != nil {
		p.streams.abandon()
		return err
	}
	if c.Terminal != nil && len(reply.FDs) == 1 {
		_ = unix.SetNonblock(reply.FDs[0], true) // so that closing it ends a read
		c.Terminal.Attach(os.NewFile(uintptr(reply.FDs[0]), "terminal"))
	} else {
		wire.CloseAll(reply.FDs)
	}
	b.mu.Lock()
	p.pid, p.flush = reply.PID, flush
	b.mu.Unlock()
	p.streams.start()
	go p.supervise(ctx)
	return nil
}

func (p *Process) startError(c Command, f *wire.Failure) error {
	name, errno := c.Args[0], unix.Errno(f.Errno)
	switch f.Step {
	case wire.StepUser:
		if errno != 0 {
			f.Path = errno.Error()
		}
		return &StartError{Message: fmt.Sprintf("cannot run as %.80q: %s", c.User, display.Printable(f.Path, 200))}
	case wire.StepChdir:
		e := &StartError{Message: fmt.Sprintf("cannot enter %s: %v", p.dir, errno)}
		if denial, blocked := p.box.Explain(p.dir, false); blocked {
			e.Denial = &denial
		}
		return e
	case wire.StepExec:
		e := &StartError{Code: 126, Message: fmt.Sprintf("%s: %v", name, errno), Errno: errno}
		if errno == unix.ENOENT {
			e.Code = 127
			if f.Path == "" {
				e.Message = name + ": command not found"
			}
		}
		if f.Path != "" && (errno == unix.ENOENT || errno == unix.EACCES) {
			if denial, blocked := p.box.explainFailure(display.Printable(f.Path, unix.PathMax), p.dir, errno); blocked {
				e.Denial = &denial
			}
		}
		return e
	default:
		return fmt.Errorf("cannot start %s: %s: %w", name, display.Printable(f.Step, 200), errno)
	}
}

// supervise sees a command to its end, whether or not anyone waits for it.
func (p *Process) supervise(ctx context.Context) {
	b := p.box
	defer close(p.done)
	stopWatching := context.AfterFunc(ctx, func() { p.stop("", ctx.Err()) })
	defer stopWatching()
	if p.timeout > 0 {
		defer time.AfterFunc(p.timeout, func() { p.stop(limits.Timeout, nil) }).Stop()
	}

	m, err := b.pid1.Await(p.request)
	var exit wire.Exit
	if err == nil {
		wire.CloseAll(m.FDs)
		if m.Exit == nil || m.Exit.Code < 0 || m.Exit.Code > 255 || len(m.Exit.Left) > wire.MaxStrays {
			b.pid1.End(errors.New("its PID 1 sent a malformed exit"))
			err = b.pid1.Err()
		} else {
			exit = *m.Exit
		}
	}
	b.pid1.Forget(p.request)
	close(p.exited)
	p.mu.Lock()
	p.ended = true
	p.mu.Unlock()
	if p.killed != nil {
		<-p.killed
		exit.Left = nil
	}

	p.flush()
	stderr, copyErr := p.streams.drain()
	if err != nil {
		exit.Code = 128 + int(unix.SIGKILL)
	}
	calls := blamedCalls(b.writes.refusedCalls(p.request.ID), exit.Code, stderr)
	refused := append(b.writes.end(p.request.ID, len(exit.Left) > 0), calls...)
	limit, emptied := b.finish(p, exit, stderr)
	p.denials = append(refused, p.denials...)
	p.limit = cmp.Or(p.limit, limit)
	if p.err == nil && p.limit == "" {
		p.err = errors.Join(err, copyErr)
	}
	p.exit = Exit{Code: exit.Code, Limit: p.describe(), Denials: b.denialsIn(b.hiddenIn(p.denials, p.args, p.dir), stderr, p.dir), Notes: b.plan.GitNotes(p.args)}
	p.trace.Exit(exit.Code)
	noteConnections(p.trace, p.reached, p.exit.Denials)
	if !emptied {
		p.exit.Left = b.keepLeft(p, exit.Left)
	}
}

func (p *Process) describe() *Limit {
	switch p.limit {
	case "":
		return nil
	case limits.Timeout:
		return &Limit{
			Name: p.limit, Message: fmt.Sprintf("the command timed out after %v", p.timeout),
			Hint: "allow more time with --timeout, or under policy.timeout",
		}
	default:
		message, hint := limits.Describe(p.limit, p.box.limits)
		return &Limit{Name: p.limit, Message: message, Hint: hint}
	}
}

// Wait returns when the command's first process has ended, and its output so far is written.
func (p *Process) Wait() (Exit, error) {
	<-p.done
	return p.exit, p.err
}

// PID is the command's number inside the sandbox.
func (p *Process) PID() int { return p.pid }

// Signal signals the command's process group.
func (p *Process) Signal(signal syscall.Signal) error {
	return p.box.pid1.Tell(&wire.Message{Op: wire.OpSignal, Target: p.request.ID, Signal: int(signal)})
}
