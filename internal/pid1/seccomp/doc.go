// Package seccomp holds the sandbox's system call filter: the rules as data,
// and their compiler. A call that no rule names fails with ENOSYS, so programs
// fall back as they would on an older kernel.
package seccomp
