// Package history keeps what each call replaced, and shows it or puts it back.
//
// It lies in the state folder, as history/users/USER/WORKSPACE/PART. A part is what one command or
// file operation changed, and an entry is all the parts of one call. docs/history.md has the format.
package history

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/mitten/mitten/internal/history/protect"
)

// The bounds that hold unless the config sets others.
const (
	DefaultMaxSize = 10 << 30
	DefaultMaxAge  = 14 * 24 * time.Hour
)

// A Store is the history in one state folder. It is safe for concurrent use, by several processes too.
type Store struct {
	State string
	// MaxSize and MaxAge bound each user's part of it.
	MaxSize int64
	MaxAge  time.Duration
	// MaxEntry, unless it is 0, bounds what one call may replace.
	MaxEntry int64

	mu     sync.Mutex
	usages map[string]*usage
}

// A Workspace is where calls are made.
type Workspace struct {
	// Path is free of links.
	Path string
	// ID stands for it in the store. Empty means its path.
	ID string
	// Volume, unless nil, holds its files, and the host has an empty folder at Path.
	Volume Volume
}

// A Volume opens the host's root as it looks with a workspace's files at its Path, or returns nil while they really lie there.
type Volume interface {
	View() (*os.File, error)
}

func (w Workspace) key() string {
	sum := sha256.Sum256([]byte(cmp.Or(w.ID, w.Path)))
	return hex.EncodeToString(sum[:16])
}

// Folder holds all of one user's history.
func (s *Store) Folder(user string) string {
	return filepath.Join(s.State, "history", "users", "_"+url.PathEscape(user))
}

// LockFile is held during each change to a workspace, by whichever sandbox or undo makes it.
func LockFile(state string, w Workspace) string {
	return filepath.Join(state, "history", "locks", w.key())
}

// A Call is what made a change.
type Call struct {
	ID      string `json:"id"`
	Tool    string `json:"tool"`
	Summary string `json:"summary"`
	User    string `json:"user"`
	Session string `json:"session,omitempty"`
}

// An Author is a call, with what binds its writes and hears of them.
type Author struct {
	Call
	// Rules are the operator's, for this tool and user.
	Rules []protect.Glob
	// Lifts, if set, reports whether a person has allowed what a refusal is about.
	Lifts func(protect.Refusal) bool
	// Refused, if set, hears of each refusal that holds the call back.
	Refused func(protect.Refusal)
	// Wrote, if set, hears of each part once it is complete. It gets nil where there is no history.
	Wrote func(*Part)
}

// Tell passes a refusal to Refused. A nil Author hears nothing.
func (a *Author) Tell(r protect.Refusal) {
	if a != nil && a.Refused != nil {
		a.Refused(r)
	}
}
