//go:build amd64 || arm64

package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/mitten/mitten/internal/box/backend"
	"github.com/mitten/mitten/internal/box/microvm/boot"
	"github.com/mitten/mitten/internal/box/stream"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/pid1"
	"github.com/mitten/mitten/policy"
)

// hostCanServe refuses a host on which a machine cannot be confined.
func hostCanServe() error {
	if runtime.GOARCH != "amd64" {
		return hint.With(errors.New("QEMU has a microvm machine only on amd64"), "use isolation: gvisor")
	}
	// Before this ABI no sandbox has openat2, without which virtiofsd would follow a guest's ".." out of the share.
	if abi, err := pid1.LandlockABI(); err != nil || abi < 3 {
		return hint.With(errors.New("a microVM needs Linux 6.2 with Landlock on the host"), "use a newer kernel, or isolation: gvisor")
	}
	return nil
}

var kind = stream.Kind{Name: "a microVM", Where: "in a microVM", Own: []string{"/proc", "/sys", "/dev"}}

var fullNetwork = kind.FullNetwork()

// differences are the ways in which every microVM is weaker or narrower than the default kind.
var differences = stream.Differences(
	backend.Weaker("limits", "the guest holds memory, processes, cpu_time, open_files and file_size for each command; the host bounds the machine's memory and CPUs", ""),
	backend.Weaker("files", "file locks and inotify do not cross to the host, and what a running program puts in a mapped file reaches it later", ""),
	backend.Weaker("system", "system folders are cached, so a change to them on the host may show only in the next sandbox", ""),
)

// Check is a Backend's method.
func (b Backend) Check(p policy.Policy) []backend.Check {
	checks := kind.Refusals(p)
	_, missing := boot.Find(b.Settings)
	if err := cmp.Or(hostCanServe(), missing); err != nil {
		checks = append(checks, backend.Failed("microvm", err))
	}
	return append(checks, kind.Weaker(p, differences)...)
}

// Probe is a Backend's method.
func (Backend) Probe() []backend.Check { return differences }

func (i *instance) Report(context.Context, func(...string) (string, error)) []backend.Check {
	accel := backend.OK("accel", "a guest booted under KVM")
	if i.settings.Emulated() {
		accel = backend.Weaker("accel", "accel: tcg emulates the machine, which is no security boundary", "remove microvm.accel, on a host with KVM")
	}
	checks := []backend.Check{
		backend.OK("microvm", fmt.Sprintf("Linux %s, in %s", display.Printable(i.parts.Release, 100), i.parts.QEMU)),
		accel,
		backend.OK("namespaces", "QEMU and virtiofsd run in a sandbox of the default kind, with no network"),
		backend.OK("privileges", "no capabilities, and no new privileges"),
		backend.OK("seccomp", "an allowlist of system calls, on the host and in the guest"),
		backend.OK("memory", fmt.Sprintf("the machine has %v, with its kernel", i.size.memory)),
		i.LimitCheck("cpus", i.Group.CPUs, true, "the machine's number of CPUs, and a watchdog that pauses processes"),
	}
	if i.policy.Network.Full {
		checks = append(checks, fullNetwork)
	}
	return append(checks, i.RootChecks()...)
}
