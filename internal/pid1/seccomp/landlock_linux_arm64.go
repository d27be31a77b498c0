package seccomp

var (
	legacyAttributes []uint32
	legacyUnshared   []refusal
)
