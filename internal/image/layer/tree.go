package layer

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/worker"
)

var (
	emptyJob = worker.Define("empty", func(dir string, _ io.Reader, _ io.Writer) (bool, error) { return true, empty(dir) })
	sizeJob  = worker.Define("size", func(dir string, _ io.Reader, _ io.Writer) (int64, error) { return measure(dir, math.MaxInt) })
)

// maxOpen bounds the nested folders that this process has open for one tree.
const maxOpen = 64

func treeView(dir string, writable bool) worker.View {
	return worker.View{Folders: []worker.Folder{{Path: dir, At: "/tree", Writable: writable}}}
}

// Remove removes a folder, however deep it is and whichever of an image's users own its files. It follows
// no link, and a folder that is not there is no error.
func Remove(dir string) error {
	err := empty(dir)
	if errors.Is(err, fs.ErrPermission) {
		_, err = emptyJob.Run(context.Background(), treeView(dir, true), "/tree")
	}
	if err == nil || errors.Is(err, unix.ENOTDIR) {
		err = os.Remove(dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return &fs.PathError{Op: "remove", Path: dir, Err: err}
	}
	return nil
}

// Size is what such a folder takes on the disk. A file with several names counts once.
func Size(dir string) (int64, error) {
	size, err := measure(dir, maxOpen)
	// A descriptor for each level is then the worker's, and not one that all sessions share.
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, errDeep) {
		size, err = sizeJob.Run(context.Background(), treeView(dir, false), "/tree")
	}
	if err != nil {
		return 0, &fs.PathError{Op: "measure", Path: dir, Err: err}
	}
	return size, nil
}

// within calls visit for each name in a folder. What vanishes meanwhile is no error.
func within(parent int, name string, visit func(dir int, name string) error) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	for i := 0; i < len(names) && err == nil; i++ {
		if err = visit(fd, names[i]); errors.Is(err, unix.ENOENT) {
			err = nil
		}
	}
	return err
}

// empty removes all that is in a folder. A descriptor for each level would run out, so it moves what lies
// too deep to the top, for another round.
func empty(dir string) error {
	var top int
	var moved bool
	var remove func(dir int, name string, depth int) error
	remove = func(dir int, name string, depth int) error {
		if err := unix.Unlinkat(dir, name, 0); !errors.Is(err, unix.EISDIR) {
			return err
		}
		switch err := unix.Unlinkat(dir, name, unix.AT_REMOVEDIR); {
		case !errors.Is(err, unix.ENOTEMPTY):
			return err
		case depth == maxOpen:
			moved = true
			return unix.Renameat(dir, name, top, rand.Text())
		}
		if err := within(dir, name, func(dir int, name string) error { return remove(dir, name, depth+1) }); err != nil {
			return err
		}
		return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	}
	for {
		moved = false
		err := within(unix.AT_FDCWD, dir, func(dir int, name string) error {
			top = dir
			return remove(dir, name, 0)
		})
		if err != nil || !moved {
			return err
		}
	}
}

var errDeep = errors.New("the tree is too deep")

func measure(dir string, levels int) (size int64, err error) {
	linked := map[uint64]bool{}
	var add func(dir int, name string) error
	add = func(dir int, name string) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil || linked[stat.Ino] {
			return err
		}
		size += max(stat.Blocks, 1) * 512 // an empty file takes an inode
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			if levels == 0 {
				return errDeep
			}
			levels--
			defer func() { levels++ }()
			return within(dir, name, add)
		} else if stat.Nlink > 1 {
			linked[stat.Ino] = true
		}
		return nil
	}
	err = add(unix.AT_FDCWD, dir)
	return size, err
}
