package fileops

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"
)

// delete removes what is at p, and says whether that was a folder.
func (s *Server) delete(ctx context.Context, p *place, recursive bool) (bool, error) {
	if err := s.checkNoRoot(p.path()); err != nil {
		return false, err
	}
	unlock, err := s.lock(ctx, p)
	if err != nil {
		return false, err
	}
	defer unlock()
	dir, last := p.parent().fd, p.last()
	if last.err != nil {
		return false, explain(last.path, last.err)
	}
	top := dirent{name: last.name, kind: last.stat.Mode & unix.S_IFMT}
	if top.kind != unix.S_IFDIR || !recursive {
		if err := checkRemovable(dir, top, last.path); err != nil {
			return false, err
		}
		return top.kind == unix.S_IFDIR, unlink(p.changer, dir, top, last.path, false)
	}
	// Half a tree is worse than either outcome, so look it all over first.
	if err := unix.Faccessat(dir, ".", unix.W_OK, unix.AT_EACCESS); err != nil {
		return false, explain(last.path, err)
	}
	if err := bottomUp(ctx, dir, top, last.path, 0, checkRemovable); err != nil {
		return false, err
	}
	return true, bottomUp(ctx, dir, top, last.path, 0, func(dir int, e dirent, path string) error {
		return unlink(p.changer, dir, e, path, true)
	})
}

// checkNoRoot refuses the workspace, a root, and a folder that holds either.
func (s *Server) checkNoRoot(path string) error {
	for _, roots := range [][]string{{s.Workspace}, s.Write, s.Read, s.Private} {
		for _, root := range roots {
			if root == path {
				return failure(Denied, "%s is the workspace or a granted path, and cannot itself be deleted", path).
					hint("delete what it holds instead")
			}
			if _, inside := below(path, root); inside {
				return failure(Denied, "%s holds %s, a granted path, so nothing was deleted", path, root).
					hint("delete its other entries one by one")
			}
		}
	}
	return nil
}

func checkRemovable(dir int, e dirent, path string) error {
	if isMountPoint(dir, e.name) {
		return mounted(path)
	}
	if err := unix.Faccessat(dir, ".", unix.W_OK, unix.AT_EACCESS); err != nil {
		return explain(path, err)
	}
	return nil
}

func mounted(path string) error {
	return failure(Denied, "%s is a mount point, as hidden paths are, and cannot be deleted", path).
		hint("delete the entries around it one by one").at(path)
}

func unlink(c changer, dir int, e dirent, path string, recursive bool) error {
	flags := 0
	if e.kind == unix.S_IFDIR {
		flags = unix.AT_REMOVEDIR
	}
	err := c.remove(dir, e.name, flags)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.ENOTEMPTY) && !recursive:
		return failure(Failed, "%s is a folder that is not empty", path).hint("set recursive to delete it with all that it holds").is(unix.ENOTEMPTY)
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EISDIR), errors.Is(err, unix.ENOTDIR):
		return errChanged
	}
	return explain(path, err)
}

// bottomUp calls visit on each entry of a tree, a folder after its content. It
// follows no link and enters no mount.
func bottomUp(ctx context.Context, dir int, e dirent, path string, depth int, visit func(int, dirent, string) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if e.kind != unix.S_IFDIR {
		return visit(dir, e, path)
	}
	if isMountPoint(dir, e.name) {
		return mounted(path)
	}
	if depth == maxDepth {
		return failure(TooLarge, "the tree is more than %d folders deep", maxDepth).hint("delete it from the shell")
	}
	fd, err := openat(dir, e.name, unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return errChanged
	}
	if err != nil {
		return explain(path, err)
	}
	defer unix.Close(fd)
	entries, err := readFolder(ctx, fd)
	if err != nil {
		return explain(path, err)
	}
	for _, child := range entries {
		if err := bottomUp(ctx, fd, child, join(path, child.name), depth+1, visit); err != nil {
			return err
		}
	}
	return visit(dir, e, path)
}
