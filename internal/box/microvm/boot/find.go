package boot

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
)

// Parts are what a microVM is made of, by their paths on the host.
type Parts struct {
	QEMU, Virtiofsd, Kernel string
	// Modules is the folder of the kernel's modules.
	Modules string
	// Release is what uname -r says in a guest.
	Release string
}

// Paths lists all that a guest's start runs or reads.
func (p Parts) Paths() []string {
	return append([]string{p.QEMU, p.Virtiofsd, p.Kernel, p.Modules}, decompressors()...)
}

// oldestRelease is the first whose virtio-fs can map a file that it does not cache.
const oldestRelease = "6.6"

const (
	getQEMU      = "install qemu-system-x86 (Debian, Ubuntu, Arch) or qemu-system-x86-core (Fedora), or name QEMU under microvm.qemu"
	getVirtiofsd = "install virtiofsd (Debian 13, Ubuntu 24.04, Fedora, Arch; elsewhere, cargo install virtiofsd), or name it under microvm.virtiofsd"
	getKernel    = "install linux-image-cloud-amd64 (Debian 13), linux-image-6.12-cloud-amd64 (Debian 12), linux-image-virtual (Ubuntu 24.04), " +
		"kernel-core (Fedora) or linux (Arch), or unpack such a package whole and name its vmlinuz under microvm.kernel"
)

// Find looks for the parts, and runs none. Its error names every part that is missing, with the packages that bring it.
func Find(s Settings) (Parts, error) {
	if key, err := s.Check(); err != nil {
		return Parts{}, fmt.Errorf("microvm.%s: %w", key, err)
	}
	if runtime.GOARCH != "amd64" {
		return Parts{}, hint.With(errors.New("QEMU has its microvm machine only for amd64"), "use isolation: gvisor")
	}
	var faults, fixes []string
	note := func(err error, fix string) {
		if err != nil {
			fault, own := hint.Split(err)
			faults, fixes = append(faults, fault), append(fixes, cmp.Or(own, fix))
		}
	}
	var p Parts
	var err error
	if s.Kernel != "" {
		p, err = withModules(s.Kernel)
	} else {
		p, err = newestKernel("/")
	}
	note(err, getKernel)
	p.QEMU, err = findProgram("QEMU", namedOr(s.QEMU, qemuPlaces))
	note(err, getQEMU)
	p.Virtiofsd, err = findProgram("virtiofsd", namedOr(s.Virtiofsd, virtiofsdPlaces))
	note(err, getVirtiofsd)
	for _, path := range p.Paths() {
		if hostfs.HasOtherName(path) {
			note(fmt.Errorf("%s has another hard link, by which a sandbox may write it", path), "replace "+path+" with a copy")
		}
	}
	if faults != nil {
		return Parts{}, hint.With(errors.New("cannot make a microVM: "+strings.Join(faults, "; ")), "%s", strings.Join(fixes, "; "))
	}
	return p, nil
}

func findProgram(name string, places []string) (string, error) {
	for _, path := range places {
		info, err := os.Stat(path)
		switch {
		case hostfs.Absent(err):
		case err != nil:
			return "", err
		case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
			return "", fmt.Errorf("%s is not a program", path)
		default:
			return path, nil
		}
	}
	return "", fmt.Errorf("there is no %s at %s", name, strings.Join(places, " or "))
}

// newestKernel chooses among those installed beneath root. It never settles for an older one, which would lack fixes.
func newestKernel(root string) (Parts, error) {
	var kernels []string
	for _, dir := range modulePlaces {
		entries, _ := os.ReadDir(filepath.Join(root, dir)) // a container has none
		for _, entry := range entries {
			kernels = append(kernels, filepath.Join(root, dir, entry.Name(), "vmlinuz"), filepath.Join(root, "boot", "vmlinuz-"+entry.Name()))
		}
	}
	var newest, newestKey string
	for _, path := range kernels {
		release, named := strings.CutPrefix(filepath.Base(path), "vmlinuz-")
		if !named {
			release = filepath.Base(filepath.Dir(path))
		}
		// A kernel that was removed can leave its folder of modules behind.
		if _, err := os.Stat(path); err == nil && sortKey(release) > newestKey {
			newest, newestKey = path, sortKey(release)
		}
	}
	if newest == "" {
		return Parts{}, errors.New("no kernel is installed with its modules")
	}
	return withModules(newest)
}

// sortKey pads each number, so that 6.12 comes after 6.9.
func sortKey(release string) string {
	return regexp.MustCompile(`\d+`).ReplaceAllStringFunc(release, func(number string) string { return fmt.Sprintf("%10s", number) })
}

func withModules(kernel string) (Parts, error) {
	release, err := releaseOf(kernel)
	if errors.Is(err, os.ErrPermission) { // as on Ubuntu
		return Parts{}, hint.With(err, "copy the kernel to where this user can read it, and name the copy under microvm.kernel")
	} else if err != nil {
		return Parts{}, err
	}
	if sortKey(release) < sortKey(oldestRelease) {
		return Parts{}, fmt.Errorf("%s is Linux %s, and a guest needs %s or later", kernel, release, oldestRelease)
	}
	places := modulePlacesOf(kernel)
	for _, dir := range places {
		modules := filepath.Join(dir, release)
		if _, err := os.Stat(filepath.Join(modules, builtInList)); err == nil {
			return Parts{Kernel: kernel, Modules: modules, Release: release}, nil
		}
	}
	return Parts{}, fmt.Errorf("the modules of %s are missing: there is no %s/%s in %s", kernel, release, builtInList, strings.Join(slices.Compact(places), " or "))
}
