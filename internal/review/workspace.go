package review

import (
	"slices"

	"github.com/mitten/mitten/internal/box"
)

// checkWorkspace returns the secret files and git configs that are kept from the agent, and reports those that are not.
func (r *reviewer) checkWorkspace() (hidden, scrubbed []string) {
	if r.Secrets.Missed != "" {
		r.add("secrets-not-searched", Warning, "workspace", "some secret files may be readable: "+r.Secrets.Missed,
			"list them under policy.hidden_paths, or use a smaller workspace")
	}
	if box.KindOf(r.Config.Isolation).Mounts {
		return r.Secrets.Files, r.Secrets.Configs
	}
	if files := slices.Concat(r.Secrets.Files, r.Secrets.Configs); len(files) > 0 {
		r.add("secrets-readable", Warning, "workspace", "isolation: "+r.Config.Isolation+" cannot hide the secrets in "+some(files),
			"move them out of the workspace, or use isolation: namespaces")
	}
	return nil, nil
}
