package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

const stateVersion = 1

// state is what a session's record holds about it as a sandbox.
type state struct {
	Version  int    `json:"version"`
	Template string `json:"template"`
	// PausesAt is when it was paused, or is going to be. A sandbox whose time ends in a kill has only its session's Expires.
	PausesAt   time.Time `json:"pauses_at,omitzero"`
	AutoPause  bool      `json:"auto_pause,omitempty"`
	AutoResume bool      `json:"auto_resume,omitempty"`
	// Retention is how many seconds it is kept while paused, or nil for ever.
	Retention *seconds `json:"retention,omitempty"`
	// Internet and Network are as they were asked for. The session's policy is what binds.
	Internet *bool   `json:"internet,omitempty"`
	Network  network `json:"network,omitzero"`
	// Older says that its SDK asks to keep memory even when the program did not.
	Older bool `json:"older,omitempty"`
	// Request is a hash of the one that made it.
	Request string `json:"request,omitempty"`
}

func (s state) encode() string {
	s.Version = stateVersion
	text, _ := json.Marshal(s) // all its fields encode
	return string(text)
}

// A record is a sandbox as it is stored.
type record struct {
	store.Session
	state
}

func (r record) paused() bool { return !r.PausesAt.IsZero() && !time.Now().Before(r.PausesAt) }

// end is when its time is, or was, over.
func (r record) end() time.Time {
	if r.PausesAt.IsZero() {
		return r.Expires
	}
	return r.PausesAt
}

// runFor lets it run from now.
func (r *record) runFor(timeout seconds) {
	end := time.Now().Add(timeout.duration())
	if r.AutoPause {
		r.pauseAt(end)
	} else {
		r.PausesAt, r.Expires = time.Time{}, end
	}
}

func (r *record) pauseAt(at time.Time) {
	at = at.Truncate(time.Millisecond) // as the database keeps Expires, so that every replica gives the same times
	r.PausesAt, r.Expires = at, time.Time{}
	if r.Retention != nil {
		r.Expires = at.Add(r.Retention.duration())
	}
}

// change stores what edit makes of one of the caller's sandboxes, unless that fails.
func (a *API) change(ctx context.Context, id string, edit func(*record) error) (changed record, err error) {
	_, err = a.host.Change(ctx, id, func(s *store.Session) (err error) {
		if changed, err = recordOf(*s); err == nil {
			err = edit(&changed)
		}
		s.Expires, s.E2B = changed.Expires, changed.encode()
		return err
	})
	return changed, err
}

func noSandbox(id string) error {
	return status(connect.CodeNotFound, "there is no sandbox %.80q", id)
}

// recordOf refuses a session that E2B's API did not make.
func recordOf(s store.Session) (record, error) {
	r := record{Session: s}
	if s.E2B == "" {
		return r, noSandbox(sandboxID(s.ID))
	} else if err := json.Unmarshal([]byte(s.E2B), &r.state); err != nil || r.Version != stateVersion {
		return r, status(connect.CodeFailedPrecondition, "another version of Mitten made this sandbox: upgrade")
	}
	return r, nil
}

// load returns any user's sandbox.
func (a *API) load(ctx context.Context, id string) (record, error) {
	s, err := a.host.Record(ctx, sessionID(id))
	if connect.CodeOf(err) == connect.CodeNotFound {
		return record{}, noSandbox(id)
	} else if err != nil {
		return record{}, err
	}
	return recordOf(s)
}

// own returns the sandbox that a request's path names, if it is the caller's.
func (a *API) own(r *http.Request) (record, error) {
	found, err := a.load(r.Context(), r.PathValue("id"))
	if err == nil && found.User != tokenOf(r.Context()).User {
		return record{}, noSandbox(r.PathValue("id"))
	}
	return found, err
}

func (r record) phase() string {
	if r.paused() {
		return "paused"
	}
	return "running"
}
