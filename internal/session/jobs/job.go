package jobs

import (
	"bytes"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/backlog"
	"github.com/mitten/mitten/tool"
)

// poll is how often a process is looked for when nothing announces its end.
const poll = 100 * time.Millisecond

// Job is one background process with all that it started.
type Job struct {
	ID, Command string
	// Adopted says that a call left it running. It then has no input and no known exit code.
	Adopted bool
	// Ports maps ports of the sandbox to addresses on the host.
	Ports  map[string]string
	Output *backlog.Log

	box   *box.Box
	stray box.Stray

	process   *box.Process
	input     *inbox
	terminal  *terminal
	addresses map[string]func() string
	unpublish []func()
	ended     chan struct{}

	mu      sync.Mutex
	denials []box.Denial
	exit    *box.Exit
	err     error
}

// watch closes the job's ports when the last of its processes has ended.
func (j *Job) watch() {
	exit, err := j.process.Wait()
	j.input.close()
	for _, denial := range exit.Denials {
		j.deny(denial)
	}
	j.mu.Lock()
	j.err = err
	if err == nil {
		j.exit = &exit
	}
	j.mu.Unlock()
	for j.process.Runs() {
		select {
		case <-time.After(poll):
		case <-j.box.Done():
		}
	}
	if j.terminal != nil {
		j.terminal.close()
	}
	j.release()
	close(j.ended)
}

func (j *Job) release() {
	for _, stop := range j.unpublish {
		stop()
	}
}

func (j *Job) deny(d box.Denial) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Contains(j.denials, d) {
		j.denials = append(j.denials, d) // the sandbox bounds them
	}
}

// Running reports whether any of the job's processes has not ended.
func (j *Job) Running() bool {
	if j.Adopted {
		return j.box.Runs(j.stray)
	}
	select {
	case <-j.ended:
		return false
	default:
		return true
	}
}

// Outcome returns how the job's first process ended, if that is known, and what
// it has been refused so far. err says that the sandbox died under it.
func (j *Job) Outcome() (exit *box.Exit, denials []box.Denial, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.exit, slices.Clone(j.denials), j.err
}

// Await returns when there is output after a cursor, or the job or ctx has ended.
func (j *Job) Await(ctx context.Context, cursor int64) {
	for j.Running() {
		select {
		case <-j.Output.Changed(cursor):
			return
		case <-ctx.Done():
			return
		case <-j.ended:
		case <-time.After(poll):
		}
	}
}

// Stop ends the job's processes, politely and then by force.
func (j *Job) Stop(ctx context.Context) {
	switch {
	case !j.Running():
	case j.Adopted:
		j.box.Stop(ctx, j.stray)
	default:
		j.process.Stop(ctx)
		select {
		case <-j.ended:
		case <-ctx.Done():
		}
	}
}

// Send queues text for the job's standard input. Its error is a *tool.Error.
func (j *Job) Send(text []byte, end bool) error {
	switch {
	case !j.Running():
		return tool.Errorf(tool.Failed, "%s has ended", j.ID).WithHint("process:output has its last output")
	case j.Adopted:
		return tool.Errorf(tool.Failed, "%s was left running by another call, and has no input", j.ID).WithHint("start it with process:start")
	case j.input == nil:
		return tool.Errorf(tool.Failed, "%s takes input only from the program that started it", j.ID)
	case j.terminal != nil:
		return j.input.add(typed(text, end), end)
	default:
		return j.input.add(text, end)
	}
}

// maxUnread bounds the input that a process has not taken yet.
const maxUnread = 1 << 20

// inbox is a process's input. Adding to it never blocks.
type inbox struct {
	mu     sync.Mutex
	filled *sync.Cond
	unread bytes.Buffer
	closed bool
}

func newInbox() *inbox {
	in := new(inbox)
	in.filled = sync.NewCond(&in.mu)
	return in
}

func (in *inbox) add(text []byte, end bool) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed && len(text) > 0 {
		return tool.Errorf(tool.Failed, "the process's input is closed")
	}
	if in.unread.Len()+len(text) > maxUnread {
		return tool.Errorf(tool.LimitExceeded, "at most 1MiB of input can wait, and %d bytes do; none of this was sent", in.unread.Len()).
			WithHint("send less at a time, once the process has read what it has")
	}
	in.unread.Write(text)
	in.closed = in.closed || end
	in.filled.Broadcast()
	return nil
}

func (in *inbox) close() { _ = in.add(nil, true) } // adding nothing cannot fail

func (in *inbox) Read(into []byte) (int, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.unread.Len() == 0 {
		if in.closed {
			return 0, io.EOF
		}
		in.filled.Wait()
	}
	return in.unread.Read(into)
}
