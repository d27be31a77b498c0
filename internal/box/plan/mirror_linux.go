package plan

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/mirror"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// Mirrors reads the user's mirror settings. A tool's own sandbox, which has a name, gets none,
// since its network was listed without them. A server's users get none of the operator's tokens.
func Mirrors(p policy.Policy, o Options) (set mirror.Set, err error) {
	if o.Name != "" || !p.Flags.AllowSystemRead || !slices.Contains(p.EnvPassthrough, "PATH") {
		return set, nil
	}
	plan := &Plan{policy: p}
	err = plan.run(o, plan.findRoots, func(Options) error {
		var unread []string
		set = mirror.Find(mirror.Host{
			Home: hostHome(), Getenv: os.Getenv, Lend: o.Owner == "" && (o.Network.MayOpen || !p.Network.IsNone()),
			Read: func(file string) string {
				r, ok := plan.trusted(file)
				if !ok || r.folder || plan.listsHidden(r.real) {
					return ""
				}
				data := plan.host.ReadStart(r.real, mirror.MaxFile+1)
				if len(data) > mirror.MaxFile {
					unread = append(unread, "left out the mirror settings in "+file+", which is over 256KiB")
					return ""
				}
				// As into a repository of dotfiles, which may be another sandbox's workspace.
				if len(r.links) > len(resolve(hostHome()).links) {
					if strings.Contains(string(data), "://") {
						unread = append(unread, "left out the mirror settings in "+file+": it is reached by a link, and a sandbox may have written where that leads; make it a copy")
					}
					return ""
				}
				return string(data)
			},
		})
		set.Notices = append(set.Notices, slices.Compact(unread)...)
		return nil
	})
	return set, err
}

func (p *Plan) listsHidden(file string) bool {
	return slices.ContainsFunc(p.policy.HiddenPaths, func(entry policy.Path) bool { return hostfs.Within(file, resolve(p.absolute(entry.Path)).real) })
}

func (p *Plan) getenv(name string) (value string, ok bool) {
	for _, entry := range p.Env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

func (p *Plan) addMirrors(set mirror.Set) {
	p.Notices = append(p.Notices, set.Notices...)
	for _, entry := range set.Env {
		name, value, _ := strings.Cut(entry, "=")
		if _, passed := p.getenv(name); !passed { // the policy has asked for the real one
			p.setEnv(name, value)
		}
	}
	for _, file := range slices.Sorted(maps.Keys(set.Files)) {
		if p.Setup.Landlock != nil && (file == mirror.CargoFile || file == mirror.MavenFile) {
			p.notice("isolation: landlock cannot apply cargo's or Maven's mirror settings, which need a mount")
			continue
		}
		p.add(builtIn, wire.Mount{Kind: wire.File, Source: set.Files[file], Target: file})
		if file == mirror.MavenFile {
			// A mount point would stay in the home folder as an empty file, which Maven refuses. It ignores a dead link.
			p.add(builtIn, wire.Mount{Kind: wire.Link, Source: file, Target: path.Join(p.Home(), ".m2/settings.xml")})
		}
	}
}
