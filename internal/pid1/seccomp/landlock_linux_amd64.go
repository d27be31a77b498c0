package seccomp

import "golang.org/x/sys/unix"

// C libraries have long used utimensat for all three.
var legacyUnshared = []refusal{refuse(unix.SYS_UTIME, unix.ENOSYS), refuse(unix.SYS_UTIMES, unix.ENOSYS), refuse(unix.SYS_FUTIMESAT, unix.ENOSYS)}
