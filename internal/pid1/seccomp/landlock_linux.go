//go:build amd64 || arm64

package seccomp

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/pid1/procs"
)

// LandlockOptions are the parts of the Landlock kind's filter that depend on the kernel and the policy.
type LandlockOptions struct {
	// Truncate, Ioctls, Sockets and Signals say that this kernel's Landlock does not cover them.
	Truncate, Ioctls, Sockets, Signals bool
	Devices                            bool
	// Forker is the one thread of PID 1 that shares the commands' Landlock domain.
	Forker int
}

// ask holds a call until the broker has answered it.
func ask(call uint32, conditions ...condition) refusal {
	return refusal{call, unix.SECCOMP_RET_USER_NOTIF, conditions}
}

// Requests that x/sys does not name.
const (
	fionread, fionbio, fionclex, fioclex, fioasync = 0x541b, 0x5421, 0x5450, 0x5451, 0x5452
	fiosetown, fiemap, fsgetxattr                  = 0x8901, 0xc020660b, 0x801c581f
)

// harmlessIoctls change nothing but a terminal, a descriptor, or a file that is
// open for writing. Others can change a file that is open only for reading.
var harmlessIoctls = []uint32{
	unix.TCGETS, unix.TCSETS, unix.TCSETSW, unix.TCSETSF, unix.TCGETS2, unix.TCSETS2, unix.TCSETSW2, unix.TCSETSF2,
	unix.TCSBRK, unix.TCXONC, unix.TCFLSH, unix.TIOCEXCL, unix.TIOCNXCL, unix.TIOCSCTTY, unix.TIOCNOTTY, unix.TIOCGPGRP,
	unix.TIOCSPGRP, unix.TIOCGSID, unix.TIOCOUTQ, unix.TIOCGWINSZ, unix.TIOCSWINSZ, unix.TIOCPKT, unix.TIOCGPTN,
	unix.TIOCSPTLCK, unix.TIOCGPTPEER, unix.TIOCSIG, fionread, fionbio, fionclex, fioclex, fioasync,
	unix.FICLONE, unix.FICLONERANGE, unix.FS_IOC_GETFLAGS, fiemap, fsgetxattr,
	unix.SIOCGIFNAME, unix.SIOCGIFINDEX, unix.SIOCGIFFLAGS, unix.SIOCGIFCONF,
}

// fileSystemIoctls are the types, or second bytes, of the requests that file systems take:
// the common ones and ext4's, XFS's, Btrfs's, F2FS's, bcachefs's, FAT's, SMB's and Ceph's.
var fileSystemIoctls = []uint32{'f', 'v', 'X', 0x94, 0xf5, 0xbc, 'r', 0xcf, 0x97}

// ioctlRules pass the harmless requests. A granted device's are unknown, so then they pass all but file systems'.
func ioctlRules(o LandlockOptions) []refusal {
	rules := []refusal{allowIoctls(harmlessIoctls...)}
	if !o.Devices {
		return append(rules, refuse(unix.SYS_IOCTL, unix.ENOTTY))
	}
	return append(rules, refuseIoctls(fileSystemIoctls...)...)
}

func allowIoctls(requests ...uint32) refusal {
	return refusal{unix.SYS_IOCTL, unix.SECCOMP_RET_ALLOW, []condition{oneOf(1, requests...)}}
}

// refuseIoctls refuses every request of these types.
func refuseIoctls(kinds ...uint32) (rules []refusal) {
	for _, kind := range kinds {
		conditions := []condition{noBit(1, ^kind<<8&0xff00)}
		for bits := kind << 8; bits != 0; bits &= bits - 1 {
			conditions = append(conditions, anyBit(1, bits&-bits))
		}
		rules = append(rules, refuse(unix.SYS_IOCTL, unix.ENOTTY, conditions...))
	}
	return rules
}

// unshared are the rules that take the place of namespaces.
var unshared = []refusal{
	// The network is the host's, so an IP socket is one that the supervisor has connected to itself.
	ask(unix.SYS_SOCKET, oneOf(0, unix.AF_INET, unix.AF_INET6)), ask(unix.SYS_CONNECT),
	// Fast Open is a connect call in disguise, and IP options can route a packet elsewhere.
	refuse(unix.SYS_SENDTO, unix.EOPNOTSUPP, anyBit(3, unix.MSG_FASTOPEN)),
	refuse(unix.SYS_SENDMSG, unix.EOPNOTSUPP, anyBit(2, unix.MSG_FASTOPEN)),
	refuse(unix.SYS_SENDMMSG, unix.EOPNOTSUPP, anyBit(3, unix.MSG_FASTOPEN)),
	refuse(unix.SYS_SETSOCKOPT, unix.EPERM, oneOf(1, unix.SOL_IP), oneOf(2, unix.IP_OPTIONS)),
	// Joining a multicast group announces it on the host's network, and a proxied socket must stay on the loopback device.
	refuse(unix.SYS_SETSOCKOPT, unix.EPERM, oneOf(1, unix.SOL_IP, unix.SOL_IPV6), oneOf(2, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP)),
	refuse(unix.SYS_SETSOCKOPT, unix.EPERM, oneOf(1, unix.SOL_IP), oneOf(2, unix.IP_ADD_MEMBERSHIP, unix.IP_ADD_SOURCE_MEMBERSHIP)),
	refuse(unix.SYS_SETSOCKOPT, unix.EPERM, oneOf(1, unix.SOL_IPV6), oneOf(2, unix.IPV6_ADD_MEMBERSHIP)),
	refuse(unix.SYS_SETSOCKOPT, unix.EPERM, oneOf(1, unix.SOL_SOCKET), oneOf(2, unix.SO_BINDTODEVICE, unix.SO_BINDTOIFINDEX)),
	// glibc's resolver insists on this option, which its proxied socket cannot have.
	refuse(unix.SYS_SETSOCKOPT, 0, oneOf(1, unix.SOL_IP), oneOf(2, unix.IP_RECVERR)),
	refuse(unix.SYS_SETSOCKOPT, 0, oneOf(1, unix.SOL_IPV6), oneOf(2, unix.IPV6_RECVERR)),
	// The broker connects only streams.
	refuse(unix.SYS_SOCKET, unix.EACCES, oneOf(0, unix.AF_UNIX), anyBit(1, 0xf&^unix.SOCK_STREAM)),
	refuse(unix.SYS_SOCKET, unix.EPROTONOSUPPORT, oneOf(0, unix.AF_NETLINK), noneOf(2, unix.NETLINK_ROUTE)),
	// The tag says which processes are the sandbox's.
	refuse(unix.SYS_SETRLIMIT, unix.EPERM, oneOf(0, procs.TagLimit)),
	refuse(unix.SYS_PRLIMIT64, unix.EPERM, oneOf(1, procs.TagLimit), noneOf(2, 0)),
	refuse(unix.SYS_PRLIMIT64, unix.EPERM, oneOf(1, procs.TagLimit), noneOf(2, 0).high()),
	// The broker must be able to read a caller, so this succeeds and does nothing.
	refuse(unix.SYS_PRCTL, 0, oneOf(0, unix.PR_SET_DUMPABLE)),
	// These name a process in a way that the broker cannot pin down. Programs fall back on kill.
	refuse(unix.SYS_PIDFD_SEND_SIGNAL, unix.ENOSYS),
	refuse(unix.SYS_FCNTL, unix.EPERM, oneOf(1, unix.F_SETOWN_EX)),
	refuse(unix.SYS_IOCTL, unix.EPERM, oneOf(1, fiosetown, unix.SIOCSPGRP)),
	// As in the first filter, whose errno would give way to ours for an unlisted request.
	refuse(unix.SYS_IOCTL, unix.EPERM, oneOf(1, unix.TIOCSTI, unix.TIOCLINUX)),
	refuse(unix.SYS_SETPRIORITY, unix.EPERM, noneOf(0, unix.PRIO_PROCESS)),
	refuse(unix.SYS_IOPRIO_SET, unix.EPERM, noneOf(0, 1)), // IOPRIO_WHO_PROCESS

	// Calls on another process. 0 is the caller.
	ask(unix.SYS_FCNTL, oneOf(1, unix.F_SETOWN), noneOf(2, 0)),
	ask(unix.SYS_SETPRIORITY, noneOf(1, 0)), ask(unix.SYS_IOPRIO_SET, noneOf(1, 0)),
	ask(unix.SYS_SCHED_SETAFFINITY, noneOf(0, 0)), ask(unix.SYS_SCHED_SETPARAM, noneOf(0, 0)),
	ask(unix.SYS_SCHED_SETSCHEDULER, noneOf(0, 0)), ask(unix.SYS_SCHED_SETATTR, noneOf(0, 0)),

	ask(unix.SYS_IOCTL, oneOf(1, unix.TIOCGPTPEER)),
}

// signalRules ask as little as they can, since a call that waits for the broker can be interrupted.
func signalRules(o LandlockOptions) []refusal {
	rules := []refusal{ask(unix.SYS_KILL, oneOf(0, ^uint32(0)))} // -1
	for _, c := range []struct{ call, target, signal uint32 }{
		{unix.SYS_KILL, 0, 1}, {unix.SYS_TKILL, 0, 1}, {unix.SYS_TGKILL, 1, 2},
		{unix.SYS_RT_SIGQUEUEINFO, 0, 1}, {unix.SYS_RT_TGSIGQUEUEINFO, 1, 2},
	} {
		switch {
		case !o.Signals: // SIGSTOP could catch a child of the forker before its exec
			rules = append(rules, ask(c.call, oneOf(c.target, uint32(o.Forker))), ask(c.call, noneOf(c.target, 0), oneOf(c.signal, uint32(unix.SIGSTOP))))
		case c.call == unix.SYS_TGKILL: // Go preempts its threads with SIGURG, which is ignored by default
			rules = append(rules, ask(c.call, noneOf(c.signal, uint32(unix.SIGURG))))
		default:
			rules = append(rules, ask(c.call, noneOf(c.target, 0)))
		}
	}
	return rules
}

// hostIPC would reach the host's own objects.
var hostIPC = []uint32{
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP, unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL,
	unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
}

// Landlocked returns the second filter of commands that have no namespaces.
func Landlocked(o LandlockOptions) []unix.SockFilter {
	rules := slices.Concat(unshared, legacyUnshared, openRules(o.Truncate), signalRules(o), ioctlRules(o))
	if o.Sockets {
		// A datagram can name any socket, and does so in memory.
		rules = append(rules, refuse(unix.SYS_SOCKETPAIR, unix.EACCES, anyBit(1, unix.SOCK_DGRAM)))
	}
	for _, call := range hostIPC {
		rules = append(rules, refuse(call, unix.EPERM))
	}
	// A read-only mount would refuse these changes too, and Landlock does not.
	return second(rules, append(slices.Collect(maps.Keys(chowns)), unix.SYS_UTIMENSAT), !o.Ioctls)
}
