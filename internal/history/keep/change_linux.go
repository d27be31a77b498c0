package keep

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
)

// ErrFIFO is for the caller of [Keeper.Open] to open a FIFO, which changes no file.
var ErrFIFO = errors.New("it is a FIFO")

// Open opens a file in order to change it, or makes one. It follows no link. makes, if set, is called before a file is made.
func (k *Keeper) Open(c Caller, at Place, flags int, mode uint32, makes func()) (fd int, isNew bool, err error) {
	err = k.change(c, func(x *change) error {
		f, err := x.findLasting(at)
		switch kind := f.state.Type(); {
		case err != nil:
			return err
		case kind == 0 && flags&unix.O_CREAT == 0:
			return unix.ENOENT
		case kind == 0:
			if isNew = true; makes != nil {
				makes()
			}
			fd, err = x.openNew(f, flags, mode)
		case flags&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL:
			return unix.EEXIST
		case kind == journal.FIFO:
			return ErrFIFO
		case kind == journal.Regular && flags&(unix.O_ACCMODE|unix.O_TRUNC) != 0:
			fd, err = x.openOld(f, flags)
		default: // it fails, or changes nothing
			fd, err = f.create(flags|unix.O_NOCTTY, mode)
		}
		return err
	})
	return fd, isNew, err
}

func (x *change) openNew(f file, flags int, mode uint32) (int, error) {
	err := x.admit(f, journal.State{Mode: journal.Regular})
	if err == nil {
		err = x.prepare(f, false)
	}
	if err == nil {
		err = x.claim(f, true)
	}
	if err != nil {
		return -1, err
	}
	fd, err := f.create(flags|unix.O_EXCL, mode)
	if errors.Is(err, unix.EEXIST) { // from outside, a moment ago
		return -1, errAgain
	} else if err != nil || f.path == "" {
		return fd, err
	}
	x.made(fd, "", unix.AT_EMPTY_PATH)
	if x.vetted(f) {
		return x.stage(f, fd, flags)
	}
	return fd, nil
}

func (x *change) openOld(f file, flags int) (int, error) {
	// An open that is bound to fail must cost no copy.
	if f.path != "" && f.state.Size >= journal.MaxData {
		if err := unix.Faccessat(f.dir, f.name, unix.W_OK, 0); err != nil {
			return -1, err
		}
	}
	if err := x.edit(f, flags&unix.O_TRUNC != 0); err != nil {
		return -1, err
	}
	if x.vetted(f) {
		flags &^= unix.O_TRUNC
	}
	fd, err := f.open(flags&^unix.O_CREAT | unix.O_NONBLOCK)
	switch {
	case flags&unix.O_NONBLOCK != 0:
	case errors.Is(err, unix.EWOULDBLOCK):
		return -1, x.awaitLease()
	case err == nil:
		_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags) // the open has taken these flags already
	}
	if err == nil && x.vetted(f) {
		return x.stage(f, fd, flags)
	}
	return fd, err
}

// edit readies a file for a change to its content. whole says that it will be written afresh.
func (x *change) edit(f file, whole bool) error {
	if err := x.allow(f, protect.Write); err != nil {
		return err
	}
	if x.vetted(f) && f.state.Size > 0 && (!whole || isConfig(f.path)) {
		return x.refuse(protect.Refusal{Kind: protect.Protected, Path: f.path, Why: "it cannot be checked if it is edited in place; use git config. " + protect.GitHint})
	}
	err := x.prepare(f, false)
	if err == nil {
		err = x.claim(f, false)
	}
	return err
}

// Truncate has do change the size of an open file.
func (k *Keeper) Truncate(c Caller, fd int, do func() error) error {
	return k.change(c, func(x *change) error {
		f, err := x.findLasting(Place{FD: fd})
		if err == nil && f.state.Type() == journal.Regular {
			err = x.edit(f, false)
		}
		if err != nil {
			return err
		}
		return do()
	})
}

// Chmod has do change the mode of an open file, or an attribute that may bear on that.
func (k *Keeper) Chmod(c Caller, fd int, do func() error) error {
	return k.change(c, func(x *change) error {
		f, err := x.findLasting(Place{FD: fd})
		if err == nil && f.path != "" {
			if err = x.allow(f, actOf(f.state)); err == nil {
				x.note(f)
				err = x.write(f.path)
			}
		}
		if err != nil {
			return err
		}
		return do()
	})
}

// Make has do make a folder, a symbolic link or a special file. Of what, it needs the mode's type and any target.
func (k *Keeper) Make(c Caller, at Place, what journal.State, do func() error) error {
	return k.change(c, func(x *change) error {
		f, err := x.find(at)
		if err == nil && f.state.Type() != 0 {
			return unix.EEXIST
		}
		if err == nil {
			err = x.admit(f, what)
		}
		if err == nil {
			err = x.prepare(f, false)
		}
		if err == nil {
			err = do()
		}
		if err == nil && f.path != "" {
			x.made(f.dir, f.name, f.flags)
		}
		return err
	})
}

// Remove is unlinkat.
func (k *Keeper) Remove(c Caller, at Place, flags int) error {
	return k.change(c, func(x *change) error {
		f, err := x.find(at)
		if kind := f.state.Type(); err == nil && kind == 0 {
			return unix.ENOENT
		} else if err == nil && (kind == journal.Folder) == (flags&unix.AT_REMOVEDIR != 0) {
			if err = x.allow(f, protect.Remove); err == nil {
				err = x.prepare(f, true)
			}
		}
		if err != nil {
			return err
		}
		return unix.Unlinkat(at.FD, at.Name, flags)
	})
}

// Link has do give the open file from a further name.
func (k *Keeper) Link(c Caller, from int, to Place, do func() error) error {
	return k.change(c, func(x *change) error {
		source, target, err := x.findBoth(Place{FD: from}, to)
		switch {
		case err != nil:
			return err
		case target.state.Type() != 0:
			return unix.EEXIST
		case source.state.Type() == journal.Folder:
			return do() // which fails
		case source.path == "" && source.state.Links > 0 && target.path != "" && !x.entry.made[source.state.ID]:
			return unix.EXDEV
		case source.path != "" && target.path == "", source.mounted:
			return unix.EXDEV
		}
		// Through the new name it could be written. Programs that get EXDEV make a copy.
		if source.path != "" && (x.vetted(source) || len(x.judge().Refusals(source.path, protect.Write)) > 0) && !x.Restores {
			return unix.EXDEV
		}
		if err := x.claim(source, false); err != nil {
			return err
		}
		x.note(source)
		// An overlay may give the new name another identity, and a write through that would not be seen to change this one.
		if source.root.Own {
			if err := x.keep(source, false); err != nil {
				return err
			}
		}
		return x.put(source, target, do)
	})
}

// Put has do put the open file from, which the caller has just made and nobody else has seen, at a place.
func (k *Keeper) Put(c Caller, from int, to Place, do func() error) error {
	return k.change(c, func(x *change) error {
		target, err := x.find(to)
		source := file{dir: x.descriptors, name: itoa(from)}
		if err == nil {
			source.state, _, err = journal.Look(source.dir, source.name, 0)
		}
		if err != nil {
			return err
		}
		return x.put(source, target, do)
	})
}

func (x *change) put(source, target file, do func() error) error {
	if err := x.admit(target, source.state); err != nil {
		return err
	}
	if x.vetted(target) && source.state.Type() == journal.Regular {
		return x.replace(source, target)
	}
	if err := x.prepare(target, true); err != nil {
		return err
	}
	if source.path == "" && target.path != "" {
		x.made(source.dir, source.name, source.flags)
	}
	if err := x.claim(target, true); err != nil {
		return err
	}
	return do()
}

// findBoth gives ErrElsewhere only if neither place lies in a root.
func (x *change) findBoth(from, to Place) (source, target file, err error) {
	source, first := x.findLasting(from)
	if first != nil && !errors.Is(first, ErrElsewhere) {
		return source, target, first
	}
	target, err = x.find(to)
	if (first == nil) != (err == nil) && errors.Is(errors.Join(first, err), ErrElsewhere) {
		err = unix.EXDEV
	}
	return source, target, err
}
