package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/audit"
)

// checkPlace refuses a folder that has moved since the server last used it. History, home
// folders and remembered hosts are keyed by the paths of workspaces, and would not be found.
func (m *importer) checkPlace(ctx context.Context) error {
	sessions, err := m.source.Sessions(ctx, "")
	var ids []string
	for _, s := range sessions {
		if s.Folder == "" {
			ids = append(ids, s.ID)
		}
	}
	if err != nil || len(ids) == 0 {
		return err
	}
	return audit.New(m.source, audit.Retention{}).List(ctx, audit.Filter{Sessions: ids, Limit: 1}, func(r audit.Record) error {
		if was, own := strings.CutSuffix(r.Workspace, filepath.Join("/users", r.User, r.Session)); own && hostfs.Real(was) != m.State {
			return hint.With(fmt.Errorf("the server had this state folder at %s, and its sessions' history and home folders are keyed by that path", was),
				"move or mount it there, and name that path")
		}
		return nil
	})
}

func expired(s store.Session) bool { return !s.Expires.IsZero() && !time.Now().Before(s.Expires) }

// sessions leaves out those whose time to live is over, which the server's next start would have deleted.
func (m *importer) sessions(ctx context.Context) error {
	const kind = "sessions"
	m.count(kind)
	all, err := m.source.Sessions(ctx, "")
	for i := 0; i < len(all) && err == nil; i++ {
		if s := all[i]; !expired(s) {
			err = m.move(ctx, kind, fmt.Sprintf("%s's session %s", s.User, cmp.Or(s.Name, s.ID)), s.ID, func() (string, error) { return m.addSession(ctx, s) })
		}
	}
	return err
}

func (m *importer) addSession(ctx context.Context, s store.Session) (conflict string, err error) {
	return underFreeName(s.Name, "-", func(name string) (taken bool, err error) {
		// Looking first saves an upload.
		if other, err := m.DB.SessionByName(ctx, s.User, name); err == nil && name != "" && other.ID != s.ID && !expired(other) {
			return true, nil
		}
		s.Name = name
		if err = m.mover.ImportSession(ctx, s); errors.Is(err, store.ErrNameTaken) {
			return true, nil
		}
		return false, err
	})
}

func (m *importer) checkpoints(ctx context.Context) (err error) {
	const kind = "checkpoints"
	m.count(kind)
	all, unread := checkpoint.Store{State: m.State}.All()
	if unread != nil {
		m.leave(kind, unread)
	}
	for i := 0; i < len(all) && err == nil; i++ {
		c := all[i]
		err = m.move(ctx, kind, fmt.Sprintf("%s's checkpoint %s", c.User, cmp.Or(c.Name, c.ID)), c.ID, func() (string, error) { return m.addCheckpoint(ctx, c) })
	}
	return err
}

func (m *importer) addCheckpoint(ctx context.Context, c checkpoint.Checkpoint) (conflict string, err error) {
	return underFreeName(c.Name, "-", func(name string) (taken bool, err error) {
		if other, err := m.mover.Checkpoints(ctx, 0).Find(c.User, name); err == nil && other.ID != c.ID {
			return true, nil
		}
		c.Name = name
		if err = m.mover.ImportCheckpoint(ctx, c); errors.Is(err, checkpoint.ErrExists) {
			return true, nil
		}
		return false, err
	})
}
