//go:build amd64 || arm64

package pid1

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// portFD is the port in PID 1. A poll takes the port's next input off its queue, whose interrupt then wakes no other poller.
// So it must have just one: init closes its own, and it is not standard input, which Go would poll too.
const portFD = steeringFD + 1

// runMachineGuest is the sandbox's PID 1 in a virtual machine. It serves the port that init gave it.
// Nothing here protects the host: these steps keep commands from PID 1, and from most of the guest's kernel.
func runMachineGuest() error {
	unix.CloseOnExec(portFD)
	unix.CloseOnExec(steeringFD)
	_ = unix.SetNonblock(steeringFD, true) // it fails only for a bad descriptor
	steering, err := wire.NewConn(steeringFD, 0)
	if err != nil {
		return err
	}
	if _, err := steering.Receive(); err != nil {
		return err
	}
	conn := wire.NewPortConn(pollable(portFD))
	request, err := conn.Receive()
	if err != nil {
		return err
	}
	g := newGuest(conn, request.Setup)
	g.cgroups.SharesMemory, g.steering = true, steering
	return g.run(request, append([]step{
		{"raise the loopback device", raiseMachineLoopback}, // while /proc/sys can be written
		{"build the root", func() error { return buildMachineRoot(g.setup) }},
		{"bring up the network", g.openNetwork},
		{"open /proc", g.open},
		{"note the initramfs's memory", func() error { g.table.OwnShared = g.table.Shared(); return nil }},
		{"change user", func() error { return keepingCapabilities(g.setup.Guest.Machine) }},
	}, g.lockDown()...))
}

// buildMachineRoot makes one share the root, and puts on it what must come from the other or from this kernel.
func buildMachineRoot(c *wire.Setup) (err error) {
	defer unix.Umask(unix.Umask(0))
	if err := unix.Sethostname([]byte("mitten")); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	// The masks in /proc are mounts of the initramfs's files, and take its attributes.
	if err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}); err != nil {
		return fmt.Errorf("seal the initramfs: %w", err)
	}
	b := new(builder)
	if b.root, err = CopyTree("/" + c.Guest.Machine.Root); err != nil {
		return err
	}
	defer unix.Close(b.root)
	// Until the end, paths still start in the initramfs, which has the sources and the masks.
	if err := unix.MoveMount(b.root, "", unix.AT_FDCWD, "/", unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return err
	}
	for _, m := range c.Mounts {
		if m.Kind == wire.Bind {
			enter(m.Source)
		}
		if err := b.add(m); err != nil {
			return fmt.Errorf("mount %s: %w", m.Target, err)
		}
	}
	defer wire.CloseAll(b.scaffolds)
	for _, fd := range b.scaffolds {
		if err := setReadOnly(fd); err != nil {
			return err
		}
	}
	// An initramfs cannot be pivoted away from.
	if err := errors.Join(unix.Fchdir(b.root), unix.Chroot(".")); err != nil {
		return err
	}
	for _, dir := range c.Guest.Machine.Enter {
		enter(dir)
	}
	return nil
}

// enter has the kernel mount what is a mount on the host. It would wait until a
// program opens the folder, whose device would then change between two looks.
func enter(dir string) {
	if fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Close(fd)
	}
}

func raiseMachineLoopback() error {
	// Let servers inside take any port, as they would in a container.
	if err := os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0); err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	return raiseLoopback(socket)
}

// keepingCapabilities becomes the commands' user, and keeps what the later steps need.
func keepingCapabilities(m *wire.Machine) error {
	const noSetuidFixup = 1 << 2
	if err := landlock.AllThreadsPrctl(unix.PR_SET_SECUREBITS, noSetuidFixup, 0, 0, 0); err != nil {
		return err
	}
	// With another saved group, which no command keeps past its exec, they cannot change our resource limits.
	return errors.Join(syscall.Setresgid(m.GID, m.GID, m.GID^1), syscall.Setresuid(m.UID, m.UID, m.UID))
}
