//go:build amd64 || arm64

package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A header is what a layer keeps of an inode. A character device is a whiteout.
type header struct {
	Mode     uint32
	UID, GID uint32 `json:",omitempty"`
	// Times are those of the last access and the last change of content.
	Times  [2]unix.Timespec
	Size   int64 `json:",omitempty"`
	Opaque bool  `json:",omitempty"`
}

// An entry is one step of a walk, in which a folder comes just before all that it holds.
type entry struct {
	header
	// Depth is 0 for the top, which has no name.
	Depth int
	Name  []byte `json:",omitempty"`
	// Inode is shared by the names of one file, and 0 if it has one. Only the first has the rest.
	Inode  int         `json:",omitempty"`
	Again  bool        `json:",omitempty"`
	Target []byte      `json:",omitempty"`
	Attrs  []attribute `json:",omitempty"`
}

type attribute struct{ Name, Value []byte }

func (e *entry) hasContent() bool { return e.kind() == unix.S_IFREG && !e.Again }

// isKept leaves out an overlay's own attributes, but not those that it stores for an overlay above it.
func isKept(attr string) bool {
	own := strings.HasPrefix(attr, "user.overlay.") && !strings.HasPrefix(attr, "user.overlay.overlay.")
	return strings.HasPrefix(attr, "user.") && !own || strings.HasPrefix(attr, "system.posix_acl_")
}

// A walker hands visit each entry, and a regular file's content.
type walker struct {
	visit  func(e entry, content *os.File) error
	inodes map[inode]int
	buffer [64 << 10]byte // the kernel's bound on an attribute, and on a list of them
}

func (n *Node) walk(visit func(e entry, content *os.File) error) error {
	w := walker{visit: visit, inodes: map[inode]int{}}
	return w.walk(n, "", 0)
}

func (w *walker) walk(n *Node, name string, depth int) (err error) {
	e := entry{header: n.header, Depth: depth, Name: []byte(name)}
	if n.linked {
		if e.Inode, e.Again = w.inodes[n.id]; !e.Again {
			e.Inode = len(w.inodes) + 1
			w.inodes[n.id] = e.Inode
		}
	}
	if err := w.read(n, e); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(n.children)) {
		if err := w.walk(n.children[name], name, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (w *walker) read(n *Node, e entry) error {
	if e.kind() == unix.S_IFLNK {
		target, err := os.Readlink(n.source)
		if err != nil {
			return err
		}
		e.Target = []byte(target)
	}
	if n.source == "" || !e.isFolder() && !e.hasContent() {
		return w.visit(e, nil)
	}
	file, err := open(n.source)
	if err != nil {
		return err
	}
	defer file.Close()
	if e.Attrs, err = w.attributes(int(file.Fd())); err != nil {
		return &fs.PathError{Op: "read the attributes of", Path: n.source, Err: err}
	}
	return w.visit(e, file)
}

func (w *walker) attributes(fd int) (attrs []attribute, err error) {
	size, err := unix.Flistxattr(fd, w.buffer[:])
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(string(w.buffer[:size]), "\x00") {
		if !isKept(name) {
			continue
		}
		if size, err = unix.Fgetxattr(fd, name, w.buffer[:]); err != nil {
			return nil, err
		}
		attrs = append(attrs, attribute{[]byte(name), slices.Clone(w.buffer[:size])})
	}
	return attrs, nil
}

// extents calls use for each stretch of a file's first size bytes that is no hole. The file is at offset then.
func extents(file *os.File, size int64, use func(offset, length int64) error) error {
	for end := int64(0); end < size; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			return nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err == nil {
			_, err = file.Seek(start, io.SeekStart)
		}
		if err == nil {
			err = use(start, min(end, size)-start)
		}
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("%s shrank while it was read", file.Name())
		} else if err != nil {
			return err
		}
	}
	return nil
}
