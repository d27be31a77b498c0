package server

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/image/volume"
)

// SetAsideStrays renames the folders of sessions that are no longer this replica's, as after it was forgotten. They
// may hold the only copy of some work, which the session must not overwrite if it comes back.
// owners returns the owner of each id that has a row.
func SetAsideStrays(state, replica string, owners func(ids []string) (map[string]string, error), logger *slog.Logger) error {
	folders, err := sessionFolders(state)
	if err != nil {
		return err
	}
	ids := make([]string, len(folders))
	for i, folder := range folders {
		ids[i] = filepath.Base(folder)
	}
	ownerOf, err := owners(ids)
	if err != nil {
		return err
	}
	suffix := ".kept-" + time.Now().UTC().Format("20060102-150405.000")
	for i, id := range ids {
		owner, known := ownerOf[id]
		if owner == replica {
			continue
		}
		// One with no row stays where it is, in case this is the wrong database.
		if known {
			// The workspace goes last, since it is what names the rest.
			for _, path := range []string{volume.Folder(state, id), box.Homes(state, id), folders[i]} {
				if err := os.Rename(path, path+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
			folders[i] += suffix
		}
		logger.Warn("this volume has files of a session that is not this replica's", "folder", folders[i],
			"hint", "nothing uses or deletes them; any more are under that name in homes and volumes")
	}
	return nil
}

func sessionFolders(state string) (folders []string, err error) {
	all := filepath.Join(state, "users")
	users, err := os.ReadDir(all)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, user := range users {
		if !user.IsDir() {
			continue
		}
		sessions, failed := os.ReadDir(filepath.Join(all, user.Name()))
		for _, one := range sessions {
			folders = append(folders, filepath.Join(all, user.Name(), one.Name()))
		}
		err = errors.Join(err, failed)
	}
	return folders, err
}
