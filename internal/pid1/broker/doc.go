// Package broker answers the system calls that Landlock does not cover, for
// commands that have no namespaces. It runs in PID 1, with the commands' own user
// and no capabilities.
//
// A call that names its target in a register is checked and then left to the
// kernel. One that names it in memory or by a descriptor could be changed after
// the check, so the broker opens the target itself, checks what it opened, and
// acts on that. Such a call goes on to the kernel only where Landlock covers it.
package broker
