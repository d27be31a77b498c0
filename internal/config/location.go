package config

import (
	"os"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/guardrail"
	"github.com/mitten/mitten/internal/session/grant"
)

// DefaultPath is where the config file is looked for when none is named. It is
// "" for a user without a home folder.
func DefaultPath() string { return hostfs.UserPath("XDG_CONFIG_HOME", ".config", "mitten/config.yaml") }

// DefaultState is the state folder used when none is named. It is "" for a
// user without a home folder.
func DefaultState() string { return hostfs.DefaultState() }

// OtherState returns what to protect of the default state folder while state is the one in use.
// Another Mitten's approvals may wait there, and the next run takes its tools from it.
func OtherState(state string) []string {
	other := DefaultState()
	if other == "" || other == state {
		return nil
	}
	return []string{other}
}

// Protected lists the files that no sandbox may change, because they decide
// what this one or the next may do. The default config is among them even when
// it is absent or unused: the next run may read it.
func Protected(host *hostfs.Reader, c *Config) []string {
	program, _ := os.Executable()
	paths := union([]string{c.Path, DefaultPath(), program}, slices.Concat(c.PolicyFiles, guardrail.Files(host, c.Guardrail)))
	// A file that came through a pipe, as with --policy <(…), has no place to protect.
	paths = slices.DeleteFunc(paths, func(path string) bool {
		info, err := os.Stat(path)
		return path == "" || err == nil && !info.Mode().IsRegular()
	})
	// A glob is left out: it may cover a workspace, and its images have no more rights than the session that names one.
	named := slices.DeleteFunc(slices.Clone(c.Serve.Images), func(glob string) bool { return strings.ContainsAny(glob, `*?[{\`) })
	logins, helpers := hostfs.RegistryLogins()
	return union(paths, slices.Concat(box.GVisor(c.GVisor).Places(host), grant.ImageFiles(append(named, c.Image)...), logins, []string{helpers}, box.MicroVM(c.MicroVM).Places()))
}
