package checkpoint

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// All returns every user's checkpoints. With an error, it still returns those that could be read.
func (s Store) All() (all []Checkpoint, failure error) {
	root := filepath.Join(s.State, "checkpoints")
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil && !entry.IsDir() && filepath.Ext(path) == ".json" {
			c, err := readFile(path)
			if failure = errors.Join(failure, err); err == nil {
				all = append(all, c)
			}
		}
		return nil
	})
	return all, errors.Join(failure, err)
}
