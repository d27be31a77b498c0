//go:build amd64 || arm64

package namespaces

import (
	"path"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// Hide covers a path once, apart from the plan.
func (k *MountGuard) Hide(path string) error {
	return k.mount(plan.Guard{Path: path, Kind: plan.Hide}, false)
}

// mount puts a guard in place, by a short-lived helper in the sandbox's user
// and mount namespaces. It stays out of the PID namespace, so no command can see it.
func (k *MountGuard) mount(g plan.Guard, suspect bool) error {
	stat, err := k.stat(g)
	if err != nil {
		return err
	}
	var script vfork.Script
	target := k.enter(&script, g)
	tree := k.copyFor(&script, g, target, &stat)
	if suspect && k.LookUp != nil && g.Kind == plan.Protect {
		err = k.mountOverMask(g, &script, target, tree)
	} else {
		attach(&script, tree, target)
		err = script.Run(0)
	}
	if err != nil {
		return err
	}
	k.mounts[stat.Mnt_id], k.texts[stat.Mnt_id], k.present[g.Host] = g.Kind, g.Text, true
	return nil
}

// mountTogether puts a new sandbox's guards up with one helper. It only saves
// time: check then looks at each, and mounts what is still lacking.
func (k *MountGuard) mountTogether(lacking func(plan.Guard) bool, suspect bool) {
	var script vfork.Script
	k.join(&script)
	kinds := map[*unix.Statx_t]plan.GuardKind{}
	for _, g := range k.guards {
		if g.Absent || g.Text != "" || !lacking(g) {
			continue
		}
		stat, err := k.stat(g)
		if err != nil || k.unwanted(g, suspect) {
			return
		}
		target := k.open(&script, g)
		tree := k.copyFor(&script, g, target, &stat)
		attach(&script, tree, target)
		script.Call("close", unix.SYS_CLOSE, tree)
		script.Call("close", unix.SYS_CLOSE, target)
		kinds[&stat] = g.Kind
	}
	if len(kinds) > 0 && script.Run(0) == nil {
		for stat, kind := range kinds {
			k.mounts[stat.Mnt_id] = kind
		}
	}
}

// copyFor makes the mount that a guard needs. stat describes the path, and
// holds that mount's ID once the script has run.
func (k *MountGuard) copyFor(script *vfork.Script, g plan.Guard, target vfork.Result, stat *unix.Statx_t) (tree vfork.Result) {
	switch {
	case g.Text != "":
		tree = draft(script, g.Text)
	case g.Kind == plan.Hide:
		mask := k.plan.Mask(g, stat.Mode&unix.S_IFMT == unix.S_IFDIR)
		if !strings.HasPrefix(mask, path.Dir(wire.MaskFile)) { // masks lie outside the prefix, and covers inside
			mask = k.prefix + mask
		}
		tree = script.Call("copy the mask", unix.SYS_OPEN_TREE, unix.AT_FDCWD, mask, unix.OPEN_TREE_CLONE)
		if k.prefix != "" { // what is later mounted on the copy must not spread to its original
			script.Call("make private", unix.SYS_MOUNT_SETATTR, tree, "", unix.AT_EMPTY_PATH,
				unsafe.Pointer(&unix.MountAttr{Propagation: unix.MS_PRIVATE}), unix.MOUNT_ATTR_SIZE_VER0)
		}
	default:
		tree = script.Call("copy", unix.SYS_OPEN_TREE, target, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	}
	if g.Kind == plan.Protect {
		flags := unix.AT_EMPTY_PATH | unix.AT_RECURSIVE
		if g.Partly {
			flags = unix.AT_EMPTY_PATH
		}
		script.Call("make read-only", unix.SYS_MOUNT_SETATTR, tree, "", flags,
			unsafe.Pointer(&unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}), unix.MOUNT_ATTR_SIZE_VER0)
	}
	script.Call("identify", unix.SYS_STATX, tree, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, unsafe.Pointer(stat))
	return tree
}

func attach(script *vfork.Script, tree, target vfork.Result) {
	script.Call("mount", unix.SYS_MOVE_MOUNT, tree, "", target, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
}

// enter starts a script in the sandbox's namespaces, with a guard's path open.
func (k *MountGuard) enter(script *vfork.Script, g plan.Guard) vfork.Result {
	k.join(script)
	return k.open(script, g)
}

func (k *MountGuard) join(script *vfork.Script) {
	script.Call("enter the sandbox", unix.SYS_SETNS, k.pidfd, unix.CLONE_NEWUSER|unix.CLONE_NEWNS)
}

func (k *MountGuard) open(script *vfork.Script, g plan.Guard) vfork.Result {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	dir, name := unix.AT_FDCWD, k.prefix+g.Path
	if g.Beside != "" {
		dir, name = k.pins, g.Beside
	}
	return script.Call("open", unix.SYS_OPENAT2, dir, name, unsafe.Pointer(how), unix.SizeofOpenHow)
}
