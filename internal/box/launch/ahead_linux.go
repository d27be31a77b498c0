//go:build amd64 || arm64

package launch

import "sync/atomic"

var spare atomic.Pointer[func() (Child, error)]

// Ahead starts the PID 1 of the next sandbox, and does not wait for it. Nothing
// in it depends on a policy yet. Call it at most once, and [Forget] before exiting.
func Ahead() {
	result := begin(Name, namespaces, keepCapabilities)
	spare.Store(&result)
}

// Forget ends the PID 1 that [Ahead] started, if no sandbox has taken it.
func Forget() {
	if result := spare.Swap(nil); result != nil {
		if child, err := (*result)(); err == nil {
			child.Discard()
		}
	}
}
