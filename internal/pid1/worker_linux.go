//go:build amd64 || arm64

package pid1

// These parts of a set-up also serve first processes that are not sandboxes.

// CloseInherited closes the descriptors above 3 that the supervisor was itself handed.
func CloseInherited() error { return closeInherited() }

// NewTmpfs returns a detached mount for a new root.
func NewTmpfs() (int, error) { return newFilesystem("tmpfs", sealed, "mode", "755") }
