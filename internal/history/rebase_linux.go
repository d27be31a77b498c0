package history

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/hostfs"
)

// Rebase mends a user's history of a workspace once both have been copied here from the state folder oldState. It
// rewrites each path, and knows each file under its new inode. Nothing may use either meanwhile, or after an error.
func (s *Store) Rebase(w Workspace, user, oldState string) error {
	names, err := namesIn(s.PartsFolder(w, user))
	if err != nil {
		return err
	}
	var parts []*Part
	for _, n := range names {
		// One that is damaged was so before, and says so when it is needed.
		if p, err := readAbout(n); err == nil && p.load() == nil {
			p.movePaths(oldState, s.State)
			parts = append(parts, p)
		}
	}
	if len(parts) == 0 {
		return nil
	}
	ids, err := s.newIDs(w, user, parts)
	for _, p := range parts {
		ids.apply(p)
		err = errors.Join(err, p.rewrite())
	}
	return err
}

func (p *Part) movePaths(from, to string) {
	move := func(file *string) {
		if hostfs.Within(*file, from) {
			*file = to + (*file)[len(from):]
		}
	}
	move(&p.Workspace)
	for _, list := range [][]string{p.Roots, p.Unlocked} {
		for i := range list {
			move(&list[i])
		}
	}
	for i := range p.Slots {
		move(&p.Slots[i].Path)
	}
}

// newIDs finds the copy of what history last saw at each path. A copy keeps its size and time, so a file
// that something else had changed matches nothing, and remains a conflict.
func (s *Store) newIDs(w Workspace, user string, parts []*Part) (renumbering, error) {
	ids := renumbering{}
	return ids, confined(w, rootsOf(parts), s.Folder(user), func(d *disk) error {
		for _, step := range compose(parts) {
			was := step.After
			now, _ := d.look(step.Path) // what cannot be seen matches nothing
			if was.Type() != 0 && was.Type() == now.Type() && (now.Type() != journal.Regular || now.Modified == was.Modified && now.Size == was.Size) {
				ids.add(was.ID, now.ID)
			}
		}
		return nil
	})
}

func (p *Part) rewrite() error {
	text, _ := json.Marshal(p.about) // plain data always encodes
	var changes bytes.Buffer
	return errors.Join(gob.NewEncoder(&changes).Encode(p.outcome),
		os.WriteFile(filepath.Join(p.path(), aboutFile), text, 0o600), os.WriteFile(filepath.Join(p.path(), changesFile), changes.Bytes(), 0o600))
}
