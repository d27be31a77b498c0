// Package launch starts this program again as a sandbox's first process, which
// then waits on its socket for a set-up.
//
// It imports next to nothing, so that an initialiser can use it before the
// program's heavy packages have run theirs.
package launch

// Name is argv[0] of PID 1.
const Name = "mitten-init"
