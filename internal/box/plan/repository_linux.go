package plan

import (
	"os"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/policy"
)

// addRepository finds the workspace's repository, and shows the parts of it that lie elsewhere.
func (p *Plan) addRepository(Options) error {
	p.tree = p.workspace
	i := slices.IndexFunc(p.places, func(g place) bool {
		return p.workspace != "" && g.origin == granted && hostfs.Within(p.workspace, g.Source)
	})
	if i < 0 {
		return nil
	}
	around := p.places[i] // write grants come first
	p.Workspace = rebase(p.workspace, around.Source, around.Target)
	// A server's users choose all that their workspaces hold, and what lies around those is the operator's.
	reaches := !p.inState(p.workspace) && !around.shallow && p.policy.Flags.AllowSystemRead
	if !reaches || !p.addEnclosing() {
		p.repo = gitmeta.Inspect(p.host, p.workspace, p.isWritable)
	}
	p.Notices = append(p.Notices, p.repo.Notices...)
	if reaches {
		p.addBorrowed()
	}
	if p.repo.Shared != "" {
		p.add(gitFolder, wire.Mount{Kind: wire.Bind, Source: p.repo.Shared, Target: p.repo.Shared, Writable: around.Writable})
		p.writable = append(p.writable, p.repo.Shared)
	}
	return nil
}

func (p *Plan) isWritable(file string) bool { return hostfs.WithinAny(file, p.writable) }

func (p *Plan) inState(file string) bool { return p.state != "" && hostfs.Within(file, p.state) }

// NoteRepository records that the sandbox is about to put a .git in a folder, which would
// otherwise show all of that folder to a later sandbox in any part of it.
func (p *Plan) NoteRepository(top string) error {
	if p.state == "" || p.inState(top) {
		return nil
	}
	note := p.repositoryNote(top)
	if err := os.MkdirAll(path.Dir(note), 0o700); err != nil {
		return err
	}
	return os.WriteFile(note, nil, 0o600)
}

func (p *Plan) repositoryNote(top string) string {
	return path.Join(p.state, "workspaces", shortHash(top)+".untrusted")
}

// addEnclosing shows, read-only, the repository of which the workspace is a subfolder, and reports whether it did.
func (p *Plan) addEnclosing() bool {
	top := gitmeta.Enclosing(p.host, p.workspace)
	if top == "" || p.isWritable(top) || slices.ContainsFunc(p.policy.HiddenPaths, func(entry policy.Path) bool {
		return hostfs.Within(path.Join(top, ".git"), resolve(p.absolute(entry.Path)).real)
	}) {
		return false
	}
	// A git folder that is granted too must still point back.
	repo := gitmeta.InspectEnclosing(p.host, top, func(file string) bool { return p.isWritable(file) && !p.namesGit(file) })
	// Without this, a command could remove the workspace's own .git, and so be shown whatever repository lies around it.
	dir := rebase(p.workspace, top, "/")[1:]
	tracked, notes := repo.TracksBeneath(p.host, dir), p.stagedBy(top, repo.GitDir, dir)
	var why string
	fix := "add it to read_paths, and its .git to write_paths"
	switch {
	case isBroad(top) && !tracked:
		return false // such as any new project in a home folder whose dotfiles are in git
	case isBroad(top):
		why = "it is a home folder, one of settings, or one that many share"
	case !p.hasOurOwner(top) || !p.hasOurOwner(path.Join(top, ".git")):
		why = "it has another owner"
	case repo.Shared == "" || !utf8.ValidString(top):
		why = "its .git is no repository's own folder, nor leads to one that points back"
	case !tracked:
		why, fix = "its index lists no file of the workspace", "git add one outside the sandbox"
	case p.state != "" && p.host.Lstat(p.repositoryNote(top)) != nil:
		why, fix = "a sandbox made its .git", "delete "+strings.Join(append(notes, p.repositoryNote(top)), " ")
	case len(notes) > 0:
		why, fix = "a sandbox may have added the workspace to its index", "delete "+strings.Join(notes, " ")
	case p.Workspace != p.workspace:
		why = "the workspace is shown at another path"
	default:
		p.tree, p.repo = top, repo
		p.add(granted, wire.Mount{Kind: wire.Bind, Source: top, Target: top})
		return true
	}
	if !p.isGranted(path.Join(top, ".git")) {
		p.notice("git will not work here: the repository %q is not shown, as %s; if you trust it, %s", top, why, fix)
	}
	return false
}

// namesGit reports whether a write grant that holds a file is a git folder.
func (p *Plan) namesGit(file string) bool {
	return slices.ContainsFunc(p.unlocked, func(dir string) bool { return strings.Contains(dir+"/", ".git/") && hostfs.Within(file, dir) })
}

func (p *Plan) isGranted(file string) bool {
	return slices.ContainsFunc(p.places, func(g place) bool { return g.origin == granted && hostfs.Within(file, g.Source) })
}

// isBroad reports whether a folder holds much that its repository knows nothing of.
func isBroad(dir string) bool {
	home := resolve(hostHome()).real
	stat, _ := statOf(dir)
	return hostfs.Within(home, dir) || path.Dir(dir) == home && path.Base(dir)[0] == '.' || path.Dir(dir) == "/home" || dir == "/root" ||
		slices.Contains(systemFolders, dir) || hostfs.WithinAny(dir, []string{"/etc", "/proc", "/sys"}) || stat.Mode&0o002 != 0
}

// hasOurOwner reports whether a file is the user's. Root's sandbox acts as the workspace's owner.
func (p *Plan) hasOurOwner(file string) bool {
	owner := uint32(os.Geteuid())
	if workspace, _ := statOf(p.workspace); owner == 0 {
		owner = workspace.Uid
	}
	stat, ok := statOf(file)
	return ok && stat.Uid == owner
}

// addBorrowed shows, read-only, the objects that the repository takes from others, and nothing else of those.
func (p *Plan) addBorrowed() {
	unlent := p.repo.Unlent
	for _, objects := range p.repo.Borrowed {
		// Root's sandbox would act as their owner. Anyone else's reads only what the user can.
		if os.Geteuid() == 0 && !p.hasOurOwner(objects) || p.inState(objects) {
			unlent = append(unlent, objects)
			continue
		}
		p.add(gitFolder, wire.Mount{Kind: wire.Bind, Source: objects, Target: objects})
	}
	for _, objects := range unlent {
		if !p.isGranted(objects) {
			p.notice("git may lack objects: it borrows from %q, which a sandbox may have chosen, or which is not plainly a repository of yours; if you trust it, add it to read_paths", objects)
		}
	}
}
