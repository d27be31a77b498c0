package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/display/hint"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// A subject is a host path to hide or protect wherever the sandbox would see it.
type subject struct {
	path string
	// real is where path led when the plan was made, and links is by what way.
	real     string
	links    []link
	kind     GuardKind
	children children
	// overrides makes it beat a grant that lies beneath it.
	overrides bool
	// sweep says that a command must not create it, and forbidden that nobody should.
	sweep, forbidden bool
	// secret says that it was found and not asked for, so its guards must disturb as little as they can.
	secret bool
	// text is shown in its place.
	text string
	hint string
}

// children narrows a subject to some entries of its folder.
type children int

const (
	itself children = iota
	subfolders
	plainFiles
)

// clientConfigs can make an MCP client start a program outside any sandbox.
var clientConfigs = []string{
	".mcp.json", ".cursor/mcp.json", ".vscode/mcp.json", ".gemini/settings.json", ".codex/config.toml",
	".claude/settings.json", ".claude/settings.local.json", ".windsurf/mcp_config.json",
}

const (
	gitHint      = "git's config and hooks can run code outside the sandbox; allow changes with --write .git, or write_paths: [.git]"
	rootOnlyHint = "only root may read it"
)

// CheckHidden refuses the hidden paths that [New] would, for a caller that
// starts its sandbox much later. The workspace need not exist yet.
func CheckHidden(p policy.Policy) error {
	plan := &Plan{policy: p, workspace: resolve(p.Workspace).real}
	_ = plan.findRoots(Options{}) // what is wrong with the workspace is New's to report
	return plan.checkHidden()
}

func (p *Plan) checkHidden() error {
	for _, entry := range p.policy.HiddenPaths {
		r := resolve(p.absolute(entry.Path))
		if _, planted := r.planted(p.writable); r.real == "/" && !planted && !entry.NonRecursive {
			return hint.With(fmt.Errorf("hidden_paths: %s leads to /, and would hide the system's programs too", entry.Path), "remove it, since what is not granted is hidden already")
		}
	}
	return nil
}

func (p *Plan) hiddenSubject(entry policy.Path) subject {
	s := subject{path: p.absolute(entry.Path), kind: Hide, overrides: true, hint: "it is listed under policy.hidden_paths"}
	if entry.NonRecursive && resolve(s.path).folder {
		s.children = plainFiles
	}
	return s
}

func (p *Plan) addSubjects(o Options) error {
	if err := p.checkHidden(); err != nil {
		return err
	}
	for _, entry := range p.policy.HiddenPaths {
		p.subjects = append(p.subjects, p.hiddenSubject(entry))
	}
	if p.state != "" {
		p.subjects = append(p.subjects, subject{path: p.state, kind: Hide, hint: "it is Mitten's state, which no setting opens"})
	}
	for _, file := range o.Protected {
		if file, err := filepath.Abs(file); err == nil {
			p.subjects = append(p.subjects, subject{
				path: p.ownFolder(file), kind: Protect, sweep: true, hint: "it is part of Mitten's own set-up, which no setting opens",
			})
		}
	}
	if err := p.addWorkspaceSubjects(); err != nil {
		return err
	}
	for i := range p.subjects {
		s := &p.subjects[i]
		r := resolveKnowing(p.folders, s.path)
		s.real, s.links = r.real, r.links
		if _, planted := r.planted(p.writable); planted && hostfs.WithinAny(r.real, systemFolders) {
			s.overrides = false
		}
	}
	return nil
}

// ownFolder widens a missing file in a folder named mitten to that folder, and
// makes it. A mount then keeps the file from appearing, where a sweep would
// leave it there for a moment.
func (p *Plan) ownFolder(file string) string {
	dir := path.Dir(file)
	r := resolveKnowing(p.folders, file)
	if !errors.Is(r.err, unix.ENOENT) || path.Base(dir) != "mitten" || !hostfs.WithinAny(r.real, p.writable) || slices.Contains(p.writable, path.Dir(r.real)) ||
		p.workspace != "" && hostfs.Within(r.real, p.workspace) || os.MkdirAll(path.Dir(dir), 0o755) != nil || os.MkdirAll(dir, 0o700) != nil {
		return file
	}
	return dir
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

func (p *Plan) addWorkspaceSubjects() error {
	if p.workspace == "" {
		return nil
	}
	protect := func(s subject) {
		s.kind = Protect
		if !hostfs.WithinAny(s.path, p.unlocked) {
			p.subjects = append(p.subjects, s)
		}
	}
	for _, name := range clientConfigs {
		protect(subject{
			path: path.Join(p.workspace, name),
			hint: "an MCP client's config can run code outside the sandbox; allow changes with --write " + name + ", or under policy.write_paths",
		})
	}
	if dotGit := path.Join(p.workspace, ".git"); !slices.Contains(p.unlocked, dotGit) {
		for _, file := range p.repo.ReadOnly {
			protect(subject{path: file, sweep: true, hint: gitHint})
		}
		for _, file := range p.repo.Forbidden {
			protect(subject{path: file, sweep: true, forbidden: true, hint: gitHint})
		}
		if dir := p.lockedFolder(dotGit, 0); dir != "" {
			return hint.With(fmt.Errorf("cannot tell what to protect in %s, which is unreadable", dir), "run chmod u+rwx on it")
		}
	}
	return nil
}

// HidePrivileged hides the system's files that only root may read. It is for a
// sandbox that root starts and that cannot run as another user. It reads every
// folder of the system, so it takes time.
func (p *Plan) HidePrivileged() error { return p.search(p.hidePrivileged) }

func (p *Plan) hidePrivileged() error {
	for _, g := range p.places {
		if g.Kind != wire.Bind || g.origin == builtIn || p.owned(g) {
			continue
		}
		shown := func(file string) bool {
			inner, _ := around(p.places, rebase(file, g.Source, g.Target))
			return inner.Target == g.Target
		}
		p.findRootOnly(g.Source, shown, func(file string) {
			p.subjects = append(p.subjects, subject{path: file, real: file, kind: Hide, hint: rootOnlyHint})
		})
	}
	return nil
}

// findRootOnly reports the topmost paths beneath dir that others may not read. It enters only what is wanted.
func (p *Plan) findRootOnly(dir string, wanted func(file string) bool, found func(file string)) {
	_ = filepath.WalkDir(dir, func(file string, entry fs.DirEntry, err error) error {
		if !p.host.OK(err) || entry.Type() == fs.ModeSymlink {
			return nil // what root cannot read, the sandbox cannot
		}
		if !wanted(file) {
			return skip(entry)
		}
		needed := uint32(0o004)
		if entry.IsDir() {
			needed = 0o005
		}
		if stat, ok := statOf(file); !ok || stat.Mode&needed == needed {
			return nil
		}
		found(file)
		return skip(entry)
	})
}

func skip(entry fs.DirEntry) error {
	if entry.IsDir() {
		return fs.SkipDir
	}
	return nil
}
