package seccomp

import "golang.org/x/sys/unix"

const architecture = unix.AUDIT_ARCH_AARCH64

// arm64 has only the newer spelling of each call.
var legacy, legacyForks, legacyWrites []uint32

var opens = map[uint32]uint32{unix.SYS_OPENAT: 2}

var chowns = map[uint32]uint32{unix.SYS_FCHOWN: 1, unix.SYS_FCHOWNAT: 2}

func legacyModeRefusals(uint32) []refusal { return nil }

var chmods = map[uint32]uint32{unix.SYS_FCHMOD: 1, unix.SYS_FCHMODAT: 2, unix.SYS_FCHMODAT2: 2}
