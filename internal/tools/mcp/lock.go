package mcp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/display/diff"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/store"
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

// lock is one server's pins.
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

// lockName keys a config's server by that file and its name, so that its pins
// outlast an edit such as a new version. Any other is known by its command.
// A cluster has one config, whose path differs between replicas and over time.
func lockName(name string, s server, cluster bool) store.Document {
	identity := []string{name, s.Source}
	switch resolved, err := filepath.EvalSymlinks(s.Source); {
	case cluster && s.Source != "":
		return documentOf(store.Pins, name, name)
	case s.Source == "" || !new(hostfs.Reader).IsFile(s.Source):
		identity = slices.Concat([]string{name, "", s.URL, s.Cwd, s.Image + s.Command}, s.Args)
	case err == nil:
		identity[1] = resolved
	}
	return documentOf(store.Pins, name, identity...)
}

// InCluster returns the name that a single server's pins have in a cluster.
func InCluster(d store.Document, content []byte) (store.Document, error) {
	l, err := lockFile{Files(""), d}.decode(content)
	if l.Source == "" {
		return d, err
	}
	return lockName(l.Server, server{Source: l.Source}, true), nil
}

func documentOf(kind, server string, identity ...string) store.Document {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return store.Document{Kind: kind, Name: fmt.Sprintf("%s-%x.json", family(server), sum[:8])}
}

// lockFile is where one server's lock is kept.
type lockFile struct {
	documents store.Documents
	name      store.Document
}

func (st Storage) lockOf(name string, s server) lockFile {
	return lockFile{st.documents(), lockName(name, s, st.Shared != nil)}
}

// read returns a lock with no Format if there is none.
func (f lockFile) read(ctx context.Context) (lock, error) {
	data, err := f.documents.ReadDocument(ctx, f.name)
	if err != nil {
		return lock{}, fmt.Errorf("cannot read the pinned definitions: %w", err)
	}
	return f.decode(data)
}

// decode takes damage for an error, since starting afresh would accept whatever the server says.
func (f lockFile) decode(data []byte) (l lock, err error) {
	if data == nil {
		return l, nil
	}
	switch err := json.Unmarshal(data, &l); {
	case l.Format > lockFormat:
		return lock{}, fmt.Errorf("%s has format %d, and this Mitten reads format %d: upgrade Mitten", f.documents.LocateDocument(f.name), l.Format, lockFormat)
	case err != nil || l.Format < 1 || l.Pinned == nil:
		return lock{}, fmt.Errorf("%s is damaged: remove it to pin the server's present definitions", f.documents.LocateDocument(f.name))
	}
	return l, nil
}

// update lets change alter the lock while no other process can, and saves it if told to.
func (f lockFile) update(ctx context.Context, change func(*lock) (save bool)) (l lock, err error) {
	err = f.documents.UpdateDocument(ctx, f.name, func(old []byte) (_ []byte, err error) {
		if l, err = f.decode(old); err != nil || !change(&l) {
			return old, err
		}
		return encode(l)
	})
	if err != nil {
		return lock{}, fmt.Errorf("cannot pin tool definitions: %w", err)
	}
	return l, nil
}

// pin records what a server offers now. The first list is trusted.
func (f lockFile) pin(ctx context.Context, name string, s server, image pinnedImage, seen map[string]definition) (lock, error) {
	return f.update(ctx, func(l *lock) bool {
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
func Changes(ctx context.Context, st Storage, servers map[string]config.MCPServer) []Change {
	var changes []Change
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		l, _ := st.lockOf(name, server(servers[name])).read(ctx)
		changes = append(changes, l.changes(name, server(servers[name]))...)
	}
	return changes
}

// Accept pins the definitions last seen of the tools that the entry offers, and returns what that changed.
func Accept(ctx context.Context, st Storage, name string, c config.MCPServer) (changes []Change, err error) {
	s := server(c)
	_, err = st.lockOf(name, s).update(ctx, func(l *lock) bool {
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
