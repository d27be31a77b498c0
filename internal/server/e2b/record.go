package e2b

import (
	"context"
	"encoding/json"
	"net/http"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/store"
)

const stateVersion = 1

// state is what a session's record holds about it as a sandbox.
type state struct {
	Version  int    `json:"version"`
	Template string `json:"template"`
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
