package plan

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"path"
	"slices"

	"github.com/mitten/mitten/internal/box/plan/toolchain"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/policy"
)

// caches is what the host has lent.
type caches struct {
	toolchain.Set
	// mirrors replace the managers' public registries.
	mirrors map[string][]policy.Destination
}

// lendCaches lends only to a sandbox that starts with no way to download, or to send private packages away.
func (p *Plan) lendCaches(set toolchain.Set) {
	if n := p.policy.Network; n.Full || slices.ContainsFunc(n.Allow, func(d policy.Destination) bool { return d.Host != "localhost" }) {
		return
	}
	p.caches.Set = set
	for _, dir := range set.Caches {
		p.show(system, dir, false)
	}
}

// addHomeCaches lends the caches that their programs must write even to read. It needs the private home folder.
func (p *Plan) addHomeCaches(o Options) {
	p.caches.mirrors = o.Network.Mirrors.Servers
	i := slices.IndexFunc(p.places, func(g place) bool { return g.origin == home && g.Target != spareHome })
	if i < 0 {
		return
	}
	private := p.places[i]
	for _, dir := range p.caches.Layered {
		if r, ok := p.trusted(dir); ok && o.Network.Layers && !p.listsHidden(r.real) {
			p.add(system, wire.Mount{Kind: wire.Bind, Source: r.real, Target: rebase(dir, hostHome(), private.Target), Layered: true})
		}
	}
	for _, file := range p.caches.Copies {
		if r, ok := p.trusted(file); ok && private.Kind == wire.Bind && !p.listsHidden(r.real) {
			if err := p.refreshCopy(r.real, private.Source, rebase(file, hostHome(), "/")[1:]); err != nil {
				p.notice("cannot lend %s: %v", file, err)
			}
		}
	}
}

// refreshCopy copies a file into a home folder, unless the copy there is newer.
// Earlier commands may have changed that folder, so no link is followed out of it.
func (p *Plan) refreshCopy(file, home, name string) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	theirs := p.host.Lstat(file)
	if ours, err := root.Lstat(name); theirs == nil || err == nil && ours.ModTime().After(theirs.ModTime()) {
		return nil
	}
	draft := name + "." + rand.Text()
	return errors.Join(root.MkdirAll(path.Dir(name), 0o700), root.WriteFile(draft, p.host.ReadStart(file, toolchain.MaxCopy), 0o600), root.Rename(draft, name))
}

// OwnCaches returns the variables that give a package manager a cache of its own in place of a lent one,
// for each whose registry can be reached by now. A lent one could not keep what is downloaded.
func (p *Plan) OwnCaches(reaches func(policy.Destination) bool) (env []string) {
	for _, lent := range p.caches.Lent {
		servers := p.caches.mirrors[lent.Manager]
		if !slices.ContainsFunc(append(slices.Clip(servers), policy.Destination{Host: lent.Registry, Port: 443}), reaches) {
			continue
		}
		getenv := func(name string) string {
			value, _ := p.getenv(name)
			return value
		}
		env = append(env, lent.Own(path.Join(cmp.Or(getenv("XDG_CACHE_HOME"), getenv("HOME")+"/.cache"), "mitten", lent.Manager), getenv)...)
	}
	return env
}
