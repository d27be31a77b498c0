//go:build amd64 || arm64

package namespaces

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// preparePins makes the second mount of the workspace, if a guard needs it.
//
// The kernel refuses to rename a folder that is a mount point anywhere in the
// namespace, and refuses to move or link a file across mounts only on the path
// that is used. So a pin on a copy that no command sees costs honest work least.
func (k *MountGuard) preparePins(guards []plan.Guard) error {
	for i, g := range guards {
		if k.prefix != "" {
			guards[i].Beside = "" // the runtime's namespace has nothing but the sandbox's own files
		} else if g.Beside != "" && k.pins == 0 {
			if err := k.mountPins(); err != nil {
				return fmt.Errorf("mount the workspace again: %w", err)
			}
		}
	}
	return nil
}

func (k *MountGuard) mountPins() error {
	var script vfork.Script
	workspace := k.enter(&script, plan.Guard{Path: k.plan.Workspace})
	tree := script.Call("copy", unix.SYS_OPEN_TREE, workspace, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH|unix.AT_RECURSIVE)
	script.Call("mount", unix.SYS_MOVE_MOUNT, tree, "", unix.AT_FDCWD, pid1.PinsDir, unix.MOVE_MOUNT_F_EMPTY_PATH)
	// The copy lacks later guards, so it is covered as well as locked away.
	mask := script.Call("copy the mask", unix.SYS_OPEN_TREE, unix.AT_FDCWD, wire.MaskEmpty, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	attach(&script, mask, tree)
	err := script.Run(unix.CLONE_FILES)
	for _, result := range []vfork.Result{workspace, mask} {
		if result.Value() > 0 {
			_ = unix.Close(result.Value())
		}
	}
	k.pins = max(tree.Value(), 0)
	return err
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
