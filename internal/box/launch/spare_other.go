//go:build !linux || !(amd64 || arm64)

package launch

// A Spare has nothing to keep where no sandbox starts.
type Spare struct{}

// Close does nothing.
func (*Spare) Close() {}

// Ahead does nothing.
func Ahead(string) {}

// DiscardAhead does nothing.
func DiscardAhead() {}
