package scope

import (
	"slices"

	"github.com/mitten/mitten/policy"
)

// Sealed says that a command can change nothing but the session's own files: it has no network, and can write no folder of the host's.
func (s *Scope) Sealed() bool {
	outside := func(p policy.Path) bool { return p.Path != s.Policy.Workspace }
	return s.Origin.Own && s.Policy.Network.IsNone() && len(s.options.Opened.List()) == 0 && !slices.ContainsFunc(s.Policy.WritePaths, outside)
}
