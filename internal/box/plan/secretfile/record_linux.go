package secretfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/hostfs"
)

const (
	version        = 2
	maxRecorded    = 4096
	maxDigests     = 32
	maxRecordBytes = 64 << 20
)

// A record holds the answers given so far. The zero value means that the
// workspace has never been looked at. Format 1 has the same fields, for the
// .env files at the top alone.
type record struct {
	Version int               `json:"version"`
	Hidden  []string          `json:"hidden,omitempty"`
	Visible map[string]string `json:"visible,omitempty"` // name to the file's identity
	// Own holds the files that a sandbox wrote, each as it was left.
	Own map[string]string `json:"own,omitempty"`
	// Wrote holds, by name, the digests of the last contents that sandboxes left there.
	Wrote map[string][]string `json:"wrote,omitempty"`
	// Full says that a hidden name did not fit. It could be any name, so no
	// further file becomes visible.
	Full bool `json:"full,omitempty"`
}

// key spells a file name so that it survives JSON, which holds only UTF-8.
func key(name string) string { return url.PathEscape(name) }

// names returns each path in the record, and whether it is hidden.
func (r record) names() map[string]bool {
	names := map[string]bool{}
	add := func(key string, hidden bool) {
		if name, err := url.PathUnescape(key); err == nil && filepath.IsLocal(name) {
			names[name] = hidden
		}
	}
	for key := range r.Visible {
		add(key, false)
	}
	for _, key := range r.Hidden {
		add(key, true)
	}
	return names
}

func (r record) equal(o record) bool {
	return r.Version == o.Version && r.Full == o.Full && slices.Equal(r.Hidden, o.Hidden) && maps.Equal(r.Visible, o.Visible) && maps.Equal(r.Own, o.Own) &&
		maps.EqualFunc(r.Wrote, o.Wrote, slices.Equal)
}

// update applies change to the latest record, which other processes share.
func (s *Set) update(change func(record) record) error {
	if s.path == "" {
		s.known = change(s.known)
		return nil
	}
	// The record is replaced by rename, so only a writer needs the lock.
	for locked := false; ; locked = true {
		stored, err := load(s.path)
		if err != nil {
			return err
		}
		old := stored
		if old.Version == 0 {
			old = s.known
		}
		next := change(old)
		if next.equal(stored) {
			s.known = next
			return nil
		}
		if locked {
			s.known = next
			data, _ := json.Marshal(next) // plain data always encodes
			return replace(s.path, append(data, '\n'))
		}
		held, err := hostfs.LockFile(s.path + ".lock")
		if err != nil {
			return err
		}
		defer held.Close()
	}
}

func load(path string) (record, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return record{}, nil
	} else if err != nil {
		return record{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxRecordBytes))
	if err != nil {
		return record{}, err
	}
	var r record
	err = json.Unmarshal(data, &r)
	if r.Version > version {
		return record{}, fmt.Errorf("%s has format %d, from a newer Mitten; upgrade, or use another state folder", path, r.Version)
	}
	if err != nil || r.Version < 1 {
		// A crash can leave the file empty. Start again, but not as a first
		// look: only files whose content git already holds become visible.
		return record{Version: version}, nil
	}
	return r, nil
}

// replace needs the file's lock, which is what makes one temporary name enough.
func replace(path string, data []byte) error {
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
