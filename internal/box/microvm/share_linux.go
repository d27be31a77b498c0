//go:build amd64 || arm64

package microvm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// shareTags gives the order of the shares' sockets.
var shareTags = [...]string{wire.CachedShare, wire.LiveShare}

// serveShares starts a virtiofsd for each share, and returns QEMU's sockets to them.
func (i *instance) serveShares(server program) (sockets []int, err error) {
	ids := fmt.Sprintf("map:1:0:%d", wire.MachineIDs)
	// Its own sandbox and file handles would take privileges.
	server = server.with("--fd=3", "--shared-dir="+sharedRoot, "--sandbox=none", "--inode-file-handles=never", "--log-level=error", "--rlimit-nofile=0",
		"--translate-uid="+ids, "--translate-gid="+ids)
	flags := map[string][]string{
		// With readdirplus, merely listing a folder would have the guest remember its files.
		wire.CachedShare: {"--cache=always", "--readonly", "--no-readdirplus"},
		// With any cache, the guest would for a while miss an undo, an edit on the host or a new guard.
		wire.LiveShare: {"--cache=never", "--allow-mmap", "--xattr"},
	}
	for _, tag := range shareTags {
		listener, socket, err := privateListener()
		if err != nil {
			return sockets, fmt.Errorf("make a socket: %w", err)
		}
		sockets = append(sockets, socket)
		err = i.run(server.with(flags[tag]...), wire.Helper{Rules: i.shared, ServesFiles: true}, i.machine.output, []int{listener}, i.machine.pid1.End)
		if _ = unix.Close(listener); err != nil {
			return sockets, err
		}
	}
	return sockets, nil
}

// privateListener returns a listening socket, which is all that virtiofsd takes, and the only connection that it will ever have.
func privateListener() (listener, socket int, err error) {
	if listener, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, -1, err
	}
	socket, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	// The kernel picks an abstract name. There is room for one connection, so ours fails if another came first.
	err = errors.Join(err, unix.Bind(listener, new(unix.SockaddrUnix)), unix.Listen(listener, 0))
	var name unix.Sockaddr
	if err == nil {
		name, err = unix.Getsockname(listener)
	}
	if err == nil {
		err = errors.Join(unix.Connect(socket, name), unix.Shutdown(listener, unix.SHUT_RD), unix.SetNonblock(socket, false))
	}
	if err != nil {
		wire.CloseAll([]int{listener, socket})
		return -1, -1, err
	}
	return listener, socket, nil
}

// mostDescriptors is what virtiofsd may have, if the host allows it. It holds one for each file that the guest remembers.
var mostDescriptors = 1 << 20

func mountRequest() *wire.Message {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // it fails only for an unknown resource
	return &wire.Message{Op: wire.OpMount, Mounting: &wire.Mounting{Now: time.Now().UnixNano(), Remember: int(min(limit.Max, uint64(mostDescriptors)) / 4)}}
}

// guestSetup tells the guest which share serves what. It holds no path of the host's.
func guestSetup(planned *plan.Plan, p policy.Policy) *wire.Setup {
	c := planned.Setup
	machine := &wire.Machine{Root: wire.CachedShare}
	mounts := []wire.Mount{
		{Kind: wire.Proc, Target: "/proc"},
		{Kind: wire.Scaffold, Target: "/dev"},
		{Kind: wire.Scaffold, Target: "/sys"},
	}
	for _, m := range c.Mounts {
		switch {
		case kind.Owns(m.Target) && m.Kind != wire.Proc && m.Kind != wire.Scaffold: // the guest has the same devices
			mounts = append(mounts, m)
		case (m.Kind == wire.Bind || m.Kind == wire.Scratch || m.Kind == wire.Scaffold) && !kind.Owns(m.Target):
			machine.Enter = append(machine.Enter, m.Target)
		}
	}
	volumes := planned.Volumes()
	if c.Image != nil { // all of which can change
		machine.Root = wire.LiveShare
		volumes = slices.DeleteFunc(volumes, func(v plan.Volume) bool { return !hostfs.Within(v.Path, "/dev") })
	}
	for _, v := range volumes {
		mounts = append(mounts, wire.Mount{Kind: wire.Bind, Source: "/" + wire.LiveShare + v.Path, Target: v.Path, Writable: v.Writable, Own: hostfs.Within(v.Path, "/dev")})
	}
	return &wire.Setup{
		Image: c.Image, Mounts: mounts, Files: c.Files, NoSpawn: c.NoSpawn,
		OpenFiles: uint64(p.Limits.OpenFiles), FileSize: uint64(p.Limits.FileSize),
		Guest: &wire.Guest{Processes: uint64(p.Limits.Processes), Machine: machine},
	}
}
