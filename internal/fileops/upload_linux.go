package fileops

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// upload takes one part of a file. The parts gather in a file with no name,
// which the last one puts in place, so that no failure leaves a piece behind.
func (s *Server) upload(ctx context.Context, p *place, r Request, part []byte) (err error) {
	var staged *file
	if kept, ok := s.uploads.LoadAndDelete(r.Upload); ok {
		staged = kept.(*file)
	} else if r.Offset > 0 {
		return failure(Failed, "the sandbox ended during the upload; %s is as it was", p.path()).hint("upload it again")
	} else if staged, err = s.stage(p); err != nil {
		return err
	}
	defer func() {
		if r.More && err == nil && ctx.Err() == nil || errors.Is(err, errChanged) {
			s.uploads.Store(r.Upload, staged)
		} else {
			staged.close()
		}
	}()
	size := r.Offset + int64(len(part))
	if err := s.checkSize(p, size); err != nil {
		return err
	}
	if err := staged.writeAt(part, r.Offset); err != nil || r.More {
		return explain(p.path(), err)
	}
	unlock, err := s.lockForWrite(ctx, p)
	if err != nil {
		return err
	}
	defer unlock()
	return s.put(ctx, p, content{from: staged, staged: true, size: size, mode: r.Mode})
}

// stage makes the file in which an upload gathers: in the nearest folder on
// the way to p, or in a private one if p is a file granted by itself.
func (s *Server) stage(p *place) (*file, error) {
	if !errors.Is(p.last().err, unix.ENOENT) {
		if err := checkWritable(p); err != nil {
			return nil, err
		}
	}
	if !s.writtenInPlace(p) {
		missing := slices.IndexFunc(p.steps, func(st step) bool { return st.err != nil })
		if missing < 1 {
			missing = len(p.steps) - 1
		}
		f, err := nameless(p.steps[missing-1].fd)
		return f, explain(p.path(), err)
	}
	if len(s.Private) == 0 {
		return nil, failure(Failed, "%s is granted by itself, and the sandbox has no folder in which to gather it", p.path()).hint("add its folder to write_paths")
	}
	folder, err := s.resolve(s.Private[0], lookup{write: true})
	if err != nil {
		return nil, err
	}
	defer folder.close()
	f, err := nameless(folder.last().fd)
	return f, explain(folder.path(), err)
}

// nameless makes a file in dir that goes with its descriptor.
func nameless(dir int) (*file, error) {
	fd, err := openat(dir, ".", unix.O_RDWR|unix.O_TMPFILE, 0o666)
	if err != nil {
		// This one cannot be given a name again, so it will be copied.
		name := draftName()
		if fd, err = openat(dir, name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL, 0o600); err != nil {
			return nil, err
		}
		_ = unix.Unlinkat(dir, name, 0)
	}
	return &file{fd: fd}, nil
}

func (s *Server) abandon(upload string) {
	if staged, ok := s.uploads.LoadAndDelete(upload); ok {
		staged.(*file).close()
	}
}
