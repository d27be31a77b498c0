// Package fileops carries out the file tools' requests inside a sandbox's PID 1.
//
// PID 1 sees more than the file tools may reach, and commands change the tree
// while a request runs. So the kernel never resolves a request's path: it is
// walked one descriptor at a time, the place where it ends is checked against
// the roots, and all later work starts from those descriptors.
//
// The package initialises in every PID 1. Keep its imports light.
package fileops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/mitten/mitten/internal/history/keep"
)

// Server serves file requests. Its roots are link-free absolute paths, folders
// or single files, as the sandbox sees them; the deepest one that covers a path
// decides. A Server must not be copied or changed once it serves.
type Server struct {
	// Workspace is where relative paths start.
	Workspace string
	// Read and Write are the roots that requests may reach.
	Read, Write []string
	// Private roots are writable, but only by a path spelled from them:
	// a link or a ".." that lands there may have meant the host's folder.
	Private []string
	// Closed lists folders inside Private that exist only to lead to a grant.
	Closed []string
	// Ignore is the user's git ignore file, where that is not at its usual place.
	Ignore string
	// MaxFileSize bounds a file that a request writes. Zero means no bound.
	MaxFileSize int64
	// Keeper judges and keeps each change. Under another kernel there is none, since the host's side does that.
	Keeper *keep.Keeper
	// Accounts is nil unless the sandbox has several users.
	Accounts *Accounts

	once  sync.Once
	roots map[string]access
	// turns serialise changes. A folder's path picks one of them.
	turns [32]chan struct{}
	// uploads holds, by name, the file in which each unfinished one gathers.
	uploads sync.Map
	// watchers holds each watch by its name.
	watchers sync.Map
}

// Accounts are an image's users.
type Accounts struct {
	// Find looks one up by name or number.
	Find func(name string) (uid, gid int, home string, err error)
	// Names gives the names of the users and of the groups, by id.
	Names func() (users, groups map[int]string)
	// OnHost reports whether a canonical path lies among the host's files, whose owners never change.
	OnHost func(path string) bool
}

// Serve answers one [Request] with one [Reply], both as JSON. data and
// replyData carry file bytes, and mark tells its changes from others'. It is safe for concurrent use.
func (s *Server) Serve(ctx context.Context, mark uint64, request, data []byte) (reply, replyData []byte) {
	s.once.Do(s.prepare)
	r, replyData, err := s.answer(ctx, mark, request, data)
	if err != nil {
		r, replyData = Reply{}, nil
		if !errors.As(err, &r.Error) {
			r.Error = failure(Failed, "%v", err)
		}
	}
	reply, _ = json.Marshal(r) // A Reply holds nothing that JSON cannot.
	return reply, replyData
}

func (s *Server) prepare() {
	for i := range s.turns {
		s.turns[i] = make(chan struct{}, 1)
	}
	// Of two roots at one path, the later wins.
	s.roots = map[string]access{}
	s.addRoots(s.Closed, unreachable)
	s.addRoots(s.Private, private)
	s.addRoots(s.Read, readable)
	s.addRoots(s.Write, writable)
}

// errChanged says that another process altered a path between two steps of a
// request. Nothing was written, so the request can start again.
var errChanged = errors.New("the path changed")

const maxAttempts = 16

func (s *Server) answer(ctx context.Context, mark uint64, request, data []byte) (reply Reply, replyData []byte, err error) {
	defer survive(&err)
	r := Request{mark: mark}
	if err := json.Unmarshal(request, &r); err != nil {
		return reply, nil, failure(Invalid, "malformed file request: %v", err)
	}
	if r.Op == Batch {
		return reply, nil, s.batch(ctx, r, data)
	}
	return s.attempt(ctx, r, data)
}

// batch carries out many changes for the price of one request, and stops at the first that fails.
func (s *Server) batch(ctx context.Context, r Request, data []byte) error {
	for _, one := range r.Batch {
		if one.Size < 0 || one.Size > len(data) {
			return failure(Invalid, "malformed file request: a batch lacks data")
		}
		one.mark = r.mark
		if _, _, err := s.attempt(ctx, one, data[:one.Size]); err != nil {
			return err
		}
		data = data[one.Size:]
	}
	return nil
}

func (s *Server) attempt(ctx context.Context, r Request, data []byte) (reply Reply, replyData []byte, err error) {
	if r.RawPath != nil {
		r.Path = string(r.RawPath)
	}
	if r.charset, err = charsetNamed(r.Charset); err != nil {
		return reply, nil, err
	}
	if r.Limit <= 0 {
		r.Limit = DefaultLimit
	}
	r.Limit = min(max(r.Limit, minLimit), MaxLimit)
	for range maxAttempts {
		if err := ctx.Err(); err != nil {
			return reply, nil, err
		}
		if reply, replyData, err = s.perform(ctx, r, data); !errors.Is(err, errChanged) {
			return reply, replyData, err
		}
	}
	return reply, nil, failure(Failed, "%s keeps changing: the call lost the race with another process %d times", r.Path, maxAttempts).
		hint("stop the process that changes it, and try again")
}

// survive turns a panic into an error. Each goroutine that does a request's
// work defers it, since a panic in PID 1 would end every process of the session.
func survive(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("the file server failed: %v", p)
	}
}
