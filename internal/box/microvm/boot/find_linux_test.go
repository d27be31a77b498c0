//go:build amd64

package boot

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(hint.Text(err))
	}
}

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, want := range words {
		if err == nil || !strings.Contains(hint.Text(err), want) {
			t.Errorf("got %v, want an error with %q", hint.SpellOut(err), want)
		}
	}
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	check(t, os.WriteFile(path, data, 0o755))
	return path
}

// bzImage returns a kernel's header, followed by a payload.
func bzImage(release string, payload []byte) []byte {
	head := make([]byte, 3*sector)
	head[setupSectorsAt] = 2
	copy(head[magicAt:], "HdrS")
	binary.LittleEndian.PutUint16(head[versionAt:], sector)
	copy(head[2*sector:], release+" (builder@example.com) #1\x00")
	binary.LittleEndian.PutUint32(head[payloadLengthAt:], uint32(len(payload)))
	return append(head, payload...)
}

// install lays out a kernel that has the module "inside" built in, and no other.
func install(t *testing.T, root, kernel, modules, release string) Parts {
	t.Helper()
	p := Parts{Kernel: write(t, filepath.Join(root, kernel), bzImage(release, nil)), Modules: filepath.Join(root, modules, release), Release: release}
	write(t, filepath.Join(p.Modules, builtInList), []byte("kernel/inside.ko\n"))
	write(t, filepath.Join(p.Modules, loadableList), nil)
	return p
}

func TestTheNewestKernelIsFoundInEachLayout(t *testing.T) {
	for name, layout := range map[string]struct{ kernel, modules string }{
		"Debian 12":            {"boot/vmlinuz-RELEASE", "lib/modules"},
		"Debian 13 and Ubuntu": {"boot/vmlinuz-RELEASE", "usr/lib/modules"},
		"Fedora and Arch":      {"usr/lib/modules/RELEASE/vmlinuz", "usr/lib/modules"},
	} {
		t.Run(name, func(t *testing.T) {
			root := hostfs.Real(t.TempDir())
			_, err := newestKernel(root)
			wantError(t, err, "no kernel is installed")
			var want Parts
			for _, release := range []string{"6.9.12-1", "6.12.3-9", "6.12.3-10"} {
				want = install(t, root, strings.Replace(layout.kernel, "RELEASE", release, 1), layout.modules, release)
			}
			write(t, filepath.Join(root, layout.modules, "7.0.0-removed/modules.dep"), nil)
			if got, err := newestKernel(root); got != want {
				t.Errorf("found %+v, %v, want %+v", got, err, want)
			}

			// Named by a link, it still finds its own modules, and all of that is protected.
			link := filepath.Join(t.TempDir(), "kernel")
			check(t, os.Symlink(want.Kernel, link))
			s := Settings{Kernel: link, QEMU: write(t, root+"/qemu", nil), Virtiofsd: write(t, root+"/virtiofsd", nil)}
			got, err := Find(s)
			check(t, err)
			if got != (Parts{s.QEMU, s.Virtiofsd, link, want.Modules, want.Release}) {
				t.Errorf("found %+v", got)
			}
			for _, path := range got.Paths() {
				if !hostfs.WithinAny(path, s.Places()) {
					t.Errorf("%s is not among %q", path, s.Places())
				}
			}
		})
	}
}

func TestFindNamesWhatIsWrongAndWhatToInstall(t *testing.T) {
	root := t.TempDir()
	good := Settings{Kernel: install(t, root, "boot/new", "lib/modules", "6.6.0").Kernel, QEMU: write(t, root+"/qemu", nil), Virtiofsd: write(t, root+"/virtiofsd", nil)}
	_, err := Find(good)
	check(t, err)

	_, err = Find(Settings{Kernel: root + "/a", QEMU: root + "/b", Virtiofsd: root + "/c"})
	wantError(t, err, root+"/a", root+"/b", root+"/c", "linux-image-cloud-amd64", "qemu-system-x86", "install virtiofsd")
	_, err = Find(Settings{Kernel: good.Kernel, QEMU: root, Virtiofsd: good.Virtiofsd})
	wantError(t, err, "is not a program", "microvm.qemu")
	_, err = Find(Settings{Accel: "none"})
	wantError(t, err, `microvm.accel: "none" is not kvm or tcg`)
	for kernel, want := range map[string]string{
		install(t, root, "boot/old", "lib/modules", "6.1.0-9").Kernel: "is Linux 6.1.0-9, and a guest needs 6.6 or later",
		write(t, root+"/boot/alone", bzImage("6.7.0-alone", nil)):     "no 6.7.0-alone/modules.builtin in",
		write(t, root+"/boot/climbs", bzImage("7/../6.6.0", nil)):     "is not a Linux kernel",
		write(t, root+"/boot/empty", nil):                             "is not a Linux kernel",
		root:                                                          "is not a Linux kernel",
	} {
		_, err := Find(Settings{Kernel: kernel, QEMU: good.QEMU, Virtiofsd: good.Virtiofsd})
		wantError(t, err, want, "microvm.kernel")
	}

	check(t, os.Link(good.QEMU, root+"/other"))
	_, err = Find(good)
	wantError(t, err, good.QEMU+" has another hard link", "with a copy")
}
