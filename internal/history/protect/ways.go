package protect

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/hostfs"
)

const maxWays = 1024

// Ways are the folders through which the pointers lead that a workspace's sandboxes wrote. A pointer outlasts its sandbox, so
// they must not become links. A record lists them, each ending in a NUL, in a folder whose name has the format's version.
type Ways struct{ State, Workspace string }

// records returns the one for pointers in the workspace, and the one for those elsewhere, which no search would find again.
func (w Ways) records() (inside, outside string) {
	sum := sha256.Sum256([]byte(w.Workspace))
	inside = fmt.Sprintf("%s/workspaces/ways1/%x", w.State, sum[:16])
	return inside, inside + ".outside"
}

func readWays(record string) ([]string, error) {
	text, err := os.ReadFile(record)
	if hostfs.Absent(err) {
		err = nil
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// All reads every workspace's records, since one can lie within another. Those that a server makes cannot.
func (w Ways) All() (all []string, err error) {
	if w.State == "" {
		return nil, nil
	}
	inside, outside := w.records()
	records := []string{inside, outside}
	if !hostfs.Within(w.Workspace, w.State) {
		entries, err := os.ReadDir(path.Dir(inside))
		if err != nil && !hostfs.Absent(err) {
			return nil, err
		}
		records = nil
		for _, entry := range entries {
			records = append(records, path.Join(path.Dir(inside), entry.Name()))
		}
	}
	for _, record := range records {
		ways, err := readWays(record)
		if err != nil {
			return nil, err
		}
		all = append(all, ways...)
	}
	return all, nil
}

// Note comes before a pointer that leads through dir is put at file, under the workspace's lock.
// A full record keeps only the ways that the workspace's pointers still take. Without taken, it has no bound.
func (w Ways) Note(file, dir string, taken func() (map[string]bool, error)) error {
	if w.State == "" {
		return nil
	}
	record, outside := w.records()
	if w.Workspace == "" || !hostfs.Within(file, w.Workspace) {
		record = outside
	}
	known, err := readWays(record)
	if err != nil || slices.Contains(known, dir) {
		return err
	} else if strings.ContainsRune(dir, utf8.RuneError) {
		return errors.New("its path is not UTF-8")
	}
	if err := os.MkdirAll(path.Dir(record), 0o700); err != nil {
		return err
	}
	if len(known) < maxWays || taken == nil {
		out, err := os.OpenFile(record, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		_, err = out.WriteString(dir + "\x00")
		return errors.Join(err, out.Close())
	}
	if record != outside {
		needed, err := taken()
		if err != nil {
			return fmt.Errorf("%s is full, and the search for what it still needs failed: %w", record, err)
		}
		known = slices.DeleteFunc(known, func(way string) bool { return !needed[way] })
	}
	if len(known) >= maxWays {
		return errors.New("too many are listed in " + record)
	}
	if err := os.WriteFile(record+".new", []byte(strings.Join(append(known, dir), "\x00")+"\x00"), 0o600); err != nil {
		return err
	}
	return os.Rename(record+".new", record)
}
