package fileops

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// content is what a file is to hold: data, or else that of another file.
type content struct {
	data []byte
	from *file
	// staged says that from is an upload's, which may itself take the place. Any other must be copied:
	// a second name would lead past its protection, and history would take it for a new file.
	staged bool
	size   int64
	// mode, when set, is the one that the file is given.
	mode uint32
}

func contentOf(data []byte) content { return content{data: data, size: int64(len(data))} }

// copyTo writes a range of the content at the same place in f.
func (c content) copyTo(f *file, from, to int64) error {
	if c.from == nil {
		return f.writeAt(c.data[from:to], from)
	}
	_, err := unix.Seek(f.fd, from, io.SeekStart)
	if err == nil {
		_, err = io.CopyBuffer(f, io.NewSectionReader(c.from, from, to-from), make([]byte, chunkSize))
	}
	return err
}

// create makes a new file at p, which appears whole or not at all.
func create(ctx context.Context, p *place, c content) error {
	dir, name := p.parent().fd, p.last().name
	return withDraft(dir, newSuffix, cmp.Or(c.mode, 0o666), c, func(d *draft) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		if c.mode != 0 {
			_ = unix.Fchmod(d.fd, c.mode) // It gives back what the umask took, where the file system has modes.
		}
		err := p.changer.put(d.fd, dir, name, func() error {
			if d.name == "" {
				return d.link(name)
			} else if err := d.rename(name, unix.RENAME_NOREPLACE); !errors.Is(err, unix.EINVAL) {
				return err
			}
			return d.rename(name, 0) // NFS knows no flags.
		})
		if errors.Is(err, unix.EEXIST) {
			return errChanged
		}
		return err
	})
}

// save replaces the content of the file at p. With basis set, it returns
// errChanged unless the file is still the one that the content was made from.
func (s *Server) save(ctx context.Context, p *place, c content, basis *unix.Stat_t) error {
	dir, last := p.parent().fd, p.last()
	ready := func() error {
		if basis != nil && !unchanged(dir, last.name, basis) {
			return errChanged
		}
		return ctx.Err()
	}
	if s.writtenInPlace(p) {
		return explain(last.path, overwrite(ctx, p, c, ready))
	}
	return explain(last.path, withDraft(dir, "", 0o600, c, func(d *draft) error {
		if err := d.inherit(p); err != nil {
			return err
		}
		if c.mode != 0 {
			_ = unix.Fchmod(d.fd, c.mode) // as in create
		}
		// Otherwise a crash could leave the new name with no content.
		if err := unix.Fdatasync(d.fd); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
		return p.changer.put(d.fd, dir, last.name, func() error {
			if err := ready(); err != nil {
				return err
			}
			// Only a rename replaces a file in one step, and it needs a name to start from.
			if d.name == "" {
				name := draftName()
				if err := d.link(name); err != nil {
					return err
				}
				d.name = name
			}
			return d.rename(last.name, 0)
		})
	}))
}

// writtenInPlace says that p cannot be replaced. A file granted by itself is a
// mount point, in a folder that is not ours to write.
func (s *Server) writtenInPlace(p *place) bool {
	_, isRoot := s.roots[p.path()]
	return isRoot || p.last().err == nil && isMountPoint(p.parent().fd, p.last().name)
}

func unchanged(dir int, name string, was *unix.Stat_t) bool {
	var now unix.Stat_t
	return unix.Fstatat(dir, name, &now, unix.AT_SYMLINK_NOFOLLOW) == nil &&
		now.Ino == was.Ino && now.Size == was.Size && now.Mtim == was.Mtim &&
		(now.Ctim == was.Ctim || now.Nlink > was.Nlink) // history may just have linked it aside
}

// overwrite writes in place. The part that needs new space goes first, so
// that a full disk is met before any old byte has changed.
func overwrite(ctx context.Context, p *place, c content, ready func() error) error {
	f, err := p.openFile(unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer f.close()
	// With the lease, whoever opens the file waits until it is whole. A mere
	// reader can withhold it for good, so the write goes on without.
	_ = f.lease(ctx, unix.F_WRLCK, writerWait/10)
	defer f.endLease()
	if err := cmp.Or(ready(), unix.Fstat(f.fd, &f.stat)); err != nil {
		return err
	}
	shared := min(f.stat.Size, c.size)
	if err := c.copyTo(f, shared, c.size); err != nil {
		_ = unix.Ftruncate(f.fd, f.stat.Size)
		return err
	}
	if err := c.copyTo(f, 0, shared); err != nil {
		return err
	}
	return unix.Ftruncate(f.fd, c.size)
}

// draft is a file's next content, not yet in its place.
type draft struct {
	file
	dir int
	// name is the draft's temporary name, while it has one.
	name string
}

const draftPrefix = ".mitten-draft-"

// newSuffix tells a watch that a named draft replaces no file.
const newSuffix = "-new"

func draftName() string { return draftPrefix + strconv.FormatUint(rand.Uint64(), 36) }

// errNeedsName says that a file without a name cannot be made, or cannot be
// given one, on this file system or kernel.
const errNeedsName = unix.EOPNOTSUPP

// withDraft writes c to a new file in dir and hands it to publish. The file
// has no name where that is possible, so that a kill leaves nothing behind.
func withDraft(dir int, suffix string, mode uint32, c content, publish func(*draft) error) error {
	err := tryDraft(&draft{dir: dir}, mode, c, publish)
	if errors.Is(err, errNeedsName) {
		sweepDrafts(dir)
		err = tryDraft(&draft{dir: dir, name: draftName() + suffix}, mode, c, publish)
	}
	return err
}

// sweepDrafts removes the named drafts that a kill has left in dir. Those in
// use are far younger, and lie in a folder that their writer has locked.
func sweepDrafts(dir int) {
	const stale = time.Minute
	fd, err := openat(dir, ".", unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	entries, _ := readFolder(context.Background(), fd)
	for _, e := range entries {
		var st unix.Stat_t
		if strings.HasPrefix(e.name, draftPrefix) && unix.Fstatat(fd, e.name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil &&
			time.Since(time.Unix(st.Mtim.Unix())) > stale {
			_ = unix.Unlinkat(fd, e.name, 0)
		}
	}
}

func tryDraft(d *draft, mode uint32, c content, publish func(*draft) error) (err error) {
	if d.name == "" && c.staged {
		// An upload has its content in a file with no name already.
		d.fd, err = unix.FcntlInt(uintptr(c.from.fd), unix.F_DUPFD_CLOEXEC, 0)
		c = content{}
	} else if d.name != "" {
		d.fd, err = openat(d.dir, d.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, mode)
	} else if d.fd, err = openat(d.dir, ".", unix.O_WRONLY|unix.O_TMPFILE, mode); err != nil {
		// If the fault is another, the named attempt meets it too.
		err = errNeedsName
	}
	if err != nil {
		return err
	}
	defer func() {
		d.close()
		if d.name != "" {
			_ = unix.Unlinkat(d.dir, d.name, 0)
		}
	}()
	if err := c.copyTo(&d.file, 0, c.size); err != nil {
		return err
	}
	return publish(d)
}

// link gives a draft its first name.
func (d *draft) link(name string) error {
	err := unix.Linkat(d.fd, "", d.dir, name, unix.AT_EMPTY_PATH)
	if errors.Is(err, unix.ENOENT) {
		// Before Linux 6.10 that form needs a capability.
		err = unix.Linkat(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(d.fd), d.dir, name, unix.AT_SYMLINK_FOLLOW)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return errNeedsName
	}
	return err
}

func (d *draft) rename(name string, flags uint) error {
	err := unix.Renameat2(d.dir, d.name, d.dir, name, flags)
	if err == nil {
		d.name = ""
	}
	return err
}

// inherit gives the draft the mode of the file at p and, as far as the
// sandbox's user may, its owner and extended attributes, which hold its ACL.
func (d *draft) inherit(p *place) error {
	old := &p.last().stat
	if unix.Fchown(d.fd, int(old.Uid), int(old.Gid)) != nil {
		_ = unix.Fchown(d.fd, -1, int(old.Gid))
	}
	if f, err := p.openFile(unix.O_RDONLY); err == nil {
		copyAttributes(f.fd, d.fd)
		f.close()
	}
	// A write in place would clear set-user-ID as well. Root's group may be a privileged one of the host's.
	mode := old.Mode & (0o777 | unix.S_ISVTX | unix.S_ISGID)
	if unix.Geteuid() == 0 {
		mode &^= unix.S_ISGID
	}
	err := unix.Fchmod(d.fd, mode)
	var now unix.Stat_t
	// File systems without modes refuse the call, and give all files the same one.
	if err != nil && unix.Fstat(d.fd, &now) == nil && now.Mode == old.Mode {
		return nil
	}
	return err
}

func copyAttributes(from, to int) {
	buf := make([]byte, 64<<10) // the kernel's bound on a list and on a value
	size, err := unix.Flistxattr(from, buf)
	if err != nil {
		return
	}
	for name := range strings.SplitSeq(string(buf[:size]), "\x00") {
		if !strings.HasPrefix(name, "user.") && name != "system.posix_acl_access" {
			continue
		}
		if size, err := unix.Fgetxattr(from, name, buf); err == nil {
			_ = unix.Fsetxattr(to, name, buf[:size], 0)
		}
	}
}
