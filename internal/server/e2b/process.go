package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// streamInputPath is the one request whose body may last, and grow, for as long as its command.
const streamInputPath = "/process.Process/StreamInput"

func routeProcess(mux *http.ServeMux) {
	const service = "/process.Process/"
	streaming(mux, service+"Start", caller.startProcess)
	streaming(mux, service+"Connect", caller.connectProcess)
	unary(mux, service+"List", caller.listProcesses)
	unary(mux, service+"Update", caller.resize)
	unary(mux, service+"SendInput", caller.sendInput)
	unary(mux, service+"CloseStdin", caller.closeStdin)
	unary(mux, service+"SendSignal", caller.sendSignal)
	input := connect.NewClientStreamHandler(streamInputPath, streamInput, rpcOptions())
	mux.HandleFunc(streamInputPath, func(w http.ResponseWriter, r *http.Request) {
		if paced, ok := r.Body.(interface{ Unpaced() io.ReadCloser }); ok {
			r.Body = paced.Unpaced()
		}
		input.ServeHTTP(w, r)
	})
}

// A command is a process that a client has started.
type command struct {
	processInfo
	process *session.Process
	output  *broadcast
	// ended is closed once result is set.
	ended  chan struct{}
	result tool.Result
	// killed is set by SIGKILL, since the next request should find it gone however long its end takes.
	killed atomic.Bool
}

func (c *command) running() bool {
	select {
	case <-c.ended:
		return false
	default:
		return !c.killed.Load()
	}
}

// maxUnseen is how many commands stay whose end no client has seen.
const maxUnseen = 16

// commands holds a sandbox's, oldest first.
type commands struct {
	mu   sync.Mutex
	list []*command
}

func (t *commands) add(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unseen := slices.DeleteFunc(slices.Clone(t.list), (*command).running)
	unseen = unseen[:max(0, len(unseen)-maxUnseen)]
	t.list = append(slices.DeleteFunc(t.list, func(old *command) bool { return slices.Contains(unseen, old) }), c)
}

func (t *commands) remove(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.list = slices.DeleteFunc(t.list, func(other *command) bool { return other == c })
}

func (t *commands) all() []*command {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.list)
}

// findCommand returns the newest that a request selects. With ended, that may be one whose end no client has seen.
func (c caller) findCommand(r *processRequest, ended bool) (*command, error) {
	pid, tag := r.Process.PID, r.Process.Tag
	for _, one := range slices.Backward(stateOf[commands](c.sandbox).all()) {
		if (one.PID == pid || tag != "" && one.Tag == tag) && (ended || one.running()) {
			return one, nil
		}
	}
	return nil, status(connect.CodeNotFound, "no command runs as %.80s", cmp.Or(tag, strconv.Itoa(pid)))
}

// background translates a request. The SDKs' two ways to call bash become a login shell.
func (c caller) background(r *startRequest) (b session.Background, _ error) {
	p := r.Process
	b = session.Background{Args: append([]string{p.Cmd}, p.Args...), Env: p.Envs, OpenStdin: r.Stdin == nil || *r.Stdin}
	if p.Cmd == "/bin/bash" && len(p.Args) == 3 && p.Args[0] == "-l" && p.Args[1] == "-c" {
		b.Login, b.Args = true, p.Args[2:]
	} else if p.Cmd == "/bin/bash" && slices.Equal(p.Args, []string{"-i", "-l"}) {
		b.Login, b.Args = true, nil
	}
	if p.Cwd != "" {
		b.Dir = resolve(p.Cwd)
	}
	if r.Pty != nil {
		b.Terminal = &session.TerminalSize{Rows: cmp.Or(r.Pty.Size.Rows, 24), Cols: cmp.Or(r.Pty.Size.Cols, 80)}
	}
	// The stream's timeout is the command's too. Connect has checked that it is a number of at most ten digits.
	if ms, _ := strconv.ParseInt(c.header.Get("Connect-Timeout-Ms"), 10, 64); ms > 0 {
		b.Timeout = time.Duration(ms) * time.Millisecond
	}
	if len(r.Tag) > 256 {
		return b, status(connect.CodeInvalidArgument, "the tag has %d bytes, and the limit is 256", len(r.Tag))
	}
	return b, nil
}

func (c caller) startProcess(ctx context.Context, r *startRequest, send func(*processMessage) error) error {
	b, err := c.background(r)
	if err != nil {
		return err
	}
	output := &broadcast{terminal: r.Pty != nil}
	b.Stdout, b.Stderr = outputStream{output, false}, outputStream{output, true}
	l, _ := output.listen()
	defer close(l.left)
	process, result, _, began := outlast(ctx, func(ctx context.Context, started func(*session.Process)) tool.Result {
		b.Started = started
		return c.session.Background(ctx, b, c.options)
	})
	if !began {
		return c.failure(<-result)
	}
	one := &command{processInfo: processInfo{r.Process, process.PID, r.Tag}, process: process, output: output, ended: make(chan struct{})}
	stateOf[commands](c.sandbox).add(one)
	go func() {
		one.result = <-result
		close(one.ended)
	}()
	return c.follow(ctx, one, l, nil, send)
}

func (c caller) connectProcess(ctx context.Context, r *processRequest, send func(*processMessage) error) error {
	one, err := c.findCommand(r, true)
	if err != nil {
		return err
	}
	l, missed := one.output.listen()
	defer close(l.left)
	return c.follow(ctx, one, l, missed, send)
}

// follow sends a command's events until it ends, or the request does.
func (c caller) follow(ctx context.Context, one *command, l *listener, missed []processOutput, send func(*processMessage) error) error {
	err := send(&processMessage{processEvent{Start: &processStart{one.PID}}})
	for i := 0; i < len(missed) && err == nil; i++ {
		err = send(&processMessage{processEvent{Data: &missed[i]}})
	}
	ticks := c.keepAlive()
	defer ticks.Stop()
	for err == nil {
		select {
		case output := <-l.output:
			err = send(&processMessage{processEvent{Data: &output}})
		case <-ticks.C:
			err = send(&processMessage{processEvent{KeepAlive: &empty{}}})
		case <-ctx.Done():
			return ctx.Err()
		case <-one.ended:
			stateOf[commands](c.sandbox).remove(one)
			end, err := c.endOf(one.result)
			if err != nil {
				return err
			}
			return send(&processMessage{processEvent{End: end}})
		}
	}
	return err
}

// endOf words a command's exit. Its error says what a limit or the policy had to do with a failure.
func (c caller) endOf(result tool.Result) (*processEnd, error) {
	var exit session.Exited
	_ = json.Unmarshal(result.Output, &exit) // a call that failed may have no output
	if !result.OK && (exit.ExitCode == nil || *exit.ExitCode == 0 || result.Error.Code != tool.LimitExceeded) {
		return nil, c.failure(result)
	}
	end := &processEnd{ExitCode: *exit.ExitCode, Exited: true, Status: fmt.Sprint("exit status ", *exit.ExitCode)}
	if end.ExitCode == 0 {
		return end, nil
	}
	causes := []string{end.Status}
	if e := result.Error; e != nil {
		causes = append(causes, e.Message+": "+e.Hint)
	}
	for _, d := range exit.Denials {
		causes = append(causes, fmt.Sprintf("blocked %s (%s): %s", d.Target, d.Kind, d.Hint))
	}
	end.Error = strings.Join(causes, "; ")
	return end, nil
}

func (c caller) listProcesses(context.Context, *empty) (list processList, _ error) {
	for _, one := range stateOf[commands](c.sandbox).all() {
		if one.running() {
			list.Processes = append(list.Processes, one.processInfo)
		}
	}
	return list, nil
}

func (c caller) resize(_ context.Context, r *processRequest) (empty, error) {
	one, err := c.findCommand(r, false)
	if err != nil || r.Pty == nil {
		return empty{}, err
	}
	if err := one.process.Resize(session.TerminalSize(r.Pty.Size)); err != nil {
		return empty{}, status(connect.CodeInvalidArgument, "cannot resize the terminal: %v", err)
	}
	return empty{}, nil
}

func (c caller) sendInput(ctx context.Context, r *processRequest) (empty, error) {
	one, err := c.findCommand(r, false)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.input(ctx, one, r)
}

func (c caller) input(ctx context.Context, one *command, r *processRequest) error {
	return c.failure(c.session.Input(ctx, one.process, slices.Concat(r.Input.Stdin, r.Input.Pty), false, c.options))
}

func streamInput(ctx context.Context, stream *connect.ClientStream[inputMessage]) (_ *connect.Response[empty], err error) {
	c := callerOf(ctx, stream.RequestHeader())
	var one *command
	for err == nil && stream.Receive() {
		switch m := stream.Msg(); {
		case m.Start != nil:
			one, err = c.findCommand(m.Start, false)
		case m.Data != nil && one == nil:
			err = status(connect.CodeInvalidArgument, "the stream must first name a command")
		case m.Data != nil:
			err = c.input(ctx, one, m.Data)
		}
	}
	if err = cmp.Or(err, stream.Err()); err != nil {
		return nil, err
	}
	return connect.NewResponse(&empty{}), nil
}

func (c caller) closeStdin(ctx context.Context, r *processRequest) (empty, error) {
	one, err := c.findCommand(r, false)
	if err != nil {
		return empty{}, err
	}
	return empty{}, c.failure(c.session.Input(ctx, one.process, nil, true, c.options))
}

func (c caller) sendSignal(ctx context.Context, r *processRequest) (empty, error) {
	signal := syscall.SIGKILL
	switch string(r.Signal) {
	case `"SIGNAL_SIGKILL"`, "9":
	case `"SIGNAL_SIGTERM"`, "15":
		signal = syscall.SIGTERM
	default:
		return empty{}, status(connect.CodeInvalidArgument, "the signal is SIGNAL_SIGTERM or SIGNAL_SIGKILL")
	}
	one, err := c.findCommand(r, false)
	if err == nil {
		err = one.process.Signal(signal)
	}
	if err == nil && signal == syscall.SIGKILL {
		one.killed.Store(true)
		// A client that takes no output can hold up its end.
		select {
		case <-one.ended:
		case <-ctx.Done():
		case <-time.After(2 * time.Second):
		}
	}
	return empty{}, err
}
