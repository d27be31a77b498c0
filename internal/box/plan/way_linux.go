package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

const onWay = "a .git file leads through it; " + protect.GitHint

func (p *Plan) ways() protect.Ways { return protect.Ways{State: p.state, Workspace: p.workspace} }

// NoteWay comes before the sandbox puts at file a pointer that leads through a folder.
func (p *Plan) NoteWay(file, dir string) error { return p.ways().Note(file, dir, p.takenWays) }

// CheckLink returns why no symbolic link may be put at file, by the ways that are recorded now.
func (p *Plan) CheckLink(file string) error {
	ways, err := p.ways().All()
	if slices.ContainsFunc(ways, func(way string) bool { return hostfs.Within(way, file) }) {
		return errors.New(onWay)
	}
	return err
}

// takenWays searches the whole workspace for pointers. A command could hide one from it, so what cannot be read is a failure.
// One that another workspace's sandbox moves meanwhile, or that an undo brings back later, is noted again by that.
func (p *Plan) takenWays() (map[string]bool, error) {
	taken := map[string]bool{}
	return taken, filepath.WalkDir(p.workspace, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !protect.IsPointer(file) {
			return err
		}
		text, ok := gitmeta.ReadFile(new(hostfs.Reader), file, protect.MaxVetted)
		if !ok {
			return fmt.Errorf("cannot read %s", file)
		}
		taken[protect.WayOf(text)] = true
		return nil
	})
}

// findWays returns the recorded ways in the writable folders.
func (f finder) findWays() (paths []protect.Path) {
	ways, err := f.ways().All()
	f.reader.OK(err)
	for _, dir := range ways {
		if hostfs.WithinAny(dir, f.protection.roots) {
			paths = append(paths, protect.Path{Path: dir, Route: true, Why: onWay})
		}
	}
	return paths
}
