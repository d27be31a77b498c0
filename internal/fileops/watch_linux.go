package fileops

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"path"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Bounds on one watch. The kernel's queue bounds what waits between two requests.
const (
	maxWatchedFolders = 8192
	maxFoundEvents    = 1 << 15
)

// A watcher does its work only within a request, so one that nobody asks costs nothing.
type watcher struct {
	server    *Server
	top       string
	identity  [2]uint64
	recursive bool

	mu sync.Mutex
	fd int // -1 once it has ended
	// folders holds each one's path from the top, by its watch descriptor.
	folders map[int32]string
	pending []Event
	// draft is the cookie of the latest rename of a draft over a file.
	draft uint32
}

func identityOf(st *step) [2]uint64 { return [2]uint64{st.stat.Dev, st.stat.Ino} }

func (s *Server) watched() (found bool) {
	s.watchers.Range(func(any, any) bool {
		found = true
		return false
	})
	return found
}

func (s *Server) watch(ctx context.Context, p *place, r Request) error {
	folder, err := p.openFolder()
	if err != nil {
		return err
	}
	unix.Close(folder)
	w := &watcher{server: s, top: p.path(), identity: identityOf(p.last()), recursive: r.Recursive, folders: map[int32]string{}}
	if w.fd, err = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC); err != nil {
		return failure(TooLarge, "cannot start a watch: %v", err).hint("end another; the host's fs.inotify.max_user_instances bounds them")
	}
	if err := w.add(ctx, "", false); err != nil {
		unix.Close(w.fd)
		return err
	}
	s.watchers.Store(r.Watcher, w)
	return nil
}

func (s *Server) unwatch(name string) {
	if found, ok := s.watchers.LoadAndDelete(name); ok {
		w := found.(*watcher)
		w.mu.Lock()
		defer w.mu.Unlock()
		unix.Close(w.fd)
		w.fd = -1
	}
}

// open resolves a path from the top, and returns nil if a link lies on the way or a request could not reach it.
func (w *watcher) open(rel string) *place {
	file := path.Join(w.top, rel)
	p, err := w.server.resolve(file, lookup{noFollow: true})
	if err != nil {
		return nil
	} else if p.path() != file {
		p.close()
		return nil
	}
	return p
}

// add watches a folder, and if the watch is recursive those beneath. In a fresh one, it reports what was made before it looked.
func (w *watcher) add(ctx context.Context, rel string, fresh bool) error {
	entries, err := w.addOne(ctx, rel)
	for _, e := range entries {
		name := path.Join(rel, e.name)
		if fresh {
			w.note("create", name)
		}
		if fresh && e.kind == unix.S_IFREG {
			w.note("write", name)
		}
		if len(w.pending) > maxFoundEvents {
			return errOverflow()
		}
		if e.kind == unix.S_IFDIR {
			if err := w.add(ctx, name, fresh); err != nil {
				return err
			}
		}
	}
	return err
}

// addOne passes over a folder that has gone, or that a listing could not show either.
func (w *watcher) addOne(ctx context.Context, rel string) ([]dirent, error) {
	p := w.open(rel)
	if p == nil {
		return nil, nil
	}
	defer p.close()
	fd, err := p.openFolder()
	if err != nil {
		return nil, ctx.Err()
	}
	defer unix.Close(fd)
	const mask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE | unix.IN_EXCL_UNLINK
	wd, err := unix.InotifyAddWatch(w.fd, "/proc/self/fd/"+strconv.Itoa(fd), mask)
	if len(w.folders) >= maxWatchedFolders || errors.Is(err, unix.ENOSPC) {
		return nil, failure(TooLarge, "%s has too many folders to watch: the limit is %d, or the host's fs.inotify.max_user_watches", w.top, maxWatchedFolders).hint("watch a part of it")
	} else if err != nil {
		return nil, explain(p.path(), err)
	}
	if w.folders[int32(wd)] = rel; !w.recursive {
		return nil, nil
	}
	entries, _ := readFolder(ctx, fd) // its removal is reported by the folder above
	return entries, ctx.Err()
}

func (w *watcher) note(kind, name string) {
	if n := len(w.pending); n > 0 && w.pending[n-1].Kind == kind && string(w.pending[n-1].Name) == name {
		return
	}
	if !strings.HasPrefix(path.Base(name), draftPrefix) {
		w.pending = append(w.pending, Event{Kind: kind, Name: []byte(name)})
	}
}

func errOverflow() error {
	return failure(TooLarge, "the folder changed faster than the watch could follow, so changes were missed").hint("list it, and watch it again")
}

// events gives a page of what has happened. Truncated says that there may be more.
func (s *Server) events(ctx context.Context, p *place, r Request) (reply Reply, err error) {
	found, ok := s.watchers.Load(r.Watcher)
	if !ok {
		return reply, failure(Failed, "the watch ended with its sandbox")
	}
	w := found.(*watcher)
	w.mu.Lock()
	defer w.mu.Unlock()
	gone := p.last().err != nil || identityOf(p.last()) != w.identity
	for room := r.Limit; room > 0; {
		if len(w.pending) == 0 {
			if more, err := w.read(ctx); err != nil {
				return reply, err
			} else if !more {
				break
			}
			continue
		}
		e := w.pending[0]
		w.pending = w.pending[1:]
		// No rule has judged the place to which the folder may have moved.
		if (!gone || e.Kind == "remove") && w.describe(&e) {
			reply.Events = append(reply.Events, e)
		}
		const overhead = 250 // of an Event in JSON
		if room -= overhead + 2*len(e.Name); e.Node != nil {
			room -= len(e.Node.Link)
		}
		reply.Truncated = room <= 0
	}
	if gone && len(reply.Events) == 0 {
		return reply, failure(NotFound, "%s was removed or moved, which ends its watch", w.top).is(unix.ENOENT)
	}
	return reply, nil
}

// describe adds what lies at an event's name, and reports whether the event may be shown.
func (w *watcher) describe(e *Event) bool {
	p := w.open(string(e.Name))
	if p == nil {
		return w.server.accessAt(path.Join(w.top, string(e.Name))) != unreachable
	}
	defer p.close()
	last := p.last()
	if last.err != nil {
		// The kernel names a file that has no name yet by # and its inode.
		return e.Kind != "chmod" && e.Kind != "write" || strings.TrimRight(last.name, "0123456789") != "#"
	}
	if e.Kind != "remove" && e.Kind != "rename" {
		e.Node = new(last.node())
	}
	return !isStandIn(&last.stat)
}

// read takes some of the kernel's events, and reports whether there were any.
func (w *watcher) read(ctx context.Context) (bool, error) {
	buffer := make([]byte, 8<<10)
	n, err := unix.Read(w.fd, buffer)
	if errors.Is(err, unix.EAGAIN) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	for rest := buffer[:n]; len(rest) > 0; {
		field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
		end := unix.SizeofInotifyEvent + field(3)
		if err := w.take(ctx, int32(field(0)), field(1), field(2), string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))); err != nil {
			return false, err
		}
		rest = rest[end:]
	}
	return true, nil
}

func (w *watcher) take(ctx context.Context, wd int32, mask, cookie uint32, base string) error {
	folder, known := w.folders[wd]
	name, descends := path.Join(folder, base), w.recursive && mask&unix.IN_ISDIR != 0
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errOverflow()
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, wd)
	case !known || base == "": // the folder above reports a folder's own changes
	case mask&unix.IN_MOVED_FROM != 0 && strings.HasPrefix(base, draftPrefix) && !strings.HasSuffix(base, newSuffix):
		w.draft = cookie
	case mask&unix.IN_MOVED_TO != 0 && cookie == w.draft:
		w.note("write", name)
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if w.note("create", name); descends {
			return w.add(ctx, name, mask&unix.IN_CREATE != 0)
		}
	case mask&unix.IN_MOVED_FROM != 0:
		if w.note("rename", name); descends {
			w.drop(name)
		}
	case mask&unix.IN_DELETE != 0:
		w.note("remove", name)
	case mask&unix.IN_MODIFY != 0:
		w.note("write", name)
	case mask&unix.IN_ATTRIB != 0:
		w.note("chmod", name)
	}
	return nil
}

// drop stops watching a tree that has moved.
func (w *watcher) drop(top string) {
	for wd, rel := range w.folders {
		if strings.HasPrefix(rel+"/", top+"/") {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(wd)) // it fails if the folder has gone
			delete(w.folders, wd)
		}
	}
}
