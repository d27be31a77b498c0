package fileops

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxLinks = 40 // as in the kernel
	// maxDepth bounds the descriptors that one path or one walk holds.
	maxDepth = 512
)

// step is one component of a resolved path.
type step struct {
	path, name string
	// fd is an O_PATH descriptor, and stat describes it, unless err is set.
	fd   int
	stat unix.Stat_t
	err  error
}

func (st *step) is(kind uint32) bool { return st.err == nil && st.stat.Mode&unix.S_IFMT == kind }

func (st *step) stamp() string { return fmt.Sprint(st.stat.Size, st.stat.Mtim.Nano()) }

func (st *step) close() {
	if st.err == nil {
		unix.Close(st.fd)
	}
}

// child opens one name in st, without following a link or waking a device.
func (st *step) child(name string) step {
	next := step{path: join(st.path, name), name: name, err: st.err}
	if next.err == nil {
		next.open(st.fd)
	}
	return next
}

func (st *step) open(dir int) {
	if st.fd, st.err = openat(dir, st.name, unix.O_PATH, 0); st.err != nil {
		return
	}
	if st.err = unix.Fstat(st.fd, &st.stat); st.err != nil {
		unix.Close(st.fd)
	}
}

// place is a resolved path: its steps from "/" down, with no link among them
// but perhaps the last.
type place struct {
	steps   []step
	changer changer
}

func (p *place) last() *step  { return &p.steps[len(p.steps)-1] }
func (p *place) path() string { return p.last().path }

// parent is the folder that holds the last step. That of "/" is itself.
func (p *place) parent() *step { return &p.steps[max(len(p.steps)-2, 0)] }

func (p *place) keep(n int) {
	for i := n; i < len(p.steps); i++ {
		p.steps[i].close()
	}
	p.steps = p.steps[:n]
}

func (p *place) close() { p.keep(0) }

// lookup says how a path is to be resolved.
type lookup struct {
	write bool
	// noFollow leaves a link at the end of the path as it is.
	noFollow bool
	// anywhere skips the roots, for files whose content no reply shows.
	anywhere bool
}

// resolve follows a path and checks where it ends. A missing or unreadable
// component is no error here: it is kept in its step and the rest is followed
// as text, so that a refusal says nothing about what exists outside the roots.
func (s *Server) resolve(name string, how lookup) (*place, error) {
	switch {
	case strings.ContainsRune(name, 0):
		return nil, failure(Invalid, "a path cannot hold a NUL byte")
	case len(name) >= unix.PathMax:
		return nil, failure(Invalid, "the path is longer than %d bytes", unix.PathMax-1).is(unix.ENAMETOOLONG)
	}
	p := &place{steps: append(make([]step, 0, 12), step{path: "/", name: "/"})}
	p.last().open(unix.AT_FDCWD)
	indirect, err := s.follow(p, name, how.noFollow)
	if err == nil && !how.anywhere {
		switch a := s.accessAt(p.path()); {
		case a == unreachable, a == private && indirect && (how.write || p.last().err != nil):
			err = outside(p.path(), how.write)
		case a == readable && how.write:
			err = explain(p.path(), unix.EROFS)
		}
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// follow extends p along name. indirect says that the way started at the
// workspace, or took a link or a ".." outside the private roots.
func (s *Server) follow(p *place, name string, noFollow bool) (indirect bool, err error) {
	rest := name
	if indirect = !strings.HasPrefix(name, "/"); indirect {
		rest = s.Workspace + "/" + name
	}
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		here := p.last()
		switch {
		case part == "" || part == ".":
			continue
		case part == "..":
			// The kernel's ".." would lead elsewhere once a folder has been moved.
			indirect = indirect || s.accessAt(here.path) != private
			p.keep(max(len(p.steps)-1, 1))
			continue
		case len(p.steps) > maxDepth:
			return false, failure(Invalid, "the path is more than %d folders deep", maxDepth)
		}
		next := here.child(part)
		if next.err == nil && next.stat.Dev != here.stat.Dev && onProc(next.fd) && next.stat.Mode&0o077 != 0 { // an image's masks are closed parts of it
			next.close()
			return false, failure(Denied, "%s leads into %s, which the file tools never enter", name, next.path).hint("use the shell to read about processes")
		}
		if !next.is(unix.S_IFLNK) || noFollow && strings.Trim(rest, "/") == "" {
			p.steps = append(p.steps, next)
			continue
		}
		// Reading through the descriptor gives the link that was just seen,
		// whatever has taken its name since.
		target, err := readlink(next.fd, "")
		next.close()
		if err != nil {
			return false, explain(next.path, err)
		}
		if links++; links > maxLinks {
			return false, failure(Failed, "%s leads through a loop of symbolic links", name).hint("fs:list_dir shows where each link points").is(unix.ELOOP)
		}
		indirect = indirect || s.accessAt(here.path) != private
		if strings.HasPrefix(target, "/") {
			p.keep(1)
		}
		rest = target + "/" + rest
	}
	return indirect, nil
}

// openFile opens the regular file at p.
func (p *place) openFile(flags int) (*file, error) {
	last := p.last()
	if last.err != nil {
		return nil, explain(last.path, last.err)
	}
	if !last.is(unix.S_IFREG) {
		return nil, wrongKind(last.path, last.stat.Mode)
	}
	f, err := openRegular(p.changer, p.parent().fd, last.name, flags)
	return f, explain(last.path, err)
}

// openFolder opens the folder at p for reading its entries.
func (p *place) openFolder() (int, error) {
	last := p.last()
	if last.err != nil {
		return -1, explain(last.path, last.err)
	}
	if !last.is(unix.S_IFDIR) {
		return -1, failure(Failed, "%s is not a folder", last.path).hint("give the folder that holds it, or read it with fs:read_file").at(last.path).is(unix.ENOTDIR)
	}
	fd, err := openat(last.fd, ".", unix.O_DIRECTORY, 0)
	return fd, explain(last.path, err)
}
