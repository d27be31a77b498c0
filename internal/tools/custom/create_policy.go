package custom

import (
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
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
	if p.Network = grant.CommonNetwork(network, session.Network); !p.Network.IsNone() {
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
		switch path := hostfs.Anchor(session.Workspace, g.Path); {
		case !g.NonRecursive && hostfs.Within(session.Workspace, path):
			return []policy.Path{{Path: session.Workspace}}
		case hostfs.Within(path, session.Workspace):
			parts = append(parts, policy.Path{Path: path, NonRecursive: g.NonRecursive})
		}
	}
	return parts
}
