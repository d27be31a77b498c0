package server

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"connectrpc.com/connect"
	"github.com/bmatcuk/doublestar/v4"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store/audit"
)

const maxRecords, maxPattern = 1000, 256

// ListAuditRecords reads the trail.
func (s *Server) ListAuditRecords(ctx context.Context, r *api.ListAuditRecordsRequest) (*api.ListAuditRecordsResponse, error) {
	c := callerOf(ctx)
	switch {
	case r.User != "" && !c.oversees(r.User):
		return nil, status(connect.CodePermissionDenied, "only an admin reads another user's records")
	case r.Limit < 0 || r.Limit > maxRecords:
		return nil, status(connect.CodeInvalidArgument, "limit goes from 1 to %d", maxRecords)
	case len(r.Tool) > maxPattern || !doublestar.ValidatePattern(r.Tool):
		return nil, status(connect.CodeInvalidArgument, "tool must be a name, or a glob such as fs:*, of at most %d bytes", maxPattern)
	case len(r.Search) > audit.MaxSearch:
		return nil, status(connect.CodeInvalidArgument, "search has at most %d bytes", audit.MaxSearch)
	}
	filter := audit.Filter{Tool: r.Tool, User: cmp.Or(r.User, c.filter()), Outcome: r.Outcome, Search: r.Search, Limit: int(cmp.Or(r.Limit, 100))}
	var err error
	if filter.Sessions, err = audit.SessionIDs(ctx, s.Own, filter.User, r.Session); err != nil {
		return nil, s.failure(err)
	}
	if r.Since != nil {
		filter.Since = r.Since.AsTime()
	}
	if r.Until != nil {
		filter.Until = r.Until.AsTime()
	}
	list := new(api.ListAuditRecordsResponse)
	err = s.trail.List(ctx, filter, func(record audit.Record) error {
		list.Records = append(list.Records, recordOf(record))
		return nil
	})
	slices.Reverse(list.Records)
	return list, s.failure(err)
}

func recordOf(r audit.Record) *api.AuditRecord {
	out := &api.AuditRecord{
		Id: r.ID, Time: timestamppb.New(r.Time), User: text(r.User), Session: r.Session, Workspace: r.Workspace, Tool: text(r.Tool),
		ArgumentsJson: text(string(r.Arguments)), ArgumentsSha256: r.ArgumentsSHA256,
		Decision: r.Decision, DecidedBy: r.DecidedBy, ApprovalId: r.ApprovalID, Outcome: text(r.Outcome), Error: r.Error,
		Duration: durationpb.New(r.Duration), Reached: r.Reached, Refused: r.Refused, Traceparent: r.Traceparent,
	}
	if r.ExitCode != nil {
		out.ExitCode = new(int32(*r.ExitCode))
	}
	return out
}

// GetReview starts every MCP server and Python tool, so only one runs at a time.
func (s *Server) GetReview(ctx context.Context, _ *api.GetReviewRequest) (*api.GetReviewResponse, error) {
	c := callerOf(ctx)
	if !c.mayApprove() {
		return nil, errAgent
	}
	s.reviewing.Lock()
	defer s.reviewing.Unlock()
	report, err := s.Review(ctx, c.name)
	if err != nil {
		return nil, s.failure(err)
	}
	encoded, err := json.Marshal(report)
	return &api.GetReviewResponse{ReportJson: string(encoded)}, s.failure(err)
}
