//go:build amd64 || arm64

package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"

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

// refusals lists what a policy asks for that cannot be had in a microVM.
func refusals(p policy.Policy) (gaps []backend.Check) {
	add := func(name, detail, fix string) {
		gaps = append(gaps, backend.Check{Name: name, Status: "refused", Detail: "a microVM cannot enforce " + detail, Fix: fix + ", or use isolation: namespaces"})
	}
	if len(p.ExecPaths) > 0 {
		add("exec_paths", "exec_paths: the host does not see what a guest runs", "remove exec_paths")
	}
	if p.Flags.AllowDevices {
		add("allow_devices", "allow_devices: it shows only devices of its own", "turn allow_devices off")
	}
	for _, entry := range slices.Concat(p.ReadPaths, p.WritePaths) {
		for _, file := range []string{entry.Path, entry.At} {
			if file = path.Clean(file); isGuests(file) {
				add("devices", "a grant of "+file+": it shows a /dev and a /sys of its own", "remove the grant")
			}
		}
	}
	stream.Unreachable(p.Network, func(detail, fix string) { add("network", detail, fix) })
	return gaps
}

var fullNetwork = backend.Weaker("network", "in a microVM, network: full reaches names on ports 80 and 443 only", "list other ports and addresses beside it, under policy.network")

// differences are the ways in which every microVM is weaker or narrower than the default kind.
var differences = []backend.Check{
	backend.Weaker("limits", "the guest holds memory, processes, cpu_time, open_files and file_size for each command; the host bounds the machine's memory and CPUs", ""),
	backend.Weaker("refusals", "a refused name is reported to every command that runs, and a connection to an unlisted port or address, or a refused system call, fails unreported", ""),
	backend.Weaker("connect", "a connection to an allowed host opens at once, and is reset if the real one fails", ""),
	backend.Weaker("ports", "a listed localhost port cannot be served inside, and a server on 0.0.0.0 takes the connections to an allowed host's port of that number", "let servers inside use other ports, or bind 127.0.0.1"),
	backend.Weaker("sockets", "the host's Unix sockets and FIFOs are out of reach even in a granted folder, and file locks and inotify do not cross to the host", ""),
	backend.Weaker("history", "the broker sees virtiofsd's changes to files, not each command's: they count for the newest call, and a yes to a write holds only while nothing else runs", ""),
	backend.Weaker("system", "system folders are cached, so a change to them on the host may show only in the next sandbox", ""),
	backend.Weaker("devices", "/dev, /proc and /sys are the guest's own", ""),
}

// Check is a Backend's method.
func (b Backend) Check(p policy.Policy) []backend.Check {
	checks := refusals(p)
	_, missing := boot.Find(b.Settings)
	if err := cmp.Or(hostCanServe(), missing); err != nil {
		checks = append(checks, backend.Failed("microvm", err))
	}
	if p.Network.Full {
		checks = append(checks, fullNetwork)
	}
	for _, gap := range differences {
		checks = append(checks, backend.Weaker(gap.Name, "in a microVM, "+gap.Detail, cmp.Or(gap.Fix, "use isolation: namespaces if that matters more than a second kernel")))
	}
	return checks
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
