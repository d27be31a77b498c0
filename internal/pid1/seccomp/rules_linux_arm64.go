package seccomp

import "golang.org/x/sys/unix"

const architecture = unix.AUDIT_ARCH_AARCH64

// arm64 has only the newer spelling of each call.
var legacy, legacyForks []uint32

func legacyModeRefusals(uint32) []refusal { return nil }
