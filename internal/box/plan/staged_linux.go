package plan

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/hostfs"
)

// A subfolder is shown its repository if the index lists one of its files, and its sandbox can write that index. So before that
// sandbox's first change, a note lists the folders that are tracked: no other is shown the repository. When it has ended, the
// note goes, or lists the folders that were added. A note is a header, and then folders that each end in a NUL.
const (
	onlyHeader = "mitten tracked folders 1\x00"
	notHeader  = "mitten staged folders 1\x00"
)

// staging is one sandbox's note, with the index as it was then.
type staging struct {
	note    string
	index   secretfile.Stamp
	settled bool
	tracked map[string]bool
}

func (p *Plan) stagingNotes(top string) string {
	return path.Join(p.state, "workspaces", shortHash(top)+".staged")
}

// noteTracked comes before any change.
func (p *Plan) noteTracked() error {
	if p.protection.staging != nil || p.state == "" || p.tree == p.workspace {
		return nil
	}
	s := &staging{note: path.Join(p.stagingNotes(p.tree), rand.Text())}
	s.index, _ = secretfile.StampOf(path.Join(p.repo.GitDir, "index")) // a missing one tracks nothing
	s.settled = s.index.SettledAt(time.Now())
	err := hostfs.Search(func(host *hostfs.Reader) error {
		s.tracked = p.repo.Folders(host)
		return os.MkdirAll(path.Dir(s.note), 0o700)
	})
	if err == nil {
		err = s.write(onlyHeader, slices.Collect(maps.Keys(s.tracked)))
	}
	if err != nil {
		return fmt.Errorf("note what the repository tracks: %w", err)
	}
	p.protection.staging = s
	return nil
}

// write is whole or not at all.
func (s *staging) write(header string, folders []string) error {
	draft := path.Dir(s.note) + "." + path.Base(s.note)
	if err := os.WriteFile(draft, []byte(header+strings.Join(folders, "\x00")+"\x00"), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, s.note)
}

// noteStaged follows the end of all processes. If it fails, the stricter note stays.
func (p *Plan) noteStaged() {
	p.protection.mu.Lock()
	defer p.protection.mu.Unlock()
	s := p.protection.staging
	if s == nil {
		return
	}
	p.protection.staging = nil
	var added []string
	if now, _ := secretfile.StampOf(path.Join(p.repo.GitDir, "index")); now != s.index || !s.settled {
		var folders map[string]bool
		// An index that lists nothing may only be out of sight.
		if hostfs.Search(func(host *hostfs.Reader) error { folders = p.repo.Folders(host); return nil }) != nil || len(folders) == 0 {
			return
		}
		for dir := range folders {
			if !s.tracked[dir] && !p.isWritable(path.Join(p.tree, dir)) {
				added = append(added, dir)
			}
		}
	}
	if added == nil {
		_ = os.Remove(s.note)
	} else {
		_ = s.write(notHeader, added)
	}
}

// stagedBy returns the notes by which a sandbox may have put the first file of a folder in the index.
func (p *Plan) stagedBy(top, dir string) (notes []string) {
	if p.state == "" {
		return nil
	}
	entries, err := os.ReadDir(p.stagingNotes(top))
	p.host.OK(err)
	for _, entry := range entries {
		note := path.Join(p.stagingNotes(top), entry.Name())
		text, err := os.ReadFile(note)
		if p.host.OK(err) && strings.Contains(string(text), "\x00"+dir+"\x00") != strings.HasPrefix(string(text), onlyHeader) {
			notes = append(notes, note)
		}
	}
	return notes
}
