//go:build amd64 || arm64

package volume

// SetupPaths lists what a volume adds between an image's layers and a checkpoint's.
func SetupPaths() (paths []string) {
	for _, entry := range setup {
		paths = append(paths, "/"+entry.path)
	}
	return paths
}
