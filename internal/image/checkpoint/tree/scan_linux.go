//go:build amd64 || arm64

package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// The bounds of one tree. MaxPath leaves room, within the kernel's own bound, for the folder that holds it.
const (
	MaxEntries = 2_000_000
	MaxPath    = 3800
)

const opaqueAttr = "user.overlay.opaque"

var (
	errTooMany = fmt.Errorf("there are more than %d files", MaxEntries)
	errTooDeep = fmt.Errorf("the path is longer than %d bytes", MaxPath)
	// ErrHeavy is for a tree that weighs more than [Scan] was told to read.
	ErrHeavy = errors.New("the tree is too heavy")
)

// A Node is a file, a whiteout, or a folder with all that it holds.
type Node struct {
	header
	children map[string]*Node
	// source is where it was found. A whiteout needs none.
	source string
	id     inode
	ctime  int64
	// bytes is what it takes on the disk, and linked says that it has other names.
	bytes  int64
	linked bool
}

type inode struct{ dev, ino uint64 }

func (h *header) kind() uint32     { return h.Mode & unix.S_IFMT }
func (h *header) isFolder() bool   { return h.kind() == unix.S_IFDIR }
func (h *header) isWhiteout() bool { return h.kind() == unix.S_IFCHR }

// entryWeight is about as many bytes as can be copied in the time that it takes to make a file.
const entryWeight = 16 << 10

// Weight is the cost of writing the tree, in bytes.
func (n *Node) Weight() (weight int64) {
	n.each(func(n *Node) { weight += entryWeight + n.bytes })
	return weight
}

func (n *Node) each(visit func(*Node)) {
	visit(n)
	for _, child := range n.children {
		child.each(visit)
	}
}

// Folder returns one that root owns, to hold other trees.
func Folder(children map[string]*Node) *Node {
	return &Node{header: header{Mode: unix.S_IFDIR | 0o755}, children: children}
}

// Disown gives all of the tree to root.
func (n *Node) Disown() { n.each(func(n *Node) { n.UID, n.GID = 0, 0 }) }

// Scan reads all about a folder but its files' content. It gives up beyond maxWeight. The path must hold no link.
func Scan(dir string, maxWeight int64) (*Node, error) {
	s := scanner{root: dir, weight: maxWeight, entries: MaxEntries}
	n, err := s.scan(dir)
	if err == nil {
		n.Opaque = false // an overlay ignores it on a layer's top
	}
	return n, err
}

// A scanner has so much weight and so many entries left to read.
type scanner struct {
	root            string
	weight, entries int64
}

func (s *scanner) scan(path string) (*Node, error) {
	if len(path)-len(s.root) > MaxPath {
		return nil, fmt.Errorf("%.80q...: %w", path[len(s.root):], errTooDeep)
	}
	n, err := look(s.root, path)
	if err != nil {
		return nil, err
	}
	s.weight, s.entries = s.weight-entryWeight-n.bytes, s.entries-1
	switch {
	case s.entries < 0:
		return nil, errTooMany
	case s.weight < 0:
		return nil, ErrHeavy
	case !n.isFolder():
		return n, nil
	}
	dir, err := open(path)
	if err != nil {
		return nil, err
	}
	n.Opaque = isOpaque(path)
	names, err := dir.Readdirnames(0)
	_ = dir.Close()
	n.children = make(map[string]*Node, len(names))
	for _, name := range names {
		if err == nil {
			n.children[name], err = s.scan(path + "/" + name)
		}
	}
	return n, err
}

// look returns the node at a path beneath root, without what it holds.
func look(root, path string) (*Node, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	n := &Node{
		header: header{Mode: st.Mode, UID: st.Uid, GID: st.Gid, Times: [2]unix.Timespec{st.Atim, st.Mtim}},
		source: path, id: inode{st.Dev, st.Ino}, ctime: st.Ctim.Nano(),
	}
	n.linked = st.Nlink > 1 && !n.isFolder() && !n.isWhiteout()
	if n.kind() == unix.S_IFREG {
		n.Size, n.bytes = st.Size, min(st.Size, st.Blocks*512)
	} else if n.kind() == unix.S_IFBLK || n.isWhiteout() && st.Rdev != 0 {
		return nil, fmt.Errorf("%q is a device", path[len(root):])
	}
	return n, nil
}

func isOpaque(dir string) bool {
	var value [1]byte
	size, err := unix.Lgetxattr(dir, opaqueAttr, value[:])
	return err == nil && size == 1 && value[0] == 'y'
}

// open never waits, even for a FIFO that has taken a file's place.
func open(path string) (*os.File, error) {
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(unix.AT_FDCWD, path, how)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
