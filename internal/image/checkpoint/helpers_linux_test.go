//go:build amd64 || arm64

package checkpoint

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/worker"
)

// A bench is an overlay that a test changes through the kernel, as a session would.
type bench struct {
	t      *testing.T
	store  Store
	source Source
	chain  Chain
}

func newStore(t *testing.T) Store {
	t.Helper()
	s := Store{State: t.TempDir()}
	t.Cleanup(func() { check(t, layer.Remove(s.layers().Folder())) })
	release, err := s.layers().Hold()
	check(t, err)
	release()
	return s
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newBench(t *testing.T, s Store, base layer.Base) *bench {
	t.Helper()
	upper, err := s.layers().Draft()
	check(t, err)
	return &bench{t: t, store: s, source: Source{Base: base, Upper: upper, Freeze: func() (func(), error) { return func() {}, nil }}}
}

// An edit is a change to make, before all files are described.
type edit struct {
	Seed   uint64
	Random int
	Write  map[string]int
	Remove []string
	Owners bool
}

var editJob = worker.Define("test edit", func(e edit, _ io.Reader, _ io.Writer) (map[string]string, error) {
	scramble(e)
	for name, size := range e.Write {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(strings.Repeat("x", size)), 0o644)); err != nil {
			return nil, err
		}
	}
	for _, name := range e.Remove {
		if err := os.RemoveAll(name); err != nil {
			return nil, err
		}
	}
	return describe("/")
})

func (b *bench) edit(e edit) map[string]string {
	b.t.Helper()
	work, err := b.store.layers().Draft()
	check(b.t, err)
	e.Owners = owners.Find().Real()
	return run(b.t, b.store, worker.Overlay{Lower: b.source.Base.Layers, Upper: filepath.Base(b.source.Upper), Work: filepath.Base(work)}, e)
}

func run(t *testing.T, s Store, o worker.Overlay, e edit) map[string]string {
	t.Helper()
	o.Dir = layersAt
	files, err := editJob.Run(t.Context(), worker.View{Folders: []worker.Folder{{Path: s.layers().Folder(), At: layersAt, Writable: true}}, Root: &o}, e)
	check(t, err)
	return files
}

func filesOf(t *testing.T, s Store, b layer.Base) map[string]string {
	t.Helper()
	return run(t, s, worker.Overlay{Lower: b.Layers}, edit{})
}

func (b *bench) take() layer.Base {
	b.t.Helper()
	base, release, err := b.store.Take(b.t.Context(), b.source, &b.chain)
	check(b.t, err)
	release()
	return base
}

func (b *bench) save(name string) Checkpoint {
	b.t.Helper()
	c, err := b.store.Save(Checkpoint{Name: name, User: "ann", Base: b.take()})
	check(b.t, err)
	return c
}

// asImage makes an image of what the bench holds.
func (b *bench) asImage() layer.Base {
	base := b.take()
	base.Image, base.ImageID, base.ImageLayers, base.Workdir = "example.com/tiny", "sha256:01", len(base.Layers), "/app"
	return base
}

// describe fails on a name that is listed and is not there, as a stray whiteout is.
func describe(top string) (map[string]string, error) {
	files, names := map[string]string{}, map[string]string{}
	err := filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == top {
			return err
		}
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		st := info.Sys().(*syscall.Stat_t)
		text := fmt.Sprintf("%v %d:%d %d", info.Mode(), st.Uid, st.Gid, st.Mtim.Nano())
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			// An overlay may give two names of one file different inode numbers.
			inode := fmt.Sprint(st.Ctim, sha256.Sum256(content), text)
			if st.Nlink == 1 {
				inode = path
			}
			if names[inode] == "" {
				names[inode] = path
			}
			text += fmt.Sprintf(" %.6x sparse=%t first=%q", sha256.Sum256(content), st.Blocks*512 < st.Size/2, names[inode])
		}
		target, _ := os.Readlink(path)
		list, value := make([]byte, 1000), make([]byte, 1000)
		size, _ := unix.Llistxattr(path, list)
		for _, name := range slices.Sorted(strings.SplitSeq(string(list[:max(size, 0)]), "\x00")) {
			if size, err := unix.Lgetxattr(path, name, value); err == nil {
				text += fmt.Sprintf(" %s=%s", name, value[:size])
			}
		}
		files[fmt.Sprintf("%+q", path)] = text + " " + target
		return nil
	})
	return files, err
}
