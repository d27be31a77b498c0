package plan

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/policy"
)

// Options are the parts of a sandbox that are not policy.
type Options struct {
	Name, Owner, State string
	Protected          []string
	// Program, if set, keys the home folder in place of the policy.
	Program string
	// Config is hidden where there are no mounts.
	Config string
	// Output is shown read-only at OutputAt.
	Output, OutputAt string
	Network          Network
	// Volume, unless nil, holds the root or else the home folder. Workspace, unless nil, holds the workspace.
	Volume, Workspace *volume.Volume
	// Users says that this kind of isolation can have several.
	Users bool
	// Workdir, if set, is where the workspace is shown.
	Workdir string
	// Env is what the commands are given beside the plan's. With both USER and HOME, it names their account.
	Env []string
	// WorkspaceID stands for the workspace in the names of what is kept. Empty means its path.
	WorkspaceID string
}

// Plan is one sandbox, worked out.
type Plan struct {
	Setup wire.Setup
	// Workspace is where commands start, as the sandbox spells it.
	Workspace string
	Env       []string
	Notices   []string

	policy policy.Policy
	// workspace and state are the host's, free of links.
	workspace, state string
	// tree is the workspace, or the top of the repository around it if that is shown.
	tree string
	// writable is all that this sandbox, or another in its workspace, may write.
	writable []string
	// named and unlocked are the policy's grants, and its write grants, other than the workspace and its parents.
	named, unlocked []string
	programs        []string

	// These two are set during a search alone. Its hundreds of paths share their parents.
	host    *hostfs.Reader
	folders map[string]bool

	places   []place
	links    []link
	subjects []subject
	// followed are hidden paths with a link of an image's on their way. They are guarded where they lead.
	followed []string
	// otherLogins holds the default state folder's logins, if there are any and that folder is not in use.
	otherLogins []subject
	repo        gitmeta.Repo
	git         gitmeta.Global
	secrets     secrets
	grants      []grant
	protection  protection
	caches      caches

	// Without mounts: the sandbox's own folder, its home folder if it has one, and what is hidden.
	private, home string
	excludedPaths []subject
}

// origin says why a place is in the sandbox.
type origin int

const (
	builtIn   origin = iota // /proc, /dev and what holds them
	system                  // the system and toolchains
	private                 // /tmp, /var/tmp and /dev/shm
	home                    // the private home folder
	granted                 // by the policy, or around the workspace, and so within the file tools' reach
	gitFolder               // a part of the repository that lies outside the workspace
)

// A place is a mount with what the policy says of it.
type place struct {
	wire.Mount
	origin  origin
	shallow bool
	// from has its Source, which on the host is missing or empty.
	from *volume.Volume
}

var systemFolders = []string{"/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// New works out the sandbox for a valid policy. It makes the home folder under o.State.
func New(p policy.Policy, o Options) (*Plan, error) {
	plan := &Plan{policy: p, Workspace: "/"}
	err := plan.run(o, plan.findRoots, plan.addGrants, plan.addRepository, plan.findSecrets, plan.addSystem, plan.addHome, plan.addNetwork,
		plan.addSubjects, plan.arrange, plan.addRules, plan.addRoots)
	return plan, err
}

// search is how the plan looks at the host. It fails if any look did.
func (p *Plan) search(look func() error) error {
	return hostfs.Search(func(host *hostfs.Reader) error {
		p.host, p.folders = host, map[string]bool{}
		defer func() { p.host, p.folders = nil, nil }()
		return look()
	})
}

// run takes steps in order, as one search.
func (p *Plan) run(o Options, steps ...func(Options) error) error {
	return p.search(func() error {
		for _, step := range steps {
			if err := step(o); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *Plan) notice(format string, args ...any) {
	p.Notices = append(p.Notices, fmt.Sprintf(format, args...))
}

// absolute starts a relative path at the workspace, or else at the current folder.
func (p *Plan) absolute(file string) string {
	if p.workspace != "" && !path.IsAbs(file) {
		return path.Join(p.workspace, file)
	}
	if absolute, err := filepath.Abs(file); err == nil {
		return absolute
	}
	return path.Join("/", file)
}

// findRoots settles which folders are writable, and so whose links mean nothing.
func (p *Plan) findRoots(o Options) error {
	if o.State != "" {
		if err := os.MkdirAll(o.State, 0o700); err != nil {
			return fmt.Errorf("cannot make the state folder: %w", err)
		}
		state, _ := filepath.Abs(o.State)
		p.state = resolve(state).real
		p.writable = append(p.writable, path.Join(p.state, "homes"))
	}
	if other := hostfs.DefaultState(); other != "" && other != o.State {
		if r := resolve(hostfs.Logins(other)); r.real != hostfs.Logins(p.state) && !hostfs.Absent(r.err) {
			p.otherLogins = []subject{{path: r.real, hint: stateHint}}
		}
	}
	if p.policy.Workspace != "" {
		r := resolve(p.absolute(p.policy.Workspace))
		if r.err == nil && !r.folder {
			r.err = unix.ENOTDIR
		}
		if r.err != nil {
			return fmt.Errorf("workspace %s: %w", p.policy.Workspace, r.err)
		}
		p.workspace = r.real
		p.writable = append(p.writable, r.real)
		p.links = append(p.links, r.links...)
	}
	// Paths without links first: they decide which of the others can be believed.
	for _, linked := range []bool{false, true} {
		for _, entry := range p.policy.WritePaths {
			r := resolve(p.absolute(entry.Path))
			if _, planted := r.planted(p.writable); r.err == nil && !planted && linked == (len(r.links) > 0) {
				p.writable = append(p.writable, r.real)
			}
		}
	}
	if at, planted := (route{links: p.links}).planted(p.writable); planted {
		return fmt.Errorf("the workspace is reached through the link %s, which a sandbox may write; name it as %s", at, p.workspace)
	}
	return nil
}

func (p *Plan) addGrants(o Options) error {
	for _, list := range []struct {
		key     string
		entries []policy.Path
	}{{"write_paths", p.policy.WritePaths}, {"read_paths", p.policy.ReadPaths}, {"exec_paths", p.policy.ExecPaths}} {
		for _, entry := range list.entries {
			if err := p.addGrant(list.key, entry, o); err != nil {
				return fmt.Errorf("%s: %s: %w", list.key, entry.Path, err)
			}
		}
	}
	if o.Output != "" {
		output, _ := filepath.Abs(o.Output)
		p.places = append(p.places, place{Mount: wire.Mount{Kind: wire.Bind, Source: resolve(output).real, Target: o.OutputAt}, origin: granted})
	}
	return nil
}

func (p *Plan) addGrant(key string, entry policy.Path, o Options) error {
	file := p.absolute(entry.Path)
	r := resolve(file)
	if at, planted := r.planted(p.writable); planted {
		p.notice("%s: left out %s, because a sandbox may write the link %s; grant the place that it leads to", key, entry.Path, at)
		return nil
	}
	switch {
	case r.err != nil && slices.Contains(systemFolders, file):
		return nil // not every system has /lib64
	case r.err != nil && hostfs.WithinAny(r.real, p.writable):
		// A command may have removed it, which must not stop the next one.
		if key == "write_paths" {
			p.unlocked = append(p.unlocked, r.real) // so that a protected name can be made
		}
		p.notice("%s: left out %s: %v", key, entry.Path, r.err)
		return nil
	case r.err != nil:
		return hint.With(r.err, "a granted path must exist; a relative one starts at the workspace")
	case !utf8.ValidString(r.real):
		return errors.New("its name is not valid UTF-8")
	case p.isPrivateState(r.real):
		return errors.New("it is Mitten's state folder, which no sandbox may reach; choose another with --state")
	case hostfs.WithinAny(r.real, []string{"/proc", "/sys/fs/cgroup"}):
		return errors.New("the host's processes and cgroups cannot be granted")
	}

	g := place{
		Mount:  wire.Mount{Kind: wire.Bind, Source: r.real, Target: r.real, Writable: key == "write_paths", Devices: hostfs.Within(r.real, "/dev") && !hostfs.Within(r.real, "/dev/shm")},
		origin: granted, shallow: entry.NonRecursive && r.folder,
	}
	if o.Workdir != "" && entry.At == "" && p.workspace != "" && hostfs.Within(r.real, p.workspace) {
		entry.At = rebase(r.real, p.workspace, o.Workdir)
	}
	if o.Workspace != nil && r.real == o.Workspace.StandIn() {
		g.from = o.Workspace
	}
	if entry.At != "" {
		if g.Target = path.Clean(entry.At); g.Target == "/" || hostfs.WithinAny(g.Target, []string{"/proc", "/.mitten"}) {
			return fmt.Errorf("cannot be shown at %s", g.Target)
		}
		if o.Volume.HasImage() && g.from != o.Volume {
			if err := p.checkPlaceInImage(o.Volume.Base(), g.Target); err != nil {
				return err
			}
		}
	} else {
		p.links = append(p.links, r.links...)
	}
	p.remember(file, r.real)
	if key == "exec_paths" {
		p.addPrograms(g)
		g.origin = system
	} else if !hostfs.Within(p.workspace, r.real) {
		p.named = append(p.named, r.real)
		if g.Writable {
			p.unlocked = append(p.unlocked, r.real)
		}
	}
	if g.Target != "/" {
		p.places = append(p.places, g)
		return nil
	} else if o.Volume.HasImage() {
		return hint.With(errors.New("the host's whole root would cover the image"), "grant single folders, or show it elsewhere with at")
	}
	return p.addTopFolders(g)
}

// addTopFolders grants / piece by piece, so that the sandbox keeps its own
// /proc, /dev and /tmp, and stays away from the sockets in /run.
func (p *Plan) addTopFolders(root place) error {
	entries, err := os.ReadDir("/")
	for _, entry := range entries {
		top := "/" + entry.Name()
		r := resolve(top)
		if slices.Contains([]string{"/proc", "/sys", "/dev", "/run", "/tmp", "/.mitten"}, top) || r.err != nil || root.shallow && r.folder {
			continue
		}
		p.links = append(p.links, r.links...)
		if len(r.links) == 0 {
			root.Source, root.Target = top, top
			p.places = append(p.places, root)
		}
	}
	return err
}

func (p *Plan) addPrograms(g place) {
	if !g.shallow {
		p.programs = append(p.programs, g.Target)
		return
	}
	for _, entry := range p.host.ReadDir(g.Source) {
		if entry.Type().IsRegular() && utf8.ValidString(entry.Name()) {
			p.programs = append(p.programs, path.Join(g.Target, entry.Name()))
		}
	}
}

// OwnedTrees returns the indexes in Setup.Mounts of the user's own files, as
// opposed to the system's. A sandbox that root starts acts as their owner, and
// with an unprivileged id everywhere else.
func (p *Plan) OwnedTrees() []int {
	var owned []int
	for i, g := range p.places {
		if p.owned(g) && g.from == nil {
			owned = append(owned, i)
		}
	}
	return owned
}

func (p *Plan) owned(g place) bool {
	if g.Kind != wire.Bind || g.origin == builtIn || g.Devices {
		return false
	}
	if g.origin == system {
		return hostfs.Within(g.Source, hostHome())
	}
	return g.Writable || !slices.Contains(systemFolders, g.Source) && !slices.Contains([]string{"/var", "/opt", "/boot", "/sys"}, g.Source) &&
		path.Dir(g.Source) != "/usr"
}

// isPrivateState reports whether a path is the state folder, or a part of it that not even a grant by name opens.
// That is every part but sessions' workspaces and the tools that a model wrote.
func (p *Plan) isPrivateState(file string) bool {
	rest, inside := strings.CutPrefix(file+"/", p.state+"/")
	top, _, _ := strings.Cut(rest, "/")
	private := top != "users" && top != "tools"
	return p.state != "" && inside && private || len(p.otherLogins) > 0 && hostfs.Within(file, p.otherLogins[0].path)
}
