package boot

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mitten/mitten/internal/hostfs"
)

// version is that of an image's layout. It is part of the name, so no other is ever read.
const version = 1

// keepFor is how long an image that nothing takes outlasts the making of another.
const keepFor = 24 * time.Hour

// An Image is the two files that a guest boots from. They stay until it is closed.
type Image struct {
	// Dir holds the two and nothing else. Every user who can reach it can read them.
	Dir               string
	Kernel, Initramfs string

	folder *os.File
	cached bool
}

func imageIn(folder *os.File, cached bool) *Image {
	dir := folder.Name()
	return &Image{dir, filepath.Join(dir, "kernel"), filepath.Join(dir, "initramfs"), folder, cached}
}

// Close lets the files be removed.
func (i *Image) Close() {
	if i.cached {
		hostfs.Unlock(i.folder)
	} else if i.folder != nil {
		_ = hostfs.Release(i.folder) // what stays is swept later
	}
	i.folder, i.cached = nil, false
}

// Build returns an image whose first process is this program. It takes one from the state
// folder if that was made of the same inputs. Without a state folder, it makes one for the caller alone.
func (p Parts) Build(state string, c Contents) (*Image, error) {
	return p.build(state, "/proc/self/exe", c)
}

func (p Parts) build(state, program string, c Contents) (*Image, error) {
	in := inputs{init: c.Init}
	var err error
	if in.program, err = os.Open(program); err != nil {
		return nil, err
	}
	defer in.program.Close()
	if in.loaded, err = loadedPart(in.program); err != nil {
		return nil, err
	}
	if in.kernel, err = os.Open(p.Kernel); err != nil {
		return nil, err
	}
	defer in.kernel.Close()
	if in.modules, err = readModules(p.Modules, c.Modules); err != nil {
		return nil, err
	}
	var image *Image
	if state == "" {
		image, err = in.temporary()
	} else {
		image, err = in.cached(CacheIn(hostfs.Real(state)))
	}
	if err != nil {
		return nil, fmt.Errorf("cannot write a microVM's boot files: %w", err)
	}
	return image, nil
}

// inputs are open, so that an upgrade meanwhile cannot put one file's bytes under another's key.
type inputs struct {
	init            string
	program, kernel *os.File
	loaded          *io.SectionReader
	modules         []module
}

// key knows the two large files by their inodes and times of change, since reading them would slow every start.
func (in inputs) key() (string, error) {
	sum := sha256.New()
	for _, file := range []*os.File{in.program, in.kernel} {
		var stat syscall.Stat_t
		if err := syscall.Fstat(int(file.Fd()), &stat); err != nil {
			return "", err
		}
		fmt.Fprintln(sum, stat.Dev, stat.Ino, stat.Size, stat.Mtim, stat.Ctim)
	}
	fmt.Fprintf(sum, "%q\n", in.init)
	for _, m := range in.modules {
		fmt.Fprintf(sum, "%q %x\n", m.name, sha256.Sum256(m.code))
	}
	for _, program := range decompressors() { // one more may unpack the kernel
		_, err := os.Stat(program)
		fmt.Fprintln(sum, err == nil)
	}
	return fmt.Sprintf("v%d-%x", version, sum.Sum(nil)[:16]), nil
}

func (in inputs) temporary() (*Image, error) {
	folder, err := hostfs.ClaimTemporary()
	if err != nil {
		return nil, err
	}
	image := imageIn(folder, false)
	if err := in.write(image); err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

func (in inputs) cached(cache string) (*Image, error) {
	key, err := in.key()
	if err != nil {
		return nil, err
	}
	lock, err := hostfs.LockFolder(cache)
	if err != nil {
		return nil, err
	}
	defer hostfs.Unlock(lock)
	dir := filepath.Join(cache, key)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	image := imageIn(folder, true)
	err = errors.Join(syscall.Flock(int(folder.Fd()), syscall.LOCK_SH), os.Chtimes(dir, time.Time{}, time.Now()))
	// A build or a removal that was killed leaves one of the two, or neither.
	if err == nil && (!exists(image.Kernel) || !exists(image.Initramfs)) {
		_, _ = removeIdle(cache, keepFor, false) // mitten prune reports what cannot be removed
		err = in.write(image)
	}
	if err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (in inputs) write(image *Image) error {
	bzImage, err := readAll(in.kernel)
	if err != nil {
		return fmt.Errorf("%s: %w", in.kernel.Name(), err)
	}
	// Under root, QEMU runs as another user.
	if err := image.folder.Chmod(0o755); err != nil {
		return err
	}
	if err := image.put(image.Kernel, func(w io.Writer) error {
		_, err := w.Write(quickest(bzImage))
		return err
	}); err != nil {
		return err
	}
	return image.put(image.Initramfs, func(w io.Writer) error { return writeInitramfs(w, in.init, in.loaded, in.modules) })
}

// put gives a file its name only once it is whole.
func (i *Image) put(path string, fill func(io.Writer) error) error {
	draft, err := os.Create(filepath.Join(i.Dir, "draft"))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	err = errors.Join(fill(draft), draft.Chmod(0o644))
	if err == nil && i.cached {
		err = draft.Sync()
	}
	if err = errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
