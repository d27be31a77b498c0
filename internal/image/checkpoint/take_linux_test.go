//go:build amd64 || arm64

package checkpoint

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/image/layer"
)

// scramble makes random changes among few names, so that they meet. Many fail, which is as good as none.
func scramble(e edit) {
	r := rand.New(rand.NewPCG(e.Seed, 0))
	pick := func() (path string) {
		for range 1 + r.IntN(3) {
			path += "/" + []string{"a", "b", "\xff c"}[r.IntN(3)]
		}
		return path
	}
	write := func(path string, flags int, offset int64) {
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			return
		}
		if file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o644); err == nil {
			_, _ = file.WriteAt(fmt.Appendf(nil, "%08x", r.Uint32()), offset)
			_ = file.Close()
		}
	}
	remove := func(path string) {
		if _, err := os.Lstat(path); err == nil { // or it may open a FIFO, taking it for the folder
			_ = os.RemoveAll(path)
		}
	}
	changes := []func(path string){
		func(p string) { _ = os.MkdirAll(p, 0o755) },
		func(p string) { _ = os.MkdirAll(filepath.Dir(p), 0o755); write(p, os.O_TRUNC, 0) },
		func(p string) { write(p, 0, 0) },
		func(p string) { write(p, 0, 100_000) },
		remove,
		func(p string) { remove(p); _ = os.Mkdir(p, 0o750) },
		func(p string) { _ = unix.Rename(p, pick()) },
		func(p string) { _ = unix.Renameat2(unix.AT_FDCWD, p, unix.AT_FDCWD, pick(), unix.RENAME_EXCHANGE) },
		func(p string) {
			for range 5 {
				_ = os.Link(pick(), p)
			}
		},
		func(p string) { _ = os.Symlink("/nowhere/"+fmt.Sprint(r.Int()), p) },
		func(p string) { _ = unix.Mkfifo(p, 0o640) },
		func(p string) { _ = unix.Chmod(p, r.Uint32()&0o3777) },
		func(p string) { _ = unix.Lsetxattr(p, "user.note", fmt.Append(nil, r.Int()), 0) },
		func(p string) { _ = unix.Lremovexattr(p, "user.note") },
		func(p string) { // a change that hides from the size and the time
			if before, err := os.Lstat(p); err == nil {
				write(p, 0, 0)
				_ = os.Chtimes(p, time.Time{}, before.ModTime())
			}
		},
		func(p string) {
			if e.Owners {
				_ = os.Lchown(p, r.IntN(3)*500, r.IntN(3)*500)
			}
		},
	}
	for range e.Random {
		changes[r.IntN(len(changes))](pick())
	}
}

var seeds = flag.Uint64("seeds", 2, "how many random histories to try")

func TestACheckpointShowsWhatTheOverlayDid(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s, r := newStore(t), rand.New(rand.NewPCG(seed, 1))
			b := newBench(t, s, layer.Base{})
			b.edit(edit{Seed: r.Uint64(), Random: 100})
			b = newBench(t, s, b.asImage())
			var base layer.Base
			var want map[string]string
			for step := range 20 {
				want = b.edit(edit{Seed: r.Uint64(), Random: 1 << r.IntN(7)})
				base = b.take()
				if diff := cmp.Diff(want, filesOf(t, s, base)); diff != "" {
					t.Fatalf("step %d, with %d layers:\n%s", step, len(base.Layers), diff)
				}
				if r.IntN(6) == 0 { // a fork
					b = newBench(t, s, base)
				}
			}
			var file bytes.Buffer
			check(t, s.Export(t.Context(), Checkpoint{Base: base}, &file))
			other := newStore(t)
			c, err := other.Import(t.Context(), &file, ImportOptions{User: "ann"})
			check(t, err)
			got := filesOf(t, other, c.Base)
			for name := range want { // an import drops this bit from all but folders
				want[name], got[name] = withoutSetgid(want[name]), withoutSetgid(got[name])
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("after an export:\n%s", diff)
			}
		})
	}
}

func withoutSetgid(description string) string {
	mode, rest, _ := strings.Cut(description, " ")
	if mode == "" || mode[0] == 'd' {
		return description
	}
	return strings.TrimLeft(strings.Replace(mode, "g", "", 1), "-") + " " + rest
}

// settle waits until the file system's clock has moved on, so that what was written counts as old.
func settle(t *testing.T, s Store) {
	t.Helper()
	stamp := func() time.Time {
		dir, err := os.MkdirTemp(s.State, "")
		check(t, err)
		info, err := os.Stat(dir)
		check(t, err)
		return info.ModTime()
	}
	for first := stamp(); !stamp().After(first.Add(10 * time.Millisecond)); {
		time.Sleep(5 * time.Millisecond)
	}
}

func topSize(t *testing.T, s Store, b layer.Base) int64 {
	t.Helper()
	size, err := layer.Size(filepath.Join(s.layers().Folder(), b.Layers[len(b.Layers)-1]))
	check(t, err)
	return size
}

func TestALaterCheckpointCopiesOnlyWhatChanged(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	b := newBench(t, s, layer.Base{})
	b.edit(edit{Write: map[string]int{"/d/large": 4 << 20}})
	settle(t, s)
	first := b.take()
	if size := topSize(t, s, first); size < 4<<20 {
		t.Fatalf("the first takes %d bytes", size)
	}
	if same := b.take(); !cmp.Equal(same, first) {
		t.Errorf("with no change, %v became %v", first.Layers, same.Layers)
	}
	b.edit(edit{Write: map[string]int{"/d/small": 10}})
	second := b.take()
	if size := topSize(t, s, second); size > 100<<10 || second.Layers[0] != first.Layers[0] {
		t.Errorf("the second has the layers %v, and its own takes %d bytes", second.Layers, size)
	}

	check(t, layer.Remove(filepath.Join(s.layers().Folder(), first.Layers[0])))
	if want, got := b.edit(edit{}), filesOf(t, s, b.take()); !cmp.Equal(want, got) {
		t.Errorf("once the earlier ones are gone:\n%s", cmp.Diff(want, got))
	}
}

// plainBench is a workspace that the test itself writes to.
func plainBench(t *testing.T) (_ *bench, workspace string) {
	t.Helper()
	b := newBench(t, newStore(t), layer.Base{})
	b.source.Upper, b.source.Workspace = "", t.TempDir()
	return b, b.source.Workspace
}

func TestAChainOf200StaysShallow(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	var base layer.Base
	deepest := 0
	for i := range 200 {
		check(t, os.WriteFile(filepath.Join(workspace, fmt.Sprint(i)), nil, 0o644))
		base = b.take()
		deepest = max(deepest, len(base.Layers))
	}
	if files := filesOf(t, b.store, base); deepest > 6 || len(files) != 202 {
		t.Errorf("there were up to %d layers, and the last shows %d files", deepest, len(files))
	}
}

func TestAWriteThroughAMappingIsNotMissed(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	file, err := os.Create(filepath.Join(workspace, "db"))
	check(t, err)
	defer file.Close()
	check(t, file.Truncate(4096))
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	defer func() { check(t, unix.Munmap(mapped)) }()
	for _, text := range []string{"one", "two", "six"} {
		copy(mapped, text)
		settle(t, b.store)
		base := b.take()
		got, err := os.ReadFile(filepath.Join(b.store.layers().Folder(), base.Layers[len(base.Layers)-1], "workspace/db"))
		if err != nil || !bytes.HasPrefix(got, []byte(text)) {
			t.Fatalf("after %s: %.3q, %v", text, got, err)
		}
	}
}

func TestLinksThatLeadOutAreKeptAsLinks(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	outside := t.TempDir()
	check(t, os.WriteFile(filepath.Join(outside, "canary"), []byte("canary"), 0o644))
	check(t, os.Symlink(outside, filepath.Join(workspace, "out")))
	check(t, os.Mkdir(filepath.Join(workspace, "closed"), 0o700))
	check(t, unix.Setxattr(filepath.Join(workspace, "closed"), "user.overlay.redirect", []byte("/etc"), 0))
	check(t, os.Chmod(filepath.Join(workspace, "closed"), 0o500))
	top := filepath.Join(b.store.layers().Folder(), b.take().Layers[0], "workspace")
	if target, err := os.Readlink(filepath.Join(top, "out")); target != outside {
		t.Errorf("the link leads to %q: %v", target, err)
	}
	if _, err := unix.Getxattr(filepath.Join(top, "closed"), "user.overlay.redirect", nil); !errors.Is(err, unix.ENODATA) {
		t.Errorf("an overlay's own attribute: %v", err)
	}
}

func TestAFailedCheckpointThawsAndLeavesNothing(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	root, err := os.OpenRoot(workspace)
	check(t, err)
	defer root.Close()
	check(t, root.MkdirAll(strings.Repeat(strings.Repeat("d", 200)+"/", 20), 0o755))
	thaws := 0
	b.source.Freeze = func() (func(), error) { return func() { thaws++ }, nil }
	before, _ := fs.Glob(os.DirFS(b.store.State), "layers/*")
	_, _, err = b.store.Take(t.Context(), b.source, &b.chain)
	after, _ := fs.Glob(os.DirFS(b.store.State), "layers/*")
	if err == nil || !strings.Contains(err.Error(), "longer than 3800 bytes") || thaws != 1 || !cmp.Equal(before, after) {
		t.Errorf("%v, with %d thaws, left %v", err, thaws, after)
	}
}

func TestAPruneDuringACheckpointWaitsForNothingAndTakesNothing(t *testing.T) {
	t.Parallel()
	s, workspace := newStore(t), t.TempDir()
	b := bench{t: t, store: s, source: Source{Workspace: workspace, Freeze: func() (func(), error) { return func() {}, nil }}}
	check(t, os.WriteFile(filepath.Join(workspace, "heavy"), make([]byte, 1<<20), 0o644))
	b.take() // no file names its layer
	check(t, os.WriteFile(filepath.Join(workspace, "light"), nil, 0o644))
	prune := func() {
		if freed, err := s.layers().Collect(false); err != nil || freed.Layers+freed.Drafts > 0 {
			t.Errorf("a prune gives %+v, %v", freed, err)
		}
	}
	b.source.Freeze = func() (func(), error) { prune(); return prune, nil }
	base, release, err := s.Take(t.Context(), b.source, &b.chain)
	check(t, err)
	_, err = s.layers().Collect(false)
	if files := filesOf(t, s, base); err != nil || len(files) != 4 {
		t.Errorf("it has %v: %v", files, err)
	}
	release()
	if _, err := s.layers().Collect(false); err != nil || s.has(base) {
		t.Errorf("its layers stay after the release: %v", err)
	}
}

func TestHeavyLayersAreMergedAtTheGreatestDepth(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	check(t, os.WriteFile(filepath.Join(workspace, "heavy"), make([]byte, 1<<20), 0o644))
	var deep layer.Base
	for range maxDepth {
		b.chain = Chain{}
		deep.Layers = append(deep.Layers, b.take().Layers...)
	}
	for _, layers := range [][]string{deep.Layers[1:], deep.Layers} {
		on := newBench(t, b.store, layer.Base{Layers: layers})
		want := on.edit(edit{Write: map[string]int{"/light": 1}})
		base := on.take()
		if merged := len(base.Layers) <= len(layers); merged != (len(layers) == maxDepth) || !cmp.Equal(want, filesOf(t, b.store, base)) {
			t.Errorf("%d layers became %d, which show %v", len(layers), len(base.Layers), filesOf(t, b.store, base))
		}
	}
}
