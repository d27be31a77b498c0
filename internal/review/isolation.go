package review

import (
	"cmp"

	"github.com/mitten/mitten/internal/box"
)

// checkIsolation lists what the config's kind of sandbox cannot promise on this host.
func (r *reviewer) checkIsolation() {
	for _, gap := range r.Gaps {
		if gap.Status == "failed" {
			r.add("isolation-unavailable", Error, "isolation", gap.Detail, gap.Fix)
		} else {
			r.add("isolation-gap", Warning, gap.Name, "under isolation: "+r.Config.Isolation+", "+gap.Name+": "+gap.Detail, cmp.Or(gap.Fix, "use isolation: namespaces where the host allows it"))
		}
	}
}

// checkLandlock says what the Landlock kind refuses in a tool's policy.
func (r *reviewer) checkLandlock(t Tool) {
	if cmp.Or(t.Isolation, r.Config.Isolation) != box.Landlock {
		return
	}
	if reason, fix := box.FitsLandlock(t.Policy); reason != "" {
		r.add("isolation-refuses", Error, t.Setting, "isolation: landlock "+reason, fix+", or use isolation: namespaces")
	}
}
