//go:build amd64 || arm64

package microvm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/policy"
)

const (
	kvmDevice = "/dev/kvm"
	// kernelMemory is what a machine has for its kernel and the initramfs, beside a part that grows with its size.
	kernelMemory = 256 * policy.MiB
	// unlimitedMemory is for the commands of a policy that sets no limit.
	unlimitedMemory = 4 * policy.GiB
	// mostCPUs is for a policy that sets no limit. Each takes time to boot.
	mostCPUs = 8
)

// size is a machine's.
type size struct {
	memory policy.Size
	cpus   int
}

func sizeFor(l policy.Limits) size {
	s := size{memory: l.Memory, cpus: min(runtime.NumCPU(), mostCPUs)}
	if s.memory == 0 {
		s.memory = unlimitedMemory
	}
	s.memory = (s.memory + s.memory/32 + kernelMemory) &^ (2*policy.MiB - 1)
	if l.CPUs > 0 {
		s.cpus = int(min(math.Ceil(l.CPUs), float64(runtime.NumCPU()), 255))
	}
	return s
}

// backstop gives the limits of the stage, which also holds /tmp, QEMU's own memory and its threads.
func (s size) backstop(l policy.Limits) policy.Limits {
	bounds := policy.Limits{CPUs: l.CPUs, Processes: s.cpus + 256, OpenFiles: mostDescriptors}
	if l.Memory > 0 {
		bounds.Memory = s.memory + plan.ScratchSize(l) + 512*policy.MiB
	}
	return bounds
}

// newQEMU returns the program that boots a machine with no shares. The guest's port is its descriptor 3.
func newQEMU(ctx context.Context, parts boot.Parts, image *boot.Image, emulated bool, s size) (program, error) {
	p, err := newProgram(ctx, "QEMU", parts.QEMU)
	if err != nil {
		return p, err
	}
	// It finds its firmware and its modules from its own place.
	prefix := filepath.Dir(filepath.Dir(p.args[0]))
	for _, dir := range []string{"share/qemu", "share/seabios", "lib/qemu", "lib64/qemu", "lib/x86_64-linux-gnu/qemu"} {
		p.lend(filepath.Join(prefix, dir), filepath.Join(prefix, dir))
	}
	p.lend(image.Kernel, "/boot/kernel")
	p.lend(image.Initramfs, "/boot/initramfs")

	// A panic reboots at once, which ends QEMU. What follows rdinit is init's environment.
	kernel := []string{"console=ttyS0", "quiet", "panic=-1", "oops=panic", "reboot=t", "rdinit=" + pid1.MachineName, "GOMAXPROCS=2"}
	// For a warm guest's slots, which the machine's firmware does not hand over.
	kernel = append(kernel, "pcie_ports=native")
	cpus := strconv.Itoa(s.cpus)
	if emulated {
		// With room for only one CPU, the emulator leaves out the memory barriers on which virtio's notifications depend.
		cpus += ",maxcpus=" + strconv.Itoa(max(s.cpus, 2))
		// An emulated guest cannot measure its clock, and hangs in the attempt.
		kernel = append(kernel, "tsc_early_khz="+strconv.Itoa(clockKHz()), "tsc=reliable", "no_timer_check")
		// These features make x86-64-v2, which some distributions need. On an Intel model the kernel would slow each system call.
		p = p.with("-accel", "tcg,tb-size=256", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand")
	} else {
		if err := unix.Access(kvmDevice, unix.R_OK|unix.W_OK); err != nil {
			return p, hint.With(fmt.Errorf("cannot use %s: %w", kvmDevice, err), "turn virtualization on, and join the group that owns the device; %s", emulationHint)
		}
		p.lend(kvmDevice, kvmDevice)
		p = p.with("-accel", "kvm", "-cpu", "host")
	}
	return p.with(
		"-machine", "microvm,memory-backend=memory", "-nodefaults", "-no-user-config", "-display", "none", "-nic", "none", "-no-reboot",
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-smp", cpus, "-m", fmt.Sprintf("%dM", s.memory/policy.MiB),
		"-object", fmt.Sprintf("memory-backend-memfd,id=memory,size=%dM,share=on", s.memory/policy.MiB),
		"-kernel", "/boot/kernel", "-initrd", "/boot/initramfs", "-append", strings.Join(kernel, " "), "-serial", "stdio",
		"-global", "virtio-mmio.force-legacy=false", "-device", "virtio-serial-device,max_ports=2",
		"-chardev", "socket,id=port,fd=3", "-device", "virtserialport,chardev=port,nr=1,name="+wire.MachinePort,
	), nil
}

// withShares adds the shares to QEMU, whose sockets follow the port.
func (p program) withShares() program {
	for i, tag := range shareTags {
		p = p.with("-chardev", fmt.Sprintf("socket,id=%s,fd=%d", tag, 4+i), "-device", fmt.Sprintf("vhost-user-fs-device,chardev=%s,tag=%[1]s", tag))
	}
	return p
}

// replaceKVM swaps a mount of the host's device for one of a node that the unprivileged user owns. Only root can.
func replaceKVM(tree *int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(*tree, &stat); err != nil {
		return err
	}
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so the thread's mounts end with it
		made <- func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return err
			}
			if err := unix.Mount("tmpfs", "/dev", "tmpfs", unix.MS_NOSUID|unix.MS_NOEXEC, "mode=700"); err != nil {
				return err
			}
			if err := errors.Join(unix.Mknod(kvmDevice, unix.S_IFCHR|0o600, int(stat.Rdev)), os.Chown(kvmDevice, owners.Unprivileged, owners.Unprivileged)); err != nil {
				return err
			}
			node, err := pid1.CopyTree(kvmDevice)
			if err == nil {
				_, *tree = unix.Close(*tree), node
			}
			return err
		}()
	}()
	return <-made
}
