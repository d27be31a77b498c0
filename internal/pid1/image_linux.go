//go:build amd64 || arm64

package pid1

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// rootCapabilities are what root has in an image. They reach only the files and processes of the sandbox's own users.
const rootCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_NET_BIND_SERVICE

// beginImage is the root of a sandbox with an image. Mitten's own files lie in a tmpfs on top.
func (b *builder) beginImage(m wire.Mount) error {
	b.root = b.trees[m.Tree-1]
	if err := errors.Join(unix.MoveMount(b.root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Fchdir(b.root)); err != nil {
		return err
	}
	return b.add(wire.Mount{Kind: wire.Scaffold, Target: "/.mitten", Own: true})
}

// hardenMasks keeps the unreadable masks so for an image's root, who can read whatever a user of the sandbox
// owns. It covers them with two entries of /proc that the host's root owns. Without those, they read as empty.
func hardenMasks() error {
	for mask, source := range map[string]string{wire.MaskFile: "/proc/kmsg", wire.MaskFolder: "/proc/tty/driver"} {
		if !errors.Is(unix.Faccessat2(unix.AT_FDCWD, source, unix.R_OK, unix.AT_EACCESS), unix.EACCES) {
			continue
		}
		tree, err := CopyTree(source)
		if err != nil {
			return err
		}
		if err := errors.Join(setReadOnly(tree), unix.MoveMount(tree, "", unix.AT_FDCWD, mask[1:], unix.MOVE_MOUNT_F_EMPTY_PATH), unix.Close(tree)); err != nil {
			return err
		}
	}
	return nil
}
