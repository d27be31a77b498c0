package history

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/keep"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// undoHost is the keeper's host during an undo. Without a draft it keeps nothing.
type undoHost struct {
	draft   *Draft
	rules   protect.Rules
	lifts   func(protect.Refusal) bool
	refused error
}

func (h *undoHost) Open(uint64) (o keep.Opened, err error) {
	o = keep.Opened{Rules: h.rules, Journal: -1, Lock: -1} // the undo holds the lock throughout
	if h.draft != nil {
		o.Journal, err = unix.FcntlInt(h.draft.Journal.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	}
	return o, err
}

func (h *undoHost) Refuse(_ uint64, r protect.Refusal) bool {
	if r.Kind == protect.NewLink { // checkLinks has seen to it, under the same lock
		return true
	}
	lifted := r.Asker != protect.Nobody && h.lifts != nil && h.lifts(r) || h.draft == nil
	if !lifted {
		h.refused = r
	}
	return lifted
}

func (h *undoHost) Room(_ uint64, size int64) (int64, error)           { return h.draft.Room(size) }
func (h *undoHost) Link(_ uint64, fd int, file string) (uint32, error) { return h.draft.Link(fd, file) }
func (h *undoHost) Copy(_ uint64, fd int) (uint32, error)              { return h.draft.Copy(fd) }
func (*undoHost) Claim(uint64, string, bool) error                     { return nil }
func (*undoHost) Claimed(uint64, string, journal.ID)                   {}

// A restorer makes an undo's changes as a command's are made, so that they are judged and kept too.
type restorer struct {
	*disk
	keeper  *keep.Keeper
	targets []*target
	byPath  map[string]*target
	// modes are those that folders and files end with. They come last, since they may bar the way.
	modes map[string]uint32
}

// restore returns the version that it put back at each path.
func restore(d *disk, all []*target, host *undoHost) (map[string]journal.Version, error) {
	setup := wire.Writes{Local: d.local()}
	for _, root := range d.roots {
		setup.Roots = append(setup.Roots, wire.Root{Kind: wire.Kept, At: root, Host: root})
	}
	keeper, err := keep.New(host, setup)
	if err != nil {
		return nil, err
	}
	defer keeper.Close()
	defer keeper.Cut(0)
	r := &restorer{disk: d, keeper: keeper, byPath: map[string]*target{}, modes: map[string]uint32{}}
	restored := map[string]journal.Version{"": {}}
	for _, t := range all {
		if r.byPath[t.Path] = t; !t.stays {
			r.targets, restored[t.Path] = append(r.targets, t), t.Before.Version()
		}
	}
	for _, phase := range []func() error{r.openFolders, func() error { return r.draftFiles(sourcesOf(all)) }, r.clear, r.fill, r.setModes} {
		if err := phase(); err != nil {
			return nil, cmp.Or(host.refused, err)
		}
	}
	return restored, nil
}

// at runs one change to a path.
func (r *restorer) at(file string, change func(keep.Caller, keep.Place) error) error {
	dir, err := r.parent(file)
	if err == nil {
		t := r.byPath[file]
		err = change(keep.Caller{Restores: t != nil && t.Guarded}, keep.Place{FD: dir, Name: path.Base(file)})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}

// held is at, for a change to the file itself.
func (r *restorer) held(file string, change func(c keep.Caller, fd int) error) error {
	return r.at(file, func(c keep.Caller, at keep.Place) error {
		fd, err := unix.Openat(at.FD, at.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return change(c, fd)
	})
}

// chmod never brings back a set-ID bit on a file, whose owner may now be another.
func (r *restorer) chmod(file string, mode uint32) error {
	if mode&unix.S_IFMT != unix.S_IFDIR {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	return r.held(file, func(c keep.Caller, fd int) error {
		if now, _, err := journal.Look(fd, "", unix.AT_EMPTY_PATH); err != nil || now.Mode == mode || now.Type() != mode&unix.S_IFMT {
			return err
		}
		c.Restores = c.Restores || r.byPath[file] == nil || r.byPath[file].stays // it gets its own mode back
		return r.keeper.Chmod(c, fd, func() error { return chmod(fd, mode) })
	})
}

// openFolders lets the undo into each folder on its way.
func (r *restorer) openFolders() error {
	folders := map[string]bool{}
	for _, t := range r.targets {
		for dir := t.Path; r.holds(dir) && !folders[dir]; dir = path.Dir(dir) {
			folders[dir] = dir != t.Path || t.now.Type() == journal.Folder
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(folders)) {
		now, err := r.look(dir)
		if err == nil && now.Type() == journal.Folder && now.Mode&0o700 != 0o700 && os.Geteuid() != 0 {
			r.modes[dir], err = now.Mode, r.chmod(dir, now.Mode|0o700)
		}
		if err != nil && !errors.Is(err, unix.EPERM) { // another's folder may let us in all the same
			return err
		}
	}
	return nil
}

// draftFiles gets each file ready, in its place or under a spare name, before anything is removed.
func (r *restorer) draftFiles(holders map[journal.ID][]*target) error {
	var order []journal.ID
	names := map[journal.ID][]*target{}
	for _, t := range r.targets {
		if id := t.Before.ID; t.Before.Type() == journal.Regular {
			if names[id] = append(names[id], t); len(names[id]) == 1 {
				order = append(order, id)
			}
		}
	}
	for _, id := range order {
		if err := r.draftFile(names[id], holders[id]); err != nil {
			return err
		}
	}
	return nil
}

// draftFile does so for one file, which goes back to the paths in names. It may still lie at those in holders.
func (r *restorer) draftFile(names, holders []*target) (err error) {
	first := names[0]
	holders = slices.DeleteFunc(slices.Clone(holders), func(h *target) bool {
		if first.Old.File == "" {
			return false // even a changed file is better than none; only force gets here with one
		}
		// A protected name gets a new file, to which nothing else leads.
		return !h.intact || h.stays && !h.Same || slices.ContainsFunc(names, func(t *target) bool { return t.Guarded })
	})
	lasts := func(h *target) bool { return h.stays || slices.Contains(names, h) }
	var holder *target
	var ready string // where the file lies, with its old content
	if len(holders) > 0 {
		holder = holders[max(slices.IndexFunc(holders, lasts), 0)]
		ready, err = holder.Path, r.rewrite(holder, first)
	}
	for _, t := range names {
		if err != nil || holder != nil && t.now.ID == holder.now.ID {
			continue
		}
		switch t.draft = path.Join(r.lastingFolder(t.Path), ".mitten-draft-"+rand.Text()); {
		case ready == "":
			ready, err = t.draft, r.create(t)
		case holder != nil && !lasts(holder):
			ready, err, holder.now = t.draft, r.move(holder.Path, t.draft), journal.State{}
			holder = nil
		default:
			err = r.link(ready, t.draft)
		}
	}
	return err
}

// rewrite gives a file its old content in place, so that its other names and its readers get that too.
func (r *restorer) rewrite(source, t *target) error {
	if t.Old.File == "" || r.holdsSame(source.Path, source.now, t.oldIn, t.Old) {
		return nil
	}
	if r.relock(); source.now.Mode&0o200 == 0 {
		if err := r.chmod(source.Path, source.now.Mode|0o200); err != nil {
			return err
		}
	}
	return r.write(source.Path, unix.O_TRUNC, t)
}

func (r *restorer) create(t *target) error { return r.write(t.draft, unix.O_CREAT|unix.O_EXCL, t) }

func (r *restorer) write(file string, flags int, t *target) error {
	old, err := t.oldIn.open(t.Old)
	if err != nil {
		return err
	}
	defer old.close()
	return r.at(file, func(c keep.Caller, at keep.Place) error {
		c.Restores = c.Restores || file == t.draft
		fd, _, err := r.keeper.Open(c, at, unix.O_WRONLY|flags, 0o600, nil)
		if err != nil {
			return err
		}
		out := os.NewFile(uintptr(fd), file)
		defer out.Close()
		if file == t.draft {
			r.own(at)
		}
		if old.whole {
			return copyFile(fd, int(old.file.Fd()))
		}
		_, err = io.Copy(out, old)
		return err
	})
}

// own gives what root has made to the owner of its folder, as a sandbox's files are.
func (r *restorer) own(at keep.Place) {
	var folder unix.Stat_t
	if os.Geteuid() == 0 && unix.Fstat(at.FD, &folder) == nil {
		_ = unix.Fchownat(at.FD, at.Name, int(folder.Uid), int(folder.Gid), unix.AT_SYMLINK_NOFOLLOW)
	}
}

// lastingFolder returns the nearest folder above a file that is there now, and will stay.
func (r *restorer) lastingFolder(file string) string {
	dir := path.Dir(file)
	for ; r.holds(path.Dir(dir)); dir = path.Dir(dir) {
		if t := r.byPath[dir]; t != nil && !t.stays && (t.now.Type() != journal.Folder || t.Before.Type() != journal.Folder) {
			continue
		}
		if now, _ := r.look(dir); now.Type() == journal.Folder {
			break
		}
	}
	return dir
}

// between runs a change from one path to another. It restores a protected name if either end does.
func (r *restorer) between(from, to string, change func(c keep.Caller, from, to keep.Place) error) error {
	source, err := r.openPath(path.Dir(from), unix.O_DIRECTORY)
	if err != nil {
		return fmt.Errorf("%s: %w", from, err)
	}
	defer unix.Close(source)
	return r.at(to, func(c keep.Caller, at keep.Place) error {
		c.Restores = c.Restores || r.byPath[to] == nil // a draft runs nowhere
		return change(c, keep.Place{FD: source, Name: path.Base(from)}, at)
	})
}

func (r *restorer) move(from, to string) error {
	return r.between(from, to, func(c keep.Caller, from, to keep.Place) error { return r.keeper.Rename(c, from, to, 0) })
}

func (r *restorer) link(from, to string) error {
	return r.between(from, to, func(c keep.Caller, from, to keep.Place) error {
		fd, err := unix.Openat(from.FD, from.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return r.keeper.Link(c, fd, to, func() error { return unix.Linkat(from.FD, from.Name, to.FD, to.Name, 0) })
	})
}

// clear removes what is in the way, deepest first. A folder stays if someone else has put a file in it.
func (r *restorer) clear() error {
	for _, t := range slices.Backward(r.targets) {
		kind, flags := t.now.Type(), 0
		if kind == 0 || kind == t.Before.Type() && t.now.Target == t.Before.Target {
			continue
		} else if kind == journal.Folder {
			flags = unix.AT_REMOVEDIR
		}
		err := r.at(t.Path, func(c keep.Caller, at keep.Place) error { return r.keeper.Remove(c, at, flags) })
		if err == nil {
			t.now = journal.State{}
		} else if !errors.Is(err, unix.ENOTEMPTY) || t.Before.Type() != 0 {
			return err
		}
	}
	r.forget()
	return nil
}

// fill makes what is missing, parents first.
func (r *restorer) fill() error {
	for _, t := range r.targets {
		if t.Before.Type() == 0 {
			continue
		}
		err := r.makeParents(t.Path)
		switch r.modes[t.Path] = t.Before.Mode; {
		case err != nil:
		case t.draft != "":
			if err = r.move(t.draft, t.Path); err == nil && t.now.Type() != 0 {
				// make must not take an older file for the one that it has built from.
				err = r.held(t.Path, func(_ keep.Caller, fd int) error {
					return unix.UtimesNanoAt(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd), nil, 0)
				})
			}
		case t.now.Type() == 0 && t.Before.Type() != journal.Regular:
			err = r.make(t.Path, t.Before)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *restorer) makeParents(file string) error {
	dir := path.Dir(file)
	if _, err := r.parent(file); !errors.Is(err, unix.ENOENT) || !hostfs.WithinAny(dir, r.roots) {
		return nil // any other failure shows next
	}
	if err := r.makeParents(dir); err != nil {
		return err
	}
	if t := r.byPath[dir]; t != nil && t.Before.Type() == journal.Folder {
		r.modes[dir] = t.Before.Mode
	}
	return r.make(dir, journal.State{Mode: journal.Folder})
}

func (r *restorer) make(file string, s journal.State) error {
	defer r.forget() // it may remember a folder as missing
	return r.at(file, func(c keep.Caller, at keep.Place) error {
		defer r.own(at)
		return r.keeper.Make(c, at, s, func() error {
			switch s.Type() {
			case journal.Folder:
				return unix.Mkdirat(at.FD, at.Name, 0o777)
			case journal.Symlink:
				return unix.Symlinkat(s.Target, at.FD, at.Name)
			case journal.FIFO, journal.Socket:
				return unix.Mknodat(at.FD, at.Name, s.Type()|0o600, 0)
			}
			return unix.EPERM
		})
	})
}

func (r *restorer) setModes() error {
	r.relock()
	for _, file := range slices.Backward(slices.Sorted(maps.Keys(r.modes))) {
		if err := r.chmod(file, r.modes[file]); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ELOOP) && !errors.Is(err, unix.ENOTDIR) {
			return err
		}
	}
	return nil
}
