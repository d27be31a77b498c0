package custom

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/tool"
)

// saved is where created tools are kept.
func (o Options) saved() store.Tools {
	if o.Shared != nil {
		return o.Shared
	}
	return FolderIn(o.Dir, o.State)
}

// local is where created tools run from. A sandbox mounts a folder, so a replica has copies. They lie apart
// from a single server's own tools, which would otherwise be taken for stale copies and removed.
func (o Options) local() Folder {
	if o.Shared != nil {
		return Folder(filepath.Join(o.State, "tools", "_copies"))
	}
	return FolderIn(o.Dir, o.State)
}

// syncFor is the session's [scope.Scope.SyncTools]. A call of any tool that was not created costs no query.
func (w *toolLoader) syncFor(ctx context.Context, name string) error {
	if entry, err := w.tools.Lookup(name); err == nil && !w.owns(entry.Name) {
		return nil
	}
	return w.sync(ctx)
}

// sync brings the session's tools up to date with those that are saved.
func (w *toolLoader) sync(ctx context.Context) error {
	if w.provider.Shared != nil {
		if err := w.provider.copyTools(ctx, w.scope.User); err != nil {
			return cmp.Or(ctx.Err(), error(tool.Errorf(tool.Unavailable, "cannot read the created tools: %v", err)))
		}
	}
	return w.refresh(ctx)
}

// copied is the version of a user's saved tools, and of the copies that were made of them.
type copied struct{ saved, local string }

func (p *provider) copyTools(ctx context.Context, user string) error {
	s := p.local().of(user)
	version, err := p.Shared.ToolsVersion(ctx, user)
	known, _ := p.copies.LoadOrStore(user, copied{})
	if err != nil || known == (copied{version, s.version()}) {
		return err
	}
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return err
	}
	// Both are read under the lock, or a slow reader would put an older copy over a newer one.
	return s.locked(ctx, func() error {
		version, err := p.Shared.ToolsVersion(ctx, user)
		if err != nil {
			return err
		}
		tools, err := p.Shared.CreatedTools(ctx, user)
		if err == nil {
			err = s.replaceAll(tools)
		}
		if err == nil {
			p.copies.Store(user, copied{version, s.version()})
		}
		return err
	})
}

// replaceAll leaves alone the tools that are the same, since a new copy needs a new sandbox. It needs the lock.
func (s toolStore) replaceAll(tools []store.Tool) error {
	for _, name := range s.names() {
		if !slices.ContainsFunc(tools, func(t store.Tool) bool { return t.Name == name }) {
			if err := s.retire(name); err != nil {
				return err
			}
		}
	}
	for _, t := range tools {
		if files, err := s.files(t.Name); err != nil || !maps.EqualFunc(files, t.Files, bytes.Equal) {
			// One that does not load is listed as unavailable, and must not hold up the others.
			if err := s.put(t.Name, t.Files, func(string) error { return nil }); err != nil {
				return err
			}
		}
	}
	return nil
}
