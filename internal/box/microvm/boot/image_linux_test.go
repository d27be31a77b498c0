//go:build amd64

package boot

import (
	"bytes"
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// stock returns the kernel that scripts/test has unpacked.
func stock(t *testing.T) Parts {
	kernel := os.Getenv("MITTEN_TEST_KERNEL")
	if kernel == "" {
		t.Skip("MITTEN_TEST_KERNEL is not set: run scripts/test")
	}
	p, err := withModules(kernel)
	check(t, err)
	return p
}

// busybox is a small static program, and a reader of cpio archives that is not ours.
func busybox(t *testing.T) string {
	path, err := exec.LookPath("busybox")
	if err != nil {
		t.Skip("busybox-static is not installed")
	}
	return path
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return data
}

func pipe(t *testing.T, input []byte, args ...string) []byte {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	check(t, err)
	return out
}

func TestAnImageOfAStockKernel(t *testing.T) {
	p, busybox := stock(t), busybox(t)
	t.Setenv("TMPDIR", t.TempDir())
	// The first needs two more, and the last is built in.
	image, err := p.build("", busybox, Contents{Init: "echo", Modules: []string{"vmw-vsock-virtio-transport", "vsock", "virtio_mmio", "binfmt_script"}})
	check(t, err)
	defer image.Close()

	kernel, err := elf.Open(image.Kernel)
	check(t, err)
	kernel.Close()
	archive := read(t, image.Initramfs)
	want := []string{"dev", "dev/console", "dev/null", "modules", "modules/000-vsock.ko", "modules/001-vmw_vsock_virtio_transport_common.ko",
		"modules/002-vmw_vsock_virtio_transport.ko", "modules/003-virtio_mmio.ko", "echo"}
	if got := strings.Fields(string(pipe(t, archive, busybox, "cpio", "-t"))); !slices.Equal(got, want) {
		t.Errorf("it holds %q, want %q", got, want)
	}
	t.Chdir(t.TempDir())
	pipe(t, archive, busybox, "cpio", "-id", "echo", "modules/*")
	if !bytes.Equal(read(t, "modules/003-virtio_mmio.ko"), pipe(t, read(t, p.Modules+"/kernel/drivers/virtio/virtio_mmio.ko.xz"), "xz", "-dc")) {
		t.Error("a module has changed")
	}
	if out := pipe(t, nil, "./echo", "runs"); string(out) != "runs\n" {
		t.Errorf("the program says %q", out)
	}

	image.Close()
	if exists(image.Dir) {
		t.Error("with no state folder, the image outlasts its use")
	}
}

func TestModulesInEachCompression(t *testing.T) {
	modules, err := readModules(stock(t).Modules, []string{"virtio_mmio"})
	check(t, err)
	code := modules[0].code
	dir := install(t, t.TempDir(), "boot/vmlinuz", "lib/modules", "6.6.0").Modules
	write(t, filepath.Join(dir, loadableList), []byte("plain.ko\nby-xz.ko\nby-zstd.ko\nby-gzip.ko\ncut.ko\ntext.ko\nextra.ko\n"))
	write(t, dir+"/plain.ko", code)
	write(t, dir+"/by-xz.ko.xz", pipe(t, code, "xz"))
	write(t, dir+"/by-zstd.ko.zst", pipe(t, code, "zstd"))
	write(t, dir+"/by-gzip.ko.gz", pipe(t, code, "gzip"))
	write(t, dir+"/cut.ko.xz", pipe(t, code, "xz")[:100])
	write(t, dir+"/text.ko", []byte("text"))

	modules, err = readModules(dir, []string{"plain", "inside", "by_xz", "by_zstd", "by_gzip"})
	if len(modules) != 4 || slices.ContainsFunc(modules, func(m module) bool { return !bytes.Equal(m.code, code) }) {
		t.Errorf("read %d modules, not 4 equal ones: %v", len(modules), err)
	}
	for name, want := range map[string]string{"cut": "/usr/bin/xz: exit status 1", "text": "not a kernel module", "extra": "linux-modules-extra", "unlisted": "microvm.kernel"} {
		_, err := readModules(dir, []string{name})
		wantError(t, err, "module "+name, want)
	}
}

func TestAKernelThatQEMUCannotStartUnpackedStaysPacked(t *testing.T) {
	noEntry := pipe(t, read(t, busybox(t)), "gzip", "-1")
	for _, kernel := range [][]byte{bzImage("6.6.0", noEntry), bzImage("6.6.0", noEntry[:100]), bzImage("6.6.0", noEntry)[:2000], bzImage("6.6.0", nil), nil} {
		if !bytes.Equal(quickest(kernel), kernel) {
			t.Errorf("a kernel of %d bytes has changed", len(kernel))
		}
	}
}

func TestADynamicProgramIsRefused(t *testing.T) {
	p := install(t, t.TempDir(), "boot/vmlinuz", "lib/modules", "6.6.0")
	_, err := p.build(t.TempDir(), "/usr/bin/env", Contents{Init: "init"})
	wantError(t, err, "statically linked", "CGO_ENABLED=0")
}

// A rig builds small images in a state folder.
type rig struct {
	Parts
	state, program string
	contents       Contents
}

func newRig(t *testing.T) *rig {
	root := t.TempDir()
	return &rig{install(t, root, "boot/vmlinuz", "lib/modules", "6.6.0"), t.TempDir(), write(t, root+"/program", read(t, busybox(t))), Contents{Init: "init"}}
}

func (r *rig) take(t *testing.T) *Image {
	t.Helper()
	image, err := r.build(r.state, r.program, r.contents)
	check(t, err)
	t.Cleanup(image.Close)
	return image
}

func TestAnImageIsMadeAgainOnlyWhenAnInputChanges(t *testing.T) {
	r := newRig(t)
	modules, err := readModules(stock(t).Modules, []string{"virtio_mmio"})
	check(t, err)
	write(t, filepath.Join(r.Modules, loadableList), []byte("one.ko\n"))
	module := write(t, r.Modules+"/one.ko", modules[0].code)
	grow := func(path string) func() { return func() { write(t, path, append(read(t, path), 0)) } }

	seen := map[string]bool{}
	for i, change := range []func(){
		func() {}, func() { r.contents.Init = "other" }, func() { r.contents.Modules = []string{"one"} }, grow(module), grow(r.Kernel), grow(r.program),
	} {
		change()
		first := r.take(t)
		if seen[first.Dir] {
			t.Errorf("change %d went unnoticed", i)
		}
		seen[first.Dir] = true
		write(t, first.Initramfs, []byte("canary"))
		if string(read(t, r.take(t).Initramfs)) != "canary" {
			t.Errorf("after change %d, it was made twice", i)
		}
	}
}

func TestWhatAKillLeavesIsMadeWhole(t *testing.T) {
	r := newRig(t)
	image := r.take(t)
	kernel, initramfs := read(t, image.Kernel), read(t, image.Initramfs)
	for _, lost := range []string{image.Kernel, image.Initramfs} {
		image.Close()
		check(t, os.Remove(lost))
		write(t, image.Dir+"/draft", bytes.Repeat(initramfs, 2))
		image = r.take(t)
		if left, _ := os.ReadDir(image.Dir); len(left) != 2 || !bytes.Equal(read(t, image.Kernel), kernel) || !bytes.Equal(read(t, image.Initramfs), initramfs) {
			t.Errorf("without %s, it became %v", lost, left)
		}
	}
}

func TestBuildsAndPrunesAtOnce(t *testing.T) {
	r := newRig(t)
	image := r.take(t)
	want := read(t, image.Initramfs)
	image.Close()
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 5 {
				image, err := r.build(r.state, r.program, r.contents)
				if err != nil {
					t.Error(err)
					return
				}
				if got, err := os.ReadFile(image.Initramfs); !bytes.Equal(got, want) {
					t.Errorf("got %d bytes of %d: %v", len(got), len(want), err)
				}
				image.Close()
				if _, err := Prune(r.state, false); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestOnlyImagesThatAreNotInUseAreRemoved(t *testing.T) {
	r := newRig(t)
	named := func(init string, age time.Duration) *Image {
		r.contents.Init = init
		image := r.take(t)
		check(t, os.Chtimes(image.Dir, time.Time{}, time.Now().Add(-age)))
		return image
	}
	held, recent, old := named("held", 2*keepFor), named("recent", 0), named("old", 2*keepFor)
	recent.Close()
	old.Close()
	named("new", 0)
	if !exists(held.Kernel) || !exists(recent.Kernel) || exists(old.Dir) {
		t.Error("a build must remove just the old image that is not in use")
	}
	want := sizeOf(recent.Dir)
	for _, dryRun := range []bool{true, false} {
		if freed, err := Prune(r.state, dryRun); err != nil || freed != want || freed == 0 || exists(recent.Dir) != dryRun || !exists(held.Kernel) {
			t.Errorf("with dryRun %v, it freed %d of %d bytes: %v", dryRun, freed, want, err)
		}
	}
}
