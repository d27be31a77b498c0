// Package stack grows a goroutine's stack in one step.
package stack

// Reserve is for the top of a new goroutine that is about to call deep. Go would double its stack several
// times on the way down, and adjust every frame each time, which came to a twelfth of a small tool call.
func Reserve() { frame(false) }

// frame needs 16 KiB, the largest stack that Go keeps ready, and touches none of it.
//
//go:noinline
func frame(use bool) {
	if use {
		var room [10 << 10]byte
		keep(room[:])
	}
}

//go:noinline
func keep([]byte) {}
