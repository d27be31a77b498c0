//go:build amd64 || arm64

package tree

import (
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
)

// An Index is enough of a scan to tell later what has changed.
type Index struct {
	Kind   uint32
	Opaque bool
	Inode  uint64
	// Ctime is 0 if the file could change again and keep it.
	Ctime    int64
	Children map[string]*Index
}

// Index describes a tree that stood still from before the folder later was made until it had been copied.
func (n *Node) Index(later string) (*Index, error) {
	var made unix.Stat_t
	if err := unix.Stat(later, &made); err != nil {
		return nil, &fs.PathError{Op: "read", Path: later, Err: err}
	}
	// Times advance in steps, so a file from the latest step can be written again unseen.
	trusted := map[uint64]int64{}
	return n.index(func(n *Node) bool {
		before, known := trusted[n.id.dev]
		if !known {
			var system unix.Statfs_t
			switch err := unix.Statfs(n.source, &system); {
			case err != nil || system.Type == unix.TMPFS_MAGIC: // there a write through a mapping leaves no trace
			case n.id.dev == made.Dev:
				before = made.Ctim.Nano()
			default:
				before = made.Ctim.Nano() - int64(2*time.Second)
			}
			trusted[n.id.dev] = before
		}
		return n.ctime < before
	}), nil
}

func (n *Node) index(settled func(*Node) bool) *Index {
	i := &Index{Kind: n.kind(), Opaque: n.Opaque, Inode: n.id.ino}
	if settled(n) {
		i.Ctime = n.ctime
	}
	if len(n.children) > 0 {
		i.Children = make(map[string]*Index, len(n.children))
	}
	for name, child := range n.children {
		i.Children[name] = child.index(settled)
	}
	return i
}

// Changes returns the layer that, laid over the folder as it was at the time of old, shows it as it is now.
// Both may be an overlay's upper folder: a name leaves one only if nothing beneath would show in its place.
// It is nil if no file has changed. Without old, all have.
func (n *Node) Changes(old *Index) *Node {
	changed := n.changes(old, nil)
	if changed != nil && old != nil {
		// A hard link cannot reach into another layer, so all of a file's names come along.
		linked := map[inode]bool{}
		changed.each(func(n *Node) { linked[n.id] = n.linked })
		changed = n.changes(old, linked)
	}
	if changed == nil || len(changed.children) == 0 {
		return nil
	}
	return changed
}

func (n *Node) changes(old *Index, also map[inode]bool) *Node {
	if old == nil || old.Kind != n.kind() {
		return n
	}
	// A renamed folder's files keep their times, but come to a path that had another inode.
	same := old.Inode == n.id.ino && old.Ctime == n.ctime && !also[n.id]
	switch {
	case n.isWhiteout() || same && !n.isFolder():
		return nil
	case !n.isFolder():
		return n
	}
	folder := *n
	if folder.Opaque = old.Opaque != n.Opaque; folder.Opaque {
		return &folder
	}
	folder.children = map[string]*Node{}
	for name, child := range n.children {
		if changed := child.changes(old.Children[name], also); changed != nil {
			folder.children[name] = changed
		}
	}
	for name := range old.Children {
		if n.children[name] == nil {
			folder.children[name] = &Node{header: header{Mode: unix.S_IFCHR}}
		}
	}
	if same && len(folder.children) == 0 {
		return nil
	}
	return &folder
}
