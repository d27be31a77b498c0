package custom

import (
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/grant"
	"github.com/mitten/mitten/policy"
)

// approvedNetwork is the network that a created tool's file asks for.
func (m *manifest) approvedNetwork() (policy.Network, error) {
	p, err := grant.Policy(policy.Policy{Workspace: "/"}, "", m.Policy)
	return p.Network, err
}

// cutDown returns what a created tool may do in a session: that part of its
// workspace access and network which the session has too. Nothing else in its
// file grants anything.
func (m *manifest) cutDown(session policy.Policy) (policy.Policy, error) {
	network, err := m.approvedNetwork()
	if err != nil {
		return policy.Policy{}, err
	}
	p, err := grant.Policy(session, "", grant.Own{})
	if err != nil {
		return p, err
	}
	if m.Workspace == "write" {
		p.WritePaths = inWorkspace(session, session.WritePaths)
	}
	if m.Workspace == "write" || m.Workspace == "read" {
		p.ReadPaths = inWorkspace(session, slices.Concat(session.ReadPaths, session.WritePaths))
	}
	if p.Network = commonNetwork(network, session.Network); !p.Network.IsNone() {
		p.Hosts = maps.Clone(session.Hosts)
	}
	p.Spawn, p.ExecPaths = session.Spawn, slices.Clone(session.ExecPaths)
	p.Flags = policy.Flags{AllowSystemRead: session.Flags.AllowSystemRead, AllowTmp: session.Flags.AllowTmp}
	p.EnvPassthrough = slices.DeleteFunc(p.EnvPassthrough, func(name string) bool {
		return !slices.ContainsFunc(session.EnvPassthrough, func(pattern string) bool {
			prefix, wild := strings.CutSuffix(pattern, "*")
			return pattern == name || wild && strings.HasPrefix(name, prefix)
		})
	})
	return p, p.Validate()
}

// inWorkspace returns the part of a session's grants that lies in its workspace.
func inWorkspace(session policy.Policy, grants []policy.Path) []policy.Path {
	var parts []policy.Path
	for _, g := range grants {
		switch path := absolute(session, g); {
		case !g.NonRecursive && within(session.Workspace, path):
			return []policy.Path{{Path: session.Workspace}}
		case within(path, session.Workspace):
			parts = append(parts, policy.Path{Path: path, NonRecursive: g.NonRecursive})
		}
	}
	return parts
}

func within(path, dir string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// commonNetwork allows only what both a and b allow.
func commonNetwork(a, b policy.Network) policy.Network {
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
