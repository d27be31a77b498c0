//go:build amd64 || arm64

package namespaces

import (
	"encoding/binary"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// folderWatch calls back when an entry appears in one of some folders. Where
// inotify is not to be had it does nothing, and the monitor's timer is all there is.
type folderWatch struct {
	wake  chan struct{}
	known map[string]bool
}

// watcher is the program's one inotify instance, since a user may have only 128.
var watcher struct {
	sync.Mutex
	file      *os.File
	fd        int
	listeners map[int]map[*folderWatch]bool // by watch descriptor
}

func newFolderWatch(changed func()) *folderWatch {
	w := &folderWatch{wake: make(chan struct{}, 1), known: map[string]bool{}}
	go func() {
		for range w.wake {
			changed()
		}
	}()
	return w
}

func (w *folderWatch) add(folders []string) {
	watcher.Lock()
	defer watcher.Unlock()
	if watcher.file == nil {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return
		}
		watcher.fd, watcher.file, watcher.listeners = fd, os.NewFile(uintptr(fd), "inotify"), map[int]map[*folderWatch]bool{}
		go readEvents(watcher.file)
	}
	for _, folder := range folders {
		if w.known[folder] {
			continue
		}
		wd, err := unix.InotifyAddWatch(watcher.fd, folder, unix.IN_CREATE|unix.IN_MOVED_TO|unix.IN_ONLYDIR|unix.IN_DONT_FOLLOW)
		if err != nil {
			continue
		}
		if watcher.listeners[wd] == nil {
			watcher.listeners[wd] = map[*folderWatch]bool{}
		}
		w.known[folder], watcher.listeners[wd][w] = true, true
	}
}

func (w *folderWatch) close() {
	watcher.Lock()
	defer watcher.Unlock()
	for wd, listeners := range watcher.listeners {
		delete(listeners, w)
		if len(listeners) == 0 {
			delete(watcher.listeners, wd)
			_, _ = unix.InotifyRmWatch(watcher.fd, uint32(wd)) // it went with its folder, if that has gone
		}
	}
	close(w.wake)
}

func readEvents(file *os.File) {
	buffer := make([]byte, 16<<10)
	for {
		n, err := file.Read(buffer)
		if err != nil {
			return
		}
		watcher.Lock()
		for events := buffer[:n]; len(events) >= unix.SizeofInotifyEvent; {
			for w := range watcher.listeners[int(int32(binary.NativeEndian.Uint32(events)))] {
				if binary.NativeEndian.Uint32(events[4:])&unix.IN_IGNORED != 0 {
					clear(w.known) // the folder has gone, and may come back
				}
				select {
				case w.wake <- struct{}{}:
				default:
				}
			}
			events = events[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:]):]
		}
		watcher.Unlock()
	}
}
