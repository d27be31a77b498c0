package history

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// patience is how long an undo waits for a background process's part to be sealed.
const patience = 3 * time.Second

// Undo puts back what the chosen entries replaced: all of it, or nothing.
func (v View) Undo(o UndoOptions) (done Undone, err error) {
	l, err := v.log()
	for began := time.Now(); err == nil && l.awaits(o.Choice); l, err = v.log() {
		if time.Since(began) > patience {
			return done, hint.With(fmt.Errorf("call %s is still changing files", l.running[0]), "wait for it, stop it, or name an earlier entry by its id")
		}
		time.Sleep(20 * time.Millisecond)
	}
	if err != nil {
		return done, err
	}
	// No sandbox of the workspace changes a name until the undo is over.
	lock, err := hostfs.LockFile(LockFile(v.Store.State, v.Workspace))
	if err != nil {
		return done, err
	}
	defer hostfs.Unlock(lock)
	if l, err = v.log(); err != nil {
		return done, err
	}
	parts, undone, err := l.choose(o.Choice, true)
	if err != nil {
		return done, err
	} else if undone && !o.Force {
		return done, hint.With(fmt.Errorf("call %s: %w", parts[0].ID, ErrUndone), "to redo it, undo the entry that undid it")
	}
	a := about{Call: o.Author.Call, Roots: rootsOf(parts), Contained: parts[0].Contained, Partial: len(o.Paths) > 0}
	for _, p := range slices.Backward(parts) {
		if a.Undoes, a.Unlocked = append(a.Undoes, p.stem()), append(a.Unlocked, p.Unlocked...); !slices.Contains(done.Calls, p.Call) {
			done.Calls = append(done.Calls, p.Call)
		}
	}
	if a.Summary = "undo " + parts[0].ID; len(done.Calls) > 1 {
		a.Summary += fmt.Sprintf(" and %d later", len(done.Calls)-1)
	}
	record := protect.Ways{State: hostfs.Real(v.Store.State), Workspace: v.Workspace.Path}
	recorded, err := record.All()
	if err != nil {
		return done, err
	}
	err = confined(v.Workspace, a.Roots, filepath.Dir(v.Store.Folder("")), func(d *disk) error {
		steps, err := l.check(d, append(parts, l.unfinished(parts)...), o)
		var ways map[string]string
		if err == nil {
			ways, err = checkPointers(d, steps)
			err = cmp.Or(checkReach(steps, parts, o), checkLinks(steps, recorded), l.checkNamed(d, steps), err)
		}
		if done.Changes = reversed(v.Workspace.Path, steps); err != nil || o.DryRun {
			return err
		}
		if err := noteWays(record, ways); err != nil {
			return err
		}
		d.relock()
		return l.carryOut(d, steps, a, o)
	})
	return done, err
}

// checkReach keeps a session from writing, by way of another's calls, what its own policy does not let it.
func checkReach(targets []*target, parts []*Part, o UndoOptions) error {
	if o.Rules == nil {
		return nil
	}
	roots := slices.Concat(o.Rules.Roots, rootsOf(slices.DeleteFunc(slices.Clone(parts), func(p *Part) bool { return p.Session != o.Author.Session })))
	for _, t := range targets {
		if !t.stays && !hostfs.WithinAny(t.Path, roots) {
			return protect.Refusal{Kind: protect.Protected, Path: t.Path, Why: "this session may not write it, so nothing was undone"}
		}
	}
	return nil
}

// awaits reports whether a call that a choice may take in is still being written.
func (l *log) awaits(c Choice) bool {
	return slices.ContainsFunc(l.running, func(id string) bool { return strings.HasPrefix(id, strings.ToUpper(c.ID)) })
}

// unfinished returns the undos of these parts that a kill cut short. Taking them back too finishes their work.
func (l *log) unfinished(parts []*Part) (cut []*Part) {
	last := parts[len(parts)-1]
	for i, n := range l.names {
		if !n.began.After(last.began) {
			continue
		}
		if p, err := l.part(i); err == nil && slices.Contains(p.Undoes, last.stem()) && p.load() == nil && p.Interrupted {
			cut = append(cut, p)
		}
	}
	return cut
}

// reversed lists the changes that take steps back.
func reversed(workspace string, steps []*target) []Change {
	var back []*step
	for _, t := range steps {
		if s := *t.step; !t.stays {
			s.Before, s.After = t.After, t.Before
			back = append(back, &s)
		}
	}
	return changesOf(workspace, back)
}

// A target is a step, with what lies at its path now.
type target struct {
	*step
	now journal.State
	// intact says that this is what the step left, and stays that the undo leaves the path alone.
	intact, stays bool
	// draft is where what will lie there waits meanwhile.
	draft string
}

// check finds what is to be done, or what stands in the way.
func (l *log) check(d *disk, parts []*Part, o UndoOptions) ([]*target, error) {
	l.renumber(d, parts[0])
	steps := compose(parts)
	picked := l.pick(o.Choice, steps)
	c := checker{log: l, disk: d, first: parts[0], byPath: map[string]*target{}}
	var targets []*target
	for _, s := range steps {
		now, err := d.look(s.Path)
		if err != nil {
			return nil, err
		}
		t := &target{step: s, now: now, intact: c.isIntact(s, now)}
		t.stays = s.kind() == "" || !picked[s] || !t.intact && c.isRestored(t)
		targets, c.byPath[s.Path] = append(targets, t), t
	}
	if len(o.Paths) > 0 && !slices.ContainsFunc(targets, func(t *target) bool { return l.picks(o.Choice, t.Path) }) {
		return nil, fmt.Errorf("%w: it did not change %s", ErrNotFound, strings.Join(o.Paths, " or "))
	}
	c.spareObjects(targets)
	conflict, sources := new(Conflict), sourcesOf(targets)
	for _, t := range targets {
		lost := t.Before.Type() == journal.Regular && t.Old.File == "" && !slices.ContainsFunc(sources[t.Before.ID], func(s *target) bool { return s.intact || o.Force })
		if !t.stays && (!o.Force && (!t.intact || !c.isUnbroken(t.step)) || lost || c.isBlocked(t)) {
			conflict.Paths = append(conflict.Paths, shorten(l.Workspace.Path, t.Path))
		}
	}
	if len(conflict.Paths) > 0 {
		return nil, conflict
	}
	return targets, nil
}

// pick returns the steps that a choice takes in. A move is taken back at both its ends, and either may be an end of another.
func (l *log) pick(c Choice, steps []*step) map[*step]bool {
	ends := map[*step][]*step{}
	for s, origin := range origins(steps) {
		ends[s], ends[origin] = append(ends[s], origin), append(ends[origin], s)
	}
	picked := map[*step]bool{}
	for queue := slices.DeleteFunc(slices.Clone(steps), func(s *step) bool { return !l.picks(c, s.Path) }); len(queue) > 0; queue = queue[1:] {
		if s := queue[0]; !picked[s] {
			picked[s], queue = true, append(queue, ends[s]...)
		}
	}
	return picked
}

// sourcesOf maps each file to the paths at which the steps left it, and where a file still lies.
func sourcesOf(targets []*target) map[journal.ID][]*target {
	sources := map[journal.ID][]*target{}
	for _, t := range targets {
		if t.After.Type() == journal.Regular && t.now.Type() == journal.Regular {
			sources[t.After.ID] = append(sources[t.After.ID], t)
		}
	}
	return sources
}

type checker struct {
	log    *log
	disk   *disk
	first  *Part
	byPath map[string]*target
	// earlier maps a version to those that it is a copy of. It is filled at the first need.
	earlier map[journal.Version][]journal.Version
}

// isCopy reports whether one version is another, or was put back in its place by undos.
func (c *checker) isCopy(now, wanted journal.Version) bool {
	return now == wanted || c.originals(now)[wanted]
}

// originals returns a version, and all that it is a copy of.
func (c *checker) originals(now journal.Version) map[journal.Version]bool {
	if c.earlier == nil {
		c.earlier = map[journal.Version][]journal.Version{}
		for p := range c.log.after(c.first) {
			for _, s := range p.Slots {
				after := s.After.Version()
				if s.Restored != (journal.Version{}) {
					c.earlier[after] = append(c.earlier[after], s.Restored)
				}
				if s.Same {
					c.earlier[after] = append(c.earlier[after], s.Before.Version())
				}
			}
		}
	}
	seen := map[journal.Version]bool{}
	for queue := []journal.Version{now}; len(queue) > 0; queue = queue[1:] {
		if !seen[queue[0]] {
			seen[queue[0]], queue = true, append(queue, c.earlier[queue[0]]...)
		}
	}
	return seen
}

// isIntact reports whether a path holds what a step left there.
func (c *checker) isIntact(s *step, now journal.State) bool {
	switch {
	case s.Foreign || now.Mode != s.After.Mode || now.Target != s.After.Target:
		return false
	case now.Type() != journal.Regular:
		return true
	case s.Same && s.Old.File != "":
		return c.disk.holdsSame(s.Path, now, s.oldIn, s.Old)
	case s.New.File != "":
		return c.disk.holdsSame(s.Path, now, s.newIn, s.New) || c.isRefreshedIndex(s, now)
	}
	return c.isCopy(now.Version(), s.After.Version()) || c.isRefreshedIndex(s, now)
}

// isRestored reports whether a path holds what it held before the step.
func (c *checker) isRestored(t *target) bool {
	if t.now.Mode != t.Before.Mode || t.now.Target != t.Before.Target {
		return false
	}
	return t.now.Type() != journal.Regular || c.disk.holdsSame(t.Path, t.now, t.oldIn, t.Old) || t.Old.File == "" && c.isCopy(t.now.Version(), t.Before.Version())
}

// isUnbroken reports whether each part found the path as the one before had left it, so that no edit from outside would go.
func (c *checker) isUnbroken(s *step) bool {
	return !slices.ContainsFunc(s.breaks, func(h handover) bool {
		left, found := h.from.After, h.to.Before
		switch {
		case h.fromIn.Interrupted || h.toIn.Interrupted || h.toIn.began.Before(h.fromIn.Ended) && h.fromIn.began.Before(h.toIn.Ended), h.isRefreshedIndex():
			return false
		case left.Mode != found.Mode || left.Target != found.Target:
			return true
		}
		return left.Type() == journal.Regular && !c.isCopy(found.Version(), left.Version()) && !sameSpans(h.fromIn, h.from.New, h.toIn, h.to.Old)
	})
}

// isBlocked reports what not even force gets past: a link or a file on the way, or other files in a folder that must go.
func (c *checker) isBlocked(t *target) bool {
	if t.Before.Type() == 0 {
		return false
	}
	for dir := path.Dir(t.Path); c.disk.holds(dir); dir = path.Dir(dir) {
		if above := c.byPath[dir]; above != nil && !above.stays {
			return above.Before.Type() != journal.Folder
		}
		if state, _ := c.disk.look(dir); state.Type() != 0 {
			if state.Type() != journal.Folder {
				return true
			}
			break
		}
	}
	return t.now.Type() == journal.Folder && t.Before.Type() != journal.Folder && c.holdsOthers(t.Path)
}

func (c *checker) holdsOthers(dir string) bool {
	for _, entry := range c.disk.list(dir) {
		if t := c.byPath[dir+"/"+entry.Name()]; t == nil || t.stays || entry.IsDir() && c.holdsOthers(t.Path) {
			return true
		}
	}
	return false
}

// carryOut restores the targets under an entry of its own. If that fails half way, it takes itself back.
func (l *log) carryOut(d *disk, targets []*target, a about, o UndoOptions) error {
	rules := protect.Rules{Workspace: l.Workspace.Path, Unlocked: a.Unlocked, Contained: a.Contained}
	if o.Rules != nil {
		rules = *o.Rules
	}
	rules.Roots, rules.Globs, rules.Watched = a.Roots, slices.Concat(rules.Globs, o.Author.Rules), nil
	var named protect.Named // for an undo of this undo
	for _, stem := range a.Undoes {
		named = named.With(l.parts[stem].Named)
	}
	draft, err := l.Store.begin(l.Workspace, a, named)
	if err != nil {
		return err
	}
	for _, stem := range a.Undoes {
		draft.spared = append(draft.spared, l.parts[stem].ID)
	}
	restored, failure := restore(d, targets, &undoHost{draft: draft, rules: rules, lifts: o.Author.Lifts})
	if failure != nil {
		restored = nil
	}
	if err := draft.seal(d, restored); err != nil || failure == nil {
		if err == nil && o.Author.Wrote != nil {
			o.Author.Wrote(draft.part)
		}
		return errors.Join(failure, err)
	}
	if !draft.part.hasChanges() {
		return fmt.Errorf("nothing was undone: %w", failure)
	}
	back, err := l.check(d, []*Part{draft.part}, UndoOptions{Force: true})
	if d.relock(); err == nil {
		_, err = restore(d, back, &undoHost{lifts: func(protect.Refusal) bool { return true }})
	}
	if err != nil {
		return hint.With(fmt.Errorf("the undo stopped half way: %w", failure), "undo %s to go back to where it began", a.ID)
	}
	return errors.Join(fmt.Errorf("nothing was undone: %w", failure), drop(draft.part.name), l.noteCopies(d, a, back))
}

// noteCopies records that the files which a failed undo has put back are no change, or the next try would meet a conflict.
func (l *log) noteCopies(d *disk, a about, back []*target) error {
	copies := outcome{Ended: time.Now()}
	for _, t := range back {
		if now, _ := d.look(t.Path); !t.stays && t.Before.Type() == journal.Regular && now.Type() == journal.Regular {
			copies.Slots = append(copies.Slots, Slot{Path: t.Path, Before: t.Before, After: now, Same: true})
		}
	}
	if copies.Slots == nil {
		return nil
	}
	a.Undoes = nil
	draft, err := l.Store.begin(l.Workspace, a, protect.Named{})
	if err != nil {
		return err
	}
	defer draft.Journal.Close()
	draft.part.outcome = copies
	return draft.write()
}
