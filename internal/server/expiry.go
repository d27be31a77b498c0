package server

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mitten/mitten/internal/server/api"
	"github.com/mitten/mitten/internal/store"
)

const (
	maxTTL = 365 * 24 * time.Hour
	// expireEvery is how soon a session is closed once its time is over. No request finds it meanwhile.
	expireEvery = 500 * time.Millisecond
)

// ttlOf returns 0 for never.
func ttlOf(given *durationpb.Duration) (time.Duration, error) {
	ttl := given.AsDuration()
	if given != nil && (ttl <= 0 || ttl > maxTTL) {
		return 0, status(connect.CodeInvalidArgument, "ttl must be above zero and at most 365 days; leave it out for never")
	}
	return ttl, nil
}

func expired(r store.Session) bool { return !r.Expires.IsZero() && !time.Now().Before(r.Expires) }

func timestampOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}

// RenewSession replaces a session's time to live.
func (s *Server) RenewSession(ctx context.Context, r *api.RenewSessionRequest) (*api.RenewSessionResponse, error) {
	ttl, err := ttlOf(r.Ttl)
	if err != nil {
		return nil, err
	}
	one, err := s.own(ctx, r.Session)
	if err == nil {
		err = s.renew(ctx, one, ttl)
	}
	if err != nil {
		return nil, err
	}
	return &api.RenewSessionResponse{Session: s.describe(ctx, one.stored())}, nil
}

func (s *Server) renew(ctx context.Context, one *userSession, ttl time.Duration) error {
	one.mu.Lock()
	defer one.mu.Unlock()
	next := one.stored()
	if one.closed || expired(next) {
		return noSession(next.ID)
	}
	if next.Expires = (time.Time{}); ttl > 0 {
		next.Expires = time.Now().Add(ttl)
	}
	return s.update(ctx, one, next)
}

// watchExpiry closes the sessions whose time is over, also those that no request has named since the start.
func (s *Server) watchExpiry() {
	for {
		ids, _ := s.Own.ExpiredSessions(s.draining, time.Now()) // every request reports a broken database
		for _, id := range ids {
			if one, err := s.load(s.draining, id); err == nil && one.expire() {
				s.work.Go(func() { _ = s.close(s.draining, one, "mitten", "its time to live was over") }) // the trail has a failure
			}
		}
		select {
		case <-time.After(expireEvery):
		case <-s.draining.Done():
			return
		}
	}
}

// expire marks the session as closed, unless it has been renewed, closed or handed over meanwhile.
func (one *userSession) expire() bool {
	one.mu.Lock()
	defer one.mu.Unlock()
	if one.closed || one.left || !expired(one.stored()) {
		return false
	}
	one.closed = true
	return true
}
