package plan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
	"github.com/mitten/mitten/internal/image/volume"
)

const (
	imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	aptConfig = "/.mitten/apt.conf"
)

// addImage makes an image the root, in place of the host's system, toolchains and a private home folder.
// The plan looks only at its links: PID 1 finds programs and users inside.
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
func (p *Plan) pinHidden(o Options) error {
	if !o.Volume.HasImage() {
		return nil
	}
	for _, entry := range p.policy.HiddenPaths {
		file := path.Clean(entry.Path)
		if !path.IsAbs(file) {
			file = path.Join(p.Workspace, file)
		}
		g, _ := around(p.places, file)
		if g.from != o.Volume || g.Kind == wire.ImageRoot && !path.IsAbs(entry.Path) {
			continue
		}
		files, err := p.followHidden(o.Volume.Base(), file)
		if err != nil {
			return fmt.Errorf("hidden_paths: %s: %w", entry.Path, err)
		}
		if !slices.Contains(files, file) {
			p.followed = append(p.followed, file)
		} else if g.Kind != wire.ImageRoot { // in the workspace it is a subject
			files = slices.DeleteFunc(files, func(found string) bool { return found == file })
		}
		if entry.NonRecursive && len(files) > 0 {
			return hint.With(fmt.Errorf("hidden_paths: %s cannot be hidden in an image with recursive: false", entry.Path), "hide all of it, or name its files")
		}
		p.Setup.Writes.Pinned = append(p.Setup.Writes.Pinned, files...)
	}
	return nil
}

// followHidden returns where a path leads in a volume's layers.
func (p *Plan) followHidden(base layer.Base, file string) ([]string, error) {
	files, err := layer.Store{State: p.state}.FollowIn(context.Background(), base, file)
	if slices.Contains(files, "/") {
		return nil, errors.New("it leads to the image's /, and would hide every program")
	}
	return files, err
}

// checkPlaceInImage refuses to show a grant beneath one of the image's links, which the mount point would replace.
func (p *Plan) checkPlaceInImage(base layer.Base, at string) error {
	found, err := layer.Store{State: p.state}.Follow(context.Background(), base.Layers[:base.ImageLayers], []string{path.Dir(at)})
	if err == nil && found[0] != path.Dir(at) {
		return hint.With(fmt.Errorf("the image has a link on the way to %s, which leads to %q", at, path.Join(found[0], path.Base(at))), "show it there")
	}
	return err
}

// fitsImage reports whether a host's path can be put in an image without taking the place of its files. A link
// that cannot is left out, as the host's /lib is where the image has a folder. A grant that cannot is an error.
func (p *Plan) fitsImage(base layer.Base, g place) (bool, error) {
	last := path.Dir(g.Target)
	if g.Kind == wire.Link {
		last = g.Target
	} else if g.origin < granted || g.from != nil || hostfs.Within(g.Target, "/.mitten") {
		return true, nil
	}
	var way []string
	for dir := last; dir != "/"; dir = path.Dir(dir) {
		way = slices.Insert(way, 0, dir)
	}
	store, layers := layer.Store{State: p.state}, base.Layers[:base.ImageLayers]
	found, err := store.Follow(context.Background(), layers, way)
	if err != nil {
		return false, err
	}
	i := 0 // the first that would be replaced
	for i < len(way) && found[i] == way[i] && way[i] != g.Target {
		i++
	}
	if i == len(way) || !slices.ContainsFunc(layers, func(name string) bool {
		entries, err := os.ReadDir(path.Join(store.Folder(), name, found[i]))
		return len(entries) > 0 || errors.Is(err, os.ErrPermission)
	}) {
		return true, nil
	}
	leads := rebase(g.Target, way[i], found[i])
	if g.Kind != wire.Link {
		return false, hint.With(fmt.Errorf("the image has a link on the way to %s, which leads to %q", g.Target, leads), "show it there with at, or a workspace with workdir")
	} else if onHost := resolve(g.Target).real; onHost != leads {
		p.notice("the image has its own %s, so look for the host's at %s", g.Target, onHost)
	}
	return false, nil
}

// Lender returns the volume that has the Source of one of Setup.Mounts, or nil if the host has.
func (p *Plan) Lender(mount int) *volume.Volume {
	if mount >= len(p.places) {
		return nil
	}
	return p.places[mount].from
}
