// Package broker answers the system calls that seccomp holds. It runs in PID 1, with the commands' own user.
//
// In every sandbox it makes the commands' changes to the host's files, which Landlock denies to them, and
// passes their connections to the supervisor. Without namespaces it also stands in for what those would confine.
//
// A call that names its target in a register is checked and then left to the
// kernel. One that names it in memory or by a descriptor could be changed after
// the check, so the broker opens the target itself, checks what it opened, and
// acts on that. Such a call goes on to the kernel only where Landlock covers it.
package broker
