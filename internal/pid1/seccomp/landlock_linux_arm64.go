package seccomp

var legacyUnshared []refusal
