package fileops

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

func (s *Server) move(ctx context.Context, from *place, r Request) error {
	to, err := s.resolve(r.To, lookup{write: true, noFollow: true})
	if err != nil {
		return err
	}
	defer to.close()
	if err := (Request{Expect: r.ExpectTo}).checkExpected(to); err != nil {
		return err
	}
	if last := from.last(); last.err != nil {
		return explain(last.path, last.err)
	}
	to.changer = from.changer
	if to.changer.owner, err = s.ownerAt(r, to.path()); err != nil {
		return err
	}
	if err := s.makeParents(to); err != nil {
		return err
	}
	if dir := to.parent(); dir.err != nil {
		return explain(dir.path, dir.err)
	}
	err = from.changer.rename(from.parent().fd, from.last().name, to.parent().fd, to.last().name)
	if errors.Is(err, unix.EXDEV) {
		return s.moveAcross(ctx, from, to)
	} else if errno, ok := errors.AsType[unix.Errno](err); ok {
		return failure(Failed, "cannot move %s to %s: %v", from.path(), to.path(), errno).is(errno).at(from.path())
	}
	return err
}

// moveAcross copies to another mount, as mv does. The source goes only once all of it is there.
func (s *Server) moveAcross(ctx context.Context, from, to *place) error {
	dir, source := from.parent().fd, from.last()
	top := dirent{name: source.name, kind: source.stat.Mode & unix.S_IFMT}
	if err := s.checkNoRoot(source.path); err != nil {
		return err
	}
	err := bottomUp(ctx, dir, top, source.path, 0, func(dir int, e dirent, path string) error {
		if e.kind != unix.S_IFREG && e.kind != unix.S_IFDIR && e.kind != unix.S_IFLNK {
			return wrongKind(path, e.kind)
		}
		return checkRemovable(dir, e, path)
	})
	if err == nil {
		err = s.copyTree(ctx, dir, source, to)
	}
	if err != nil {
		return err
	}
	return bottomUp(ctx, dir, top, source.path, 0, func(dir int, e dirent, path string) error { return unlink(from.changer, dir, e, path, true) })
}

// copyTree copies an entry of dir. Only a file or a link replaces what lies at its place.
func (s *Server) copyTree(ctx context.Context, dir int, source *step, to *place) error {
	target, mode := to.last(), source.stat.Mode&0o777
	switch {
	case source.err != nil:
		return explain(source.path, source.err)
	case source.is(unix.S_IFLNK):
		link, err := readlink(source.fd, "")
		if err != nil {
			return explain(source.path, err)
		}
		return s.makeLink(to, link)
	case target.err == nil && (source.is(unix.S_IFDIR) || !target.is(unix.S_IFREG)):
		return failure(Failed, "cannot move %s to %s, which exists on another mount", source.path, target.path).is(unix.EEXIST).at(target.path)
	case !source.is(unix.S_IFDIR):
		f, err := openRegular(to.changer, dir, source.name, unix.O_RDONLY)
		if err != nil {
			return explain(source.path, err)
		}
		defer f.close()
		c := content{from: f, size: f.stat.Size, mode: cmp.Or(mode, 0o400)} // no mode would mean the usual one
		if target.err == nil {
			return s.save(ctx, to, c, nil)
		}
		return explain(target.path, create(ctx, to, c))
	}
	if err := to.changer.mkdir(to.parent().fd, target.name); err != nil {
		return explain(target.path, err)
	}
	if err := s.copyEntries(ctx, source, to); err != nil {
		return err
	}
	return explain(target.path, to.changer.chmod(to.parent().fd, target.name, mode))
}

func (s *Server) copyEntries(ctx context.Context, source *step, to *place) error {
	fd, err := openat(source.fd, ".", unix.O_DIRECTORY, 0)
	if err != nil {
		return explain(source.path, err)
	}
	defer unix.Close(fd)
	entries, err := readFolder(ctx, fd)
	if err != nil {
		return explain(source.path, err)
	}
	for _, e := range entries {
		inner, err := s.resolve(join(to.path(), e.name), lookup{write: true, noFollow: true})
		if err != nil {
			return err
		}
		child := source.child(e.name)
		inner.changer = to.changer
		err = s.copyTree(ctx, fd, &child, inner)
		child.close()
		if inner.close(); err != nil {
			return err
		}
	}
	return nil
}
