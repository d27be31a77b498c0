package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/tools/undo"
	"github.com/mitten/mitten/tool"
)

const (
	undoTool   = "history:undo"
	maxEntries = 1000
	// maxChanges bounds those listed for one entry, and maxChangeBytes those of a whole reply.
	maxChanges, maxChangeBytes = 1000, 2 << 20
	maxPaths, maxPath          = 256, 4 << 10
	// maxReading bounds an allowance's listings and diffs at once, since each may take many MiB.
	maxReading = 2
)

// ListHistory lists the calls that changed a session's workspace.
func (s *Server) ListHistory(ctx context.Context, r *api.ListHistoryRequest) (*api.ListHistoryResponse, error) {
	if r.Limit < 0 || r.Limit > maxEntries {
		return nil, status(connect.CodeInvalidArgument, "limit goes from 1 to %d", maxEntries)
	}
	list := new(api.ListHistoryResponse)
	return list, s.readHistory(ctx, r.Session, history.Choice{ID: r.Id}, func(running *session.Session) (err error) {
		owned, entries := running.Scope(), make([]history.Entry, 1)
		if _, err := owned.Resolve(ctx); err != nil { // a file's name may hold a secret
			return err
		}
		if r.Id == "" {
			entries, err = running.History(ctx, int(cmp.Or(r.Limit, 100)))
		} else {
			entries[0], err = owned.History("").Entry(r.Id)
		}
		if err != nil {
			return undo.Coded(err)
		}
		list.Entries = entriesOf(entries, owned.Redactor().String)
		return nil
	})
}

func entriesOf(entries []history.Entry, redact func(string) string) (list []*api.HistoryEntry) {
	size := 0
	for _, e := range entries {
		out := &api.HistoryEntry{
			Id: e.ID, Time: timestamppb.New(e.Time), Tool: text(e.Tool), Summary: text(e.Summary), Session: e.Session,
			Undone: e.Undone, Undo: e.Undo, Interrupted: e.Interrupted, TotalChanges: int32(len(e.Changes)),
		}
		for _, c := range e.Changes {
			if len(out.Changes) == maxChanges || size >= maxChangeBytes {
				break
			}
			change := &api.Change{Path: text(redact(c.Path)), Kind: c.Kind, OldPath: text(redact(c.From))}
			out.Changes, size = append(out.Changes, change), size+proto.Size(change)
		}
		list = append(list, out)
	}
	return list
}

// GetDiff shows what some calls changed.
func (s *Server) GetDiff(ctx context.Context, r *api.GetDiffRequest) (*api.GetDiffResponse, error) {
	reply, choice := new(api.GetDiffResponse), history.Choice{ID: r.Id, Since: r.Since, Paths: r.Paths}
	return reply, s.readHistory(ctx, r.Session, choice, func(running *session.Session) error {
		diff, truncated, err := running.Diff(ctx, choice)
		reply.Diff, reply.Truncated = text(diff), truncated
		return err
	})
}

func (s *Server) readHistory(ctx context.Context, ref string, c history.Choice, read func(*session.Session) error) error {
	if err := checkChoice(c); err != nil {
		return err
	}
	reading := callerOf(ctx).allowance().reading
	select {
	case reading <- struct{}{}:
		defer func() { <-reading }()
	case <-ctx.Done():
		return ctx.Err()
	}
	_, running, err := s.oversee(ctx, ref)
	if err == nil {
		err = read(running)
	}
	if e, ok := errors.AsType[*tool.Error](err); ok && e.Code == tool.NotFound {
		return status(connect.CodeNotFound, "%s; %s", e.Message, cmp.Or(e.Hint, "ListHistory lists them"))
	}
	return s.failure(err)
}

// Undo takes some calls back. A person's token approves it, and an agent's needs the tool that a model would.
func (s *Server) Undo(ctx context.Context, r *api.UndoRequest) (*api.UndoResponse, error) {
	c, choice := callerOf(ctx), history.Choice{ID: r.Id, Since: r.Since, Paths: r.Paths}
	if err := checkChoice(choice); err != nil {
		return nil, err
	}
	one, running, err := s.oversee(ctx, r.Session)
	if err != nil {
		s.recordUnreached(ctx, r.Session, undoTool, err)
		return nil, err
	}
	if one.record.ReadOnly {
		return nil, status(connect.CodePermissionDenied, "the session is read-only: undo in one that may write the folder")
	}
	o := s.callOptions(ctx, false, nil)
	if c.mayApprove() {
		o.By = c.name
	} else if r.Force {
		return nil, errAgent
	} else if _, err := running.Tool(ctx, undoTool); err != nil {
		return nil, status(connect.CodePermissionDenied, "%s is not enabled for agents: use a token with the role approver or admin", undoTool)
	}
	reply, err := s.once(ctx, one, &order{
		id: r.RequestId, detach: r.RequestId != "", content: append([]string{"undo", r.Id, r.Since, fmt.Sprint(r.DryRun, r.Force)}, r.Paths...),
		run: func(ctx context.Context, f *inflightCall) (*api.Dispatched, error) {
			o.Begun = f.begin
			result := running.Undo(ctx, undo.Request{Choice: undo.Choice(choice), DryRun: r.DryRun, Force: r.Force}, o)
			return &api.Dispatched{Results: []*api.Result{resultOf(result)}}, nil
		},
	})
	if err != nil {
		return nil, err
	}
	return &api.UndoResponse{Result: reply.Results[0]}, nil
}

// oversee returns a session that the caller oversees, running.
func (s *Server) oversee(ctx context.Context, ref string) (*userSession, *session.Session, error) {
	one, err := s.find(ctx, ref)
	if err != nil {
		return nil, nil, err
	}
	running, err := s.open(ctx, one)
	return one, running, err
}

func checkChoice(c history.Choice) error {
	switch {
	case c.ID != "" && c.Since != "":
		return status(connect.CodeInvalidArgument, "give id or since, not both")
	case len(c.ID+c.Since) > maxID:
		return status(connect.CodeInvalidArgument, "an id has at most %d bytes", maxID)
	case len(c.Paths) > maxPaths || slices.ContainsFunc(c.Paths, func(path string) bool { return path == "" || len(path) > maxPath }):
		return status(connect.CodeInvalidArgument, "give at most %d paths, of 1 to %d bytes each; a folder stands for all in it", maxPaths, maxPath)
	}
	return nil
}
