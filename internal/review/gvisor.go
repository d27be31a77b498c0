package review

import (
	"cmp"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/gvisor"
)

// checkGVisor says what gVisor refuses or narrows in a tool's policy, and names a tool that asks for less.
func (r *reviewer) checkGVisor(t Tool) {
	if cmp.Or(t.Isolation, r.Config.Isolation) != box.GVisor {
		if r.Config.Isolation == box.GVisor {
			r.add("isolation-lowered", Error, t.Setting, "it will not run: it asks for the host's kernel, and the config for gVisor", "remove its isolation key")
		}
		return
	}
	if r.Config.GVisor.Program() == "" {
		r.add("isolation-unavailable", Error, "gvisor", "runsc is not installed", "install it, or name it under gvisor.path")
	}
	for _, gap := range gvisor.Refusals(t.Policy) {
		r.add("isolation-refuses", Error, t.Setting, "gVisor cannot enforce "+gap.Detail, gap.Fix)
	}
	if gap := gvisor.FullNetwork; t.Policy.Network.Full {
		r.add("isolation-gap", Info, t.Setting+".network", gap.Detail, gap.Fix)
	}
	for _, gap := range append([]gvisor.Gap{gvisor.Watched}, gvisor.Limits...) {
		r.add("isolation-gap", Info, gap.Name, "under gVisor, "+gap.Detail, cmp.Or(gap.Fix, "use isolation: namespaces if that matters more than a second kernel"))
	}
}
