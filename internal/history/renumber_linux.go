package history

import (
	"maps"
	"slices"

	"github.com/mitten/mitten/internal/history/journal"
)

// renumbering maps a file to what it is known as now. Its keys have no device, as a [journal.Version] has none.
type renumbering map[journal.ID]journal.ID

func (r renumbering) add(was, now journal.ID) { r[journal.ID{Inode: was.Inode, Born: was.Born}] = now }

func (r renumbering) of(id journal.ID) journal.ID {
	if now, ok := r[journal.ID{Inode: id.Inode, Born: id.Born}]; ok {
		return now
	}
	return id
}

func (r renumbering) apply(p *Part) {
	for i := range p.Slots {
		slot := &p.Slots[i]
		slot.Before.ID, slot.After.ID = r.of(slot.Before.ID), r.of(slot.After.ID)
		restored := r.of(journal.ID{Inode: slot.Restored.Inode, Born: slot.Restored.Born})
		slot.Restored.Inode, slot.Restored.Born = restored.Inode, restored.Born
	}
}

func isDated(s journal.State) bool { return s.Born != 0 && s.Type() == journal.Regular }

// hasOneName reports whether a file cannot have two numbers at once, as one with several names can in an unprivileged overlay.
// An undo that took both for one file would rename one name over the other, which the overlay refuses with ESTALE.
func hasOneName(s journal.State) bool { return isDated(s) && s.Links == 1 }

// renumber gives each file one ID in the parts from first on, in memory. A file that a volume has copied
// from a layer keeps its inode number there only until the kernel forgets it, unless root mounted the volume.
// So what was left at a path and what was next found there are one file if they differ in nothing else.
func (l *log) renumber(d *disk, first *Part) {
	if !d.inVolume {
		return
	}
	ids, left := renumbering{}, map[string]journal.State{}
	found := func(was, now journal.State) {
		same := was
		same.Inode = now.Inode
		if isDated(was) && was.Inode != now.Inode && same == now {
			ids.add(was.ID, now.ID)
		}
	}
	parts := slices.AppendSeq([]*Part{first}, l.after(first))
	for _, slot := range inOrder(parts) {
		found(left[slot.Path], slot.Before)
		left[slot.Path] = slot.After
	}
	inUse := map[journal.ID]bool{}
	for _, file := range slices.Sorted(maps.Keys(left)) {
		if was := left[file]; isDated(was) {
			now, _ := d.look(file) // what cannot be seen matches nothing
			found(was, now)
			inUse[now.ID] = true
		}
	}
	maps.DeleteFunc(ids, func(was, _ journal.ID) bool { return inUse[was] }) // another of its names still has that number
	for _, p := range parts {
		ids.apply(p)
	}
}

// renumber does the same within one journal, since the kernel may forget a number before the part is sealed.
// A file that the sandbox never met is one that it met, if that alone had its birth time, size and time of change.
func (r *replay) renumber() {
	unnumbered := func(s journal.State) journal.Version {
		return journal.Version{Born: s.Born, Modified: s.Modified, Size: s.Size}
	}
	met, ambiguous := map[journal.Version]journal.ID{}, map[journal.Version]bool{}
	for _, slot := range r.slots {
		if key := unnumbered(slot.Before); hasOneName(slot.Before) {
			other, taken := met[key]
			met[key], ambiguous[key] = slot.Before.ID, ambiguous[key] || taken && other != slot.Before.ID
		}
	}
	ids := renumbering{}
	for _, slot := range r.slots {
		key, now := unnumbered(slot.After), slot.After.ID
		if was, ok := met[key]; ok && !ambiguous[key] && hasOneName(slot.After) && !r.known[now] {
			ids.add(was, now)
			if kept, ok := r.contents[was]; ok {
				r.contents[now] = kept
			}
		}
	}
	for _, slot := range r.slots {
		slot.Before.ID = ids.of(slot.Before.ID)
	}
}
