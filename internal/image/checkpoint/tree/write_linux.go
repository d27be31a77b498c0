//go:build amd64 || arm64

package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A Target is a folder that does not exist yet, to write a layer to.
type Target struct {
	Dir string
	// Owners says that there are users beside root.
	Owners bool
}

// Copy writes a tree that is in use. A later write to one of its files will change that file's ctime.
func (n *Node) Copy(to Target) error {
	return n.write(to, func(b *builder, e entry, content *os.File) error {
		// A page that is mapped and dirty takes further writes unseen, until it has been written back.
		if err := unix.SyncFileRange(int(content.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE); err != nil {
			return &fs.PathError{Op: "write back", Path: content.Name(), Err: err}
		}
		return b.copy(e, content)
	})
}

// Write writes a tree that is made of layers. It moves the files that lie in the folder spent, and copies the others:
// a hard link would show in a sandbox as a second name.
func (n *Node) Write(to Target, spent string) error {
	return n.write(to, func(b *builder, e entry, content *os.File) error {
		if strings.HasPrefix(content.Name(), spent+"/") {
			return b.add(e, func(path string) error { return os.Rename(content.Name(), path) })
		}
		return b.copy(e, content)
	})
}

func (n *Node) write(to Target, addFile func(*builder, entry, *os.File) error) error {
	b := &builder{Target: to, inodes: map[int]string{}}
	err := n.walk(func(e entry, content *os.File) error {
		if e.hasContent() {
			return addFile(b, e, content)
		}
		return b.add(e, nil)
	})
	if err != nil {
		return err
	}
	return b.leave(0)
}

// A builder writes entries that may be hostile. Each is new, and lies in a folder that the builder made, so no link can lead it astray.
type builder struct {
	Target
	// open holds the folders that lead to the latest entry. They get their modes and times last.
	open   []placed
	inodes map[int]string
	count  int
	// links, if set, lifts the bounds on a tree. The builder then enters each folder, and keeps a name of each hard link here.
	links string
}

type placed struct {
	entry
	path string
}

func (b *builder) copy(e entry, from *os.File) error {
	return b.addFile(e, func(to *os.File) error {
		if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
			return nil
		}
		return extents(from, e.Size, func(offset, length int64) error { return copyAt(to, offset, from, length) })
	})
}

func copyAt(to *os.File, offset int64, from io.Reader, length int64) error {
	_, err := to.Seek(offset, io.SeekStart)
	if err == nil {
		_, err = io.CopyN(to, from, length)
	}
	return err
}

func (b *builder) addFile(e entry, fill func(*os.File) error) error {
	return b.add(e, func(path string) error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		if err = fill(file); err == nil {
			err = file.Truncate(e.Size)
		}
		return errors.Join(err, file.Close())
	})
}

// add makes an entry, by makeFile if it has content.
func (b *builder) add(e entry, makeFile func(path string) error) error {
	path, err := b.place(e)
	if err != nil {
		return err
	}
	if e.Depth == 0 { // no sandbox sees a layer's top, and Mitten must be able to move it
		mode := uint32(unix.S_IFDIR | 0o755)
		if b.links != "" {
			mode = e.Mode | 0o700
		}
		e = entry{header: header{Mode: mode, Times: e.Times}}
	}
	switch kind := e.kind(); {
	case e.Again:
		// The name in links may be the one too many.
		if err = unix.Link(b.inodes[e.Inode], path); errors.Is(err, unix.EMLINK) && b.links != "" {
			err = unix.Rename(b.inodes[e.Inode], path)
		}
	case kind == unix.S_IFREG:
		err = makeFile(path)
	case kind == unix.S_IFDIR:
		err = unix.Mkdir(path, 0o700)
	case kind == unix.S_IFLNK:
		err = unix.Symlink(string(e.Target), path)
	case kind == unix.S_IFIFO || kind == unix.S_IFSOCK || e.isWhiteout():
		err = unix.Mknod(path, kind, 0)
	default:
		err = fmt.Errorf("no file has the mode %o", e.Mode)
	}
	switch {
	case err != nil:
		return b.failed(path, err)
	case e.isFolder():
		b.open = append(b.open, placed{e, path})
		return b.enter(path)
	case e.Again || e.isWhiteout():
		return nil
	case e.Inode != 0 && b.links != "":
		b.inodes[e.Inode] = fmt.Sprintf("%s/%d", b.links, e.Inode)
		if err := unix.Link(path, b.inodes[e.Inode]); err != nil {
			return b.failed(path, err)
		}
	case e.Inode != 0:
		b.inodes[e.Inode] = path
	}
	return b.finish(placed{e, path})
}

func (b *builder) enter(dir string) error {
	if b.links == "" {
		return nil
	}
	return os.Chdir(dir)
}

func (b *builder) failed(path string, err error) error {
	return fmt.Errorf("write %.200q: %w", strings.TrimPrefix(path, b.Dir), err)
}

// place checks an entry, and returns its path.
func (b *builder) place(e entry) (string, error) {
	name := string(e.Name)
	switch b.count++; {
	case b.count > MaxEntries && b.links == "":
		return "", errTooMany
	case e.Again && (e.isFolder() || b.inodes[e.Inode] == ""):
		return "", fmt.Errorf("%.80q is a hard link to nothing", name)
	case b.count == 1 && e.Depth == 0 && e.isFolder():
		return b.Dir, nil
	case e.Depth < 1 || e.Depth > len(b.open):
		return "", fmt.Errorf("%.80q lies in no folder", name)
	case name == "" || name == "." || name == ".." || bytes.ContainsAny(e.Name, "/\x00"):
		return "", fmt.Errorf("no file can have the name %.80q", name)
	case b.links != "":
		return name, b.leave(e.Depth)
	}
	path := b.open[e.Depth-1].path + "/" + name
	if len(path)-len(b.Dir) > MaxPath {
		return "", b.failed(path, errTooDeep)
	}
	return path, b.leave(e.Depth)
}

// leave finishes the open folders from a depth on.
func (b *builder) leave(depth int) error {
	for len(b.open) > depth {
		last := b.open[len(b.open)-1]
		b.open = b.open[:len(b.open)-1]
		if err := b.enter(".."); err != nil {
			return err
		} else if err := b.finish(last); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) finish(p placed) (err error) {
	if b.Owners && p.UID|p.GID != 0 {
		err = unix.Lchown(p.path, int(p.UID), int(p.GID))
	}
	if err == nil && p.Opaque && p.isFolder() {
		err = unix.Lsetxattr(p.path, opaqueAttr, []byte("y"), 0)
	}
	for _, attr := range p.Attrs {
		// An access list names users, which root alone cannot.
		if name := string(attr.Name); err == nil && isKept(name) {
			if err = unix.Lsetxattr(p.path, name, attr.Value, 0); errors.Is(err, unix.EINVAL) && strings.HasPrefix(name, "system.") {
				err = nil
			}
		}
	}
	if err == nil && p.kind() != unix.S_IFLNK {
		err = unix.Chmod(p.path, p.Mode&0o7777)
	}
	if err == nil {
		err = unix.UtimesNanoAt(unix.AT_FDCWD, p.path, p.Times[:], unix.AT_SYMLINK_NOFOLLOW)
	}
	if err != nil {
		return b.failed(p.path, err)
	}
	return nil
}

// fewFiles is how many are synced one by one. Syncing the whole file system waits for others' writes too, but only once.
const fewFiles = 100

// Sync returns when a layer that was just written is on the disk.
func Sync(dir string) error {
	top, err := open(dir)
	if err != nil {
		return err
	}
	defer top.Close()
	s := scanner{root: dir, weight: 1 << 62, entries: fewFiles}
	n, err := s.scan(dir)
	if errors.Is(err, errTooMany) {
		return os.NewSyscallError("syncfs", unix.Syncfs(int(top.Fd())))
	} else if err != nil {
		return err
	}
	// With all writes begun, one commit of the file system's journal serves them all.
	for _, step := range []func(*os.File) error{startWriting, (*os.File).Sync} {
		err := n.walk(func(_ entry, file *os.File) error {
			if file == nil {
				return nil
			}
			return step(file)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func startWriting(file *os.File) error {
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) // the sync that follows reports any failure
	return nil
}
