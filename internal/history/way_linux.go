package history

import (
	"fmt"
	"path"
	"slices"
	"sync"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// What an undo puts back was harmless in its time. But a link and a pointer of git's from different times can
// together send git to a folder that nobody judges, so these two checks hold for protected paths too, and against force.

// checkLinks refuses a link on one of the recorded ways.
func checkLinks(targets []*target, ways []string) error {
	for _, t := range targets {
		if !t.stays && t.Before.Type() == journal.Symlink && slices.ContainsFunc(ways, func(way string) bool { return hostfs.Within(way, t.Path) }) {
			return protect.Refusal{Kind: protect.Protected, Path: t.Path, Why: fmt.Sprintf("a .git file may lead through it, and git's config beyond a link "+
				"is not checked, so nothing was undone; if none does, make this link to %q outside the sandbox, and undo again", t.Before.Target)}
		}
	}
	return nil
}

// checkPointers refuses a pointer with a link on its way, unless one part removed both. It returns the others' ways, by pointer.
func checkPointers(d *disk, targets []*target) (map[string]string, error) {
	ways, restored := map[string]string{}, map[string]*target{}
	for _, t := range targets {
		if !t.stays {
			restored[t.Path] = t
		}
	}
	for file, t := range restored {
		// One that was not protected is judged as it is written, and one without Old has only changed its mode.
		if !t.Guarded || !protect.IsPointer(file) || t.Old.File == "" || t.Before.Size > protect.MaxVetted {
			continue
		}
		text, err := read(t.Before, t.oldContent)
		if err != nil {
			return nil, err
		}
		way := protect.WayOf(string(text))
		if way == "" || hostfs.Within(file, way) {
			continue
		}
		ways[file] = way
		for dir := way; dir != "/" && d.holds(dir); dir = path.Dir(dir) {
			state, err := d.look(dir)
			back := restored[dir]
			if err != nil {
				return nil, err
			} else if back != nil {
				state = back.Before
			}
			if state.Type() != journal.Symlink {
				continue
			} else if back == nil || back.oldIn != t.oldIn {
				return nil, protect.Refusal{Kind: protect.Protected, Path: file, Why: "it would send git through the link " + dir +
					", beyond which git's config is not checked, so nothing was undone; move the link aside, and undo again"}
			}
			delete(ways, file)
		}
	}
	return ways, nil
}

// noteWays records them from another thread, since the caller's is confined.
func noteWays(record protect.Ways, ways map[string]string) (err error) {
	var other sync.WaitGroup
	other.Go(func() {
		for file, way := range ways {
			if err = record.Note(file, way, nil); err != nil {
				err = fmt.Errorf("nothing was undone, since the way of %s cannot be recorded: %w", file, err)
				return
			}
		}
	})
	other.Wait()
	return err
}
