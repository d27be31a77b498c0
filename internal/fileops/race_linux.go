package fileops

import (
	"bytes"
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// An edit puts a new file in the old one's place, and commands take no lock.
// What one of them writes to the old file from then on would be lost in silence.

// writerWait is how long an edit waits for other processes to close the file.
const writerWait = time.Second

// lease takes a lease on f, which the kernel grants only if nobody else has it
// open: for F_RDLCK, for writing. It tries for a while, and returns EAGAIN if
// somebody still has. Any other error means that this cannot be known.
func (f *file) lease(ctx context.Context, kind int, wait time.Duration) error {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(f.fd, &fs); err != nil {
		return err
	}
	// These refuse a lease for reasons of their own.
	if fs.Type == unix.NFS_SUPER_MAGIC || fs.Type == unix.CIFS_SUPER_MAGIC || fs.Type == unix.SMB2_SUPER_MAGIC {
		return unix.EOPNOTSUPP
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		_, err := unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, kind)
		if !errors.Is(err, unix.EAGAIN) || ctx.Err() != nil || time.Since(start) > wait {
			return err
		}
	}
}

func (f *file) endLease() { _, _ = unix.FcntlInt(uintptr(f.fd), unix.F_SETLEASE, unix.F_UNLCK) }

// awaitWriters waits for others to stop writing to f. Its errors are those of lease.
func (f *file) awaitWriters(ctx context.Context) error {
	defer f.endLease()
	return f.lease(ctx, unix.F_RDLCK, writerWait)
}

// rescue looks at the file that an edit has just replaced, which held was. It
// moves what was appended there to the file at p, and says how much that was.
func (s *Server) rescue(ctx context.Context, p *place, old *file, was []byte) (int, error) {
	ctx = context.WithoutCancel(ctx)
	// A process that has looked the old file up may not have opened it yet.
	time.Sleep(time.Millisecond)
	busy := old.awaitWriters(ctx)
	if busy != nil && !errors.Is(busy, unix.EAGAIN) {
		// With no leases, as under gVisor, all that is left is to give it time.
		busy = nil
		time.Sleep(20 * time.Millisecond)
	}
	lost := failure(Failed, "%s was edited, but the edit lost a race: what another process wrote to it at the same time is not in it", p.path()).
		hint("read the file again, and restart that process or repeat its change")
	before := old.stat
	if unix.Fstat(old.fd, &old.stat) != nil {
		return 0, nil // NFS forgets a file that was replaced.
	}
	if busy != nil || old.stat.Size > maxEditSize {
		return 0, lost
	}
	if old.stat.Size == before.Size && old.stat.Mtim == before.Mtim {
		return 0, nil
	}
	now, err := old.readAt(make([]byte, old.stat.Size), 0)
	added, appended := bytes.CutPrefix(now, was)
	if err != nil || !appended || s.append(p, added) != nil {
		return 0, lost
	}
	return len(added), nil
}
