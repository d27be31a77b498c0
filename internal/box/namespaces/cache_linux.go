//go:build amd64 || arm64

package namespaces

import (
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/pid1/vfork"
)

// mountOverMask finishes a script that has made a read-only copy of a path.
// gVisor keeps a file that it has looked up, on the writable mount, for as long
// as the name leads to the same inode. So it is first made to see a mask there.
func (k *MountGuard) mountOverMask(g plan.Guard, script *vfork.Script, target, tree vfork.Result) error {
	err := script.Run(unix.CLONE_FILES)
	for _, fd := range []int{target.Value(), tree.Value()} {
		if fd > 0 {
			defer unix.Close(fd)
		}
	}
	if err != nil {
		return err
	}
	if err := k.mount(plan.Guard{Path: g.Path, Host: g.Host, Kind: plan.Hide}, false); err != nil {
		return err
	}
	k.LookUp(g.Path)
	var second vfork.Script
	mask := k.enter(&second, g)
	second.Call("mount", unix.SYS_MOVE_MOUNT, tree.Value(), "", mask, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	return second.Run(0)
}
