//go:build amd64 || arm64

package pid1

import (
	"errors"
	"runtime"
	"syscall"
	"unsafe"

	landlock "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/psx"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/pid1/seccomp"
)

// become leaves the host's root for the namespace's user. The capabilities
// stay, since that user is 0 here.
func become(wanted bool) error {
	if !wanted {
		return nil
	}
	if err := syscall.Setgroups(nil); err != nil {
		return err
	}
	if err := syscall.Setresgid(0, 0, 0); err != nil {
		return err
	}
	return syscall.Setresuid(0, 0, 0)
}

// lockedSecurebits stop user 0 from regaining capabilities at exec, for good:
// NOROOT, NO_SETUID_FIXUP and NO_CAP_AMBIENT_RAISE set, and those and KEEP_CAPS locked.
const lockedSecurebits = 0b11101111

// Package variables never move, as memory that other threads are sent to must not.
var (
	capabilityHeader = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	keptCapabilities [2]unix.CapUserData
)

// dropBounds leaves the bounding set only those in kept, and locks the securebits. They matter
// only at exec, so the thread that forks is enough. It sets no securebits if
// given 0, as gVisor has none and an image's root needs none.
func dropBounds(securebits uintptr, kept uint32) error {
	for capability := uintptr(0); ; capability++ {
		if uint64(kept)&(1<<capability) != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break
		} else if err != nil {
			return err
		}
	}
	if err := unix.Prctl(unix.PR_SET_SECUREBITS, securebits, 0, 0, 0); err != nil && securebits != 0 {
		return err
	}
	return nil
}

// dropCapabilities leaves the calling thread, which forks, those of commands. The others also keep the broker's.
func dropCapabilities(securebits uintptr, commands, broker uint32) error {
	if err := dropBounds(securebits, commands); err != nil {
		return err
	}
	// Capabilities and no-new-privileges belong to a thread, and file operations run on any.
	keptCapabilities[0] = unix.CapUserData{Effective: commands | broker, Permitted: commands | broker}
	if err := setCapabilities(&keptCapabilities); err != nil {
		return err
	}
	if err := unix.Capset(&capabilityHeader, &(&[2]unix.CapUserData{{Effective: commands, Permitted: commands}})[0]); err != nil {
		return err
	}
	return landlock.AllThreadsPrctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
}

// dropPrivileges leaves commands no capability, or those of an image's root. The broker keeps one to read a caller that
// has made itself non-dumpable, and one to read the mark of another user's. They reach nothing outside the namespaces.
func (s *server) dropPrivileges() error {
	if s.setup.Image != nil {
		return dropCapabilities(0, rootCapabilities, 1<<unix.CAP_SYS_PTRACE|1<<unix.CAP_SYS_RESOURCE)
	}
	return dropCapabilities(lockedSecurebits, 0, 1<<unix.CAP_SYS_PTRACE)
}

func setCapabilities(to *[2]unix.CapUserData) error {
	if _, _, errno := psx.Syscall3(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&capabilityHeader)), uintptr(unsafe.Pointer(to)), 0); errno != 0 {
		return errno
	}
	return nil
}

const fileRights = landlock.AccessFSExecute | landlock.AccessFSReadFile | landlock.AccessFSWriteFile |
	landlock.AccessFSTruncate | landlock.AccessFSIoctlDev | landlock.AccessFSResolveUnix

var accessRights = []struct {
	access wire.Access
	rights uint64
}{
	{wire.List, landlock.AccessFSReadDir},
	{wire.Read, landlock.AccessFSReadDir | landlock.AccessFSReadFile},
	{wire.Execute, landlock.AccessFSExecute | landlock.AccessFSReadFile},
	{wire.Overwrite, landlock.AccessFSWriteFile | landlock.AccessFSTruncate | landlock.AccessFSIoctlDev |
		landlock.AccessFSResolveUnix},
	{wire.Create, landlock.AccessFSMakeReg | landlock.AccessFSMakeSym | landlock.AccessFSMakeFifo |
		landlock.AccessFSMakeSock | landlock.AccessFSRemoveFile | landlock.AccessFSRefer | landlock.AccessFSMakeDir | landlock.AccessFSRemoveDir},
	{wire.Sockets, landlock.AccessFSMakeSock | landlock.AccessFSResolveUnix},
}

func addRule(ruleset int, rule wire.Rule, handled uint64) error {
	fd, err := openLinkFree(unix.AT_FDCWD, rule.Path, 0)
	if errors.Is(err, unix.EACCES) {
		return nil // what we cannot reach, no command can
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	return addOpen(ruleset, fd, rule.Access, handled)
}

func addOpen(ruleset, fd int, access wire.Access, handled uint64) error {
	var rights uint64
	for _, a := range accessRights {
		if access&a.access != 0 {
			rights |= a.rights & handled
		}
	}
	if !isFolder(fd) {
		rights &= fileRights
	}
	return landlock.LandlockAddPathBeneathRule(ruleset, &landlock.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0)
}

const allThreads = unix.SECCOMP_FILTER_FLAG_TSYNC | unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH

func (s *server) applySeccomp() error {
	_, err := installFilter(seccomp.Sandbox(seccomp.Options{NoMemfd: s.setup.NoMemfd, Barred: s.setup.Barred(), Image: s.setup.Image != nil, Broker: true}), allThreads)
	return err
}

func installFilter(filter []unix.SockFilter, flags uintptr) (int, error) {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	result, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	runtime.KeepAlive(filter)
	if errno != 0 {
		return -1, errno
	}
	return int(result), nil
}
