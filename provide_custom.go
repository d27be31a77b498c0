package mitten

import (
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/custom"
)

// folderTools provides the tools under tools_dir, and tools:create. It runs
// before enabled_tools applies, so a built-in that is switched off keeps its name.
func (rt *Runtime) folderTools() (scope.Provider, error) {
	c := rt.settings.config
	var reserved []string
	for _, builtin := range rt.tools.List() {
		reserved = append(reserved, builtin.Name)
	}
	for _, configured := range c.Tools {
		reserved = append(reserved, configured.Name)
	}
	return custom.New(custom.Options{
		Dir: c.ToolsFolder(), State: rt.sandbox.State, RuntimeTools: c.RuntimeTools == nil || *c.RuntimeTools,
		Reserved: reserved, Families: func() []string { return rt.families },
	}), nil
}
