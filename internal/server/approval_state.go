package server

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/api"
	"github.com/mitten/mitten/internal/store"
)

// GetApproval describes one request.
func (s *Server) GetApproval(ctx context.Context, r *api.GetApprovalRequest) (*api.GetApprovalResponse, error) {
	request, err := s.desk.Get(ctx, r.Id)
	if errors.Is(err, store.ErrNotPending) || err == nil && !callerOf(ctx).oversees(request.User) {
		return nil, status(connect.CodeNotFound, "there is no request %.80q", r.Id)
	} else if err != nil {
		return nil, s.failure(err)
	}
	return &api.GetApprovalResponse{Approval: approvalOf(request)}, nil
}
