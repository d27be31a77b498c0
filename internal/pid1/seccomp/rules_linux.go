//go:build amd64 || arm64

package seccomp

import (
	"maps"
	"slices"

	"golang.org/x/sys/unix"
)

// allowed are the calls that commands may make, unless a refusal applies.
var allowed = []uint32{
	// Files and folders, which the mounts and Landlock confine.
	unix.SYS_OPENAT, unix.SYS_CLOSE, unix.SYS_CLOSE_RANGE, unix.SYS_READ, unix.SYS_WRITE, unix.SYS_READV,
	unix.SYS_WRITEV, unix.SYS_PREAD64, unix.SYS_PWRITE64, unix.SYS_PREADV, unix.SYS_PWRITEV, unix.SYS_PREADV2,
	unix.SYS_PWRITEV2, unix.SYS_LSEEK, unix.SYS_FSTAT, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_STATFS,
	unix.SYS_FSTATFS, unix.SYS_GETDENTS64, unix.SYS_GETCWD, unix.SYS_CHDIR, unix.SYS_FCHDIR, unix.SYS_MKDIRAT,
	unix.SYS_MKNODAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_LINKAT,
	unix.SYS_SYMLINKAT, unix.SYS_READLINKAT, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_FCHMOD,
	unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2, unix.SYS_FCHOWN, unix.SYS_FCHOWNAT, unix.SYS_UMASK, unix.SYS_UTIMENSAT,
	unix.SYS_TRUNCATE, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_FADVISE64, unix.SYS_READAHEAD,
	unix.SYS_FSYNC, unix.SYS_FDATASYNC, unix.SYS_SYNC, unix.SYS_SYNCFS, unix.SYS_SYNC_FILE_RANGE, unix.SYS_FLOCK,
	unix.SYS_FCNTL, unix.SYS_IOCTL, unix.SYS_DUP, unix.SYS_DUP3, unix.SYS_PIPE2, unix.SYS_SENDFILE,
	unix.SYS_SPLICE, unix.SYS_TEE, unix.SYS_COPY_FILE_RANGE, unix.SYS_GETXATTR, unix.SYS_LGETXATTR,
	unix.SYS_FGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_FLISTXATTR, unix.SYS_SETXATTR,
	unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR, unix.SYS_FREMOVEXATTR,
	unix.SYS_GETXATTRAT, unix.SYS_LISTXATTRAT,
	// Waiting for events.
	unix.SYS_PPOLL, unix.SYS_PSELECT6, unix.SYS_EPOLL_CREATE1, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_PWAIT,
	unix.SYS_EPOLL_PWAIT2, unix.SYS_EVENTFD2, unix.SYS_SIGNALFD4, unix.SYS_TIMERFD_CREATE,
	unix.SYS_TIMERFD_SETTIME, unix.SYS_TIMERFD_GETTIME, unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH,
	unix.SYS_INOTIFY_RM_WATCH, unix.SYS_IO_SETUP, unix.SYS_IO_DESTROY, unix.SYS_IO_SUBMIT, unix.SYS_IO_CANCEL,
	unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS, unix.SYS_FUTEX, unix.SYS_FUTEX_WAITV, unix.SYS_SET_ROBUST_LIST,
	unix.SYS_FUTEX_WAIT, unix.SYS_FUTEX_WAKE, unix.SYS_FUTEX_REQUEUE, unix.SYS_RESTART_SYSCALL,
	// A process's own memory.
	unix.SYS_BRK, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MREMAP, unix.SYS_MPROTECT, unix.SYS_MADVISE,
	unix.SYS_MSYNC, unix.SYS_MINCORE, unix.SYS_MLOCK, unix.SYS_MLOCK2, unix.SYS_MUNLOCK, unix.SYS_MLOCKALL,
	unix.SYS_MUNLOCKALL, unix.SYS_MEMBARRIER, unix.SYS_MEMFD_CREATE, unix.SYS_MSEAL, unix.SYS_PKEY_ALLOC,
	unix.SYS_PKEY_FREE, unix.SYS_PKEY_MPROTECT, unix.SYS_GET_MEMPOLICY, unix.SYS_SET_MEMPOLICY, unix.SYS_MBIND,
	unix.SYS_MAP_SHADOW_STACK, unix.SYS_RSEQ,
	// Processes, which the PID namespace confines.
	unix.SYS_CLONE, unix.SYS_UNSHARE, unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	unix.SYS_WAIT4, unix.SYS_WAITID, unix.SYS_SET_TID_ADDRESS, unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID,
	unix.SYS_GETPGID, unix.SYS_SETPGID, unix.SYS_GETSID, unix.SYS_SETSID, unix.SYS_PIDFD_OPEN, unix.SYS_PRCTL,
	unix.SYS_PERSONALITY, unix.SYS_GETRLIMIT, unix.SYS_SETRLIMIT, unix.SYS_PRLIMIT64, unix.SYS_GETRUSAGE,
	unix.SYS_TIMES, unix.SYS_GETPRIORITY, unix.SYS_SETPRIORITY, unix.SYS_IOPRIO_GET, unix.SYS_IOPRIO_SET,
	unix.SYS_GETCPU, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY, unix.SYS_SCHED_SETAFFINITY,
	unix.SYS_SCHED_GETPARAM, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_GETSCHEDULER, unix.SYS_SCHED_SETSCHEDULER,
	unix.SYS_SCHED_GETATTR, unix.SYS_SCHED_SETATTR, unix.SYS_SCHED_GET_PRIORITY_MAX,
	unix.SYS_SCHED_GET_PRIORITY_MIN, unix.SYS_SCHED_RR_GET_INTERVAL,
	// Debugging. The kernel lets these reach only commands: PID 1 is not dumpable, and Landlock puts all else out of reach.
	unix.SYS_PTRACE, unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV, unix.SYS_KCMP, unix.SYS_GET_ROBUST_LIST,
	// Signals.
	unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_SIGALTSTACK,
	unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_RT_SIGRETURN, unix.SYS_RT_SIGPENDING,
	unix.SYS_RT_SIGSUSPEND, unix.SYS_RT_SIGTIMEDWAIT, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
	// Identity. The namespace has one user and one group, or else an image's, which own nothing of the host's.
	unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID, unix.SYS_GETRESUID, unix.SYS_GETRESGID,
	unix.SYS_GETGROUPS, unix.SYS_SETUID, unix.SYS_SETGID, unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID,
	unix.SYS_SETRESGID, unix.SYS_SETFSUID, unix.SYS_SETFSGID, unix.SYS_SETGROUPS, unix.SYS_CAPGET, unix.SYS_CAPSET,
	// Clocks, timers and facts about the machine.
	unix.SYS_CLOCK_GETTIME, unix.SYS_CLOCK_GETRES, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_NANOSLEEP,
	unix.SYS_GETTIMEOFDAY, unix.SYS_GETITIMER, unix.SYS_SETITIMER, unix.SYS_TIMER_CREATE, unix.SYS_TIMER_DELETE,
	unix.SYS_TIMER_SETTIME, unix.SYS_TIMER_GETTIME, unix.SYS_TIMER_GETOVERRUN, unix.SYS_UNAME, unix.SYS_SYSINFO,
	unix.SYS_GETRANDOM,
	// Sockets, which the network namespace confines.
	unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_ACCEPT, unix.SYS_ACCEPT4,
	unix.SYS_CONNECT, unix.SYS_SHUTDOWN, unix.SYS_GETSOCKNAME, unix.SYS_GETPEERNAME, unix.SYS_GETSOCKOPT,
	unix.SYS_SETSOCKOPT, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_SENDMMSG, unix.SYS_RECVFROM, unix.SYS_RECVMSG,
	unix.SYS_RECVMMSG,
	// System V and POSIX IPC, which the IPC namespace confines.
	unix.SYS_SHMGET, unix.SYS_SHMAT, unix.SYS_SHMDT, unix.SYS_SHMCTL, unix.SYS_SEMGET, unix.SYS_SEMOP,
	unix.SYS_SEMTIMEDOP, unix.SYS_SEMCTL, unix.SYS_MSGGET, unix.SYS_MSGSND, unix.SYS_MSGRCV, unix.SYS_MSGCTL,
	unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK, unix.SYS_MQ_TIMEDSEND, unix.SYS_MQ_TIMEDRECEIVE, unix.SYS_MQ_NOTIFY,
	unix.SYS_MQ_GETSETATTR,
	// A program may confine itself further.
	unix.SYS_SECCOMP, unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE,
	unix.SYS_LANDLOCK_RESTRICT_SELF,
}

// Forbidden calls fail with EPERM, and a command that then fails is told their names. Any other that is not allowed
// fails as on an older kernel, with ENOSYS. So does clone3, whose flags a filter cannot read; programs then use clone.
var Forbidden = map[uint32]string{
	// A child of PID 1 whose exec has failed holds PID 1's descriptors for a moment after it has lost its memory, and with that its protection.
	unix.SYS_PIDFD_GETFD: "pidfd_getfd",
	// Changing or leaving the sandbox's view of the files.
	unix.SYS_MOUNT: "mount", unix.SYS_UMOUNT2: "umount2", unix.SYS_PIVOT_ROOT: "pivot_root", unix.SYS_CHROOT: "chroot",
	unix.SYS_SETNS: "setns", unix.SYS_OPEN_TREE: "open_tree", unix.SYS_MOVE_MOUNT: "move_mount", unix.SYS_MOUNT_SETATTR: "mount_setattr",
	unix.SYS_FSOPEN: "fsopen", unix.SYS_FSMOUNT: "fsmount", unix.SYS_FSPICK: "fspick", unix.SYS_FSCONFIG: "fsconfig",
	unix.SYS_OPEN_BY_HANDLE_AT: "open_by_handle_at",
	// Keyrings, which no namespace separates.
	unix.SYS_KEYCTL: "keyctl", unix.SYS_ADD_KEY: "add_key", unix.SYS_REQUEST_KEY: "request_key",
	// Large parts of the kernel that ordinary work does without. io_uring would also get past this filter.
	unix.SYS_IO_URING_SETUP: "io_uring_setup", unix.SYS_IO_URING_ENTER: "io_uring_enter", unix.SYS_IO_URING_REGISTER: "io_uring_register",
	unix.SYS_BPF: "bpf", unix.SYS_PERF_EVENT_OPEN: "perf_event_open", unix.SYS_USERFAULTFD: "userfaultfd",
	unix.SYS_SYSLOG: "syslog", unix.SYS_FANOTIFY_INIT: "fanotify_init",
	// The machine itself.
	unix.SYS_REBOOT: "reboot", unix.SYS_INIT_MODULE: "init_module", unix.SYS_FINIT_MODULE: "finit_module", unix.SYS_DELETE_MODULE: "delete_module",
	unix.SYS_SWAPON: "swapon", unix.SYS_SWAPOFF: "swapoff", unix.SYS_ACCT: "acct", unix.SYS_SETHOSTNAME: "sethostname",
	unix.SYS_SETTIMEOFDAY: "settimeofday", unix.SYS_CLOCK_SETTIME: "clock_settime", unix.SYS_ADJTIMEX: "adjtimex", unix.SYS_CLOCK_ADJTIME: "clock_adjtime",
}

// forbid gives an action to those calls, and to a new namespace, which would hand capabilities back.
func (p *program) forbid(action uint32) {
	p.refuse(refusal{unix.SYS_CLONE, action, []condition{anyBit(0, namespaceFlags)}})
	p.refuse(refusal{unix.SYS_UNSHARE, action, []condition{anyBit(0, namespaceFlags|unix.CLONE_NEWTIME)}})
	p.answer(action, slices.Collect(maps.Keys(Forbidden)))
}

const namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// refusals narrow allowed calls by their arguments.
var refusals = []refusal{
	// These type into a terminal.
	refuse(unix.SYS_IOCTL, unix.EPERM, oneOf(1, unix.TIOCSTI, unix.TIOCLINUX)),
	// Other families are rarely used kernel code, and vsock reaches the hypervisor from any namespace.
	refuse(unix.SYS_SOCKET, unix.EAFNOSUPPORT, noneOf(0, unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK)),
	refuse(unix.SYS_SOCKETPAIR, unix.EAFNOSUPPORT, noneOf(0, unix.AF_UNIX)),
	refuse(unix.SYS_SOCKET, unix.EPROTONOSUPPORT,
		oneOf(0, unix.AF_NETLINK), noneOf(2, unix.NETLINK_ROUTE, unix.NETLINK_SOCK_DIAG)),
	refuse(unix.SYS_SOCKET, unix.EPROTONOSUPPORT, oneOf(0, unix.AF_INET, unix.AF_INET6),
		noneOf(2, 0, unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6)),
}

const creating = unix.O_CREAT | unix.O_TMPFILE&^unix.O_DIRECTORY

// modeRefusals keep bits out of file modes. A set-user-ID file left in the
// workspace would hand its owner's account to any user of the host.
func modeRefusals(bits uint32, image bool) []refusal {
	rules := append(legacyModeRefusals(bits),
		refuse(unix.SYS_MKNODAT, unix.EPERM, anyBit(2, bits)),
		refuse(unix.SYS_OPENAT, unix.EPERM, anyBit(2, creating), anyBit(3, bits)),
	)
	for call, mode := range chmods {
		if !image { // whose packages set these bits; the broker keeps them off the host's files
			rules = append(rules, refuse(call, unix.EPERM, anyBit(mode, bits)))
		}
	}
	return rules
}

// Options are the parts of the filter that depend on the policy.
type Options struct {
	NoMemfd, Image bool
	// Barred holds the bits that no file may be given.
	Barred uint32
	// Broker lets PID 1 follow the commands' paths and borrow their descriptors. They are under a second filter, which does not.
	Broker bool
}

// Sandbox returns the filter of PID 1 and of all that it starts.
func Sandbox(o Options) []unix.SockFilter {
	rules := append(modeRefusals(o.Barred|unix.S_ISUID, o.Image), refusals...)
	if o.NoMemfd {
		rules = append(rules, refuse(unix.SYS_MEMFD_CREATE, unix.ENOSYS))
	}
	if !o.Broker { // as the broker would answer commands that run as root
		rules = append(rules, foreignOwners(errno(0), 0, 0)...)
	}
	p := begin(rules)
	if o.Broker {
		p.answer(unix.SECCOMP_RET_ALLOW, []uint32{unix.SYS_OPENAT2, unix.SYS_PIDFD_GETFD})
		// This filter has no listener, so they fail. An errno here would outrank the second filter, whose broker names them.
		p.forbid(unix.SECCOMP_RET_USER_NOTIF)
	} else {
		p.forbid(errno(unix.EPERM))
	}
	p.answer(unix.SECCOMP_RET_ALLOW, allowed, legacy)
	return p.end(errno(unix.ENOSYS))
}

// NoSpawn returns a second filter, which forbids new processes and leaves threads and exec alone.
func NoSpawn() []unix.SockFilter {
	p := begin([]refusal{refuse(unix.SYS_CLONE, unix.EPERM, noBit(0, unix.CLONE_THREAD))})
	p.answer(errno(unix.EPERM), legacyForks)
	return p.end(unix.SECCOMP_RET_ALLOW)
}

// FakeUsers returns a filter under which each change of user or group succeeds, and does nothing.
func FakeUsers() []unix.SockFilter {
	p := begin(nil)
	p.answer(errno(0), []uint32{
		unix.SYS_SETUID, unix.SYS_SETGID, unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID, unix.SYS_SETGROUPS,
	})
	return p.end(unix.SECCOMP_RET_ALLOW)
}

// KeepLimit returns a filter that keeps a process from changing a resource limit
// which the kernel ignores. So that a script's ulimit does not fail, a plain
// change succeeds and does nothing. One that also asks for the old value cannot.
//
// key, unless nil, lets a prlimit64 pass that has it in its two unused arguments. No command can read a filter.
func KeepLimit(resource uint32, key *[2]uint64) []unix.SockFilter {
	var passes []refusal
	if key != nil {
		passes = []refusal{{unix.SYS_PRLIMIT64, unix.SECCOMP_RET_ALLOW, []condition{
			oneOf(4, uint32(key[0])), oneOf(4, uint32(key[0]>>32)).high(), oneOf(5, uint32(key[1])), oneOf(5, uint32(key[1]>>32)).high(),
		}}}
	}
	return begin(append(passes,
		refuse(unix.SYS_SETRLIMIT, 0, oneOf(0, resource)),
		refuse(unix.SYS_PRLIMIT64, 0, oneOf(1, resource), oneOf(3, 0), oneOf(3, 0).high()),
		refuse(unix.SYS_PRLIMIT64, unix.EPERM, oneOf(1, resource), noneOf(2, 0)),
		refuse(unix.SYS_PRLIMIT64, unix.EPERM, oneOf(1, resource), noneOf(2, 0).high()),
	)).end(unix.SECCOMP_RET_ALLOW)
}
