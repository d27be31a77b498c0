//go:build !linux || !(amd64 || arm64)

package launch

// Ahead does nothing where no sandbox can start.
func Ahead() {}

// Forget does nothing where no sandbox can start.
func Forget() {}
