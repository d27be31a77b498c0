package server

import (
	"context"
	"crypto/rand"
	"io"
	"math"
	"slices"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/session"
)

// An execution is a program that runs for an Exec request.
type execution struct {
	in     *userSession
	signal func(syscall.Signal) error
	// stdin is nil unless the request left it open.
	stdin *io.PipeWriter
}

// Exec runs a program for as long as its request lasts.
func (s *Server) Exec(ctx context.Context, r *api.ExecRequest, stream *connect.ServerStream[api.ExecResponse]) error {
	if math.IsNaN(r.TimeoutSeconds) || math.Abs(r.TimeoutSeconds) > 1e9 {
		return status(connect.CodeInvalidArgument, "timeout_seconds is a number of at most 1e9")
	}
	one, running, err := s.useFor(ctx, r.Session, "system:exec")
	if err != nil {
		return err
	}
	out := &sender[api.ExecResponse]{stream: stream}
	id, e, announced := rand.Text(), &execution{in: one}, make(chan struct{})
	output := func(event func([]byte) *api.ExecResponse) io.Writer {
		return writerFunc(func(p []byte) error {
			<-announced
			return out.send(event(p))
		})
	}
	command := session.Command{
		Args: r.Argv, Dir: r.Cwd, Env: r.Env, User: r.User, Input: r.Stdin, Timeout: time.Duration(math.Ceil(r.TimeoutSeconds * float64(time.Second))),
		Stdout: output(func(p []byte) *api.ExecResponse { return &api.ExecResponse{Event: &api.ExecResponse_Stdout{Stdout: p}} }),
		Stderr: output(func(p []byte) *api.ExecResponse { return &api.ExecResponse{Event: &api.ExecResponse_Stderr{Stderr: p}} }),
		Started: func(signal func(syscall.Signal) error) {
			defer close(announced)
			e.signal = signal
			s.executions.Store(id, e)
			context.AfterFunc(ctx, func() { s.executions.Delete(id) })
			_ = out.send(&api.ExecResponse{Event: &api.ExecResponse_Started{Started: id}}) // a client that has gone ends ctx
		},
	}
	if r.OpenStdin {
		var reader *io.PipeReader
		reader, e.stdin = io.Pipe()
		defer reader.Close()
		command.Stdin = reader
	}
	asking := new(inflightCall)
	defer asking.join(&order{listen: func(news *api.StreamCallResponse) {
		_ = out.send(&api.ExecResponse{Event: &api.ExecResponse_Approval{Approval: news.GetApproval()}})
	}})()
	result := running.Exec(ctx, command, s.callOptions(ctx, r.WaitForApproval, asking))
	s.executions.Delete(id)
	return out.finish(&api.ExecResponse{Event: &api.ExecResponse_Result{Result: resultOf(result)}})
}

// execution finds a running program in one of the caller's own sessions.
func (s *Server) execution(ctx context.Context, ref, id string) (*execution, error) {
	one, _, err := s.use(ctx, ref)
	if err != nil {
		return nil, err
	}
	if found, ok := s.executions.Load(id); ok && found.(*execution).in == one {
		return found.(*execution), nil
	}
	return nil, status(connect.CodeNotFound, "no program runs as %.80q; it may have ended", id)
}

// WriteStdin waits until the program's pipe has taken the data.
func (s *Server) WriteStdin(ctx context.Context, r *api.WriteStdinRequest) (*api.WriteStdinResponse, error) {
	e, err := s.execution(ctx, r.Session, r.Exec)
	if err != nil {
		return nil, err
	} else if e.stdin == nil {
		return nil, status(connect.CodeFailedPrecondition, "the program's input is not open: set open_stdin")
	}
	// Nobody knows how much of a write that is given up has arrived, so the program must not go on as if all had.
	defer context.AfterFunc(ctx, func() { _ = e.signal(syscall.SIGKILL) })()
	if len(r.Data) > 0 {
		if _, err := e.stdin.Write(r.Data); err != nil {
			return nil, status(connect.CodeFailedPrecondition, "the program's input is closed")
		}
	}
	if r.Close {
		_ = e.stdin.Close() // it cannot fail
	}
	return new(api.WriteStdinResponse), nil
}

// SignalExec signals a program's process group.
func (s *Server) SignalExec(ctx context.Context, r *api.SignalExecRequest) (*api.SignalExecResponse, error) {
	signal := unix.SignalNum(r.Signal)
	if signal == 0 {
		return nil, status(connect.CodeInvalidArgument, "%.40q is not a signal's name, such as SIGTERM", r.Signal)
	}
	e, err := s.execution(ctx, r.Session, r.Exec)
	if err != nil {
		return nil, err
	}
	return new(api.SignalExecResponse), s.failure(e.signal(signal))
}

// A sender lets several goroutines share a stream. A call that was cut off may have left a writer running, which it then stops.
type sender[M any] struct {
	mu     sync.Mutex
	stream *connect.ServerStream[M]
}

func (s *sender[M]) send(message *M) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return io.ErrClosedPipe
	}
	return s.stream.Send(message)
}

func (s *sender[M]) finish(last *M) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.stream
	s.stream = nil
	return stream.Send(last)
}

// writerFunc passes on a write in pieces that fit in a message, and so passes on no empty one.
type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, 1<<20) {
		if err := f(piece); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
