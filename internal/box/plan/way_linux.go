package plan

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/history/protect"
)

// A pointer of git's that a sandbox wrote outlasts it, so the folders on its way must never become links. They
// are recorded for each workspace, each ending in a NUL, in a folder whose name has the format's version.

const maxWays = 1024

func (p *Plan) waysRecord() string {
	return path.Join(p.state, "workspaces", "ways1", shortHash(p.workspace))
}

func readWays(record string) ([]string, error) {
	text, err := os.ReadFile(record)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// NoteWay comes before the sandbox writes a pointer that leads through a folder.
func (p *Plan) NoteWay(dir string) error {
	if p.state == "" {
		return nil
	}
	known, err := readWays(p.waysRecord())
	switch {
	case err != nil || slices.Contains(known, dir):
		return err
	case strings.ContainsRune(dir, utf8.RuneError):
		return errors.New("its path is not UTF-8")
	case len(known) >= maxWays:
		return errors.New("too many are listed in " + p.waysRecord())
	}
	if err := os.MkdirAll(path.Dir(p.waysRecord()), 0o700); err != nil {
		return err
	}
	record, err := os.OpenFile(p.waysRecord(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = record.WriteString(dir + "\x00")
	return errors.Join(err, record.Close())
}

// findWays reads every workspace's record, since one can lie within another. Those that a server makes cannot.
func (f finder) findWays() {
	if f.state == "" {
		return
	}
	records := []string{f.waysRecord()}
	if folder := path.Dir(f.waysRecord()); !f.inState(f.workspace) {
		records = nil
		for _, entry := range f.reader.ReadDir(folder) {
			records = append(records, path.Join(folder, entry.Name()))
		}
	}
	for _, record := range records {
		ways, err := readWays(record)
		f.reader.OK(err)
		for _, dir := range ways {
			f.add(protect.Path{Path: dir, Route: true, Why: "a .git file leads through it; " + protect.GitHint})
		}
	}
}
