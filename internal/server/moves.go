package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
)

// Moves keeps a cluster's sessions and checkpoints in its object store.
type Moves interface {
	// Check reports whether the object store answers.
	Check(context.Context) error
	// Owned lists the ids of a replica's sessions.
	Owned(ctx context.Context, replica string) ([]string, error)
	// Save makes a stopped session's files its newest copy, and StartedFrom makes a checkpoint that.
	Save(context.Context, store.Session) error
	StartedFrom(context.Context, store.Session, checkpoint.Checkpoint) error
	// Fetch puts the newest copy on this volume, durably, with a notice that lasts until Told.
	Fetch(context.Context, store.Session) error
	Notice(session string) (text string, loss bool, err error)
	Told(session string)
	// WorkspaceID keys the home folders and history of a session that has moved. It is "" for any other.
	WorkspaceID(session string) (string, error)
	// Checkpoints returns the cluster's, for one request. A user may have most.
	Checkpoints(ctx context.Context, most int) checkpoint.Catalog
	// StoredLayers names a user's layers that count toward the disk quota as objects, and so not on a volume.
	StoredLayers(ctx context.Context, user string) ([]string, error)
	// Collect deletes what nothing uses. freed says that layers on this volume may now be unused.
	Collect(context.Context) (freed bool, err error)
}

const (
	defaultRestAfter = 15 * time.Minute
	collectEvery     = 2 * time.Second
	// movesAtOnce bounds the uploads of a replica, each of which holds a part of its object in memory.
	movesAtOnce = 8
	// wakesAtOnce bounds its downloads of sessions, each of which takes a worker process. One user gets movesAtOnce of them.
	wakesAtOnce = 2 * movesAtOnce
	// lossTellings is how many replies say that a session lost its volume, since the fault behind that may lose some of them too.
	lossTellings = 3
)

// catalog lists the checkpoints of this machine, or of its cluster.
func (s *Server) catalog(ctx context.Context) checkpoint.Catalog {
	if s.Moves == nil {
		return s.checkpoints
	}
	return s.Moves.Checkpoints(ctx, s.quotas.Checkpoints)
}

// startedFrom lets a session go back to a checkpoint if its volume is lost.
func (s *Server) startedFrom(ctx context.Context, one *userSession, c checkpoint.Checkpoint) {
	if s.Moves == nil {
		return
	}
	// Never during or after a hand-over, whose archive it would replace.
	select {
	case one.tenure.arriving <- struct{}{}:
		defer func() { <-one.tenure.arriving }()
	default:
		return
	}
	one.mu.Lock()
	err := s.usable(one)
	one.mu.Unlock()
	if err != nil {
		return
	}
	if err := s.Moves.StartedFrom(context.WithoutCancel(ctx), one.record, c); err != nil {
		s.Logger.Warn("cannot note which checkpoint a session started from", "session", one.record.ID, "error", err)
	}
}

// placeOf is a session's workspace at dir, as history knows it.
func (s *Server) placeOf(id, dir string) (w history.Workspace, err error) {
	if w.Path = hostfs.Real(dir); s.Moves != nil {
		w.ID, err = s.Moves.WorkspaceID(id)
	}
	return w, err
}

// withoutStored leaves out of some Bases the layers that a cluster counts toward a user's disk quota as objects.
func (s *Server) withoutStored(user string, bases []layer.Base) []layer.Base {
	if s.Moves == nil || len(bases) == 0 {
		return bases
	}
	stored, _ := s.Moves.StoredLayers(s.draining, user) // they then count twice for a while
	for i := range bases {
		bases[i].Layers = slices.DeleteFunc(bases[i].Layers, func(name string) bool { return slices.Contains(stored, name) })
	}
	return bases
}

// addMoves completes the terms of a session that may have moved.
func (s *Server) addMoves(t *session.Terms) (err error) {
	if s.Moves == nil {
		return nil
	}
	notice, loss, unread := s.Moves.Notice(t.ID)
	if notice != "" {
		t.Notice, t.Told = notice, func() { s.Moves.Told(t.ID) }
	}
	if loss {
		t.Tellings = lossTellings
	}
	t.WorkspaceID, err = s.Moves.WorkspaceID(t.ID)
	return errors.Join(err, unread)
}

// bringIn replaces whatever this volume has of a session with its copy in the object store, durably.
func (s *Server) bringIn(ctx context.Context, one *userSession) error {
	r := one.stored()
	err := s.removeFiles(r.ID, s.folderOf(r))
	if err == nil {
		err = s.Moves.Fetch(ctx, r)
	}
	if err != nil {
		return fmt.Errorf("cannot fetch the session's files: %w", err)
	}
	s.Logger.Info("session arrived", "user", r.User, "session", r.ID, "was", r.Away)
	if r.Away == store.AwayLost {
		return s.recordLoss(ctx, r)
	}
	return nil
}

// recordLoss keeps what a session went back to for those who read no notice, such as E2B's programs.
func (s *Server) recordLoss(ctx context.Context, r store.Session) error {
	notice, _, err := s.Moves.Notice(r.ID)
	if err != nil {
		return err
	}
	record := audit.Record{User: r.User, Session: r.ID, Workspace: s.workspaceOf(r), DecidedBy: "mitten"}
	return s.trail.Event(ctx, record, "session:lost", map[string]string{"notice": notice})
}

// rest is [Server.handOver] to the object store, for a session that has been idle for so long.
func (s *Server) rest(ctx context.Context, one *userSession, idle time.Duration) error {
	return s.handOver(ctx, one, idle, func() {})
}

// loadAll puts all of this replica's sessions in use, and returns how many its database has for it.
func (s *Server) loadAll(ctx context.Context) (int, error) {
	ids, err := s.Moves.Owned(ctx, s.Ownership.Name())
	for _, id := range ids {
		s.mu.Lock()
		loaded := s.sessions[id] != nil
		s.mu.Unlock()
		if !loaded { // or it would count as a use
			_, _ = s.load(ctx, id) // it has gone meanwhile, or the next round finds it
		}
	}
	return len(ids), err
}

// watchIdle rests the sessions that are idle.
func (s *Server) watchIdle() {
	idle := cmp.Or(s.Config.Cluster.RestAfter, defaultRestAfter)
	for s.runsAfter(min(idle/4, time.Minute)) {
		_, _ = s.loadAll(s.draining) // every request reports a broken database
		due := slices.DeleteFunc(s.inUse(everyone), func(one *userSession) bool {
			if one.working() {
				s.touch(one)
			}
			return s.idleFor(one) < idle
		})
		_, err := s.moveEach(s.draining, due, func(one *userSession, _ chan struct{}) error {
			defer s.touch(one) // one that cannot rest is not stopped and read at every round
			return s.rest(s.draining, one, idle)
		})
		if err != nil && s.draining.Err() == nil {
			s.Logger.Warn("idle sessions stay on this volume for now", "error", hint.Text(err))
		}
	}
}

// runsAfter waits, and reports whether the server still runs.
func (s *Server) runsAfter(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.draining.Done():
		return false
	}
}

// moveEach calls move for some sessions, each in one of a few places. It stops no session while the object
// store or the database is known to be away. It returns how many have left, and the first failure.
func (s *Server) moveEach(ctx context.Context, list []*userSession, move func(one *userSession, places chan struct{}) error) (moved int, failure error) {
	if len(list) == 0 {
		return 0, nil
	} else if err := s.Moves.Check(ctx); err != nil {
		return 0, err
	}
	var all sync.WaitGroup
	var mu sync.Mutex
	places, away := make(chan struct{}, movesAtOnce), false
	for _, one := range list {
		places <- struct{}{}
		mu.Lock()
		stop := away || ctx.Err() != nil
		mu.Unlock()
		if stop {
			<-places
			break
		}
		all.Go(func() {
			err := move(one, places)
			mu.Lock()
			if err == nil {
				moved++
			} else if !errors.Is(err, errInUse) && !errors.Is(err, errLeft) {
				s.Logger.Warn("cannot hand a session on", "user", one.record.User, "session", one.record.ID, "error", hint.Text(err))
				failure, away = cmp.Or(failure, err), away || errors.Is(err, store.ErrUnavailable)
			}
			mu.Unlock()
			<-places
		})
	}
	all.Wait()
	return moved, failure
}

// handOnAll gives up all of this replica's sessions. Each serves on until its turn, and its calls then get so long to finish.
// It waits as long for a database or an object store that is away, since a replica that was scaled down does not come back.
func (s *Server) handOnAll(ctx context.Context, drain time.Duration) error {
	move := func(one *userSession, places chan struct{}) error {
		return s.handOver(ctx, one, 0, func() {
			if !s.requested(one) && !one.calling() {
				return
			}
			<-places // others can upload meanwhile
			s.awaitRequests(one, drain)
			_ = one.stop() // the hand-over asks again
			places <- struct{}{}
		})
	}
	// A peer may send one more before it knows that this replica is leaving, and a fault may pass.
	for failures, progress := 0, time.Now(); ; {
		owned, err := s.loadAll(ctx)
		if owned == 0 && err == nil {
			return nil
		}
		unsettled := s.unsettled()
		moved, failure := s.moveEach(ctx, s.inUse(everyone), move)
		if moved > 0 {
			s.Logger.Info("sessions handed on", "sessions", moved)
			failures, progress = 0, time.Now()
			continue
		} else if unsettled && cmp.Or(err, failure) == nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		err = cmp.Or(err, failure, store.ErrFenced)
		mayPass := store.Refused(err)
		if failures++; failures > 1 && (!mayPass || time.Since(progress) > drain) {
			s.Logger.Error("sessions stay on this volume", "sessions", max(owned, len(s.inUse(everyone))), "error", hint.Text(err))
			return hint.With(fmt.Errorf("not all sessions were handed on: %w", err), "keep this volume, and start replica %s on it again, which then serves them", s.Ownership.Name())
		}
		s.Logger.Warn("sessions cannot be handed on yet", "error", hint.Text(err))
		time.Sleep(500 * time.Millisecond)
	}
}

// unsettled reports whether a session is being made, closed or put to rest, which ends by itself.
func (s *Server) unsettled() bool {
	return len(s.inUse(func(one *userSession) bool { return one.tenure.leaving != nil })) > 0 || slices.ContainsFunc(s.inUse(everyone), s.inFlux)
}

// watchObjects collects what closed sessions and deleted checkpoints have left.
func (s *Server) watchObjects() {
	for failing := false; s.runsAfter(collectEvery); {
		freed, err := s.Moves.Collect(s.draining)
		if freed {
			s.Runtime.CollectSoon()
		}
		if err != nil && !failing && s.draining.Err() == nil {
			s.Logger.Warn("unused objects stay in the object store for now", "error", hint.Text(err))
		}
		failing = err != nil
	}
}
