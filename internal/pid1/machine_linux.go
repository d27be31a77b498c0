//go:build amd64 || arm64

package pid1

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// runMachine is a virtual machine's init. It does what takes the kernel's own root, and then starts
// the sandbox's PID 1 in namespaces, where no user is that root. When it returns, the machine stops.
func runMachine() error {
	var port *os.File
	err := runSteps([]step{
		{"mount the kernel's file systems", mountKernel},
		{"make the masks for /proc", func() error {
			return errors.Join(os.MkdirAll(wire.MaskEmpty, 0o755), os.WriteFile(wire.MaskFile, nil, 0))
		}},
		{"load modules", loadModules},
		{"open the port", func() (err error) { port, err = openPort(); return err }},
	})
	if err != nil {
		return err
	}
	// The supervisor awaits each reply, so this reads nothing that is meant for the sandbox's PID 1.
	conn := wire.NewPortConn(port)
	for m := new(wire.Message); m.Op != wire.OpMount; {
		if m, err = conn.Receive(); err != nil {
			return err
		}
		if m.Op == wire.OpMount {
			now := unix.NsecToTimespec(m.Mounting.Now)
			err = runSteps([]step{
				{"set the clock", func() error { return unix.ClockSettime(unix.CLOCK_REALTIME, &now) }},
				{"mount the cached share", func() error { return mountShare(wire.CachedShare, unix.MS_RDONLY) }},
				{"mount the live share", func() error { return mountShare(wire.LiveShare, 0) }},
			})
			go forgetFiles(m.Mounting.Remember)
		}
		if err := errors.Join(conn.Send(&wire.Message{ID: m.ID, Op: wire.OpDone, Failure: failure(err)}), err); err != nil {
			return err
		}
	}
	return superviseGuest(port)
}

func mountKernel() error {
	for kind, at := range map[string]string{"proc": "/proc", "sysfs": "/sys", "devtmpfs": "/dev"} {
		if err := errors.Join(os.MkdirAll(at, 0o755), unix.Mount(kind, at, kind, unix.MS_NOSUID|unix.MS_NOEXEC, "")); err != nil {
			return fmt.Errorf("%s: %w", at, err)
		}
	}
	return nil
}

// loadModules loads the initramfs's, which are named in the order to do so.
func loadModules() error {
	names, _ := filepath.Glob("/modules/*") // the pattern is well formed
	for _, name := range names {
		module, err := os.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.FinitModule(int(module.Fd()), "", 0), module.Close(), os.Remove(name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	// No command can then make the kernel look for another.
	return os.WriteFile("/proc/sys/kernel/modules_disabled", []byte("1"), 0)
}

// openPort waits for the port to appear, and for the host's end, without which a read finds the end of the file.
// The supervisor has the deadline.
func openPort() (*os.File, error) {
	for ; ; time.Sleep(2 * time.Millisecond) {
		names, _ := filepath.Glob("/sys/class/virtio-ports/*/name") // the pattern is well formed
		for _, name := range names {
			if text, _ := os.ReadFile(name); strings.TrimSpace(string(text)) != wire.MachinePort {
				continue
			}
			fd, err := unix.Open("/dev/"+path.Base(path.Dir(name)), unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			if err != nil {
				return nil, err
			}
			for state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}; state[0].Revents != unix.POLLOUT; {
				_, _ = unix.Poll(state, 2) // it fails only when interrupted
			}
			return os.NewFile(uintptr(fd), "port"), nil
		}
	}
}

func mountShare(tag string, flags uintptr) error {
	if err := os.Mkdir("/"+tag, 0o755); err != nil {
		return err
	}
	for ; ; time.Sleep(5 * time.Millisecond) {
		// That error says that the device has not appeared yet.
		if err := unix.Mount(tag, "/"+tag, "virtiofs", flags|unix.MS_NOSUID|unix.MS_NODEV, ""); !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
}

// forgetFiles drops the unused files from the kernel's caches whenever most more have come. Each takes one of
// virtiofsd's descriptors, so a search of the system would otherwise leave it unable to open any.
func forgetFiles(most int) {
	count := func() (inodes int) {
		text, _ := os.ReadFile("/proc/sys/fs/inode-nr")
		_, _ = fmt.Sscan(string(text), &inodes)
		return inodes
	}
	// It looks often enough for a guest that meets this many new files a second.
	const rate = 25_000
	for kept := count(); ; time.Sleep(min(max(time.Duration(most)*time.Second/rate, 50*time.Millisecond), time.Second)) {
		if count() > kept+most {
			_ = os.WriteFile("/proc/sys/vm/drop_caches", []byte("2"), 0) // root may
			kept = count()
		}
	}
}

func superviseGuest(port *os.File) error {
	// The kernel's defaults are lower than those of the hosts that programs are written on.
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1 << 19, Max: 1 << 19}); err != nil {
		return err
	}
	steering, theirs, err := wire.Pair(1)
	if err != nil {
		return err
	}
	socket := os.NewFile(uintptr(theirs), "steering")
	ids := []syscall.SysProcIDMap{{HostID: 1, Size: wire.MachineIDs}}
	guest, err := os.StartProcess("/proc/self/exe", []string{MachineGuestName}, &os.ProcAttr{
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr, steeringFD: socket, portFD: port},
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
			UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true, Credential: new(syscall.Credential),
		},
	})
	if err != nil {
		return fmt.Errorf("start the sandbox's PID 1: %w", err)
	}
	_, _ = port.Close(), socket.Close()
	// The socket ends with PID 1.
	if err := serveSteering(steering, guest.Pid); !errors.Is(err, io.EOF) {
		return err
	}
	state, err := guest.Wait()
	return errors.Join(fmt.Errorf("the sandbox's PID 1 has ended: %v", state), err)
}
