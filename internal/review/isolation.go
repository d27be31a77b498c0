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

// checkKind says what a tool's kind of isolation refuses or narrows in its policy.
func (r *reviewer) checkKind(t Tool) {
	kind := r.Config.Isolation
	if t.Own != nil && t.Own.Isolation != "" {
		kind = t.Own.Isolation
	}
	o := box.Options{Isolation: r.Config.Isolation, GVisor: box.GVisor(r.Config.GVisor), MicroVM: box.MicroVM(r.Config.MicroVM)}
	if o.LoweredBy(kind) {
		r.add("isolation-lowered", Error, t.Setting, "it will not run: it asks for isolation: "+kind+", which is weaker than the config's", "remove its isolation key")
		return
	}
	o.Isolation = kind
	if kind == "microvm" && o.MicroVM.Emulated() {
		r.add("microvm-emulated", Warning, "microvm.accel", "accel: tcg is no security boundary: QEMU's emulator is not built to hold a hostile guest, so only the default kind's sandbox around it counts",
			"remove microvm.accel, on a host with KVM")
	}
	for _, c := range box.Review(t.Policy, o) {
		switch {
		case c.Status == "failed":
			r.add("isolation-unavailable", Error, c.Name, c.Detail, c.Fix)
		case c.Status == "refused":
			r.add("isolation-refuses", Error, t.Setting, c.Detail, c.Fix)
		case c.Name == "network":
			r.add("isolation-gap", Info, t.Setting+".network", c.Detail, c.Fix)
		default:
			r.add("isolation-gap", Info, c.Name, c.Detail, c.Fix)
		}
	}
}
