// Package boot finds the parts of a microVM on the host, and builds and caches the two files that one boots from.
package boot

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mitten/mitten/internal/hostfs"
)

// Settings say which parts to use. An empty path means the first of the usual places that has the part.
// PATH is never searched, since a sandbox may write a folder on it.
type Settings struct {
	// Kernel is a distribution's vmlinuz. Empty means the newest that is installed.
	Kernel    string
	QEMU      string
	Virtiofsd string
	// Accel is kvm or tcg. Empty means kvm.
	Accel string
	// Warm is how many guests a server keeps booted.
	Warm int
}

const maxWarm = 64

// The usual places, on Debian, Ubuntu, Fedora and Arch. Debian 12's /usr/lib/qemu/virtiofsd is an older program, which needs root.
var (
	qemuPlaces      = []string{"/usr/local/bin/qemu-system-x86_64", "/usr/bin/qemu-system-x86_64"}
	virtiofsdPlaces = []string{"/usr/local/bin/virtiofsd", "/usr/libexec/virtiofsd", "/usr/lib/virtiofsd"}
	modulePlaces    = []string{"/lib/modules", "/usr/lib/modules"}
)

// Emulated reports whether guests run under QEMU's emulator, which is no security boundary.
func (s Settings) Emulated() bool { return s.Accel == "tcg" }

// Check refuses what is wrong on any host. key is the setting at fault.
func (s Settings) Check() (key string, err error) {
	relative := func(path string) bool { return path != "" && !filepath.IsAbs(path) }
	switch {
	case relative(s.Kernel):
		return "kernel", errors.New("give an absolute path, such as /boot/vmlinuz")
	case relative(s.QEMU):
		return "qemu", errors.New("give an absolute path, such as /usr/bin/qemu-system-x86_64")
	case relative(s.Virtiofsd):
		return "virtiofsd", errors.New("give an absolute path, such as /usr/libexec/virtiofsd")
	case s.Accel != "" && s.Accel != "kvm" && s.Accel != "tcg":
		return "accel", fmt.Errorf("%.80q is not kvm or tcg", s.Accel)
	case s.Warm < 0 || s.Warm > maxWarm:
		return "warm", fmt.Errorf("give a number of guests from 0 to %d", maxWarm)
	}
	return "", nil
}

// Places lists the files and folders that a part may be taken from, and so what no sandbox may write.
func (s Settings) Places() []string {
	kernel := append([]string{"/boot"}, modulePlaces...)
	if s.Kernel != "" {
		kernel = append([]string{s.Kernel}, modulePlacesOf(s.Kernel)...)
	}
	return slices.Concat(namedOr(s.QEMU, qemuPlaces), namedOr(s.Virtiofsd, virtiofsdPlaces), kernel, decompressors())
}

func namedOr(path string, usual []string) []string {
	if path != "" {
		return []string{path}
	}
	return usual
}

// modulePlacesOf lists where a kernel's modules may be, in a folder named after its release: first in its own package, then among the host's.
func modulePlacesOf(kernel string) []string {
	above := filepath.Dir(filepath.Dir(hostfs.Real(kernel)))
	if filepath.Base(above) == "modules" { // Fedora and Arch keep the kernel among them
		return []string{above}
	}
	return slices.Concat([]string{filepath.Join(above, "lib/modules"), filepath.Join(above, "usr/lib/modules")}, modulePlaces)
}
