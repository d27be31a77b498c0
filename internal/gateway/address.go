package gateway

import (
	"net/netip"
	"sync"
)

const public = "public"

type addressRange struct {
	prefix netip.Prefix
	kind   string
}

// ranges are tried in order. An address in none of them is reserved.
var ranges = sync.OnceValue(func() (all []addressRange) {
	for _, group := range [][]string{
		// AWS and most others, Alibaba, Azure (in public space), AWS over IPv6.
		{"metadata", "169.254.169.254/32", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::254/128"},
		{"loopback", "127.0.0.0/8", "::1/128"},
		// Connecting to these reaches the host's loopback.
		{"unspecified", "0.0.0.0/8", "::/128"},
		{"private", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7", "fec0::/10"},
		{"link-local", "169.254.0.0/16", "fe80::/10"},
		{"CGNAT", "100.64.0.0/10"},
		{"multicast", "224.0.0.0/4", "ff00::/8"},
		// These three wrap an IPv4 address, which may be any of the above.
		{"NAT64", "64:ff9b::/96", "64:ff9b:1::/48"},
		{"6to4", "2002::/16", "192.88.99.0/24"},
		{"Teredo", "2001::/32"},
		{
			"reserved", "192.0.0.0/24", "192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24",
			"240.0.0.0/4", "2001::/23", "2001:db8::/32", "3fff::/20",
		},
		{public, "0.0.0.0/0", "2000::/3"},
	} {
		for _, text := range group[1:] {
			all = append(all, addressRange{netip.MustParsePrefix(text), group[0]})
		}
	}
	return all
})

// classify names the kind of an address.
func classify(addr netip.Addr) string {
	addr = addr.Unmap().WithZone("")
	for _, r := range ranges() {
		if r.prefix.Contains(addr) {
			return r.kind
		}
	}
	return "reserved"
}
