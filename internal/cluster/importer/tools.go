package importer

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/tools/custom"
	"github.com/mitten/mitten/internal/tools/mcp"
)

const createdTools = "created tools"

// tools looks under tools_dir first, since a server that has one uses no other.
func (m *importer) tools(ctx context.Context) error {
	m.count(createdTools)
	tokens, err := m.source.Tokens(ctx)
	if err != nil {
		return err
	}
	for _, folder := range slices.Compact([]custom.Folder{custom.FolderIn(m.ToolsDir, m.State), custom.FolderIn("", m.State)}) {
		users, err := folder.Users()
		if err != nil {
			m.leave(createdTools, err)
		}
		for _, t := range tokens {
			users = append(users, t.User)
		}
		slices.Sort(users)
		for _, user := range slices.Compact(users) {
			if err := m.toolsOf(ctx, folder, user); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *importer) toolsOf(ctx context.Context, folder custom.Folder, user string) (err error) {
	tools, unread := folder.CreatedTools(ctx, user)
	if unread != nil {
		m.leave(user+"'s created tools", unread)
	}
	for i := 0; i < len(tools) && err == nil; i++ {
		t := tools[i]
		err = m.move(ctx, createdTools, fmt.Sprintf("%s's tool %s", user, t.Name), []any{user, t}, func() (string, error) { return m.addTool(ctx, user, t) })
	}
	return err
}

func (m *importer) addTool(ctx context.Context, user string, t store.Tool) (conflict string, err error) {
	present, err := m.DB.CreatedTools(ctx, user)
	if err != nil {
		return "", err
	}
	return underFreeName(t.Name, "_", func(name string) (taken bool, err error) {
		if at := slices.IndexFunc(present, func(other store.Tool) bool { return other.Name == name }); at >= 0 {
			return !maps.EqualFunc(present[at].Files, t.Files, bytes.Equal), nil
		}
		return false, m.DB.SaveTool(ctx, user, store.Tool{Name: name, Files: t.Files})
	})
}

func (m *importer) pins(ctx context.Context) error {
	return m.documents(ctx, store.Pins, "pins", mcp.InCluster,
		"the cluster has other pins for that server, and keeps them; mitten-cluster review shows whether they hold a tool back")
}

func (m *importer) logins(ctx context.Context) error {
	same := func(d store.Document, _ []byte) (store.Document, error) { return d, nil }
	return m.documents(ctx, store.Logins, "logins", same, "the cluster has another login to that server, and keeps it")
}

// documents goes newest first, since several configs may have pinned a server of one name.
func (m *importer) documents(ctx context.Context, folder, kind string, rename func(store.Document, []byte) (store.Document, error), conflict string) error {
	m.count(kind)
	names, err := newestFirst(filepath.Join(m.State, folder))
	if err != nil {
		m.leave(kind, err)
	}
	for _, name := range names {
		path, d := filepath.Join(m.State, folder, name), store.Document{Kind: folder, Name: name}
		content, err := os.ReadFile(path)
		if err == nil {
			d, err = rename(d, content)
		}
		if err != nil {
			m.leave(path, err)
			continue
		}
		err = m.move(ctx, kind, path, []any{name, content}, func() (note string, err error) {
			err = m.DB.UpdateDocument(ctx, d, func(old []byte) ([]byte, error) {
				if old == nil {
					return content, nil
				} else if !bytes.Equal(old, content) {
					note = conflict
				}
				return old, nil
			})
			return note, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// newestFirst names the JSON files in a folder.
func newestFirst(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	changed := map[string]int64{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		names = append(names, entry.Name())
		if info, err := entry.Info(); err == nil { // reading it reports a failure
			changed[entry.Name()] = info.ModTime().UnixNano()
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(changed[b], changed[a]) })
	return names, err
}
