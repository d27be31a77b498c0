package plan

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/volume"
)

const (
	imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	aptConfig = "/.mitten/apt.conf"
)

// addImage makes an image the root, in place of the host's system, toolchains and a private home folder.
// The plan looks at none of its files: PID 1 finds programs and users inside.
func (p *Plan) addImage(o Options) error {
	if len(p.policy.ExecPaths) > 0 {
		return hint.With(errors.New("exec_paths lists programs of the host, and cannot bind those of an image"), "remove one of the two")
	}
	p.Setup.Image = &wire.Image{Users: o.Users && owners.Find().Real()}
	p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.ImageRoot, Source: o.Volume.Root(), Target: "/", Writable: true}, origin: private, from: o.Volume})
	if !p.policy.Flags.AllowDevices {
		p.add(builtIn, wire.Mount{Kind: wire.Scaffold, Target: "/dev"})
		p.add(builtIn, wire.Mount{Kind: wire.Scaffold, Target: "/sys"})
		p.show(system, "/sys/devices/system/cpu", false)
	}

	// These name the host's account, shell and locales, which the image lacks.
	p.Env = slices.DeleteFunc(p.Env, func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains([]string{"USER", "SHELL", "LANG", "LANGUAGE"}, name) || strings.HasPrefix(name, "LC_")
	})
	for _, entry := range append([]string{"PATH=" + imagePath, "HOME=/root"}, o.Volume.Base().Env...) {
		name, value, _ := strings.Cut(entry, "=")
		p.setEnv(name, value)
	}
	var apt string
	if !p.Setup.Image.Users { // apt checks that it has become another user
		apt = "APT::Sandbox::User \"root\";\n"
	}
	if o.Network.Trust != "" { // it reads none of trustVariables
		apt += "Acquire::https::CaInfo \"" + trustBundle + "\";\n"
	}
	if apt != "" {
		p.add(builtIn, wire.Mount{Kind: wire.File, Source: apt, Target: aptConfig})
		p.setEnv("APT_CONFIG", aptConfig)
	}
	p.addGitConfig(p.addGitCredentials(o.Network.Secrets))
	return nil
}

// imageGuards hides the policy's absolute paths in the image too. One that lies in a grant is hidden as the host's.
func (p *Plan) imageGuards() (guards []Guard) {
	for _, file := range p.Setup.Writes.Pinned {
		guards = append(guards, Guard{Path: file, Hint: listedHint})
	}
	return guards
}

// pinHidden finds those paths. A folder above one must not move, or the next sandbox would show it.
func (p *Plan) pinHidden() error {
	for _, entry := range p.policy.HiddenPaths {
		file := path.Clean(entry.Path)
		if g, _ := around(p.places, file); g.Kind != wire.ImageRoot {
			continue
		} else if entry.NonRecursive {
			return hint.With(fmt.Errorf("hidden_paths: %s cannot be hidden in an image with recursive: false", entry.Path), "hide all of it, or name its files")
		}
		p.Setup.Writes.Pinned = append(p.Setup.Writes.Pinned, file)
	}
	return nil
}

// Lender returns the volume that has the Source of one of Setup.Mounts, or nil if the host has.
func (p *Plan) Lender(mount int) *volume.Volume {
	if mount >= len(p.places) {
		return nil
	}
	return p.places[mount].from
}
