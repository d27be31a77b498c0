package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/permit/approval"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
)

const (
	// lookEvery is how soon the server learns what another process has asked or answered.
	lookEvery = 500 * time.Millisecond
	maxReason = 4 << 10
)

// A bell wakes all who wait for a change.
type bell struct {
	mu   sync.Mutex
	next chan struct{}
}

// rung returns a channel that the next ring closes.
func (b *bell) rung() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *bell) ring() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// pause returns when the approvals may have changed.
func (s *Server) pause(ctx context.Context, rung <-chan struct{}) error {
	select {
	case <-rung:
	case <-time.After(lookEvery):
	case <-ctx.Done():
		return ctx.Err()
	case <-s.draining.Done():
		return errDraining
	}
	return nil
}

// callOptions are those of a request's calls. With wait set, one that needs approval waits for its answer.
func (s *Server) callOptions(ctx context.Context, wait bool, f *inflightCall) session.CallOptions {
	o := session.CallOptions{Traceparent: callerOf(ctx).traceparent}
	if f != nil {
		o.Begun = f.begin
	}
	if !wait {
		return o
	}
	o.Approver = func(ctx context.Context, r approval.Request) (approval.Answer, error) {
		defer s.approvals.ring()
		defer f.answered(r.ID)
		var rung <-chan struct{}
		return s.queue.Await(ctx, r, func() error {
			if rung == nil { // only now is there a request to settle
				s.approvals.ring()
				rung = s.approvals.rung()
				f.emit(&api.StreamCallResponse{Event: &api.StreamCallResponse_Approval{Approval: approvalOf(approval.Status{Request: r, State: approval.Waiting, CallWaits: true})}})
			}
			defer func() { rung = s.approvals.rung() }()
			return s.pause(ctx, rung)
		})
	}
	return o
}

func approvalOf(r approval.Status) *api.Approval {
	out := &api.Approval{
		Id: r.ID, Tool: text(r.Tool), ArgumentsJson: text(string(r.Arguments)), User: text(r.User), Workspace: text(r.Workspace),
		Reasons: texts(r.Reasons), Preview: text(r.Preview), Scope: text(r.Scope), Expires: timestamppb.New(r.Expires), Text: r.Text(),
		State: r.State, CallWaits: r.CallWaits, Session: r.Session,
	}
	if a := r.Answer; a != nil {
		out.Answer = &api.ApprovalAnswer{Approve: a.Approve, ForSession: a.ForSession, Reason: text(a.Reason), By: text(a.By)}
	}
	return out
}

func texts(list []string) (valid []string) {
	for _, s := range list {
		valid = append(valid, text(s))
	}
	return valid
}

// pending returns the ids of the caller's requests, and in full those that are not among known.
func (s *Server) pending(ctx context.Context, known []string) (ids []string, added []*api.Approval, err error) {
	if ids, err = s.queue.PendingIDs(ctx, callerOf(ctx).filter()); err != nil {
		return nil, nil, s.failure(err)
	}
	for _, id := range ids {
		if slices.Contains(known, id) {
			continue
		}
		if r, err := s.queue.Status(ctx, id); err != nil {
			return nil, nil, s.failure(err)
		} else if r.State == approval.Waiting {
			added = append(added, approvalOf(r))
		}
	}
	return ids, added, nil
}

// withdrawApprovals takes back what a closed session left waiting. A private
// server's requests stay, as those of mitten call do, for the script's next run.
func (s *Server) withdrawApprovals(ctx context.Context, closed store.Session) error {
	if s.Workspace != "" {
		return nil
	}
	defer s.approvals.ring()
	return errors.Join(s.DB.WithdrawApprovals(ctx, closed.ID, time.Now()), s.DB.DropGrants(ctx, closed.ID))
}

// ListApprovals lists the requests that wait, whichever process on the state folder left them.
func (s *Server) ListApprovals(ctx context.Context, _ *api.ListApprovalsRequest) (*api.ListApprovalsResponse, error) {
	_, list, err := s.pending(ctx, nil)
	return &api.ListApprovalsResponse{Approvals: list}, err
}

// WatchApprovals follows that list.
func (s *Server) WatchApprovals(ctx context.Context, _ *api.WatchApprovalsRequest, stream *connect.ServerStream[api.WatchApprovalsResponse]) error {
	var known []string
	for first := true; ; first = false {
		rung := s.approvals.rung()
		ids, added, err := s.pending(ctx, known)
		if err != nil {
			return err
		}
		removed := slices.DeleteFunc(known, func(id string) bool { return slices.Contains(ids, id) })
		known = ids
		if first || len(added)+len(removed) > 0 {
			if err := stream.Send(&api.WatchApprovalsResponse{Added: added, Removed: removed}); err != nil {
				return err
			}
		}
		if err := s.pause(ctx, rung); err != nil {
			return err
		}
	}
}

// GetApproval says what has become of a request.
func (s *Server) GetApproval(ctx context.Context, r *api.GetApprovalRequest) (*api.GetApprovalResponse, error) {
	request, err := s.queue.Status(ctx, r.Id)
	if errors.Is(err, store.ErrNotPending) || err == nil && !callerOf(ctx).oversees(request.User) {
		return nil, noRequest(r.Id)
	} else if err != nil {
		return nil, s.failure(err)
	}
	return &api.GetApprovalResponse{Approval: approvalOf(request)}, nil
}

func noRequest(id string) error {
	return status(connect.CodeNotFound, "there is no request %.80q", id)
}

// SettleApproval answers a request.
func (s *Server) SettleApproval(ctx context.Context, r *api.SettleApprovalRequest) (*api.SettleApprovalResponse, error) {
	c := callerOf(ctx)
	if !c.mayApprove() {
		return nil, errAgent
	}
	if len(r.Reason) > maxReason {
		return nil, status(connect.CodeInvalidArgument, "reason has at most %d KiB", maxReason>>10)
	}
	request, err := s.queue.Status(ctx, r.Id)
	switch {
	case errors.Is(err, store.ErrNotPending), err == nil && !c.oversees(request.User):
		return nil, noRequest(r.Id)
	case err != nil:
	case r.Unanswered && r.Approve:
		return nil, status(connect.CodeInvalidArgument, "give approve or unanswered, not both")
	case r.Unanswered:
		err = s.queue.GiveUp(ctx, r.Id, r.Reason)
	case r.Approve && r.ForSession && request.Scope == "":
		return nil, status(connect.CodeInvalidArgument, "%s asks each time, so it cannot be approved for a session", request.Tool)
	default:
		err = s.queue.Settle(ctx, r.Id, approval.Answer{Approve: r.Approve, ForSession: r.ForSession, Reason: r.Reason, By: c.name})
	}
	if errors.Is(err, store.ErrNotPending) {
		return nil, status(connect.CodeNotFound, "%v", err)
	} else if err != nil {
		return nil, s.failure(err)
	}
	s.approvals.ring()
	s.Logger.Info("approval settled", "id", r.Id, "user", request.User, "approved", r.Approve, "by", c.name)
	return new(api.SettleApprovalResponse), nil
}
