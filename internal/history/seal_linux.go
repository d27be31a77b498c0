package history

import (
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxSlots = 4 << 20
	// A part keeps the new content of its first few small files, so that a diff outlasts later edits.
	maxShown, maxShownSize, maxShownBytes = 200, 1 << 20, 4 << 20
	// maxSearched bounds the search for the other names of a file.
	maxSearched = 20_000
)

// Seal compares the journal with what lies there now, and returns the part. One that changed nothing is dropped.
func (d *Draft) Seal() (*Part, error) {
	return d.part, confined(d.workspace, d.part.Roots, d.store.Folder(d.part.User), func(disk *disk) error { return d.seal(disk, nil) })
}

// recover seals a part whose writer was killed. It returns nil for one that is still open, or that changed nothing.
func (s *Store) recover(w Workspace, n name) (*Part, error) {
	held, err := hostfs.TryFile(filepath.Join(n.path(), journalFile))
	if err != nil {
		return nil, nil //nolint:nilerr // its writer has it
	}
	if info, err := held.Stat(); err != nil || info.Size() == 0 {
		if time.Since(n.began) > time.Minute { // before that, its writer may be about to lock it
			err = drop(n)
		}
		return nil, errors.Join(err, held.Close())
	}
	p, err := readAbout(n)
	if err != nil {
		return nil, errors.Join(err, held.Close())
	}
	p, err = (&Draft{Journal: held, part: p, store: s, workspace: w, spared: []string{p.ID}}).Seal()
	if len(p.Slots) == 0 {
		p = nil
	}
	return p, err
}

// replay is a journal, read.
type replay struct {
	slots    map[string]*Slot
	contents map[journal.ID]span
	// first holds how each file with several names was when the sandbox first met it.
	first map[journal.ID]journal.State
	// known holds the files that the sandbox met, and made those among them that it made.
	known, made map[journal.ID]bool
	// born holds the birth times of those that it met. An unprivileged overlay may give a file that it has copied up another number.
	born  map[int64]bool
	ended bool
}

func (d *Draft) replay(disk *disk) (*replay, error) {
	r := &replay{slots: map[string]*Slot{}, contents: map[journal.ID]span{}, first: map[journal.ID]journal.State{}, known: map[journal.ID]bool{}, made: map[journal.ID]bool{}, born: map[int64]bool{}}
	for record, err := range journal.Read(io.NewSectionReader(d.Journal, 0, 1<<62)) {
		if err == nil && max(len(r.slots), len(r.known), len(r.contents)) > maxSlots {
			err = fmt.Errorf("it changed more than %d paths", maxSlots)
		}
		if err != nil {
			return nil, d.part.damaged(err)
		}
		record.State.ID = disk.lasting(record.State.ID)
		switch id := record.State.ID; record.Kind {
		case journal.Before:
			r.born[id.Born] = true
			// It may have been changed by another of its names since.
			if first, met := r.first[id]; met {
				record.State = first
			} else if record.State.Type() == journal.Regular && record.State.Links > 1 {
				r.first[id] = record.State
			}
			if r.known[id] = true; r.slots[record.Path] == nil && disk.holds(record.Path) && !d.inState(record.Path) {
				r.slots[record.Path] = &Slot{Path: record.Path, Before: record.State, Guarded: record.Guarded, At: record.At}
			}
		case journal.Content:
			kept := span{journalFile, record.Offset, record.State.Size}
			if record.Blob > 0 {
				kept = span{File: strconv.Itoa(int(record.Blob))}
			}
			r.contents[id] = cmp.Or(r.contents[id], kept)
		case journal.Void:
			if record.Blob == 0 || r.contents[id].File == strconv.Itoa(int(record.Blob)) { // an earlier copy stays good
				delete(r.contents, id)
			}
		case journal.Made:
			r.known[id], r.made[id] = true, true
		case journal.End:
			r.ended = true
		}
	}
	return r, nil
}

// inState reports whether a path is Mitten's own, which no sandbox can have changed.
func (d *Draft) inState(file string) bool {
	state := d.store.State
	return hostfs.Within(file, state) && !slices.ContainsFunc(d.part.Roots, func(root string) bool { return hostfs.Within(file, root) && hostfs.Within(root, state) })
}

// seal leaves the part open if it fails, for a later try. restored is an undo's.
func (d *Draft) seal(disk *disk, restored map[string]journal.Version) error {
	defer d.Journal.Close()
	p := d.part
	r, err := d.replay(disk)
	if err != nil {
		return err
	}
	if err := d.settleBlobs(r); err != nil {
		return err
	}
	r.addOtherNames(disk)
	p.outcome, p.loaded = outcome{Ended: time.Now(), Interrupted: !r.ended}, true
	files := slices.Sorted(maps.Keys(r.slots))
	for _, file := range files {
		slot := r.slots[file]
		slot.After, err = disk.look(file)
		slot.Restored, slot.Foreign = restored[file], err != nil
	}
	if disk.inVolume {
		r.renumber()
	}
	for _, file := range files {
		slot := r.slots[file]
		if slot.After.Type() == journal.Regular {
			p.Touched = append(p.Touched, *slot)
		}
		if slot.Foreign || r.compare(disk, p, slot) {
			p.Slots = append(p.Slots, *slot)
		}
	}
	if !p.hasChanges() {
		// All that it has to tell is that a new version of a file is no change. An undo also marks its target as undone.
		p.Slots = slices.DeleteFunc(p.Slots, func(s Slot) bool { return s.Before.Version() == s.After.Version() })
		for i, s := range p.Slots {
			if s.Before.ID == s.After.ID { // or else the old file has gone, and an undo of several calls may need it
				p.Slots[i].Old = span{}
			}
		}
		if len(p.Slots) == 0 && (len(restored) == 0 || p.Interrupted) {
			return drop(p.name)
		}
	}
	if slices.ContainsFunc(p.Slots, func(s Slot) bool { return s.Guarded }) {
		p.Named = d.named
	}
	d.keepNew(disk)
	for i, s := range p.Slots {
		if isIndex(s.Path) && s.After.Type() == journal.Regular && s.New.File == "" {
			p.Slots[i].Listing = listing(disk.open(s.Path, s.After))
		}
	}
	return d.write()
}

// settleBlobs gives each blob its size, and copies one that was linked aside by a removal that never happened.
func (d *Draft) settleBlobs(r *replay) error {
	for id, kept := range r.contents {
		if kept.File == journalFile {
			continue
		}
		file := filepath.Join(d.part.path(), kept.File)
		blob, err := os.Open(file)
		if err != nil {
			return d.part.damaged(err)
		}
		state, _, err := journal.Look(int(blob.Fd()), "", unix.AT_EMPTY_PATH)
		if err == nil && state.Links > 1 {
			_ = os.Remove(file + ".copy") // from an earlier try
			if err = copyTo(file+".copy", int(blob.Fd())); err == nil {
				err = os.Rename(file+".copy", file)
			}
		}
		if err = errors.Join(err, blob.Close()); err != nil {
			return err
		}
		r.contents[id] = span{File: kept.File, Size: state.Size}
	}
	return nil
}

// addOtherNames adds the names of a file that the call did not use. They changed with it, or can give a removed one back.
func (r *replay) addOtherNames(disk *disk) {
	missing := map[journal.ID]int{}
	found := func(id journal.ID) {
		if missing[id]--; missing[id] <= 0 {
			delete(missing, id)
		}
	}
	for id, first := range r.first {
		if !r.made[id] {
			missing[id] = int(first.Links)
		}
	}
	for _, slot := range r.slots {
		found(slot.Before.ID)
	}
	searched := 0
	for queue := slices.Clone(disk.roots); len(queue) > 0 && len(missing) > 0 && searched < maxSearched; queue = queue[1:] {
		for _, entry := range disk.list(queue[0]) {
			file := queue[0] + "/" + entry.Name()
			if searched++; entry.IsDir() {
				queue = append(queue, file)
			} else if now, _ := disk.look(file); missing[now.ID] > 0 && r.slots[file] == nil {
				r.slots[file] = &Slot{Path: file, Before: r.first[now.ID]}
				found(now.ID)
			}
		}
	}
}

// list returns a folder's entries, or as many as can be had.
func (d *disk) list(dir string) []os.DirEntry {
	state, _ := d.look(dir)
	if state.Type() != journal.Folder {
		return nil
	}
	folder, err := d.open(dir, state)
	if err != nil {
		return nil
	}
	defer folder.close()
	entries, _ := folder.file.ReadDir(0)
	return entries
}

// compare completes a slot, and reports whether it is worth keeping.
func (r *replay) compare(disk *disk, p *Part, s *Slot) bool {
	before, after := s.Before, s.After
	if before.Type() == journal.Regular {
		s.Old = r.contents[before.ID]
	}
	_, kept := r.contents[after.ID]
	s.Seen = r.made[after.ID] || kept || !r.ended && !r.known[after.ID] && after.Mode&0o004 != 0
	// Commands make sockets themselves.
	s.Foreign = r.ended && after.Type() != 0 && after.Type() != journal.Socket && !r.known[after.ID] && (!p.Contained || !r.born[after.Born])
	switch {
	case before.Type() == 0:
		return after.Type() != 0 && !s.Foreign
	case before.Mode != after.Mode:
		return true
	case before.Type() != journal.Regular:
		return before.Target != after.Target
	case before.ID == after.ID:
		s.Same = s.Old.File == "" || disk.holdsSame(s.Path, after, p, s.Old)
		return !s.Same || max(before.Links, after.Links) > 1 || before.Version() != after.Version()
	}
	// A copy has taken its place, as after a sed -i that matched nothing.
	s.Same = r.made[after.ID] && max(before.Links, after.Links) == 1 && disk.holdsSame(s.Path, after, p, s.Old)
	return true
}

// keepNew saves the new content of some files. It is no loss if that fails.
func (d *Draft) keepNew(disk *disk) {
	var chosen []*Slot
	var size int64
	for _, wanted := range []func(*Slot) bool{
		func(s *Slot) bool { return s.Before.Type() != 0 },
		func(s *Slot) bool { return s.Before.Type() == 0 && !inGit(s.Path) },
	} {
		for i := range d.part.Slots {
			s := &d.part.Slots[i]
			if s.Seen && !s.Same && s.After.Type() == journal.Regular && wanted(s) && len(chosen) < maxShown && s.After.Size <= min(maxShownSize, maxShownBytes-size) {
				chosen, size = append(chosen, s), size+s.After.Size
			}
		}
	}
	// They are a convenience, so nothing older goes for them.
	if len(chosen) == 0 || !d.store.spare(d.part.User, size) {
		return
	}
	extra := make([]byte, 0, size)
	for _, s := range chosen {
		if now, err := disk.open(s.Path, s.After); err == nil {
			start := len(extra)
			if n, _ := io.ReadFull(now, extra[start:start+int(s.After.Size)]); int64(n) == s.After.Size {
				s.New, extra = span{shownFile, int64(start), s.After.Size}, extra[:start+n]
			}
			now.close()
		}
	}
	if os.WriteFile(filepath.Join(d.part.path(), shownFile), extra, 0o600) != nil {
		for _, s := range chosen {
			s.New = span{}
		}
	}
}

// write stores the outcome, drops the blobs that it does not need, and gives the part its final name.
func (d *Draft) write() error {
	p, open := d.part, d.part.path()
	file, err := os.OpenFile(filepath.Join(open, changesFile), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(gob.NewEncoder(file).Encode(p.outcome), file.Close()); err != nil {
		return err
	}
	needed := map[string]bool{aboutFile: true, changesFile: true}
	for _, s := range p.Slots {
		needed[s.Old.File], needed[s.New.File] = true, true
	}
	entries, _ := os.ReadDir(open) // those that stay are only waste
	sealed := p.name
	sealed.size = block
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && needed[entry.Name()] {
			sealed.size += hostfs.DiskSize(info)
		}
	}
	if err := os.Rename(open, sealed.path()); err != nil {
		return err
	}
	p.name = sealed
	for _, entry := range entries {
		if !needed[entry.Name()] {
			_ = os.Remove(filepath.Join(p.path(), entry.Name()))
		}
	}
	return nil
}
