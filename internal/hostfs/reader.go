package hostfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/mitten/mitten/internal/display/hint"
)

// Absent reports whether an error is an answer: there is nothing at that path
// that a sandbox could read. A link that loops and a name that is too long count,
// since a command can plant them, and they lead nowhere for anyone.
func Absent(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == syscall.ENOENT || errno == syscall.ENOTDIR || errno == syscall.EACCES || errno == syscall.ELOOP || errno == syscall.ENAMETOOLONG
}

// A Reader serves one search of the host's files, in which most paths are absent.
// It gives nothing for those, and keeps any other failure for [Search] to return.
type Reader struct{ err error }

// Search runs find with a Reader. After an error, what it found is incomplete, and protects too little.
func Search(find func(*Reader) error) error {
	var r Reader
	err := find(&r)
	if r.err != nil {
		return Explain(fmt.Errorf("cannot see what must be guarded: %w", r.err))
	}
	return err
}

// Explain adds the fix to a lack of descriptors.
func Explain(err error) error {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return hint.With(err, "close a session, or raise the limit with ulimit -n or LimitNOFILE")
	}
	return err
}

// Failed reports whether the search is lost, so that nothing is recorded from it.
func (r *Reader) Failed() bool { return r.err != nil }

// OK takes the error of any other call, and reports whether there was none.
func (r *Reader) OK(err error) bool {
	if r.err == nil && err != nil && !Absent(err) {
		r.err = err
	}
	return err == nil
}

// Lstat returns nil for a path that is absent.
func (r *Reader) Lstat(name string) fs.FileInfo {
	if info, err := os.Lstat(name); r.OK(err) {
		return info
	}
	return nil
}

// ReadDir lists what it can of a folder.
func (r *Reader) ReadDir(dir string) []os.DirEntry {
	entries, err := os.ReadDir(dir)
	r.OK(err)
	return entries
}

// ReadStart returns the first bytes of a regular file.
func (r *Reader) ReadStart(name string, limit int64) []byte {
	if !r.IsFile(name) {
		return nil
	}
	// Neither this open nor a read by offset waits, should a FIFO have taken the file's place.
	file, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if !r.OK(err) {
		return nil
	}
	defer file.Close()
	data, err := io.ReadAll(io.NewSectionReader(file, 0, limit))
	r.OK(err)
	return data
}

// Exists reports whether name leads to anything.
func (r *Reader) Exists(name string) bool {
	_, err := os.Stat(name)
	return r.OK(err)
}

// IsFile reports whether name leads to a regular file.
func (r *Reader) IsFile(name string) bool {
	info, err := os.Stat(name)
	return r.OK(err) && info.Mode().IsRegular()
}

// Interpreter returns the words of a script's #! line, or nil if it has none.
func (r *Reader) Interpreter(script string) []string {
	line, _, _ := strings.Cut(string(r.ReadStart(script, 256)), "\n")
	if line, ok := strings.CutPrefix(line, "#!"); ok {
		return strings.Fields(line)
	}
	return nil
}
