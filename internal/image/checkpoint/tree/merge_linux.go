//go:build amd64 || arm64

package tree

import (
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"
)

// Over returns one layer that shows what n does when it lies over lower. It uses both up. Call [Node.Prune] after the last.
func (n *Node) Over(lower *Node) *Node {
	if lower == nil || !n.isFolder() || n.Opaque {
		return n
	}
	if n.Opaque = lower.Opaque || !lower.isFolder(); !lower.isFolder() {
		return n
	}
	for name, child := range n.children {
		lower.children[name] = child.Over(lower.children[name])
	}
	n.children = lower.children
	return n
}

// Prune drops the whiteouts that hide nothing, which an overlay would list in a folder that only one layer has.
// beneath holds the layers' folders from the bottom up, and others the paths of any further files that lie beneath.
func (n *Node) Prune(beneath, others []string) error { return n.prune("", beneath, others) }

func (n *Node) prune(path string, beneath, others []string) error {
	if n.Opaque {
		beneath, others = nil, nil
	}
	for name, child := range n.children {
		if !child.isFolder() && !child.isWhiteout() {
			continue
		}
		shown, folders, err := lookUp(beneath, name)
		if err == nil && child.isFolder() {
			err = child.prune(path+"/"+name, folders, others)
		} else if !shown && !slices.Contains(others, path+"/"+name) {
			delete(n.children, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lookUp finds a name as an overlay of these folders would. If it is a folder, it returns those that merge there.
func lookUp(layers []string, name string) (shown bool, folders []string, err error) {
	for _, dir := range slices.Backward(layers) {
		var st unix.Stat_t
		path := dir + "/" + name
		if err := unix.Lstat(path, &st); errors.Is(err, unix.ENOENT) {
			continue
		} else if err != nil {
			return false, nil, &fs.PathError{Op: "read", Path: path, Err: err}
		}
		found := header{Mode: st.Mode}
		if shown = shown || !found.isWhiteout(); found.isFolder() {
			folders = slices.Insert(folders, 0, path)
		}
		if !found.isFolder() || isOpaque(path) {
			break
		}
	}
	return shown, folders, nil
}
