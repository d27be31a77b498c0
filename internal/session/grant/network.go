package grant

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/policy"
)

// CommonNetwork allows only what both a and b allow.
func CommonNetwork(a, b policy.Network) policy.Network {
	common := policy.Network{Full: a.Full && b.Full}
	add := func(d policy.Destination) {
		if !d.UDP && !slices.Contains(common.Allow, d) {
			common.Allow = append(common.Allow, d)
		}
	}
	for _, pair := range [][2]policy.Network{{a, b}, {b, a}} {
		for _, d := range pair[0].Allow {
			if pair[1].Full && isPublic(d.Host) {
				add(d)
			}
			for _, wider := range pair[1].Allow {
				if port, ok := commonPort(d.Port, wider.Port); ok && !wider.UDP && coversHost(wider.Host, d.Host) {
					add(policy.Destination{Host: d.Host, Port: port, UDP: d.UDP})
				}
			}
		}
	}
	return common
}

func commonPort(a, b int) (int, bool) {
	covers := func(wide, narrow int) bool {
		return wide == narrow || wide == policy.AnyPort || wide == policy.WebPorts && (narrow == 80 || narrow == 443)
	}
	if covers(a, b) {
		return b, true
	}
	return a, covers(b, a)
}

func coversHost(wide, narrow string) bool {
	if suffix, wild := strings.CutPrefix(wide, "*"); wild {
		return strings.HasSuffix(narrow, suffix)
	}
	outer, isRange := asRange(wide)
	if inner, ok := asRange(narrow); ok && isRange {
		return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
	}
	return wide == narrow
}

func asRange(host string) (netip.Prefix, bool) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), true
	}
	prefix, err := netip.ParsePrefix(host)
	return prefix, err == nil
}

// isPublic reports whether network: full covers host. Listing an address opens
// it even if it is private, so a range, which may hold such ones, never counts.
func isPublic(host string) bool {
	prefix, ok := asRange(host)
	if !ok {
		return host != "localhost"
	}
	full, err := gateway.New(gateway.Options{Network: policy.Network{Full: true}})
	if err != nil {
		return false
	}
	defer full.Close()
	return prefix.IsSingleIP() && full.Check(gateway.Target{Host: prefix.Addr().String(), Port: 443}) == nil
}

// Covers reports whether n allows all of d.
func Covers(n policy.Network, d policy.Destination) bool {
	return slices.Contains(CommonNetwork(n, policy.Network{Allow: []policy.Destination{d}}).Allow, d)
}
