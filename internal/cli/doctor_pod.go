package cli

import "github.com/mitten/mitten/internal/box"

// podFixes replace, by the check's name, the fixes that need a host's administrator.
var podFixes = map[string]string{
	"memory":      "set the container's resources.limits.memory, which binds all of its sandboxes together",
	"cpus":        "set the container's resources.limits.cpu, which binds all of its sandboxes together",
	"processes":   "no field of a pod binds this; the kubelet's podPidsLimit binds the whole pod",
	"root":        "set securityContext.runAsUser to an ordinary user, such as 1000",
	"image users": "", // a pod has too few ids to lend a range
}

func wordForPod(checks []box.Check) {
	for i, check := range checks {
		if fix, known := podFixes[check.Name]; known && check.Fix != "" {
			checks[i].Fix = fix
		}
	}
}
