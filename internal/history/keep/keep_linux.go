// Package keep makes every change to the host's files: it decides, keeps what is about to be lost, and acts.
//
// The broker uses it for commands, PID 1 for the file tools, and history for an undo. One lock, which all
// sandboxes of a workspace share, is held from the look at a path to the end of the change. So what was
// judged is what is changed.
package keep

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// Host is what a Keeper needs from outside. A mark stands for one command, or one file operation.
type Host interface {
	// Open begins a mark's entry, at its first change.
	Open(mark uint64) (Opened, error)
	// Room allows the journal at least size more bytes.
	Room(mark uint64, size int64) (int64, error)
	// Link keeps a file that is about to lose its only name, and Copy any file. Both return the blob's number.
	Link(mark uint64, fd int, file string) (uint32, error)
	Copy(mark uint64, fd int) (uint32, error)
	// Refuse reports a refusal, unless a person's yes lifts it.
	Refuse(mark uint64, r protect.Refusal) (lifted bool)
	// Claim says that a file with a watched name is about to change: fresh, if another will take the name.
	// If that cannot be recorded, the change is refused. Claimed says what has the name then.
	Claim(mark uint64, file string, fresh bool) error
	Claimed(mark uint64, file string, id journal.ID)
}

// Opened is a new entry. Its descriptors are the Keeper's, and -1 where there is no history or no state folder.
type Opened struct {
	Rules         protect.Rules
	Journal, Lock int
	Room          int64
}

// A Keeper is safe for concurrent use.
type Keeper struct {
	host  Host
	setup wire.Writes
	// descriptors is /proc/self/fd.
	descriptors int

	mu      sync.Mutex
	lock    int
	entries map[uint64]*entry
	memory  protect.Memory
	staged  []*staged
}

// New returns a Keeper for the roots in setup.
func New(host Host, setup wire.Writes) (*Keeper, error) {
	descriptors, err := unix.Open("/proc/self/fd", unix.O_PATH|unix.O_CLOEXEC, 0)
	return &Keeper{host: host, setup: setup, descriptors: descriptors, lock: -1, entries: map[uint64]*entry{}}, err
}

// Close frees a Keeper whose entries have been cut.
func (k *Keeper) Close() { wire.CloseAll([]int{k.descriptors, k.lock}) }

// Caller is who makes a change.
type Caller struct {
	Mark uint64
	// Waits, if set, is called before anything that may take long.
	Waits func()
	// Alive, if set, reports whether the caller still waits for the change.
	Alive func() bool
	// Anywhere has a change outside the roots made too. Without it, that gives [ErrElsewhere].
	Anywhere bool
	// Restores says that the change puts back what lay at a protected path.
	Restores bool
	// Stranger is one of an image's other users. Its files would not be the user's own on the host.
	Stranger bool
}

// A Place is a name in an open folder. Without a name, it is the open file itself.
type Place struct {
	FD   int
	Name string
}

// ErrElsewhere says that the caller may make the change itself, or be refused by the kernel.
var ErrElsewhere = errors.New("the path lies in no root")

// errAgain has a change start over, once its later work is done.
var errAgain = errors.New("the change must start over")

// change is one try at a change, under the lock.
type change struct {
	*Keeper
	Caller
	entry *entry
	// later is done without the lock, before the next try.
	later func() error
	// claimed and linked are settled once the system call has been made.
	claimed []string
	linked  []journal.Record
	// adopted holds the folders that are about to get a HEAD.
	adopted []string
}

func (k *Keeper) change(c Caller, try func(*change) error) error {
	for {
		x := &change{Keeper: k, Caller: c}
		err := k.locked(func() error {
			// A killed command's call may have returned by now, and its entry been cut. Cut waits for this lock.
			if c.Alive != nil && !c.Alive() {
				return unix.ESRCH
			}
			return x.settle(try(x))
		})
		if !errors.Is(err, errAgain) {
			return err
		}
		if x.later == nil {
			continue
		}
		if c.Waits != nil {
			c.Waits()
		}
		if err := x.later(); err != nil {
			return err
		}
	}
}

func (k *Keeper) locked(f func() error) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if lock := k.lock; lock >= 0 {
		for errors.Is(unix.Flock(lock, unix.LOCK_EX), unix.EINTR) { // where there are no such locks, mu is all
			continue
		}
		defer func() { _ = unix.Flock(lock, unix.LOCK_UN) }()
	}
	return f()
}

// A file is a place, with what lies there.
type file struct {
	// dir, name and flags reach it in an *at call.
	dir   int
	name  string
	flags int
	// path is the host's. It is empty where nothing is judged or kept.
	path  string
	state journal.State
	// mounted says that something is mounted on it, and flat that its root takes no change to folders.
	mounted, flat bool
	root          wire.Root
	// holdsRoot says that a Kept root or a pinned path lies beneath it. Those are known by their paths, so it must not move.
	holdsRoot bool
}

// find looks at a place, and opens the caller's entry if the place needs one.
func (x *change) find(at Place) (f file, err error) {
	f = file{dir: at.FD, name: strings.TrimRight(at.Name, "/"), flags: unix.AT_SYMLINK_NOFOLLOW}
	seen, err := journal.ReadLink(x.descriptors, strconv.Itoa(at.FD))
	if err != nil {
		return f, err
	}
	if at.Name == "" {
		f = file{dir: x.descriptors, name: strconv.Itoa(at.FD)}
	} else {
		seen = strings.TrimSuffix(seen, "/") + "/" + f.name
	}
	root, rest := x.rootOf(seen)
	f.root, f.holdsRoot = root, x.holdsRoot(seen)
	if root.Kind == wire.Direct && !x.Anywhere {
		return f, ErrElsewhere
	} else if x.Stranger && root.Kind == wire.Kept && !root.Own {
		return f, unix.EACCES
	}
	if f.state, f.mounted, err = journal.Look(at.FD, strings.TrimRight(at.Name, "/"), unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH); err != nil || root.Kind != wire.Kept {
		return f, err
	}
	if err := x.enter(); err != nil {
		return f, err
	}
	f.path, f.flat = root.Host+rest, root.Flat && rest != ""
	if at.Name == "" && strings.HasSuffix(seen, " (deleted)") {
		return x.unnamed(f)
	}
	if f.mounted && rest != "" && isReadOnly(f) { // a mask, which the kernel defends
		f.path = ""
	}
	return f, nil
}

// unnamed deals with an open file whose name may have gone. If it has another, that may be protected, or history's.
func (x *change) unnamed(f file) (file, error) {
	if named, _, _ := journal.Look(unix.AT_FDCWD, x.local(f.path), unix.AT_SYMLINK_NOFOLLOW); named.ID == f.state.ID {
		return f, nil
	}
	if f.path = ""; f.state.Links > 0 && !x.entry.made[f.state.ID] {
		return f, unix.EROFS
	}
	return f, nil
}

func isReadOnly(f file) bool {
	fd, err := f.open(unix.O_PATH)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	var fs unix.Statfs_t
	return unix.Fstatfs(fd, &fs) == nil && fs.Flags&unix.ST_RDONLY != 0
}

func (f file) open(flags int) (int, error) { return f.create(flags, 0) }

func (f file) create(flags int, mode uint32) (int, error) {
	if f.flags != 0 {
		flags |= unix.O_NOFOLLOW
	}
	for {
		if fd, err := unix.Openat(f.dir, f.name, flags|unix.O_CLOEXEC, mode); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// rootOf returns the deepest root around a path as callers see it, and the rest of that path.
func (k *Keeper) rootOf(seen string) (root wire.Root, rest string) {
	seen, ours := strings.CutPrefix(seen, k.setup.Seen)
	for _, r := range k.setup.Roots {
		if ours && len(r.At) > len(root.At) && hostfs.Within(seen, r.At) {
			root, rest = r, seen[len(r.At):]
		}
	}
	return root, rest
}

func (k *Keeper) holdsRoot(seen string) bool {
	seen, ours := strings.CutPrefix(seen, k.setup.Seen)
	beneath := func(at string) bool { return at != seen && hostfs.Within(at, seen) }
	return ours && (slices.ContainsFunc(k.setup.Pinned, beneath) ||
		slices.ContainsFunc(k.setup.Roots, func(r wire.Root) bool { return r.Kind == wire.Kept && beneath(r.At) }))
}

// OnHost reports whether an open file lies among the user's own. In doubt it does.
func (k *Keeper) OnHost(fd int) bool {
	seen, err := journal.ReadLink(k.descriptors, strconv.Itoa(fd))
	root, _ := k.rootOf(strings.TrimSuffix(seen, " (deleted)"))
	return err != nil || root.Kind == wire.Kept && !root.Own
}

// Forbidden tells the host of a system call that a command was refused.
func (k *Keeper) Forbidden(mark uint64, call string) {
	k.host.Refuse(mark, protect.Refusal{Kind: protect.Call, Path: call})
}

// Covers reports whether an open folder lies where commands cannot write by themselves.
func (k *Keeper) Covers(dir int) bool {
	seen, _ := journal.ReadLink(k.descriptors, strconv.Itoa(dir))
	root, _ := k.rootOf(seen)
	return root.Kind != wire.Direct
}

// local says where this process finds a path of the host's.
func (k *Keeper) local(file string) string {
	var root wire.Root
	for _, r := range k.setup.Roots {
		if r.Kind == wire.Kept && len(r.Host) > len(root.Host) && hostfs.Within(file, r.Host) {
			root = r
		}
	}
	return path.Join(k.setup.Local, root.At, file[len(root.Host):])
}

// at is find for a path that the keeper itself has put together.
func (x *change) at(host string) (f file, err error) {
	f = file{dir: unix.AT_FDCWD, name: x.local(host), flags: unix.AT_SYMLINK_NOFOLLOW, path: host}
	f.state, f.mounted, err = journal.Look(f.dir, f.name, f.flags)
	return f, err
}
