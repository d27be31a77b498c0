//go:build amd64 || arm64

package namespaces

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/plan"
)

// A MountGuard keeps a mount over each hidden and protected path. Such a mount
// vanishes when someone outside saves the file by rename, and PID 1 can mount
// nothing under Landlock, so the guard works from outside.
type MountGuard struct {
	plan        *plan.Plan
	root, pidfd int
	// Under gVisor, prefix is where root lies in the mount namespace, and LookUp has PID 1 look a path up.
	prefix string
	LookUp func(path string) (missing bool)

	// shown is guards, for those who only explain.
	shown atomic.Pointer[[]plan.Guard]
	// removed waits for Restore to return it. planted holds such paths since processes last began to run.
	removed []backend.Denial
	planted []string
	watch   *folderWatch

	guards  []plan.Guard
	folders []string
	key     string
	fresh   bool // guards has been filled
	// mounts tells our guards, by mount ID, from whatever else is mounted at a path.
	mounts map[uint64]plan.GuardKind
	// present holds the host paths that have existed since the sandbox was last idle.
	present map[string]bool
	// texts holds, by mount ID, what a guard shows in a file's place.
	texts map[uint64]string
	// pins is the second mount of the workspace, or 0 until a pin needs it.
	pins int
}

func newMountGuard(planned *plan.Plan, root, pidfd int, prefix string) *MountGuard {
	return &MountGuard{
		plan: planned, root: root, pidfd: pidfd, prefix: prefix,
		mounts: map[uint64]plan.GuardKind{}, present: map[string]bool{}, texts: map[uint64]string{},
	}
}

// Raise puts the guards up for the first time.
func (k *MountGuard) Raise() error {
	if err := k.check(false, false); err != nil {
		return fmt.Errorf("cannot guard its paths: %w", err)
	}
	return nil
}

// Restore is a Guard's method. A protected path that has appeared while commands ran is taken to be their work.
func (k *MountGuard) Restore(ran, thorough bool) (removed []backend.Denial, err error) {
	if !ran {
		k.planted = nil
	}
	err = k.check(ran, thorough)
	removed, k.removed = k.removed, nil
	for _, denial := range removed {
		if slices.Contains(k.planted, denial.Target) {
			err = fmt.Errorf("a command keeps creating %s", denial.Target)
		}
		k.planted = append(k.planted, denial.Target)
	}
	return removed, err
}

// Watch is a Guard's method.
func (k *MountGuard) Watch(changed func()) {
	if k.watch == nil {
		k.watch = newFolderWatch(changed)
	}
	k.watch.add(k.folders)
}

// Close removes what the last processes planted, if any ran unchecked.
func (k *MountGuard) Close(ran bool) {
	if ran {
		guards, _ := k.plan.Guards() // what it could list is all that we know to remove
		for _, g := range guards {
			if k.unwanted(g, true) {
				_ = moveAside(g.Host) // most do not exist
			}
		}
	}
	if k.watch != nil {
		k.watch.close()
	}
	if k.pins > 0 {
		_ = unix.Close(k.pins)
	}
}

func (k *MountGuard) check(suspect, thorough bool) error {
	key, err := k.plan.Changing(suspect, thorough)
	if err != nil {
		return err
	}
	lacking := func(g plan.Guard) bool { return k.lacking(g, suspect) }
	if k.fresh && key == k.key && !slices.ContainsFunc(k.guards, lacking) {
		return nil
	}
	// Files can change under us, so go round until a pass finds nothing to do.
	for range 20 {
		var guards []plan.Guard
		if guards, err = k.plan.Guards(); err == nil {
			err = k.preparePins(guards)
		}
		if err != nil {
			return err
		}
		k.guards = guards
		k.shown.Store(&guards)
		if !k.fresh && k.prefix == "" {
			k.mountTogether(lacking, suspect)
		}
		k.key, k.fresh, k.folders = key, true, k.plan.Folders(k.guards)
		stale := false
		for _, g := range k.guards {
			var failed error
			switch {
			case !lacking(g):
			case k.unwanted(g, suspect):
				if failed = moveAside(g.Host); failed == nil {
					k.removed = append(k.removed, backend.Denial{Kind: "protected", Target: g.Path, Hint: "it was removed: " + g.Hint})
				}
			default:
				failed, stale = k.mount(g, suspect), stale || g.Absent
			}
			if failed != nil {
				err = fmt.Errorf("%s: %w", g.Path, failed)
			}
		}
		if err == nil && !stale {
			return nil
		}
	}
	return cmp.Or(err, errors.New("they keep changing"))
}

func (k *MountGuard) unwanted(g plan.Guard, suspect bool) bool {
	return g.Forbidden || g.Sweep && suspect && !k.present[g.Host]
}

func (k *MountGuard) stat(g plan.Guard) (stat unix.Statx_t, err error) {
	dir, name := k.root, g.Path[1:]
	if g.Beside != "" {
		dir, name = k.pins, g.Beside
	}
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat)
	return stat, err
}

// lacking reports whether a path exists without its guard.
func (k *MountGuard) lacking(g plan.Guard, suspect bool) bool {
	stat, err := k.stat(g)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		if !suspect { // an editor may be half way through a save, which a command must not be blamed for
			delete(k.present, g.Host)
		}
		return false
	}
	mounted := err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
	if mounted && (g.Kind == plan.Pin || k.mounts[stat.Mnt_id] >= g.Kind && (g.Kind < plan.Hide || k.texts[stat.Mnt_id] == g.Text)) {
		k.present[g.Host] = true
		return false
	}
	return true
}

// moveAside takes a file's name away. Its content stays, in case a person made it.
func moveAside(file string) error {
	dir, err := unix.Openat2(unix.AT_FDCWD, path.Dir(file),
		&unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	name := path.Base(file)
	aside := name + ".removed-" + strings.ToLower(rand.Text()[:6])
	err = unix.Renameat(dir, name, dir, aside)
	var stat unix.Stat_t
	if errors.Is(err, unix.EACCES) && unix.Fstat(dir, &stat) == nil { // the command has locked the folder behind it
		if err = unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", dir), stat.Mode&0o7777|0o700); err == nil {
			err = unix.Renameat(dir, name, dir, aside)
		}
	}
	return err
}
