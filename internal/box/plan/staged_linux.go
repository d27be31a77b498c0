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

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/hostfs"
)

// A subfolder is shown its repository if the index lists one of its files, and sandboxes can write that index. So before a
// sandbox's first change to one, a note lists the folders that are tracked: no other is shown the repository. When it has ended,
// the note goes, or lists the folders that were added. A folder that the sandbox could have made anew is left out of this, since it
// could move any content there, provided that it was shown the whole working tree itself. A note is a header, and then items that each
// end in a NUL: those folders, the sandbox's writable paths, which are absolute, the paths within those that it could not touch, and its grants.
const (
	onlyHeader = "mitten tracked folders 1\x00"
	notHeader  = "mitten staged folders 1\x00"
	barredItem = ".."
	shownItem  = "../.."
)

// staging is one sandbox's note, with the index as it was then.
type staging struct {
	note    string
	index   secretfile.Stamp
	settled bool
	tracked map[string]bool
	maker   maker
}

// A maker is a sandbox, by where it could make folders and what it was shown.
type maker struct{ writable, barred, shown []string }

func (p *Plan) maker() maker {
	m := maker{writable: p.protection.roots}
	for _, s := range p.subjects {
		if hostfs.WithinAny(s.real, m.writable) {
			m.barred = append(m.barred, s.real)
		}
	}
	for _, g := range p.places {
		if g.origin >= granted && !g.shallow {
			m.shown = append(m.shown, g.Source)
		}
	}
	return m
}

// gainsNothing reports whether the sandbox could have made a folder of the working tree top, and saw what that folder is shown.
func (m maker) gainsNothing(top, dir string) bool {
	dir = path.Join(top, dir)
	return hostfs.WithinAny(path.Dir(dir), m.writable) && !hostfs.WithinAny(dir, m.barred) && hostfs.WithinAny(top, m.shown)
}

// stagingNotes holds the notes on a git folder.
func (p *Plan) stagingNotes(dir string) string {
	return path.Join(p.state, "workspaces", shortHash(dir)+".staged")
}

// NoteIndex comes before the sandbox changes a file that may be an index of git's.
func (p *Plan) NoteIndex(file string) error {
	dir := path.Dir(file)
	if inGit := strings.Contains(dir+"/", ".git/") || strings.Contains(dir, "/.bare/"); !inGit || p.state == "" || p.inState(dir) {
		return nil
	}
	// A repository that a sandbox made, or that lies in a volume, is shown to no subfolder at all.
	_, err := os.Lstat(p.repositoryNote(path.Dir(dir)))
	if err == nil && path.Base(dir) == ".git" || p.protection.contained && hostfs.Within(dir, p.workspace) {
		return nil
	}
	p.protection.mu.Lock()
	defer p.protection.mu.Unlock()
	return p.noteTracked(dir)
}

func (p *Plan) noteTracked(gitDir string) error {
	if p.protection.staging[gitDir] != nil || p.state == "" {
		return nil
	}
	s := &staging{note: path.Join(p.stagingNotes(gitDir), rand.Text()), maker: p.maker()}
	s.index, _ = secretfile.StampOf(path.Join(gitDir, "index")) // a missing one tracks nothing
	s.settled = s.index.SettledAt(time.Now())
	err := hostfs.Search(func(host *hostfs.Reader) error {
		s.tracked = gitmeta.Folders(host, gitDir)
		return os.MkdirAll(path.Dir(s.note), 0o700)
	})
	if err == nil {
		err = s.write(onlyHeader, slices.Collect(maps.Keys(s.tracked)))
	}
	if err != nil {
		return fmt.Errorf("note what the repository tracks: %w", err)
	}
	p.protection.staging[gitDir] = s
	return nil
}

// write is whole or not at all.
func (s *staging) write(header string, folders []string) error {
	items := slices.Concat(folders, s.maker.writable)
	for _, file := range s.maker.barred {
		items = append(items, barredItem+file)
	}
	for _, file := range s.maker.shown {
		items = append(items, shownItem+file)
	}
	draft := path.Dir(s.note) + "." + path.Base(s.note)
	if err := os.WriteFile(draft, []byte(header+strings.Join(items, "\x00")+"\x00"), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, s.note)
}

// noteStaged follows the end of all processes.
func (p *Plan) noteStaged() {
	p.protection.mu.Lock()
	defer p.protection.mu.Unlock()
	for gitDir, s := range p.protection.staging {
		s.finish(gitDir)
	}
	clear(p.protection.staging)
}

// finish leaves the stricter note if it fails.
func (s *staging) finish(gitDir string) {
	index := path.Join(gitDir, "index")
	if stat, _ := statOf(index); stat.Nlink > 1 { // a later sandbox could write it by its other name
		return
	}
	var added []string
	if now, _ := secretfile.StampOf(index); now != s.index || !s.settled {
		var folders map[string]bool
		// An index that lists nothing may only be out of sight.
		if hostfs.Search(func(host *hostfs.Reader) error { folders = gitmeta.Folders(host, gitDir); return nil }) != nil || len(folders) == 0 {
			return
		}
		for dir := range folders {
			if !s.tracked[dir] && dir != "." && (path.Base(gitDir) != ".git" || !s.maker.gainsNothing(path.Dir(gitDir), dir)) {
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
func (p *Plan) stagedBy(top, gitDir, dir string) (notes []string) {
	if p.state == "" {
		return nil
	}
	folder := p.stagingNotes(gitDir)
	entries, err := os.ReadDir(folder)
	p.host.OK(err)
	for _, entry := range entries {
		note := path.Join(folder, entry.Name())
		if text, err := os.ReadFile(note); p.host.OK(err) && isStaged(string(text), top, dir) {
			notes = append(notes, note)
		}
	}
	return notes
}

func isStaged(note, top, dir string) bool {
	items, by := strings.Split(note, "\x00")[1:], maker{}
	for _, item := range items {
		switch {
		case strings.HasPrefix(item, shownItem+"/"):
			by.shown = append(by.shown, item[len(shownItem):])
		case strings.HasPrefix(item, barredItem+"/"):
			by.barred = append(by.barred, item[len(barredItem):])
		case path.IsAbs(item):
			by.writable = append(by.writable, item)
		}
	}
	return slices.Contains(items, dir) != strings.HasPrefix(note, onlyHeader) && !by.gainsNothing(top, dir)
}
