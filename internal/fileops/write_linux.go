package fileops

import (
	"bytes"
	"context"
	"errors"
	"hash/fnv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

func (s *Server) write(ctx context.Context, p *place, r Request, text []byte) (Reply, error) {
	if errors.Is(p.last().err, unix.ENOENT) {
		// A write that is refused must leave no new folders.
		data, _, err := encodeFor(ctx, p, r, text)
		if err == nil {
			err = s.checkSize(p, int64(len(data)))
		}
		if err != nil {
			return Reply{}, err
		}
	}
	unlock, err := s.lockForWrite(ctx, p)
	if err != nil {
		return Reply{}, err
	}
	defer unlock()
	if r.Known != "" && p.last().err == nil && p.last().stamp() != r.Known {
		return Reply{}, failure(Failed, "%s was changed from outside this session after it was read, so nothing was written", p.path()).
			hint("read it again, so that those changes are not lost")
	}
	data, c, err := encodeFor(ctx, p, r, text)
	if err != nil {
		return Reply{}, err
	}
	reply := Reply{Count: len(data), Encoding: c.name}
	if r.Append && p.last().err == nil {
		return reply, s.append(p, data)
	}
	return reply, s.put(ctx, p, content{data: data, size: int64(len(data)), mode: r.Mode})
}

// lockForWrite takes the turn to write p, which is then missing or a writable file.
func (s *Server) lockForWrite(ctx context.Context, p *place) (unlock func(), err error) {
	if err := s.makeParents(p); err != nil {
		return nil, err
	}
	if unlock, err = s.lock(ctx, p); err != nil || errors.Is(p.last().err, unix.ENOENT) {
		return unlock, err
	}
	if err := checkWritable(p); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// put gives the file at p new content, whatever it holds now.
func (s *Server) put(ctx context.Context, p *place, c content) error {
	if err := s.checkSize(p, c.size); err != nil {
		return err
	}
	if p.last().err != nil {
		return explain(p.path(), create(ctx, p, c))
	}
	return s.save(ctx, p, c, nil)
}

func (s *Server) replace(ctx context.Context, p *place, r Request) (reply Reply, err error) {
	if r.Old == "" {
		return reply, failure(Invalid, "old_str is empty").hint("give the text to replace; fs:write_file creates a file or appends to one")
	}
	reply.Rescued, err = s.rewrite(ctx, p, func(raw []byte) (edited []byte, err error) {
		edited, reply.Count, err = edit(ctx, p.path(), raw, r)
		return edited, err
	})
	return reply, err
}

// rewrite gives the file at p the content that change makes of it, and says how many bytes it rescued.
func (s *Server) rewrite(ctx context.Context, p *place, change func(raw []byte) ([]byte, error)) (int, error) {
	unlock, err := s.lock(ctx, p)
	if err != nil {
		return 0, err
	}
	defer unlock()
	if err := checkWritable(p); err != nil {
		return 0, err
	}
	f, err := p.openFile(unix.O_RDONLY)
	if err != nil {
		return 0, err
	}
	closeFile := sync.OnceFunc(f.close)
	defer closeFile()
	if f.stat.Size > maxEditSize {
		return 0, tooLargeToEdit(p.path())
	}
	if errors.Is(f.awaitWriters(ctx), unix.EAGAIN) {
		return 0, failure(Failed, "another process has %s open for writing, and an edit would race with it; nothing was written", p.path()).
			hint("stop that process or wait for it, and try again")
	}
	raw, err := f.readAt(make([]byte, f.stat.Size), 0)
	if err != nil {
		return 0, explain(p.path(), err)
	}
	edited, err := change(raw)
	if err != nil || bytes.Equal(edited, raw) {
		return 0, err
	}
	if err := s.checkSize(p, int64(len(edited))); err != nil {
		return 0, err
	}
	if s.writtenInPlace(p) {
		closeFile() // or it would stand in the way of the lease
		return 0, s.save(ctx, p, contentOf(edited), &f.stat)
	}
	if err := s.save(ctx, p, contentOf(edited), &f.stat); err != nil {
		return 0, err
	}
	return s.rescue(ctx, p, f, raw)
}

// append adds to the file itself rather than to a copy, which a process that
// holds it open for its log would never see.
func (s *Server) append(p *place, data []byte) error {
	f, err := p.openFile(unix.O_WRONLY | unix.O_APPEND)
	if err != nil {
		return err
	}
	defer f.close()
	if err := s.checkSize(p, f.stat.Size+int64(len(data))); err != nil {
		return err
	}
	n, err := f.Write(data)
	var now unix.Stat_t
	// What another process has appended meanwhile is not ours to cut off.
	if err != nil && unix.Fstat(f.fd, &now) == nil && now.Size == f.stat.Size+int64(n) {
		_ = unix.Ftruncate(f.fd, f.stat.Size)
	}
	return explain(p.path(), err)
}

func (s *Server) checkSize(p *place, size int64) error {
	if s.MaxFileSize > 0 && size > s.MaxFileSize {
		return failure(TooLarge, "%s would have %d bytes, over the file size limit of %d", p.path(), size, s.MaxFileSize).
			hint("raise limits.file_size").is(unix.EFBIG)
	}
	return nil
}

// checkWritable refuses a file that could not be opened for writing. Renaming
// over it would ask only for the folder's permission.
func checkWritable(p *place) error {
	last := p.last()
	switch {
	case last.err != nil:
		return explain(last.path, last.err)
	case last.is(unix.S_IFLNK):
		return errChanged
	case !last.is(unix.S_IFREG):
		return wrongKind(last.path, last.stat.Mode)
	}
	err := unix.Faccessat(p.parent().fd, last.name, unix.W_OK, unix.AT_EACCESS)
	switch {
	case errors.Is(err, unix.ENOENT):
		return errChanged
	case !errors.Is(err, unix.EROFS) && last.stat.Mode&0o222 == 0:
		return failure(Failed, "%s is read-only (mode %04o)", last.path, last.stat.Mode&0o7777).
			hint("if it is meant to change, run chmod u+w on it first").at(last.path).is(unix.EACCES)
	}
	return explain(last.path, err)
}

// makeParents creates the folders that are missing on the way to p.
func (s *Server) makeParents(p *place) error {
	for i := 1; i < len(p.steps)-1; i++ {
		parent, st := &p.steps[i-1], &p.steps[i]
		if !errors.Is(st.err, unix.ENOENT) {
			continue
		}
		if s.accessAt(st.path) < writable {
			return outside(st.path, true)
		}
		if err := p.changer.mkdir(parent.fd, st.name); err != nil && !errors.Is(err, unix.EEXIST) {
			return explain(st.path, err)
		}
		*st = parent.child(st.name)
		if !st.is(unix.S_IFDIR) {
			return errChanged
		}
	}
	return nil
}

// lock waits for the turn to change p, and then looks at it afresh.
func (s *Server) lock(ctx context.Context, p *place) (unlock func(), err error) {
	parent := p.parent()
	hash := fnv.New32a()
	hash.Write([]byte(parent.path))
	turn := s.turns[hash.Sum32()%uint32(len(s.turns))]
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := lockFolder(ctx, parent)
	if last := p.last(); last != parent {
		last.close()
		*last = parent.child(last.name)
	}
	return func() { release(); <-turn }, nil
}

// lockFolder keeps out other sandboxes that share the workspace. Any command
// could hold the same lock for good, so after a while it goes on without.
func lockFolder(ctx context.Context, folder *step) (release func()) {
	const timeout = 5 * time.Second
	if folder.err != nil {
		return func() {}
	}
	fd, err := openat(folder.fd, ".", unix.O_DIRECTORY, 0)
	if err != nil {
		return func() {}
	}
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < timeout; time.Sleep(time.Millisecond) {
		if unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) != unix.EWOULDBLOCK {
			break
		}
	}
	return func() {
		// A command being spawned may share the descriptor until its exec.
		_ = unix.Flock(fd, unix.LOCK_UN)
		unix.Close(fd)
	}
}
