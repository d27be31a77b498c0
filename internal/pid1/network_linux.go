//go:build amd64 || arm64

package pid1

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
)

// openNetwork brings up the loopback device, and returns the sockets on it that
// the supervisor will serve. PID 1 keeps none of them.
func openNetwork() (fds []int, err error) {
	// Let servers inside take any port, as they would in a container. A host
	// whose /proc/sys is read-only does without.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)

	for _, kind := range [][3]int{
		{unix.AF_INET, unix.SOCK_DGRAM, 0},
		{unix.AF_INET, unix.SOCK_STREAM, 0},
		{unix.AF_NETLINK, unix.SOCK_DGRAM, unix.NETLINK_SOCK_DIAG},
	} {
		fd, err := unix.Socket(kind[0], kind[1]|unix.SOCK_CLOEXEC, kind[2])
		if err == unix.EPROTONOSUPPORT { // without sock_diag, any netlink socket will say that it knows nothing
			fd, err = unix.Socket(kind[0], kind[1]|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
		}
		if err != nil {
			return nil, err
		}
		fds = append(fds, fd)
	}
	resolver, relayListener := fds[0], fds[1]
	if err := raiseLoopback(resolver); err != nil {
		return nil, err
	}
	for fd, at := range map[int]netip.AddrPort{resolver: wire.Resolver, relayListener: wire.Relay} {
		if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}); err != nil {
			return nil, fmt.Errorf("bind %v: %w", at, err)
		}
	}
	// This hop has no congestion, and a host's default such as BBR would pace it by timers.
	_ = unix.SetsockoptString(relayListener, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	return fds, unix.Listen(relayListener, 128)
}

func raiseLoopback(socket int) error {
	device, _ := unix.NewIfreq("lo") // only a long name fails
	device.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, device); err != nil {
		return err
	}
	// With 127.0.0.1 alone, glibc takes the machine to have no IPv4, and AI_ADDRCONFIG look-ups fail.
	alias, _ := unix.NewIfreq("lo:1")
	if err := alias.SetInet4Addr(wire.Relay.Addr().AsSlice()); err != nil {
		return err
	}
	return unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias)
}
