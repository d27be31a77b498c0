package repl

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/capture"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

const (
	startLimit = 30 * time.Second
	// exitLimit bounds the wait to hear how an interpreter that is gone has ended.
	exitLimit = 5 * time.Second
	// grace is how long interrupted code has to stop.
	grace = 2 * time.Second
	// interruptEvery repeats an interrupt, since one may come before the code has started.
	interruptEvery = 100 * time.Millisecond
	// lineLead lets the line that asks for an interrupt arrive first. The host ignores a signal without one.
	lineLead = 5 * time.Millisecond
)

// An interpreter is one process, which runs one call at a time.
type interpreter struct {
	box            *box.Box
	process        *box.Process
	kill           context.CancelFunc
	requests       chan []byte
	stdout, stderr *stream
	garbled        atomic.Bool
	// count is how many calls have brought code.
	count int

	done chan struct{} // the rest is final
	exit box.Exit
	err  error
	last [2]capture.Result
}

// A request is one call, as the host reads it.
type request struct {
	Code string            `json:"code"`
	Env  map[string]string `json:"env"`
	// Room is how many bytes the forms of all displays may take.
	Room int  `json:"room"`
	Rich bool `json:"rich"`
}

// An answer is what came of one request. Without a reply, the interpreter has ended.
type answer struct {
	stdout, stderr capture.Result
	reply          *reply
}

// start returns an interpreter that is ready for code. It outlives ctx, and ends with its sandbox.
func start(ctx context.Context, call *scope.Call, sb *box.Box, l language, cwd string) (*interpreter, error) {
	if err := shell.CheckCwd(sb, call.Workdir(), cwd); err != nil {
		return nil, err
	}
	// Trying to start each is what looks for it from inside the sandbox.
	for _, program := range l.local {
		in, err := spawn(ctx, call, sb, l, call.Workdir()+"/"+program, cwd)
		if failed, ok := errors.AsType[*box.StartError](err); !ok || failed.Code != 127 || failed.Denial != nil {
			return in, err
		}
	}
	return spawn(ctx, call, sb, l, l.program, cwd)
}

func notStarted(ctx context.Context, l language, err error) error {
	return shell.NotStarted(ctx, err, func(failed *box.StartError) error {
		if failed.Code == 0 {
			return tool.Errorf(tool.NotFound, "%s", failed.Message).WithHint("cwd must be a folder that exists; a relative one starts at the workspace")
		}
		return tool.Errorf(tool.Unavailable, "%s", failed.Message).WithHint("the REPL needs %s", l.needs)
	})
}

func spawn(ctx context.Context, call *scope.Call, sb *box.Box, l language, program, cwd string) (*interpreter, error) {
	// No text starts like the mark, so none is held back as a possible frame.
	mark := "\x1e" + rand.Text()
	setup, _ := json.Marshal(map[string]any{ // strings and numbers always encode
		"mark": mark, "frame": maxFrame, "text": maxText, "displays": maxDisplays, "images": maxImages, "image": maxImage,
	})
	life, kill := context.WithCancel(context.Background())
	in := &interpreter{box: sb, kill: kill, requests: make(chan []byte, 2), done: make(chan struct{})}
	newStream := func(name string) *stream {
		return &stream{
			name: name, mark: []byte(mark), limit: call.OutputLimit(2), folder: shell.OutputFolder(call),
			segments: make(chan segment, 1), broken: in.garble,
		}
	}
	in.stdout, in.stderr = newStream("stdout"), newStream("stderr")
	stdin, input := io.Pipe()
	process, err := sb.Spawn(life, box.Command{
		Args: l.argv(program), Dir: cwd, Env: append([]string{"MITTEN_REPL_SETUP=" + string(setup)}, l.host...),
		Stdin: stdin, Stdout: in.stdout, Stderr: in.stderr, LongRunning: true,
	})
	if err != nil {
		kill()
		return nil, err
	}
	in.process = process
	go in.feed(input)
	go func() {
		in.exit, in.err = in.process.Wait()
		in.last = [2]capture.Result{in.stdout.end(), in.stderr.end()}
		_ = stdin.Close()
		kill()
		close(in.done)
	}()

	starting, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	defer context.AfterFunc(starting, kill)()
	if greeting := in.await(); greeting.reply == nil {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if in.exit.Limit != nil {
			return nil, in.cause()
		}
		return nil, tool.Errorf(tool.Unavailable, "%s ended with exit code %d before it was ready: %.2000s",
			program, in.exit.Code, strings.TrimSpace(greeting.stderr.Text)).WithHint("the REPL needs %s", l.needs)
	}
	in.process.Ready()
	return in, nil
}

// feed keeps a call from blocking on an interpreter that has stopped reading.
func (in *interpreter) feed(input io.Writer) {
	for {
		select {
		case line := <-in.requests:
			_, _ = input.Write(line) // it fails once the process has ended
		case <-in.done:
			return
		}
	}
}

func (in *interpreter) garble() {
	in.garbled.Store(true)
	in.kill()
}

// ready reports whether it runs, and has said nothing out of turn.
func (in *interpreter) ready() bool {
	if len(in.stdout.segments)+len(in.stderr.segments) > 0 {
		in.garble()
	}
	if in.process.SeemsDead() {
		select {
		case <-in.done:
		case <-time.After(exitLimit):
		}
	}
	select {
	case <-in.done:
		return false
	case <-in.box.Done():
		return false
	default:
		return !in.garbled.Load()
	}
}

// stop ends the interpreter and all that it started.
func (in *interpreter) stop() {
	in.kill()
	<-in.done
}

// run runs code, and interrupts it when ctx ends or the time is up.
func (in *interpreter) run(ctx context.Context, r request, timeout time.Duration) (a answer, interrupted bool) {
	if r.Code != "" {
		in.count++
	}
	line, _ := json.Marshal(r) // plain data always encodes
	line = append(line, '\n')
	// Were the time up before the request had left, the interrupt would find no call to end.
	requests := in.requests
	select {
	case requests <- line:
		requests, line = nil, nil
	default:
	}
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	answers := make(chan answer, 1)
	go func() { answers <- in.await() }()
	for {
		select {
		case requests <- line:
			requests, line = nil, nil
		case a := <-answers:
			return a, false
		case <-expired:
			return in.interrupt(answers), true
		case <-ctx.Done():
			return in.interrupt(answers), true
		}
	}
}

func (in *interpreter) interrupt(answers <-chan answer) answer {
	for end, again := time.After(grace), time.Tick(interruptEvery); ; {
		select {
		case in.requests <- []byte("\n"):
		default:
		}
		time.Sleep(lineLead)
		in.process.Interrupt()
		select {
		case a := <-answers:
			return a
		case <-again:
		case <-end:
			in.process.Abort()
			a := <-answers
			a.reply = nil // it came too late to save the state
			return a
		}
	}
}

// await waits for the end of a call on both streams, or for that of the process.
func (in *interpreter) await() answer {
	stdout, whole := in.segment(in.stdout, 0)
	stderr, wholeToo := in.segment(in.stderr, 1)
	a := answer{stdout: stdout.printed, stderr: stderr.printed}
	if whole && wholeToo && (json.Unmarshal(stdout.reply, &a.reply) != nil || a.reply == nil) {
		in.garble()
	}
	if in.garbled.Load() {
		<-in.done
		a.reply = nil
	}
	return a
}

func (in *interpreter) segment(s *stream, index int) (got segment, whole bool) {
	select {
	case got = <-s.segments:
		return got, true
	case <-in.done:
	}
	select {
	case got = <-s.segments:
		return got, true
	default:
		return segment{printed: in.last[index]}, false
	}
}

// cause says why an interpreter has ended.
func (in *interpreter) cause() *tool.Error {
	const hint = "the next call starts a new interpreter; run the earlier definitions again"
	switch limit := in.exit.Limit; {
	case limit != nil:
		return &tool.Error{Code: tool.LimitExceeded, Message: limit.Message, Hint: limit.Hint}
	case in.garbled.Load():
		return tool.Errorf(tool.Failed, "the code wrote over its interpreter's replies").WithHint(hint)
	case errors.Is(in.err, box.ErrGone):
		return tool.Errorf(tool.Unavailable, "%v", in.err).WithHint(hint)
	}
	how := fmt.Sprint("exit code ", in.exit.Code)
	if signal := in.exit.Code - 128; signal > 0 && signal < 32 {
		how += fmt.Sprintf(" (%v)", syscall.Signal(signal))
	}
	return tool.Errorf(tool.Failed, "the interpreter ended with %s", how).WithHint(hint)
}

// denials adds to a call's own those that only its words show. complaints is the text that may name blocked paths.
func (in *interpreter) denials(all []box.Denial, complaints string, ended bool) []box.Denial {
	if ended {
		all = append(all, in.exit.Denials...)
	}
	denials := []box.Denial{}
	for _, d := range append(all, in.box.DenialsIn(complaints)...) {
		if !slices.Contains(denials, d) {
			denials = append(denials, d)
		}
	}
	return denials
}
