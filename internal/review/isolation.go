package review

import "github.com/mitten/mitten/internal/supervise"

// checkIsolation lists what the config's kind of sandbox cannot promise on this host.
func (r *reviewer) checkIsolation() {
	for _, gap := range r.Gaps {
		if gap.Status == "failed" {
			r.add("isolation-unavailable", Error, "isolation", gap.Detail, gap.Fix)
		} else {
			r.add("isolation-gap", Warning, gap.Name, "under isolation: "+r.Config.Isolation+", "+gap.Name+": "+gap.Detail, "use isolation: namespaces where the host allows it")
		}
	}
	if r.Config.Isolation != supervise.Landlock {
		return
	}
	if reason, fix := supervise.FitsLandlock(r.Config.Policy.Policy); reason != "" {
		r.add("isolation-refuses", Error, "policy", "isolation: landlock "+reason, fix+", or use isolation: namespaces")
	}
}
