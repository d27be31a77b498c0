package store

import (
	"context"
	"errors"
	"time"
)

// Server keeps a server's tokens, its sessions and the calls that clients sent under ids.
type Server interface {
	// AddSession keeps a new session, unless its user has the most already. One that has expired holds neither a place nor its name.
	AddSession(ctx context.Context, s Session, most int) error
	// SessionByID returns a session, or [ErrNotFound].
	SessionByID(ctx context.Context, id string) (Session, error)
	// SessionByName returns a user's newest of that name, or [ErrNotFound].
	SessionByName(ctx context.Context, user, name string) (Session, error)
	// Sessions lists a user's, or for "" everyone's, oldest first.
	Sessions(ctx context.Context, user string) ([]Session, error)
	// ExpiredSessions lists the ids of those whose time to live is over.
	ExpiredSessions(ctx context.Context, now time.Time) ([]string, error)
	// UpdateSession keeps a session's Image, Workdir, Expires and E2B. The rest never changes.
	UpdateSession(ctx context.Context, s Session) error
	// RemoveSession forgets a session and its requests.
	RemoveSession(ctx context.Context, id string) error
	// AddToken keeps a new token.
	AddToken(ctx context.Context, t Token) error
	// TokenByHash returns a token, or [ErrNotFound].
	TokenByHash(ctx context.Context, hash string) (Token, error)
	// TokenByID returns a token, or [ErrNotFound].
	TokenByID(ctx context.Context, id string) (Token, error)
	// Tokens lists them all, oldest first.
	Tokens(ctx context.Context) ([]Token, error)
	// TokensToWatch lists at least these users' tokens that are not revoked, and everyone's that were within two hours.
	// Whether it lists a revoked one does not depend on users.
	TokensToWatch(ctx context.Context, users []string) ([]Token, error)
	// RevokeToken ends a token for good, or returns [ErrNotFound].
	RevokeToken(ctx context.Context, id string) error
	// RemoveToken forgets a token, if there is one with that id.
	RemoveToken(ctx context.Context, id string) error
	// BeginRequest notes that r is about to run, and returns nil. If its id is
	// known, it returns the earlier request instead.
	BeginRequest(ctx context.Context, r Request) (earlier *Request, err error)
	// EndRequest keeps the reply to a request that has begun.
	EndRequest(ctx context.Context, session, id string, reply []byte) error
	// ForgetRequest frees the id of a request that did not run after all.
	ForgetRequest(ctx context.Context, session, id string) error
}

// Token is what is kept of a token: never its secret.
type Token struct {
	ID      string    `json:"id"`
	Hash    string    `json:"-"`
	User    string    `json:"user"`
	Role    string    `json:"role"`
	Created time.Time `json:"created"`
	// Expires is zero for never.
	Expires time.Time `json:"expires,omitzero"`
	Revoked bool      `json:"revoked"`
}

// Errors of sessions.
var (
	ErrNameTaken       = errors.New("the name is taken")
	ErrTooManySessions = errors.New("too many sessions")
)

// Session is what it takes to open a server's session again.
type Session struct {
	ID, User, Name string
	// Folder is empty for a workspace that the server made.
	Folder string
	// Policy is the client's own block, as JSON, or empty.
	Policy   string
	ReadOnly bool
	Created  time.Time
	// Image is empty on the host's system. Workdir, if set, is where commands see the workspace.
	Image, Workdir string
	// FromCheckpoint says that its files came from a checkpoint or another session, so that Image cannot make them again.
	FromCheckpoint bool
	Env, Labels    map[string]string
	// Expires is zero for never.
	Expires time.Time
	// E2B is what E2B's API keeps about a session that it made, as JSON.
	E2B string

	// The rest is a cluster's. Owner names a replica, or is empty at rest. Fence grows whenever that changes.
	Owner string
	Fence int64
	// Away is [AwayMoved] or [AwayLost] until the files are on the owner's volume.
	Away string
}

// How many of a session's latest requests keep their reply, and their id.
const (
	KeptReplies = 128
	KeptIDs     = 100_000
)

// Request is a call that a client sent under an id of its own.
type Request struct {
	Session, ID string
	// Hash covers the content.
	Hash string
	// Ended says that it has had a reply, which is empty once it is no longer kept.
	Ended bool
	Reply []byte
}
