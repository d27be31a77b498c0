package fileops

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/history/keep"
)

func (s *Server) perform(ctx context.Context, r Request, data []byte) (reply Reply, replyData []byte, err error) {
	if r.Op == Abandon {
		s.abandon(r.Upload)
		return reply, nil, nil
	}
	if r.Op == Unwatch {
		s.unwatch(r.Watcher)
		return reply, nil, nil
	}
	if r.Op == Home {
		_, reply.Path, err = s.account(r.Account)
		return reply, nil, err
	}
	if r.Op == Patch {
		reply, err = s.patch(ctx, r)
		return reply, nil, err
	}
	how := lookup{
		write:    r.Op.Changes() || r.Change,
		anywhere: r.Op == Resolve && r.Anywhere,
		noFollow: r.Op == Delete || r.Op == Stat || r.Op == Move || r.NoFollow,
	}
	if r.Op == Write && strings.HasSuffix(r.Path, "/") {
		return reply, nil, failure(Invalid, "%s names a folder", r.Path).hint("give a file's path; its folders are created as needed").is(unix.EISDIR)
	}
	p, err := s.resolve(r.Path, how)
	if err != nil {
		return reply, nil, err
	}
	defer p.close()
	p.changer = changer{keeper: s.Keeper, caller: keep.Caller{Mark: r.mark, Anywhere: true}, watched: s.watched()}
	if !how.anywhere { // a lookup for a command leaves an unknown user to its start
		if p.changer.owner, err = s.ownerAt(r, p.path()); err != nil {
			return reply, nil, err
		}
	}

	if r.Op != Glob {
		if err := r.checkExpected(p); err != nil {
			return reply, nil, err
		}
	}

	if r.Op == Write && r.Mode != 0 {
		if r.Upload == "" && holds(p, r.Mode, data) {
			return reply, nil, nil
		}
		if err := makeWay(p); err != nil {
			return reply, nil, err
		}
	}

	switch r.Op {
	case Stat:
		reply.Nodes, err = []Node{p.last().node()}, explain(p.path(), p.last().err)
	case Browse:
		reply, replyData, err = browse(ctx, p, r)
	case Watch:
		err = s.watch(ctx, p, r)
	case Events:
		reply, err = s.events(ctx, p, r)
	case Mkdir:
		err = s.makeFolder(p, r.Mode)
	case Symlink:
		err = s.makeLink(p, string(r.Link))
	case Move:
		err = s.move(ctx, p, r)
	case Resolve:
		reply.Folder, reply.Missing = p.last().is(unix.S_IFDIR), errors.Is(p.last().err, unix.ENOENT)
	case Read:
		reply, replyData, err = read(ctx, p, r)
		reply.Stamp = p.last().stamp()
	case Write, Replace:
		switch {
		case r.Preview:
			reply, replyData, err = previewChange(ctx, p, r, data)
		case r.Op == Replace:
			reply, err = s.replace(ctx, p, r)
		case r.Upload != "":
			err = s.upload(ctx, p, r, data)
		default:
			reply, err = s.write(ctx, p, r, data)
		}
		reply.Private = s.accessAt(p.path()) == private
	case List:
		reply, err = s.list(ctx, p, r)
	case Glob:
		reply, err = s.glob(ctx, p, r)
	case Grep:
		reply, err = s.grep(ctx, p, r)
	case Delete:
		if r.Preview {
			reply, err = s.previewDelete(ctx, p, r)
		} else {
			reply.Folder, err = s.delete(ctx, p, r.Recursive)
		}
	default:
		err = failure(Invalid, "unknown file operation %q", r.Op)
	}
	if r.Detailed && err == nil {
		s.detail(p, r.Op, reply)
	}
	if reply.Path == "" {
		reply.Path = p.path()
	}
	reply.Name = s.name(reply.Path)
	return reply, replyData, err
}

// checkExpected refuses a path whose links have changed since the rules judged it.
func (r Request) checkExpected(p *place) error {
	// Expect came through JSON, which replaces bytes that are not UTF-8 as this conversion does.
	if r.Expect == "" || r.Expect == string([]rune(p.path())) {
		return nil
	}
	return failure(Denied, "the path led to %s when the call was checked, and now leads to %s", r.Expect, p.path()).hint("make the call again")
}

// explain words a system call's failure on a canonical path.
func explain(p string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return word(p, errno).is(errno)
	}
	return err
}

func word(p string, errno unix.Errno) *Error {
	switch errno {
	case unix.ENOENT:
		return failure(NotFound, "%s does not exist", p).hint("relative paths start at the workspace; fs:glob finds a file by its name").at(p)
	case unix.ENOTDIR:
		return failure(NotFound, "%s does not exist: a part of its path is a file, not a folder", p).at(p)
	case unix.EROFS, unix.EBUSY:
		return failure(Denied, "%s is read-only in the sandbox", p).hint("add it to write_paths").at(p)
	case unix.EACCES, unix.EPERM:
		return failure(Failed, "%s: permission denied", p).hint("check the mode and owner of it and of its folders, with ls -ld").at(p)
	case unix.ENOSPC, unix.EDQUOT:
		return failure(TooLarge, "cannot write %s: %v", p, errno).hint("delete files to make room; limits.tmp sets the size of /tmp")
	case unix.EFBIG:
		return failure(TooLarge, "cannot write %s: %v", p, errno).hint("write less, or split the file")
	case unix.ENAMETOOLONG:
		return failure(Invalid, "a name in %s is too long", p).hint("a file's name holds at most 255 bytes")
	}
	return failure(Failed, "%s: %v", p, errno).at(p)
}

// wrongKind says what a path is, when the request needed a regular file.
func wrongKind(p string, mode uint32) *Error {
	if mode&unix.S_IFMT == unix.S_IFDIR {
		return failure(Failed, "%s is a folder (a directory), not a file", p).hint("fs:list_dir shows what it holds").at(p).is(unix.EISDIR)
	}
	kind := "a device"
	switch mode & unix.S_IFMT {
	case unix.S_IFIFO:
		kind = "a FIFO (a named pipe)"
	case unix.S_IFSOCK:
		kind = "a socket"
	}
	return failure(Failed, "%s is %s, not a regular file", p, kind).hint("the file tools work on regular files; use the shell for this one").at(p).is(unix.EINVAL)
}
