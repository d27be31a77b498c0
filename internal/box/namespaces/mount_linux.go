//go:build amd64 || arm64

package namespaces

import (
	"path"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// Hide covers a path once, apart from the plan.
func (k *MountGuard) Hide(path string) error { return k.mount(plan.Guard{Path: path}) }

// mount puts guards in place, by a short-lived helper in the sandbox's user
// and mount namespaces. It stays out of the PID namespace, so no command can see it.
func (k *MountGuard) mount(guards ...plan.Guard) error {
	var script vfork.Script
	script.Call("enter the sandbox", unix.SYS_SETNS, k.pidfd, unix.CLONE_NEWUSER|unix.CLONE_NEWNS)
	texts := map[*unix.Statx_t]string{}
	for _, g := range guards {
		stat, err := k.stat(g)
		if err != nil {
			return err
		}
		how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
		target := script.Call("open", unix.SYS_OPENAT2, unix.AT_FDCWD, k.prefix+g.Path, unsafe.Pointer(how), unix.SizeofOpenHow)
		tree := k.cover(&script, g, stat.Mode&unix.S_IFMT == unix.S_IFDIR)
		script.Call("identify", unix.SYS_STATX, tree, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, unsafe.Pointer(&stat))
		script.Call("mount", unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
		script.Call("close", unix.SYS_CLOSE, tree)
		script.Call("close", unix.SYS_CLOSE, target)
		texts[&stat] = g.Text
	}
	if err := script.Run(0); err != nil {
		return err
	}
	for stat, text := range texts {
		k.texts[stat.Mnt_id] = text
	}
	return nil
}

// mountTogether puts a new sandbox's guards up with one helper. It only saves
// time: Restore then looks at each, and mounts what is still lacking.
func (k *MountGuard) mountTogether() {
	if plain := slices.DeleteFunc(slices.Clone(k.guards), func(g plan.Guard) bool { return g.Text != "" || !k.lacking(g) }); len(plain) > 0 {
		_ = k.mount(plain...)
	}
}

// cover makes the mount that a guard needs.
func (k *MountGuard) cover(script *vfork.Script, g plan.Guard, folder bool) vfork.Result {
	if g.Text != "" {
		return draft(script, g.Text)
	}
	mask := k.plan.Mask(g, folder)
	if !strings.HasPrefix(mask, path.Dir(wire.MaskFile)) { // masks lie outside the prefix, and covers inside
		mask = k.prefix + mask
	}
	tree := script.Call("copy the mask", unix.SYS_OPEN_TREE, unix.AT_FDCWD, mask, unix.OPEN_TREE_CLONE)
	if k.prefix != "" { // what is later mounted on the copy must not spread to its original
		script.Call("make private", unix.SYS_MOUNT_SETATTR, tree, "", unix.AT_EMPTY_PATH,
			unsafe.Pointer(&unix.MountAttr{Propagation: unix.MS_PRIVATE}), unix.MOUNT_ATTR_SIZE_VER0)
	}
	return tree
}

// draft makes a read-only mount of a new file that holds text.
func draft(script *vfork.Script, text string) vfork.Result {
	const file = pid1.DraftDir + "/file"
	// Root's own id means nothing in its sandbox. For other users, these change nothing.
	script.Call("change group", unix.SYS_SETFSGID, 0)
	script.Call("change user", unix.SYS_SETFSUID, 0)
	script.Call("clear the umask", unix.SYS_UMASK, 0)
	script.Call("mount a tmpfs", unix.SYS_MOUNT, "tmpfs", pid1.DraftDir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=755")
	fd := script.Call("make a file", unix.SYS_OPENAT, unix.AT_FDCWD, file, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o444)
	script.Call("write", unix.SYS_WRITE, fd, text, len(text))
	script.Call("close", unix.SYS_CLOSE, fd)
	tree := script.Call("copy", unix.SYS_OPEN_TREE, unix.AT_FDCWD, file, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	script.Call("unmount", unix.SYS_UMOUNT2, pid1.DraftDir, unix.MNT_DETACH)
	script.Call("make read-only", unix.SYS_MOUNT_SETATTR, tree, "", unix.AT_EMPTY_PATH,
		unsafe.Pointer(&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}), unix.MOUNT_ATTR_SIZE_VER0)
	return tree
}
