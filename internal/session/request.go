package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

// A Request is a Go program's for a session, which no server keeps.
type Request struct {
	Terms
	// Checkpoint is the id or name of one of its user's, to start from.
	Checkpoint string
}

// OpenFor opens a session with its files ready. One with an image or a checkpoint, and no folder, has a workspace of its own.
func (rt *Runtime) OpenFor(ctx context.Context, r Request) (*Session, error) {
	t := r.Terms
	for _, entry := range t.Env {
		if name, _, ok := strings.Cut(entry, "="); !ok || name == "" || strings.Contains(entry, "\x00") {
			return nil, fmt.Errorf("the variable %.80q is not of the form NAME=value, without a NUL byte", name)
		}
	}
	if r.Checkpoint != "" {
		c, err := rt.Checkpoints().Find(cmp.Or(t.User, hostfs.AccountName()), r.Checkpoint)
		if err != nil {
			return nil, err
		}
		t.Base, t.Env = &c.Base, slices.Concat(c.Env, t.Env)
	}
	p := cmp.Or(t.Policy, rt.options.Policy)
	hasFolder := t.Workspace != "" || p != nil && p.Workspace != ""
	t.Own = !hasFolder && (t.Base != nil || cmp.Or(t.Image, rt.options.Config.Image) != "")
	s, err := rt.Open(t)
	if err != nil {
		return nil, err
	}
	if err := s.Prepare(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Fork opens another such session, with this one's terms and files.
func (s *Session) Fork(ctx context.Context) (*Session, error) {
	c, release, err := s.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	t := s.terms
	return s.runtime.OpenFor(ctx, Request{Terms: Terms{Policy: t.Policy, User: t.User, Approver: t.Approver, Idle: t.Idle, MaxAge: t.MaxAge, Env: c.Env, Base: &c.Base}})
}
