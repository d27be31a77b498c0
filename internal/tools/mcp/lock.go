package mcp

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/yamlfile"
)

// definition is all that a model is told of a tool.
type definition struct {
	Description string          `json:"description"`
	Schema      json.RawMessage `json:"input_schema"`
}

// text is the same for equal definitions, whatever their spacing and key order.
func (d definition) text() string {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(map[string]any{"description": d.Description, "input_schema": yamlfile.FromJSON(d.Schema)}) // it came from JSON
	return out.String()
}

func (d definition) equal(other definition) bool { return d.text() == other.text() }

const lockFormat = 1

// lock is one server's lock file.
type lock struct {
	Format int    `json:"format"`
	Server string `json:"server"`
	Source string `json:"source,omitempty"`
	// Pinned keeps a tool that the server has dropped, so it cannot come back altered.
	Pinned map[string]definition `json:"pinned"`
	// Pending holds the definitions last seen that differ from Pinned.
	Pending map[string]definition `json:"pending,omitempty"`
	// Image is the one that it ran on, and PendingImage the id of what has since taken its place.
	Image        pinnedImage `json:"image,omitzero"`
	PendingImage string      `json:"pending_image,omitempty"`
}

// lockPath keys a config's server by that file and its name, so that its pins
// outlast an edit such as a new version. Any other is known by its command.
func lockPath(state, name string, s server) string {
	identity := []string{name, s.Source}
	if resolved, err := filepath.EvalSymlinks(s.Source); s.Source == "" || !new(hostfs.Reader).IsFile(s.Source) {
		identity = slices.Concat([]string{name, "", s.URL, s.Cwd, s.Image + s.Command}, s.Args)
	} else if err == nil {
		identity[1] = resolved
	}
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return filepath.Join(state, "mcp", fmt.Sprintf("%s-%x.json", family(name), sum[:8]))
}

// readLock returns a lock with no Format if there is no file. A damaged file is
// an error, since starting afresh would accept whatever the server says.
func readLock(path string) (lock, error) {
	var l lock
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return l, fmt.Errorf("cannot read the pinned definitions: %w", err)
	}
	err = json.Unmarshal(data, &l)
	switch {
	case l.Format > lockFormat:
		return lock{}, fmt.Errorf("%s has format %d, and this Mitten reads format %d: upgrade Mitten", path, l.Format, lockFormat)
	case err != nil || l.Format < 1 || l.Pinned == nil:
		return lock{}, fmt.Errorf("%s is damaged: remove it to pin the server's present definitions", path)
	}
	return l, nil
}

// updateLock lets change alter the lock while no other process can, and saves it if told to.
func updateLock(path string, change func(*lock) (save bool)) (lock, error) {
	unsaved := func(err error) (lock, error) {
		return lock{}, fmt.Errorf("cannot pin tool definitions (%w): choose a writable state folder with --state", err)
	}
	// The folder is what is locked, since saving replaces the file.
	folder, err := hostfs.LockFolder(filepath.Dir(path))
	if err != nil {
		return unsaved(err)
	}
	defer folder.Close()
	l, err := readLock(path)
	if err != nil || !change(&l) {
		return l, err
	}
	if err := saveJSON(path, l); err != nil {
		return unsaved(err)
	}
	return l, nil
}

// saveJSON replaces a file whole, with one that only its owner can read.
func saveJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(append(data, '\n'))
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return os.Rename(f.Name(), path)
}

// pin records what a server offers now. The first list is trusted.
func pin(state, name string, s server, image pinnedImage, seen map[string]definition) (lock, error) {
	return updateLock(lockPath(state, name, s), func(l *lock) bool {
		if l.Format == 0 {
			*l = lock{Format: lockFormat, Server: name, Source: s.Source, Pinned: seen, Image: image}
			return true
		}
		before := l.Pending
		l.Pending = maps.Clone(seen)
		maps.DeleteFunc(l.Pending, l.pins)
		// A new reference is a person's edit of the config.
		edited := l.Image.Ref != image.Ref
		if edited {
			l.Image, l.PendingImage = image, ""
		}
		return edited || !maps.EqualFunc(before, l.Pending, definition.equal)
	})
}

func (l lock) pins(name string, d definition) bool {
	pinned, ok := l.Pinned[name]
	return ok && pinned.equal(d)
}

// Change is a tool whose definition is not the one that was pinned.
type Change struct {
	Server, Tool string
	// Diff is a unified diff. It holds the server's own text, unescaped.
	Diff string
}

func (l lock) changes(name string, s server) []Change {
	var changes []Change
	if l.PendingImage != "" {
		changes = append(changes, Change{name, ImageChange, diff.Unified("pinned", "found", l.Image.ID+"\n", l.PendingImage+"\n", 0)})
	}
	for _, own := range slices.Sorted(maps.Keys(l.Pending)) {
		before := ""
		if pinned, ok := l.Pinned[own]; ok {
			before = pinned.text()
		}
		if s.offers(own) {
			changes = append(changes, Change{name, own, diff.Unified("pinned", "offered", before, l.Pending[own].text(), 0)})
		}
	}
	return changes
}

// Changes lists what waits to be accepted, going by the definitions last seen.
// It starts nothing. A lock that cannot be read is reported when its server starts.
func Changes(state string, servers map[string]config.MCPServer) []Change {
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		l, _ := readLock(lockPath(state, name, server(servers[name])))
		changes = append(changes, l.changes(name, server(servers[name]))...)
	}
	return changes
}

// Accept pins the definitions last seen of the tools that the entry offers, and returns what that changed.
func Accept(state, name string, c config.MCPServer) (changes []Change, err error) {
	s := server(c)
	_, err = updateLock(lockPath(state, name, s), func(l *lock) bool {
		changes = l.changes(name, s)
		for _, change := range changes {
			if d, pending := l.Pending[change.Tool]; pending {
				l.Pinned[change.Tool] = d
				delete(l.Pending, change.Tool)
			}
		}
		l.Image.ID, l.PendingImage = cmp.Or(l.PendingImage, l.Image.ID), ""
		return len(changes) > 0
	})
	return changes, err
}
