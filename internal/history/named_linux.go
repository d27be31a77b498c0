package history

import (
	"fmt"
	"slices"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// checkNamed refuses to put back a protected file or link, even by force, if that could run what a later call wrote.
// What it names or leads to lost its protection when it went.
func (l *log) checkNamed(d *disk, targets []*target) error {
	byPath := map[string]*target{}
	var parts []*Part
	for _, t := range targets {
		byPath[t.Path] = t
		leads := t.Before.Type() == journal.Regular || t.Before.Type() == journal.Symlink
		if t.Guarded && !t.stays && leads && !slices.Contains(parts, t.oldIn) {
			parts = append(parts, t.oldIn)
		}
	}
	for _, p := range parts {
		later := slices.Collect(l.after(p))
		writers := writersOf(p.Named, later)
		if len(writers) == 0 {
			continue
		}
		c := checker{log: l, disk: d, first: p}
		for _, s := range compose(later) {
			t := byPath[s.Path]
			if writers[s.Path] == "" || t != nil && (!t.stays || c.isRestored(t)) {
				continue
			}
			now, err := d.look(s.Path)
			if err != nil {
				return err
			}
			if now.Type() != 0 && !c.isRestored(&target{step: s, now: now}) {
				return protect.Refusal{Kind: protect.Protected, Path: s.Path, Why: fmt.Sprintf("call %s wrote it while it was not protected, and what this undo puts back "+
					"may run it outside the sandbox, so nothing was undone; undo that call first, or move the file aside", writers[s.Path])}
			}
		}
	}
	return nil
}

// writersOf maps each path of named that a sandbox has written while it was not protected to the last call that did.
func writersOf(named protect.Named, parts []*Part) map[string]string {
	writers := map[string]string{}
	for _, p := range parts {
		judge := protect.Judge{Rules: &protect.Rules{Workspace: p.Workspace, Roots: p.Roots, Unlocked: p.Unlocked, Contained: p.Contained}}
		for _, s := range p.Slots {
			act := protect.Write
			if s.After.Type() == journal.Symlink {
				act = protect.MakeLink
			}
			if p.Undoes == nil && !s.Guarded && !s.Same && s.After.Type() != 0 && s.After.Type() != journal.Folder && judge.WouldRefuse(named, s.Path, act) {
				writers[s.Path] = p.ID
			}
		}
	}
	return writers
}
