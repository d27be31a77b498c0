package plan

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/plan/secretfile"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
)

// Bounds on what is looked into for further paths to protect.
const maxRepositories, maxInFolder, maxClientConfig = 256, 64, 1 << 20

// protection is what the broker is to refuse, beyond its own table of names.
type protection struct {
	// roots are the writable folders and files of the host's, own is Mitten's set-up, and hooks the global core.hooksPath.
	roots, own []string
	hooks      string
	// contained says that the workspace lies in a volume, from where nothing runs outside.
	contained bool

	// What has once been found stays protected, since a command can remove or lock the config that named it.
	mu       sync.Mutex
	found    map[protect.Path]bool
	relative []string
	// staging holds its notes by git folder.
	staging map[string]*staging
}

// addRoots sorts the writable places by who changes the files in them.
func (p *Plan) addRoots(o Options) error {
	var kept []string
	isKept := func(g place) bool {
		return g.Writable && g.origin >= granted && !g.Devices && !hostfs.Within(g.Source, "/sys")
	}
	for _, g := range p.places {
		if isKept(g) {
			kept, p.protection.roots = append(kept, g.Target), append(p.protection.roots, g.Source)
		}
	}
	for _, g := range p.places {
		root := wire.Root{At: g.Target}
		switch holds := slices.ContainsFunc(kept, func(at string) bool { return hostfs.Within(at, g.Target) }); {
		case p.Setup.Image != nil && (g.Target == "/proc" || g.Target == "/dev"): // or they would be part of its root
		case !g.Writable:
			continue
		case isKept(g):
			root.Kind, root.Host, root.Flat, root.Own = wire.Kept, g.Source, g.shallow, g.from != nil
			p.protection.contained = p.protection.contained || root.Own
		case holds && g.Devices:
			return hint.With(fmt.Errorf("the devices in %s cannot be granted with a writable folder beneath them", g.Target), "grant single devices")
		case holds:
			root.Kind = wire.Served
		}
		p.Setup.Writes.Roots = append(p.Setup.Writes.Roots, root)
	}
	for _, file := range o.Protected {
		if file, err := filepath.Abs(file); err == nil {
			p.protection.own = append(p.protection.own, file)
		}
	}
	p.protection.found, p.protection.staging = map[protect.Path]bool{}, map[string]*staging{}
	if dotGit := path.Join(p.tree, ".git"); p.workspace != "" && !slices.Contains(p.unlocked, dotGit) {
		if dir := p.lockedFolder(dotGit, 0); dir != "" {
			return hint.With(fmt.Errorf("cannot tell what to protect in %s, which is unreadable", dir), "run chmod u+rwx on it")
		}
	}
	return nil
}

// Protection looks at the host, and returns what no change may touch now. It is safe for concurrent use.
func (p *Plan) Protection() (protect.Rules, error) {
	k := &p.protection
	k.mu.Lock()
	defer k.mu.Unlock()
	f := finder{Plan: p, known: map[string]bool{}}
	var ways []protect.Path
	err := hostfs.Search(func(host *hostfs.Reader) error {
		f.reader = host
		f.findOwn()
		f.findHidden()
		ways = f.findWays()
		if p.workspace != "" {
			f.findGit()
			for _, dir := range slices.Compact([]string{p.workspace, p.tree}) {
				f.findClients(dir)
			}
		}
		return nil
	})
	rules := protect.Rules{Workspace: p.workspace, Roots: k.roots, Unlocked: p.unlocked, Contained: k.contained, Hooks: slices.Clone(k.relative)}
	if p.repo.Shared != "" && slices.Contains(p.unlocked, path.Join(p.workspace, ".git")) { // a grant of the pointer opens where it leads
		rules.Unlocked = append(slices.Clip(p.unlocked), p.repo.Shared)
	}
	rules.Paths = slices.SortedFunc(maps.Keys(k.found), func(a, b protect.Path) int { return strings.Compare(a.Path, b.Path) })
	rules.Paths = append(rules.Paths, ways...)
	rules.Watched = []string{".git", "index"}
	if p.secrets.files != nil {
		rules.Watched = append(rules.Watched, secretfile.Patterns()...)
	}
	return rules, err
}

// A finder is one such look. It shares no reader with the plan's other searches.
type finder struct {
	*Plan
	reader *hostfs.Reader
	known  map[string]bool
}

func (f finder) add(p protect.Path) {
	// A grant beneath a protected folder does not open it, though the workspace itself may lie there.
	if slices.ContainsFunc(f.protection.roots, func(root string) bool {
		return hostfs.Within(p.Path, root) || !p.Route && hostfs.Within(root, p.Path) && !hostfs.Within(f.workspace, p.Path)
	}) {
		f.protection.found[p] = true
	}
}

// addLinks protects each link on the way to a path, and returns where it leads.
func (f finder) addLinks(p protect.Path) route {
	r := resolveKnowing(f.known, p.Path)
	f.reader.OK(r.err)
	for _, l := range r.links {
		p.Path = l.at
		f.add(p)
	}
	return r
}

func (f finder) addWhole(p protect.Path) route {
	r := f.addLinks(p)
	// Beyond a folder that we cannot enter, the path is taken as it is written.
	if !errors.Is(r.err, unix.EACCES) || !hostfs.Within(p.Path, r.real) {
		p.Path = r.real
	}
	if !hostfs.Within(f.workspace, p.Path) {
		f.add(p)
	}
	return r
}

func (f finder) findOwn() {
	for _, file := range f.protection.own {
		f.addWhole(protect.Path{Path: file, Why: "it is part of Mitten's own set-up, which no setting opens"})
	}
}

// findHidden protects what is only to be read, and the links by which a later sandbox finds what to hide.
func (f finder) findHidden() {
	for _, s := range slices.Concat(f.subjects, f.secretFiles()) {
		switch p := (protect.Path{Path: s.path, Why: s.hint}); {
		case s.hint == rootOnlyHint:
		case !s.readable:
			f.addLinks(p)
		case s.children == itself:
			f.addWhole(p)
		default:
			for _, p.Path = range f.childrenOf(f.reader, s, s.real) {
				f.add(p)
			}
		}
	}
}

func (f finder) findGit() {
	trees := []string{f.tree}
	if f.secrets.files != nil { // those in the workspace come first
		trees = append(trees, f.secrets.files.Repositories()...)
	}
	if hooks := f.protection.hooks; path.IsAbs(hooks) && !hostfs.WithinAny(hooks, f.unlocked) {
		f.addWhole(protect.Path{Path: hooks, Why: protect.GitHint})
	}
	for _, tree := range trees[:min(len(trees), maxRepositories)] {
		if slices.Contains(f.unlocked, path.Join(tree, ".git")) || tree == f.tree && slices.Contains(f.unlocked, path.Join(f.workspace, ".git")) {
			continue
		}
		// The folder that a worktree shares is writable, but no grant: taken for one, its other worktrees would lie open.
		repo := gitmeta.Inspect(f.reader, tree, func(file string) bool {
			return slices.ContainsFunc(f.writable, func(dir string) bool {
				return hostfs.Within(file, dir) && (dir != f.repo.Shared || tree != f.tree)
			})
		}, f.protection.hooks)
		for _, file := range repo.ReadOnly {
			p := protect.Path{Path: file, Why: protect.GitHint, Removable: tree != f.tree || repo.Shared == "" && hostfs.Within(file, repo.GitDir)}
			if repo.Shared != "" && path.Dir(repo.GitDir) == file {
				p.Except = repo.GitDir
			}
			if !hostfs.WithinAny(file, f.unlocked) && !hostfs.Within(f.workspace, file) {
				f.add(p)
			}
		}
		if repo.GitDir != "" {
			f.add(protect.Path{Path: repo.GitDir, Why: protect.GitHint, Route: true})
		}
		for _, hooks := range repo.Hooks {
			if !slices.Contains(f.protection.relative, hooks) {
				f.protection.relative = append(f.protection.relative, hooks)
			}
		}
	}
}

// findClients protects what the clients' configs in a folder lead to: by a link, or by naming a script.
func (f finder) findClients(dir string) {
	for _, name := range protect.Names() {
		first, _, _ := strings.Cut(name, "/")
		if f.reader.Lstat(path.Join(dir, first)) == nil {
			continue
		}
		config := f.addClient(path.Join(dir, name), name+" leads to it")
		if !config.folder || config.err != nil {
			f.addScripts(dir, config.real, name)
			continue
		}
		entries := f.reader.ReadDir(config.real)
		for _, entry := range entries[:min(len(entries), maxInFolder)] {
			if child := f.addClient(path.Join(config.real, entry.Name()), name+" leads to it"); path.Ext(entry.Name()) == ".json" {
				f.addScripts(dir, child.real, name)
			}
		}
	}
}

// addClient leaves a path with no link on its way to the table of names.
func (f finder) addClient(file, why string) route {
	r := resolveKnowing(f.known, file)
	if len(r.links) > 0 {
		f.addAsked(file, why)
	}
	return r
}

func (f finder) addScripts(dir, config, name string) {
	if text, ok := gitmeta.ReadFile(f.reader, config, maxClientConfig); ok {
		for _, script := range protect.Scripts(f.reader, dir, text) {
			f.addAsked(script, name+" names it")
		}
	}
}

func (f finder) addAsked(file, why string) {
	if !hostfs.WithinAny(file, f.unlocked) && !hostfs.WithinAny(resolveKnowing(f.known, file).real, f.unlocked) {
		f.addWhole(protect.Path{Path: file, Asker: protect.FileTool, Why: why + ", so a client may run it outside the sandbox" +
			protect.MayAsk + "allow changes with --write, or under policy.write_paths"})
	}
}

// OnHost returns the host's path for one of the sandbox's, if changes to it are judged.
func (p *Plan) OnHost(file string) (string, bool) {
	var deepest wire.Root
	file = p.canonical(file)
	for _, root := range p.Setup.Writes.Roots {
		if hostfs.Within(file, root.At) && len(root.At) > len(deepest.At) {
			deepest = root
		}
	}
	return rebase(file, deepest.At, deepest.Host), deepest.Kind == wire.Kept
}

// Inside is the reverse.
func (p *Plan) Inside(file string) string {
	for _, root := range slices.Backward(p.Setup.Writes.Roots) {
		if root.Kind == wire.Kept && hostfs.Within(file, root.Host) {
			return rebase(file, root.Host, root.At)
		}
	}
	return file
}

// lockedFolder returns a git folder that cannot be read, if there is one. A
// command may have locked it so that the next sandbox finds nothing to protect.
func (p *Plan) lockedFolder(dir string, depth int) string {
	if unix.Access(dir+"/", unix.R_OK|unix.X_OK) == unix.EACCES {
		return dir
	}
	names := []string{"modules", "worktrees"}
	if depth > 0 && unix.Access(path.Join(dir, "HEAD"), unix.F_OK) != nil {
		names = nil
		for _, entry := range p.host.ReadDir(dir) {
			names = append(names, entry.Name())
		}
	}
	for _, name := range names {
		if info := p.host.Lstat(path.Join(dir, name)); info != nil && info.IsDir() && depth < 16 {
			if locked := p.lockedFolder(path.Join(dir, name), depth+1); locked != "" {
				return locked
			}
		}
	}
	return ""
}
