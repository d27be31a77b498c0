package seccomp

import "golang.org/x/sys/unix"

var legacyAttributes []uint32

func legacyUnshared(LandlockOptions) []refusal { return nil }

// shmNaming holds the calls with which a C library links and unlinks shared memory.
func shmNaming(cwd uint32) []refusal {
	return []refusal{ask(unix.SYS_LINKAT, oneOf(0, cwd)), ask(unix.SYS_UNLINKAT, oneOf(0, cwd), oneOf(2, 0))}
}
