//go:build amd64 || arm64

package namespaces

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
)

// A MountGuard keeps a mount over each hidden path. Such a mount vanishes when someone outside
// saves the file by rename, and PID 1 can mount nothing under Landlock, so the guard works from outside.
type MountGuard struct {
	plan        *plan.Plan
	root, pidfd int
	// Under gVisor, prefix is where root lies in the mount namespace, and LookUp has PID 1 look a path up.
	prefix string
	LookUp func(path string) (missing bool)

	// shown is guards, for those who only explain.
	shown atomic.Pointer[[]plan.Guard]

	watch   *folderWatch
	guards  []plan.Guard
	folders []string
	key     string
	fresh   bool // guards has been filled
	// texts holds, by mount ID, what each of our mounts shows in a file's place.
	texts map[uint64]string
}

func newMountGuard(planned *plan.Plan, root, pidfd int, prefix string) *MountGuard {
	return &MountGuard{plan: planned, root: root, pidfd: pidfd, prefix: prefix, texts: map[uint64]string{}}
}

// Raise puts the guards up for the first time.
func (k *MountGuard) Raise() error {
	if err := k.Restore(false, false); err != nil {
		return fmt.Errorf("cannot guard its paths: %w", err)
	}
	return nil
}

// Watch is a Guard's method.
func (k *MountGuard) Watch(changed func()) {
	if k.watch == nil {
		k.watch = newFolderWatch(changed)
	}
	k.watch.add(k.folders)
}

// Close is a Guard's method.
func (k *MountGuard) Close() {
	if k.watch != nil {
		k.watch.close()
	}
}

// Restore is a Guard's method.
func (k *MountGuard) Restore(ran, thorough bool) error {
	key, err := k.plan.Changing(ran, thorough)
	if err != nil || k.fresh && key == k.key && !slices.ContainsFunc(k.guards, k.lacking) {
		return err
	}
	// Files can change under us, so go round until a pass finds nothing to do.
	for range 20 {
		var guards []plan.Guard
		if guards, err = k.plan.Guards(); err != nil {
			return err
		}
		k.guards = guards
		k.shown.Store(&guards)
		if !k.fresh && k.prefix == "" {
			k.mountTogether()
		}
		k.key, k.fresh, k.folders = key, true, k.plan.Folders(k.guards)
		for _, g := range k.guards {
			if !k.lacking(g) {
				continue
			}
			if failed := k.mount(g); failed != nil {
				err = fmt.Errorf("%s: %w", g.Path, failed)
			}
		}
		if err == nil {
			return nil
		}
	}
	return err
}

func (k *MountGuard) stat(g plan.Guard) (stat unix.Statx_t, err error) {
	err = unix.Statx(k.root, g.Path[1:], unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat)
	return stat, err
}

// lacking reports whether a path exists without its guard.
func (k *MountGuard) lacking(g plan.Guard) bool {
	stat, err := k.stat(g)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return false
	}
	text, ours := k.texts[stat.Mnt_id]
	return err != nil || stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0 || !ours || text != g.Text
}
