package capture

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
)

// quota bounds what is saved: bytes of one stream, and bytes and files of one folder.
type quota struct {
	stream, folder int64
	files          int
}

var defaultQuota = quota{stream: 64 << 20, folder: 256 << 20, files: 1024}

// unfinished ends the name of a file that is still being written, which is never evicted.
const unfinished = ".part"

var (
	errStreamFull = errors.New("the most that is kept of one stream")
	errFolderFull = errors.New("running commands fill the room for saved output")

	// serial makes names that sort by age.
	serial atomic.Int64
	// reserving keeps two streams from claiming the same free room.
	reserving sync.Mutex
)

// spill saves a stream to a file until a bound or an error stops it.
type spill struct {
	dir, name string
	quota     quota
	file      *os.File
	size      int64
	reserved  int64
	err       error // why saving stopped early
}

func newSpill(dir, stream string, q quota) *spill {
	s := &spill{dir: dir, name: fmt.Sprintf("%08d-%s.txt", serial.Add(1), stream), quota: q}
	// Readable by all, since a sandbox may run as another host user. The folder is private.
	file, err := os.OpenFile(filepath.Join(dir, s.name+unfinished), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	s.file = file
	s.fail(err)
	return s
}

// fail keeps the first error, without the host path that a model must not see.
func (s *spill) fail(err error) {
	s.err = cmp.Or(s.err, errors.Unwrap(err), err)
}

func (s *spill) write(p []byte) {
	if s.err != nil {
		return
	}
	fits := p[:min(int64(len(p)), s.quota.stream-s.size)]
	if need := s.size + int64(len(fits)); need > s.reserved {
		// Doubling keeps scans of the folder rare.
		s.fail(s.reserve(min(2*need, s.quota.stream)))
		if s.err != nil {
			return
		}
	}
	n, err := s.file.Write(fits)
	s.size += int64(n)
	s.fail(err)
	if len(fits) < len(p) {
		s.fail(errStreamFull)
	}
}

// reserve evicts the oldest finished files until this one may grow to size.
// It then extends the file, sparsely, so that the folder itself records the claim.
func (s *spill) reserve(size int64) error {
	reserving.Lock()
	defer reserving.Unlock()
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	var (
		finished []fs.FileInfo
		total    = size - s.reserved
		pinned   = total
	)
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return err
		}
		total += info.Size()
		if strings.HasSuffix(info.Name(), unfinished) {
			pinned += info.Size()
		} else {
			finished = append(finished, info)
		}
	}
	if pinned > s.quota.folder {
		return errFolderFull
	}
	for i, oldest := range finished {
		if total <= s.quota.folder && len(entries)-i <= s.quota.files {
			break
		}
		if err := os.Remove(filepath.Join(s.dir, oldest.Name())); err != nil {
			return err
		}
		total -= oldest.Size()
	}
	s.reserved = size
	return s.file.Truncate(size)
}

// close gives the file its final size and name. Afterwards size is zero unless the file exists.
func (s *spill) close() {
	if s.file == nil {
		return
	}
	reserving.Lock()
	defer reserving.Unlock()
	err := cmp.Or(s.file.Truncate(s.size), s.file.Close())
	if err == nil && s.size > 0 {
		if err = os.Rename(s.file.Name(), filepath.Join(s.dir, s.name)); err == nil {
			return
		}
	}
	s.fail(err)
	s.size = 0
	_ = os.Remove(s.file.Name()) // The end of the session removes the folder anyway.
}
