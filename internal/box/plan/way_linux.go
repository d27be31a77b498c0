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
// are recorded for each workspace, in a file whose name has the format's version, each ending in a NUL.

const maxWays = 1024

func (p *Plan) waysRecord() string {
	return path.Join(p.state, "workspaces", shortHash(p.workspace)+".ways1")
}

func (p *Plan) ways() ([]string, error) {
	if p.state == "" {
		return nil, nil
	}
	text, err := os.ReadFile(p.waysRecord())
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == 0 }), err
}

// NoteWay comes before the sandbox writes a pointer that leads through a folder.
func (p *Plan) NoteWay(dir string) error {
	known, err := p.ways()
	switch {
	case err != nil || p.state == "" || slices.Contains(known, dir):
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

func (f finder) findWays() {
	ways, err := f.ways()
	f.reader.OK(err)
	for _, dir := range ways {
		f.add(protect.Path{Path: dir, Route: true, Why: "a .git file leads through it; " + protect.GitHint})
	}
}
