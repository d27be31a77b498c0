package fileops

import (
	"bytes"
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

// This file holds what programs need beyond the file tools: modes, links, folders and renames.

// holds reports whether the file at p is as a Write would leave it. Replacing it would wait for the disk.
func holds(p *place, mode uint32, data []byte) bool {
	last := p.last()
	if last.err != nil || last.stat.Mode != mode || last.stat.Size != int64(len(data)) {
		return false
	}
	content, ok := appendFile(nil, p.parent().fd, last.name, last.stat.Size)
	return ok && bytes.Equal(content, data)
}

// makeWay lets a Write with a mode replace a link or a read-only file, as unpacking an archive does.
func makeWay(p *place) (err error) {
	switch last := p.last(); {
	case last.is(unix.S_IFLNK):
		err = p.changer.remove(p.parent().fd, last.name, 0)
	case last.is(unix.S_IFREG) && last.stat.Mode&0o200 == 0 && !isStandIn(&last.stat):
		err = p.changer.chmod(p.parent().fd, last.name, last.stat.Mode|0o200)
	default:
		return nil
	}
	if err != nil {
		return explain(p.path(), err)
	}
	return errChanged
}

func (s *Server) makeFolder(p *place, mode uint32) error {
	if err := s.makeParents(p); err != nil {
		return err
	}
	last := p.last()
	if errors.Is(last.err, unix.ENOENT) {
		*last = p.parent().child(last.name) // its folder may be new
	}
	if errors.Is(last.err, unix.ENOENT) {
		if err := p.changer.mkdir(p.parent().fd, last.name); err != nil && !errors.Is(err, unix.EEXIST) {
			return explain(last.path, err)
		}
		*last = p.parent().child(last.name)
	}
	switch {
	case last.err != nil:
		return explain(last.path, last.err)
	case !last.is(unix.S_IFDIR):
		return failure(Failed, "%s exists, and is not a folder", last.path).is(unix.EEXIST)
	case mode == 0 || mode&0o777 == last.stat.Mode&0o777:
		return nil
	}
	return explain(last.path, p.changer.chmod(p.parent().fd, last.name, mode))
}

// makeLink replaces a file or another link.
func (s *Server) makeLink(p *place, target string) error {
	if err := s.makeParents(p); err != nil {
		return err
	}
	dir, last := p.parent(), p.last()
	if dir.err != nil {
		return explain(dir.path, dir.err)
	} else if last.is(unix.S_IFDIR) {
		return wrongKind(last.path, last.stat.Mode)
	} else if last.err == nil {
		if now, err := readlink(last.fd, ""); err == nil && now == target {
			return nil
		}
		if err := p.changer.remove(dir.fd, last.name, 0); err != nil {
			return explain(last.path, err)
		}
	}
	return explain(last.path, p.changer.symlink(target, dir.fd, last.name))
}

func (st *step) node() Node {
	n := Node{Name: []byte(st.name), Mode: st.stat.Mode, Size: st.stat.Size, Modified: st.stat.Mtim.Nano(), uid: int(st.stat.Uid), gid: int(st.stat.Gid)}
	if st.is(unix.S_IFLNK) {
		target, _ := readlink(st.fd, "") // it is open, so it is there
		n.Link = []byte(target)
	}
	return n
}

// browse gives a page of a folder's entries, and with Raw the content of those that fit.
func browse(ctx context.Context, p *place, r Request) (reply Reply, data []byte, err error) {
	fd, err := p.openFolder()
	if err != nil {
		return reply, nil, err
	}
	defer unix.Close(fd)
	entries, err := readFolder(ctx, fd)
	if err != nil {
		return reply, nil, explain(p.path(), err)
	}
	const overhead = 200 // of a Node in JSON
	room := r.Limit
	for _, e := range entries {
		if e.name <= string(r.After) {
			continue
		}
		st := p.last().child(e.name)
		if errors.Is(st.err, unix.ENOENT) {
			continue
		} else if st.err != nil {
			return reply, nil, explain(st.path, st.err)
		}
		n := st.node()
		st.close()
		wanted := r.Raw && st.is(unix.S_IFREG) && n.Size <= int64(r.Limit/2)
		if room -= overhead + len(n.Name) + len(n.Link); wanted {
			room -= int(n.Size)
		}
		if reply.Truncated = room < 0 && len(reply.Nodes) > 0; reply.Truncated {
			break
		}
		if wanted {
			data, n.Sent = appendFile(data, fd, e.name, n.Size)
		}
		reply.Nodes = append(reply.Nodes, n)
	}
	return reply, data, nil
}

// appendFile adds a file that still has this size. A Read of any other says what is wrong with it.
func appendFile(data []byte, dir int, name string, size int64) (_ []byte, added bool) {
	f, err := openRegular(changer{}, dir, name, unix.O_RDONLY)
	if err != nil {
		return data, false
	}
	defer f.close()
	content, err := f.readAt(make([]byte, size+1), 0)
	if err != nil || int64(len(content)) != size {
		return data, false
	}
	return append(data, content...), true
}
