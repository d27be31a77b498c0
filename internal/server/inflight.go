package server

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

const maxID = 128

// An order is a call or a dispatch, as far as running it once is concerned.
type order struct {
	id     string
	detach bool
	// content tells it from another order under the same id.
	content []string
	// run may give an error only if nothing has run.
	run func(context.Context, *inflightCall) (*api.Dispatched, error)
	// listen, when set, hears the news.
	listen func(*api.StreamCallResponse)
}

// An inflightCall is an order in progress, with all the requests that wait for it.
type inflightCall struct {
	hash   string
	cancel context.CancelFunc
	done   chan struct{}
	reply  *api.Dispatched
	err    error
	begun  atomic.Bool

	mu        sync.Mutex
	listeners []*order
	asking    []*api.Approval
}

func (f *inflightCall) begin() { f.begun.Store(true) }

// toRepeat reports whether nothing has run, and the client is meant to send the order again.
func (f *inflightCall) toRepeat(reply *api.Dispatched) bool {
	// A code alone shows nothing, since a tool that has run may give any.
	return !f.begun.Load() && slices.ContainsFunc(reply.Results, func(r *api.Result) bool {
		code := tool.Code(r.GetError().GetCode())
		return code == tool.Unavailable || code == tool.ApprovalRequired && reply.MessagesJson == "" // a dispatch tells the model so
	})
}

// emit waits for each listener, so a slow one slows the command down, and nothing piles up.
func (f *inflightCall) emit(news *api.StreamCallResponse) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if approval := news.GetApproval(); approval != nil {
		f.asking = append(f.asking, approval)
	}
	for _, o := range f.listeners {
		o.listen(news)
	}
}

func (f *inflightCall) answered(id string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asking = slices.DeleteFunc(f.asking, func(a *api.Approval) bool { return a.Id == id })
}

func (f *inflightCall) join(o *order) (leave func()) {
	if o.listen == nil {
		return func() {}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, approval := range f.asking {
		o.listen(&api.StreamCallResponse{Event: &api.StreamCallResponse_Approval{Approval: approval}})
	}
	f.listeners = append(f.listeners, o)
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.listeners = slices.DeleteFunc(f.listeners, func(other *order) bool { return other == o })
	}
}

// once carries out an order, unless one with its id has run or is running.
func (s *Server) once(ctx context.Context, one *userSession, o *order) (*api.Dispatched, error) {
	switch {
	case len(o.id) > maxID:
		return nil, status(connect.CodeInvalidArgument, "id has at most %d bytes", maxID)
	case o.id == "" && o.detach:
		return nil, status(connect.CodeInvalidArgument, "detach needs an id")
	case o.id == "":
		f := new(inflightCall)
		defer f.join(o)()
		return o.run(ctx, f)
	}
	hash := sha256.New()
	for _, part := range o.content {
		fmt.Fprintf(hash, "%d %s", len(part), part)
	}
	life, cancel := lifeOf(ctx, o.detach)
	own := &inflightCall{hash: hex.EncodeToString(hash.Sum(nil)), cancel: cancel, done: make(chan struct{})}
	one.mu.Lock()
	f := one.inflight[o.id]
	// The CancelCall that follows a request given up may have come already, and found nothing.
	if f == nil && ctx.Err() == nil {
		f, one.inflight[o.id] = own, own
	}
	one.mu.Unlock()
	if f == nil {
		cancel()
		return nil, ctx.Err()
	} else if f != own {
		cancel()
		if f.hash != own.hash {
			return nil, errReused(o.id)
		}
	}
	defer f.join(o)()
	if f == own {
		go func() {
			f.reply, f.err = s.runOnce(life, one.record.ID, o, f)
			cancel()
			one.mu.Lock()
			delete(one.inflight, o.id)
			one.mu.Unlock()
			close(f.done)
		}()
	}
	select {
	case <-f.done:
		return f.reply, f.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func lifeOf(request context.Context, detach bool) (context.Context, context.CancelFunc) {
	if !detach {
		return context.WithCancel(request)
	}
	if deadline, ok := request.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(request), deadline)
	}
	return context.WithCancel(context.WithoutCancel(request))
}

func errReused(id string) error {
	return status(connect.CodeAlreadyExists, "the id %q was used for another request: give each its own", id)
}

// runOnce writes the id down before the order runs, so that not even a crash lets it run twice.
func (s *Server) runOnce(ctx context.Context, session string, o *order, f *inflightCall) (*api.Dispatched, error) {
	if err := s.begin(); err != nil {
		return nil, err
	}
	defer s.work.Done()
	if o.detach {
		var cancel context.CancelFunc
		ctx, cancel = s.whileTokenHolds(ctx)
		defer cancel()
	}
	uncancelled := context.WithoutCancel(ctx)
	earlier, err := s.Own.BeginRequest(uncancelled, store.Request{Session: session, ID: o.id, Hash: f.hash})
	switch {
	case err != nil:
		return nil, s.failure(err)
	case earlier == nil:
	case earlier.Hash != f.hash:
		return nil, errReused(o.id)
	case !earlier.Ended:
		return nil, status(connect.CodeAborted, "the server stopped while %q ran, and will not run it again: check whether it took effect", o.id)
	case len(earlier.Reply) == 0:
		return nil, status(connect.CodeAborted, "%q has run, but only the results of a session's last %d ids are kept", o.id, store.KeptReplies)
	default:
		reply := new(api.Dispatched)
		return reply, s.failure(proto.Unmarshal(earlier.Reply, reply))
	}

	reply, err := o.run(ctx, f)
	var unsaved error
	if err != nil || f.toRepeat(reply) {
		unsaved = s.Own.ForgetRequest(uncancelled, session, o.id)
	} else {
		data, _ := proto.Marshal(reply) // its strings have been through text
		unsaved = s.Own.EndRequest(uncancelled, session, o.id, data)
	}
	if unsaved != nil {
		s.Logger.Error("cannot keep a call's result", "session", session, "error", unsaved)
	}
	return reply, err
}

// CancelCall stops what runs under an id.
func (s *Server) CancelCall(ctx context.Context, r *api.CancelCallRequest) (*api.CancelCallResponse, error) {
	one, err := s.find(ctx, r.Session)
	if err != nil {
		return nil, err
	}
	one.mu.Lock()
	f := one.inflight[r.Id]
	one.mu.Unlock()
	if f != nil {
		f.cancel()
	}
	return &api.CancelCallResponse{Cancelled: f != nil}, nil
}
