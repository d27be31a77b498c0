//go:build amd64 || arm64

package stream

import (
	"net/netip"
	"slices"

	"github.com/mitten/mitten/policy"
)

// Ports returns the ports on which the policy allows some name.
func Ports(n policy.Network) (ports []uint16) {
	if n.Full {
		ports = []uint16{80, 443}
	}
	for _, d := range n.Allow {
		if _, err := netip.ParseAddr(d.Host); err != nil && d.Host != "localhost" {
			ports = append(ports, portsOf(d)...)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

func portsOf(d policy.Destination) []uint16 {
	if d.Port == policy.WebPorts {
		return []uint16{80, 443}
	}
	return []uint16{uint16(d.Port)}
}

// Literals returns the places that the policy lists by address, each with the host that it stands for.
func Literals(n policy.Network) map[netip.AddrPort]string {
	places := map[netip.AddrPort]string{}
	for _, d := range n.Allow {
		addr, err := netip.ParseAddr(d.Host)
		addrs := []netip.Addr{addr.Unmap()}
		if d.Host == "localhost" {
			addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
		} else if err != nil {
			continue
		}
		for _, addr := range addrs {
			for _, port := range portsOf(d) {
				places[netip.AddrPortFrom(addr, port)] = d.Host
			}
		}
	}
	return places
}
