package server

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/server/token"
	"github.com/mitten/mitten/internal/store"
)

var errNotAdmin = status(connect.CodePermissionDenied, "only a token with the role admin may make, list or revoke tokens")

// CreateToken gives out no token that the trail does not show.
func (s *Server) CreateToken(ctx context.Context, r *api.CreateTokenRequest) (*api.CreateTokenResponse, error) {
	if err := token.Check(r.User, r.Role); err != nil {
		return nil, status(connect.CodeInvalidArgument, "%v", err)
	}
	ttl, err := ttlOf(r.Ttl)
	if err != nil {
		return nil, err
	}
	about := map[string]string{"user": r.User, "role": r.Role}
	if callerOf(ctx).role != token.Admin {
		_ = s.recordEvent(ctx, "token:create", about, errNotAdmin) // it logs a failure
		return nil, errNotAdmin
	}
	secret, made, err := token.Issue(ctx, s.Own, r.User, r.Role, ttl)
	if err != nil {
		return nil, s.failure(err)
	}
	if about["id"] = made.ID; ttl > 0 {
		about["expires"] = made.Expires.UTC().Format(time.RFC3339)
	}
	if err := s.recordEvent(ctx, "token:create", about, nil); err != nil {
		return nil, s.failure(errors.Join(err, s.Own.RevokeToken(context.WithoutCancel(ctx), made.ID)))
	}
	return &api.CreateTokenResponse{Token: tokenOf(made), Secret: secret}, nil
}

// ListTokens describes every user's.
func (s *Server) ListTokens(ctx context.Context, _ *api.ListTokensRequest) (*api.ListTokensResponse, error) {
	if callerOf(ctx).role != token.Admin {
		return nil, errNotAdmin
	}
	tokens, err := s.Own.Tokens(ctx)
	list := new(api.ListTokensResponse)
	for _, t := range tokens {
		list.Tokens = append(list.Tokens, tokenOf(t))
	}
	return list, s.failure(err)
}

// RevokeToken ends one for good.
func (s *Server) RevokeToken(ctx context.Context, r *api.RevokeTokenRequest) (*api.RevokeTokenResponse, error) {
	// A whole token, or a part of one, must not reach the trail or a message.
	id := token.ID(r.Id)
	id = id[:min(len(id), token.IDLength+1)]
	err := errNotAdmin
	if callerOf(ctx).role == token.Admin {
		err = s.Own.RevokeToken(ctx, id)
	}
	if errors.Is(err, store.ErrNotFound) {
		return nil, status(connect.CodeNotFound, "there is no token %q: ListTokens lists them", id)
	}
	_ = s.recordEvent(ctx, "token:revoke", map[string]string{"id": id}, err) // it logs a failure
	return new(api.RevokeTokenResponse), s.failure(err)
}

func tokenOf(t store.Token) *api.Token {
	return &api.Token{Id: t.ID, User: t.User, Role: t.Role, Created: timestamppb.New(t.Created), Expires: timestampOf(t.Expires), Revoked: t.Revoked}
}
