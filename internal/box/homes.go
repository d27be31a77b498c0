package box

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/hostfs"
)

// Homes returns the folder that holds the home folders of an owner.
func Homes(state, owner string) string { return filepath.Join(state, "homes", owner) }

// A Home is one that [PruneHomes] found.
type Home struct {
	Workspace string
	Bytes     int64
}

// PruneHomes removes the home folders whose workspace is gone. One that has no label is left, since nobody can tell.
func PruneHomes(state string, dryRun bool) (pruned []Home, err error) {
	entries, _ := os.ReadDir(Homes(state, "")) // there is none before the first sandbox
	for _, entry := range entries {
		label := filepath.Join(Homes(state, ""), entry.Name())
		dir, labelled := strings.CutSuffix(label, plan.HomeLabel)
		workspace, _ := os.Readlink(label)
		if _, missing := os.Stat(workspace); !labelled || workspace == "" || !errors.Is(missing, fs.ErrNotExist) {
			continue
		}
		home := Home{Workspace: workspace}
		_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil //nolint:nilerr // it goes uncounted
			}
			if info, err := entry.Info(); err == nil {
				home.Bytes += hostfs.DiskSize(info)
			}
			return nil
		})
		if pruned = append(pruned, home); dryRun {
			continue
		}
		failed := hostfs.RemoveTree(dir)
		if failed == nil {
			failed = os.Remove(label)
		}
		err = errors.Join(err, failed)
	}
	return pruned, err
}
