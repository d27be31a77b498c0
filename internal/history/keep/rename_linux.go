package keep

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// maxMoved bounds what one folder may hold when it is moved. Each file in it is judged and noted.
const maxMoved = 1_000_000

// Rename is renameat2.
func (k *Keeper) Rename(c Caller, from, to Place, flags uint) error {
	lifted := false
	return k.change(c, func(x *change) error {
		source, target, err := x.findBoth(from, to)
		if source.holdsRoot || target.holdsRoot {
			return unix.EBUSY
		} else if err != nil {
			return err
		}
		if !lifted && needsLift(source, target) { // before anything is noted of it
			lifted, _ = true, lift(source.dir, source.name, 0) // if that fails, so does the rename, with EXDEV
			return errAgain
		}
		do := func() error { return unix.Renameat2(from.FD, from.Name, to.FD, to.Name, flags) }
		swaps, isFolder := flags&unix.RENAME_EXCHANGE != 0, source.state.Type() == journal.Folder
		switch taken := target.state.Type() != 0; {
		case source.path == "" && target.path == "":
			return do()
		case source.mounted || target.mounted:
			return unix.EBUSY
		case source.path == "" || target.path == "":
			return unix.EXDEV
		case source.state.Type() == 0, swaps && !taken:
			return unix.ENOENT
		case taken && flags&unix.RENAME_NOREPLACE != 0:
			return unix.EEXIST
		case source.state.ID == target.state.ID, hostfs.Within(target.path, source.path), hostfs.Within(source.path, target.path),
			taken && !swaps && isFolder != (target.state.Type() == journal.Folder):
			return do() // which fails, or does nothing
		case x.vetted(target) && source.state.Type() == journal.Regular && !swaps:
			return x.renameVetted(source, target)
		}
		if err = x.move(source, target); err == nil && swaps {
			err = x.move(target, source)
		} else if err == nil {
			err = x.keep(target, true)
		}
		if err == nil {
			err = x.write(target.path)
		}
		if err != nil {
			return err
		}
		return do()
	})
}

// renameVetted puts a copy in place, since a descriptor or another name may lead to the file itself.
func (x *change) renameVetted(source, target file) error {
	err := x.allow(source, protect.Remove)
	if err == nil {
		err = x.prepare(source, false)
	}
	if err == nil {
		err = x.put(source, target, nil)
	}
	if err != nil {
		return err
	}
	return unix.Unlinkat(source.dir, source.name, 0)
}

// move judges and notes the move of a file, or of a folder with all that it holds.
func (x *change) move(source, target file) error {
	if err := x.admit(target, source.state); err != nil {
		return err
	}
	if err := x.abandon(source); err != nil {
		return err
	}
	// What will lie at the target is found at the source.
	arrival := x.judge()
	arrival.Local = func(file string) string {
		if hostfs.Within(file, target.path) {
			file = source.path + file[len(target.path):]
		}
		return x.local(file)
	}
	count := 0
	return x.walk(source, func(f file) error {
		to := file{path: target.path + f.path[len(source.path):]}
		if count++; count > maxMoved {
			return x.unkept(source.path, fmt.Errorf("it holds more than %d files, which is the most that can be moved at once; move its folders one at a time", maxMoved))
		}
		if f.mounted {
			_ = x.refuse(protect.Refusal{Kind: protect.Protected, Path: source.path, Why: "it holds " + x.entry.Rules.Name(f.path) + ", which is hidden or mounted, and so it cannot be moved"})
			return unix.EBUSY
		}
		if err := x.moveOne(arrival, f, to.path, source.path, target.path); err != nil {
			return err
		}
		if f.path == source.path {
			to = target
		} else if target.state.Type() == journal.Folder { // in a swap, something may lie there
			to, _ = x.at(to.path)
		}
		x.note(f)
		x.note(to)
		if source.root.Own && f.state.Type() == journal.Folder { // a lift may have replaced the one that was noted
			x.made(f.dir, f.name, f.flags)
		}
		if err := x.claim(to, true); err != nil {
			return err
		}
		// Once it has left a protected name, nothing vouches for its content.
		if x.guarded(f) {
			if err := x.keep(f, false); err != nil {
				return err
			}
		}
		if len(x.entry.unwritten) > 1<<20 {
			return x.write(f.path)
		}
		return nil
	})
}

// moveOne judges one file of the tree that goes from one folder to another.
func (x *change) moveOne(arrival protect.Judge, f file, to, from, into string) error {
	act, j, sure := actOf(f.state), x.judge(), x.sure()
	carried := slices.ContainsFunc(sure.Refusals(f.path, act), func(r protect.Refusal) bool { return r.Carries(from) })
	refusals := slices.DeleteFunc(arrival.Refusals(to, act), func(r protect.Refusal) bool { return carried && r.Carries(into) })
	refusals = append(refusals, slices.DeleteFunc(j.Refusals(f.path, protect.Remove), func(r protect.Refusal) bool { return r.Carries(from) })...)
	if act == protect.MakeLink && len(j.Link(f.path, f.state.Target)) == 0 {
		refusals = append(refusals, arrival.Link(to, f.state.Target)...)
	}
	err := x.refuse(refusals...)
	if err == nil && act == protect.MakeLink && to != into { // admit has seen to that one
		err = x.checkWays(to)
	}
	if err != nil || x.Restores || !arrival.Vetted(to) {
		return err
	}
	switch {
	case act != protect.Write, isConfig(to) && sure.Vetted(f.path) && f.path != from:
		return nil
	case f.state.Type() != journal.Regular:
		return x.refuse(protect.Refusal{Kind: protect.Protected, Path: to, Why: protect.GitHint})
	}
	// A pointer that has passed still leads where it did, unless it is relative.
	if text, _ := f.text(); sure.Vetted(f.path) && f.path != from && strings.HasPrefix(text, "gitdir: /") {
		return x.refuse(arrival.Ways(to, text)...)
	}
	return x.install(f, f, to, "")
}

// walk visits a file and all beneath it, parents first.
func (x *change) walk(f file, visit func(file) error) error {
	if err := visit(f); err != nil || f.state.Type() != journal.Folder {
		return err
	}
	fd, err := f.open(unix.O_RDONLY | unix.O_DIRECTORY)
	if err != nil {
		return x.unkept(f.path, err)
	}
	dir := os.NewFile(uintptr(fd), f.path)
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, name := range names {
		child := file{dir: fd, name: name, flags: unix.AT_SYMLINK_NOFOLLOW, path: path.Join(f.path, name)}
		if len(child.path) >= unix.PathMax {
			return unix.ENAMETOOLONG
		}
		if child.state, child.mounted, err = journal.Look(fd, name, child.flags); err != nil {
			return x.unkept(f.path, err)
		}
		if child.state.Type() == 0 {
			continue
		}
		if err := x.walk(child, visit); err != nil {
			return err
		}
	}
	return nil
}
