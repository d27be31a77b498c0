//go:build amd64 || arm64

package stream

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/mitten/mitten/policy"
)

// Unreachable reports each entry of a policy for which a guest cannot listen.
func Unreachable(n policy.Network, refuse func(detail, fix string)) {
	for _, d := range n.Allow {
		if _, err := netip.ParsePrefix(d.Host); err == nil {
			refuse(fmt.Sprintf("the address range %v: it listens for each address and port", d), "list the addresses")
		} else if d.Port == policy.AnyPort {
			refuse(fmt.Sprintf("any port in %v: it listens for each address and port", d), "name the ports, as in "+policy.Destination{Host: d.Host, Port: 8080}.String())
		}
	}
}

// Ports returns the ports on which a name that the policy allows may be reached.
// Not every name is allowed on all of them.
func Ports(n policy.Network) []uint16 {
	ports := []uint16{80, 443}
	for _, d := range n.Allow {
		if d.Port > 0 && !slices.Contains(ports, uint16(d.Port)) {
			ports = append(ports, uint16(d.Port))
		}
	}
	return ports
}

// Literals returns the places that the policy lists by address, each with the host that it stands for.
func Literals(n policy.Network) map[netip.AddrPort]string {
	places := map[netip.AddrPort]string{}
	for _, d := range n.Allow {
		addr, err := netip.ParseAddr(d.Host)
		addrs, ports := []netip.Addr{addr.Unmap()}, []uint16{uint16(d.Port)}
		if d.Host == "localhost" {
			addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
		} else if err != nil {
			continue
		}
		if d.Port == policy.WebPorts {
			ports = []uint16{80, 443}
		}
		for _, addr := range addrs {
			for _, port := range ports {
				places[netip.AddrPortFrom(addr, port)] = d.Host
			}
		}
	}
	return places
}
