package custom

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/store"
)

// Folder is the [store.Tools] of one machine: the folder with a toolStore for each user.
type Folder string

// FolderIn returns the one under tools_dir, or if dir is "" under the state folder.
func FolderIn(dir, state string) Folder {
	if dir == "" {
		dir = filepath.Join(state, "tools")
	}
	return Folder(filepath.Join(dir, "_created"))
}

func (f Folder) of(user string) toolStore { return toolStore(filepath.Join(string(f), escape(user))) }

// Users lists those who have a folder, but for any whose name is so long that the folder has its hash.
func (f Folder) Users() (users []string, err error) {
	entries, err := os.ReadDir(string(f))
	for _, entry := range entries {
		if user, err := url.PathUnescape(entry.Name()); err == nil && escape(user) == entry.Name() {
			users = append(users, user)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return users, err
}

// ToolsVersion implements [store.Tools].
func (f Folder) ToolsVersion(_ context.Context, user string) (string, error) {
	return f.of(user).version(), nil
}

// CreatedTools implements [store.Tools]. It changes nothing, and so leaves what a crash left.
func (f Folder) CreatedTools(ctx context.Context, user string) (tools []store.Tool, err error) {
	s := f.of(user)
	lock, err := s.lock(ctx)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lock.Close()
	for _, name := range s.names() {
		files, err := s.files(name)
		if errors.Is(err, fs.ErrNotExist) {
			files, err = s.files(previousPrefix + name)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the tool %s: %w", s.path(name), err)
		}
		tools = append(tools, store.Tool{Name: name, Files: files})
	}
	return tools, nil
}

// SaveTool implements [store.Tools].
func (f Folder) SaveTool(ctx context.Context, user string, t store.Tool) error {
	s := f.of(user)
	if err := os.MkdirAll(string(s), 0o755); err != nil {
		return err
	}
	return s.locked(ctx, func() error { return s.save(t.Name, t.Files) })
}

// RemoveTool implements [store.Tools].
func (f Folder) RemoveTool(ctx context.Context, user, name string) error {
	s := f.of(user)
	if s.stamps()[name] == "" {
		return store.ErrNotFound
	}
	return s.locked(ctx, func() error { return s.retire(name) })
}
