//go:build amd64 || arm64

package tree

import (
	"bytes"
	"errors"
	"io"
	"math"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A session that moves cannot be told to tidy up first, so these two take a tree of any depth and size, and need no
// more than its owner's rights. They change the current folder.

// Pack writes a folder that nothing uses as a stream, and returns what it takes on the disk.
func Pack(w io.Writer, dir string) (size int64, err error) {
	p := &packer{walker: walker{inodes: map[inode]int{}}}
	err = encode(w, func(visit func(entry, *os.File) error) error {
		p.visit = func(e entry, content *os.File) error {
			if !e.Again {
				size += block + p.current.bytes
			}
			// An access list goes last, since it can take away the right to set the others.
			slices.SortFunc(e.Attrs, func(a, b attribute) int { return bytes.Compare(b.Name, a.Name) })
			if !e.isFolder() {
				p.relock() // it is open now, and the rest may take long
			}
			return visit(e, content)
		}
		return p.pack(dir, "", 0)
	})
	return size, err
}

type packer struct {
	walker
	current *Node
	// relock gives current its own mode back.
	relock func()
}

func (p *packer) pack(path, name string, depth int) error {
	n, err := look("", path)
	if err != nil {
		return err
	}
	relock, rights := func() {}, map[uint32]uint32{unix.S_IFREG: 0o400, unix.S_IFDIR: 0o500}[n.kind()]
	if n.Mode&rights != rights && unix.Access(path, rights>>6) != nil && unix.Chmod(path, n.Mode&0o7777|rights) == nil {
		relock = func() { _ = unix.Chmod(path, n.Mode&0o7777) } // the stream has its mode either way
	}
	defer relock()
	p.current, p.relock, n.Opaque = n, relock, n.isFolder() && isOpaque(path)
	if err := p.walk(n, name, depth); err != nil || !n.isFolder() {
		return err
	}
	dir, err := open(path)
	if err != nil {
		return err
	}
	names, err := dir.Readdirnames(0)
	if err = errors.Join(err, dir.Close()); err == nil {
		err = os.Chdir(path)
	}
	if err != nil {
		return err
	}
	for i := 0; i < len(names) && err == nil; i++ {
		err = p.pack(names[i], names[i], depth+1)
	}
	return errors.Join(err, os.Chdir(".."))
}

// Unpack writes the next stream to a folder, and returns once that is on the disk. It uses the name DIR.links meanwhile.
// It keeps set-ID bits, since the stream is Mitten's own and a move must change no file.
func Unpack(from io.Reader, to Target) error {
	b := &builder{Target: to, inodes: map[int]string{}, links: to.Dir + ".links"}
	err := os.Mkdir(b.links, 0o700)
	if err == nil {
		err = (&Decoder{From: from, Room: math.MaxInt64}).decode(b, 0)
	}
	if err != nil {
		return err
	}
	// One by one, since RemoveAll would open the folder above, which may be out of a worker's reach.
	for _, name := range b.inodes {
		_ = unix.Unlink(name) // or it was renamed
	}
	if err := os.Remove(b.links); err != nil || Sync(to.Dir) == nil {
		return err
	}
	top, err := open(to.Dir) // a mode or a depth is in the way of syncing each
	if err != nil {
		return err
	}
	defer top.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(top.Fd())))
}
