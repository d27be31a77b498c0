package secretfile

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// localFilesystems are those on which inotify hears of every change.
var localFilesystems = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}

// A watch spares each call in a large workspace a stat of every folder. The
// kernel queues an event before the change returns, so an empty queue is proof.
// The zero watch proves nothing, and one that meets any trouble becomes that.
type watch struct {
	on  bool
	fd  int
	top Stamp
	// whole says that a walk has ended since the last event, with every folder watched.
	whole bool
}

func (w *watch) open(root string, folders int) {
	// The user's editor and dev servers draw on the same allowance.
	text, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	allowed, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	var fs unix.Statfs_t
	top, err := StampOf(root)
	if err != nil || folders > allowed/4 || unix.Statfs(root, &fs) != nil || !slices.Contains(localFilesystems, uint32(fs.Type)) {
		return
	}
	if fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		*w = watch{on: true, fd: fd, top: top}
	}
}

func (w *watch) close() {
	if w.on {
		_ = unix.Close(w.fd)
	}
	*w = watch{}
}

func (w *watch) add(dir string) bool {
	if !w.on {
		return false
	}
	_, err := unix.InotifyAddWatch(w.fd, dir, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ATTRIB|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
	// The folder's parent tells when it comes back, or is opened up.
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.EACCES) {
		w.close()
	}
	return err == nil
}

// covers gives up on a tree that spans file systems.
func (w *watch) covers(folder Stamp) {
	if folder.device != w.top.device {
		w.close()
	}
}

func (w *watch) walked() { w.whole = w.on }

// quiet reports whether no folder and no candidate has appeared since the last walk.
func (w *watch) quiet(top Stamp) bool {
	var buffer [4096]byte
	for w.on {
		n, err := unix.Read(w.fd, buffer[:])
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			w.close()
		}
		for events := buffer[:max(n, 0)]; len(events) >= unix.SizeofInotifyEvent; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			name := unix.ByteSliceToString(events[unix.SizeofInotifyEvent:end])
			if binary.NativeEndian.Uint32(events[4:])&(unix.IN_ISDIR|unix.IN_Q_OVERFLOW|unix.IN_IGNORED) != 0 || name == ".git" || IsCandidate(name) {
				w.whole = false
			}
			events = events[end:]
		}
	}
	return w.whole && top.inode == w.top.inode
}
