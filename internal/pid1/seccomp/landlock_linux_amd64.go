package seccomp

import "golang.org/x/sys/unix"

var legacyAttributes = []uint32{unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN}

func legacyUnshared(o LandlockOptions) []refusal {
	rules := []refusal{
		// C libraries have long used utimensat for all three.
		refuse(unix.SYS_UTIME, unix.ENOSYS), refuse(unix.SYS_UTIMES, unix.ENOSYS), refuse(unix.SYS_FUTIMESAT, unix.ENOSYS),
		refuse(unix.SYS_OPEN, unix.EACCES, anyBit(1, unix.O_WRONLY), anyBit(1, unix.O_RDWR)),
	}
	if o.Truncate {
		rules = append(rules, refuse(unix.SYS_OPEN, unix.EACCES, anyBit(1, unix.O_TRUNC), noBit(1, unix.O_ACCMODE)))
	}
	if o.Shm {
		rules = append(rules, ask(unix.SYS_OPEN, anyBit(1, unix.O_RDWR), anyBit(1, shmFlags)))
	}
	return rules
}

// shmNaming holds the calls with which a C library links and unlinks shared memory.
func shmNaming(uint32) []refusal { return []refusal{ask(unix.SYS_LINK), ask(unix.SYS_UNLINK)} }
