package mitten

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"github.com/mitten/mitten/internal/session"
)

// UploadFolder copies what the host folder local holds into the folder at path, with modes, links and empty
// folders. It is one call, recorded as fs:upload, in which the rules of fs:write_file judge each file.
func (s *Session) UploadFolder(ctx context.Context, path, local string, options ...CallOption) error {
	spool, err := s.inner.Spool()
	if err != nil {
		return err
	}
	defer spool.Close()
	buffered := bufio.NewWriter(spool)
	archive := tar.NewWriter(buffered)
	if err := cmp.Or(pack(archive, local), archive.Close(), buffered.Flush()); err != nil {
		return fmt.Errorf("cannot read %s: %w", local, err)
	}
	size, err := spool.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	return s.inner.UploadFolder(ctx, path, io.NewSectionReader(spool, 0, size), session.CallOptions(apply(options))).Err()
}

// pack is not AddFS, which takes only names in UTF-8 and would wait on a FIFO.
func pack(archive *tar.Writer, local string) error {
	var add func(folder string) error
	add = func(folder string) error {
		entries, err := os.ReadDir(local + "/" + folder)
		for _, entry := range entries {
			name := path.Join(folder, entry.Name())
			if err == nil {
				err = packOne(archive, local+"/"+name, name)
			}
			if err == nil && entry.IsDir() {
				err = add(name)
			}
		}
		return err
	}
	if local == "" {
		return os.ErrNotExist
	}
	return add("")
}

func packOne(archive *tar.Writer, file, name string) error {
	info, err := os.Lstat(file)
	if err != nil {
		return err
	}
	h := &tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: int64(info.Mode().Perm())}
	switch info.Mode().Type() {
	case os.ModeDir:
		return archive.WriteHeader(h)
	case os.ModeSymlink:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(file)
		return cmp.Or(err, archive.WriteHeader(h))
	case 0:
		h.Typeflag, h.Size = tar.TypeReg, info.Size()
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		if err = archive.WriteHeader(h); err == nil {
			_, err = io.Copy(archive, f)
		}
		return err
	}
	return fmt.Errorf("%s is not a file, a folder or a symbolic link", name)
}

// DownloadFolder copies what the folder at path holds into the host folder local, and writes nothing outside
// that. It is one call, recorded as fs:download. skipped names what is hidden or blocked, and sockets and the like.
func (s *Session) DownloadFolder(ctx context.Context, path, local string, options ...CallOption) (skipped []string, err error) {
	from, to := io.Pipe()
	unpacked := make(chan error, 1)
	go func() {
		err := unpack(from, local)
		_ = from.CloseWithError(err)
		unpacked <- err
	}()
	out, err := decode[session.Packed](s.inner.DownloadFolder(ctx, path, to, session.CallOptions(apply(options))))
	_ = to.CloseWithError(err)
	return out.Skipped, cmp.Or(<-unpacked, err)
}

func unpack(from io.Reader, local string) error {
	buffered := bufio.NewReader(from)
	if _, err := buffered.Peek(1); err != nil { // a call that is refused makes no folder
		return err
	}
	if err := os.MkdirAll(local, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(local)
	if err != nil {
		return err
	}
	defer root.Close()
	var folders []*tar.Header
	for archive := tar.NewReader(buffered); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			err = unpackOne(root, h, archive)
		}
		if err != nil {
			return err
		} else if h.Typeflag == tar.TypeDir {
			folders = append(folders, h)
		}
	}
	for _, h := range slices.Backward(folders) {
		if err := root.Chmod(h.Name, os.FileMode(h.Mode).Perm()); err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, buffered)
	return err
}

// unpackOne puts a file in place by a rename, which follows no link and leaves no half of it.
func unpackOne(root *os.Root, h *tar.Header, content io.Reader) (err error) {
	if h.Name = path.Clean(h.Name); h.Typeflag == tar.TypeDir {
		if info, err := root.Lstat(h.Name); err == nil && info.IsDir() {
			return root.Chmod(h.Name, 0o700)
		}
		return root.Mkdir(h.Name, 0o700)
	}
	draft := path.Join(path.Dir(h.Name), ".mitten-"+rand.Text())
	var f *os.File
	if h.Typeflag == tar.TypeSymlink {
		err = root.Symlink(h.Linkname, draft)
	} else if f, err = root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600); err == nil {
		_, err = io.Copy(f, content)
		err = cmp.Or(err, f.Chmod(os.FileMode(h.Mode).Perm()), f.Close())
	}
	if err == nil {
		err = root.Rename(draft, h.Name)
	}
	if err != nil {
		_ = root.Remove(draft) // it may never have been made
	}
	return err
}
