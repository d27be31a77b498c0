package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/image"
	"github.com/mitten/mitten/internal/session"
)

// newRuntime returns a runtime, and what closes it. On one machine it opens its store only if a call needs that.
func (s *setup) newRuntime(c *config.Config, logger *slog.Logger) (rt *session.Runtime, closeAll func() error, err error) {
	o, closeStore := session.Options{Config: c, State: s.state, Logger: logger}, func() error { return nil }
	if c.Cluster != nil {
		if o.Store, err = openStore(context.Background(), c, s.state); err != nil {
			return nil, nil, err
		}
		closeStore = o.Store.Close
	}
	if rt, err = session.New(o); err != nil {
		return nil, nil, errors.Join(err, closeStore())
	}
	return rt, func() error { return cmp.Or(rt.Close(), closeStore()) }, nil
}

// withSession runs use in a session, and closes it with all that it started.
func (s *setup) withSession(use func(*session.Session) error) error {
	rt, closeAll, err := s.newRuntime(s.config, slog.New(warnings{}))
	if err != nil {
		return err
	}
	var showing sync.Mutex // tools and servers pull at the same time
	show := pullProgress()
	running, err := rt.Open(session.Terms{Workspace: s.workspace, Progress: func(p image.Progress) {
		showing.Lock()
		defer showing.Unlock()
		show(p)
	}})
	if err == nil {
		err = use(running)
	}
	closeErr := closeAll()
	if _, quiet := errors.AsType[exitCode](err); quiet {
		return cmp.Or(closeErr, err)
	}
	return cmp.Or(err, closeErr)
}

// warnings is a log handler that words the runtime's warnings like Mitten's other messages.
type warnings struct{ attrs []slog.Attr }

func (warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warnings) WithGroup(string) slog.Handler { return w }

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{slices.Concat(w.attrs, attrs)}
}

func (w warnings) Handle(_ context.Context, record slog.Record) error {
	message, hint := record.Message, ""
	for _, attr := range slices.AppendSeq(slices.Clone(w.attrs), record.Attrs) {
		if attr.Key == "hint" {
			hint = attr.Value.String()
		} else {
			message += " " + attr.String()
		}
	}
	report(message, hint)
	return nil
}
