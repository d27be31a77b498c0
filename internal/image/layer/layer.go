// Package layer keeps the read-only folders that images and checkpoints are made of.
//
// A layer is a folder of state/layers, in the form of an overlay's upper folder under userxattr, with the
// owners of package owners. It appears there whole, by a rename, and never changes. It stays for as long as the
// [Base] of an image, a checkpoint or a volume names it.
package layer

import (
	"os"
	"path/filepath"
)

// MaxLayers bounds a Base, since the kernel takes an overlay's options in one page. Names have at most MaxName bytes.
const (
	MaxLayers = 150
	MaxName   = 24
)

// A Base is a whole file system, from which a volume can start.
type Base struct {
	// Image is the reference as it was given, and ImageID the digest of its config. Both are empty for
	// the files of a session on the host's system, which lie at [Workspace] and [Home].
	Image   string `json:"image,omitempty"`
	ImageID string `json:"image_id,omitempty"`
	// Env is the image's environment.
	Env []string `json:"env,omitempty"`
	// Entrypoint and Cmd are what the image runs unless told otherwise. Only an MCP server is started by them.
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	// Workdir is the image's working folder, or where a checkpoint's session saw its workspace.
	Workdir string `json:"workdir,omitempty"`
	// Layers names them from the bottom up. The first ImageLayers are the image's.
	Layers      []string `json:"layers"`
	ImageLayers int      `json:"image_layers,omitempty"`
	// Owners is the key of the map under which they were written.
	Owners string `json:"owners"`
}

// Where a Base without an image has a session's files.
const (
	Workspace = "/workspace"
	Home      = "/home"
)

// A Store is the layers of one state folder.
type Store struct{ State string }

// Folder holds them all.
func (s Store) Folder() string { return filepath.Join(s.State, "layers") }

// Has reports whether all these layers are there.
func (s Store) Has(names ...string) bool {
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(s.Folder(), name)); err != nil {
			return false
		}
	}
	return true
}
