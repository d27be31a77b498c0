package review

import (
	"slices"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/config"
)

// checkWorkspace returns the secret files and git configs that are kept from the agent, and reports those that are not.
func (r *reviewer) checkWorkspace() (hidden, scrubbed []string) {
	for _, t := range r.usable {
		for _, host := range t.Remembered {
			r.add("remembered-host", Info, host.String(), "a person has allowed it for this workspace, so each session there reaches it without asking",
				"mitten hosts revoke "+host.String()+" takes that back")
		}
	}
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

func (r *reviewer) checkHistory() {
	writers := filter(r.usable, func(t Tool) bool { return t.effects()&(Write|Delete) != 0 })
	if len(writers) > 0 && !config.KeepsHistory(r.Config) {
		r.add("history-off", Warning, "history.enabled", "nothing is kept of what "+some(names(writers))+" overwrite or delete, so no call can be undone",
			"remove history.enabled: false; history.max_size bounds the room that it takes")
	}
}
