// Package gitmeta reads what a sandbox needs to know about a git repository:
// which of its files make the user's own git run code, whether its git folder
// lies outside the workspace, what its index holds, and who the user is.
//
// It never runs git. An earlier sandbox may have written anything that it
// reads, so reads are bounded, only regular files are opened, and a pointer
// grants nothing unless the place it names points back.
package gitmeta

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

// Repo describes the repository at the top of a workspace. Its paths are
// absolute, and only the last element of a ReadOnly path can be a link.
type Repo struct {
	// GitDir holds the workspace's index and HEAD. It is empty if there is no
	// repository, or none that a sandbox may use.
	GitDir string
	// Shared is a git folder outside the workspace to mount writable, or "".
	Shared string
	// Borrowed lists the outside folders of objects that it needs. Unlent lists those that it names, but that cannot be trusted.
	Borrowed, Unlent []string
	// ReadOnly lists what decides the code that git runs, whether or not it exists, but for the config, hooks
	// and pointers at their usual places. Each path lies in the workspace, in Shared or in a writable path.
	// Where one holds GitDir, that stays writable.
	ReadOnly []string
	// Hooks lists the relative values of core.hooksPath.
	Hooks []string
	// Configs lists the config files that git reads, whether or not they exist.
	Configs []string
	// Notices tells the user what will not work, and why.
	Notices []string

	sha256 bool
}

// Inspect describes the repository at workspace, which is absolute and free
// of links. writable reports whether a sandbox may write to a path. hooksPaths are from the global config.
func Inspect(host *hostfs.Reader, workspace string, writable func(path string) bool, hooksPaths ...string) Repo {
	in := newInspector(host, workspace, writable)
	in.global = slices.DeleteFunc(hooksPaths, func(hooks string) bool { return hooks == "" })
	in.protectTree(workspace, in.global)
	dotGit := filepath.Join(workspace, ".git")
	info := host.Lstat(dotGit)
	if info == nil {
		in.protectEnclosing()
		return in.result()
	}
	if common := in.locate(); common != "" {
		if in.repo.Shared != "" { // the pointer decides a grant
			in.protect(dotGit)
		}
		in.borrows = in.repo.Shared != "" || common == dotGit // a command can point .git at any nested repository
		in.repo.sha256 = in.protectCommon(common, workspace).sha256
	}
	return in.result()
}

type inspector struct {
	host      *hostfs.Reader
	workspace string
	writable  func(string) bool
	repo      Repo
	global    []string
	borrows   bool
	folders   int // how many more submodules and worktrees to look at
	configs   configReader
}

func newInspector(host *hostfs.Reader, workspace string, writable func(string) bool) *inspector {
	return &inspector{
		host:      host,
		workspace: workspace,
		writable: func(path string) bool {
			return hostfs.Within(path, workspace) || writable != nil && writable(path)
		},
		folders: maxFolders,
		configs: configReader{host: host, home: os.Getenv("HOME"), files: maxFolders + maxConfigFiles, bytes: maxConfigBytes},
	}
}

func (in *inspector) result() Repo {
	for _, list := range []*[]string{&in.repo.ReadOnly, &in.repo.Hooks, &in.repo.Configs, &in.repo.Notices} {
		slices.Sort(*list)
		*list = slices.Compact(*list)
	}
	return in.repo
}

func (in *inspector) notice(format string, args ...any) {
	in.repo.Notices = append(in.repo.Notices, fmt.Sprintf(format, args...))
}

// locate sets GitDir and Shared, and returns the folder that holds the
// repository's config and hooks, or "" if there is none to use.
func (in *inspector) locate() (common string) {
	dotGit := filepath.Join(in.workspace, ".git")
	at := follow(in.host, dotGit)
	if at.isDir() {
		if !in.writable(at.real) {
			return in.refuse(at.real, ".git is a link, which a command could have made")
		}
		in.repo.GitDir = at.real
		return at.real
	}
	text, _ := readLine(in.host, at.real)
	target, ok := strings.CutPrefix(text, "gitdir: ")
	if !ok || !in.writable(at.real) {
		in.notice("git will not work here: %s is neither a git folder nor a pointer to one", dotGit)
		return ""
	}
	dir := follow(in.host, from(in.workspace, target))
	if !dir.isDir() {
		in.notice("git will not work here: %s points to a git folder that is missing", dotGit)
		return ""
	}
	common = dir.real
	linked := isWorktreeAdmin(in.host, dir.real)
	if linked {
		common = filepath.Dir(filepath.Dir(dir.real))
	}
	if in.writable(dir.real) {
		in.protectLinks(dir)
	} else if why := in.distrust(dir, common); why != "" {
		return in.refuse(common, why)
	} else {
		in.repo.Shared = common
	}
	in.repo.GitDir = dir.real
	return common
}

func (in *inspector) refuse(dir, why string) string {
	in.notice("git will not work here: its folder %q is outside the workspace, and %s; if you trust it, add it to write_paths", dir, why)
	return ""
}

// distrust says why the git folder dir, outside every writable path, cannot be
// shared with the sandbox, or returns "" if it can.
func (in *inspector) distrust(dir route, common string) string {
	if slices.ContainsFunc(dir.links, in.writable) {
		return "the way there passes through a link that a command could change"
	}
	if !isGitFolder(in.host, common) {
		return "it is not laid out or named as a repository's own folder"
	}
	if common == dir.real {
		return in.distrustSubmodule(common)
	}
	back, ok := readLine(in.host, filepath.Join(dir.real, "gitdir"))
	if !ok || filepath.Base(back) != ".git" || !in.isWorkspace(from(dir.real, strings.TrimSuffix(back, ".git"))) {
		return "it does not point back at this workspace (after a move, run git worktree repair)"
	}
	others, _ := list(in.host, filepath.Dir(dir.real), maxFolders)
	for _, other := range others {
		tree := worktreeOf(in.host, filepath.Join(filepath.Dir(dir.real), other.Name()))
		if tree != "" && tree != in.workspace && hostfs.Within(tree, common) {
			return "it holds the files of other worktrees"
		}
	}
	return ""
}

func (in *inspector) distrustSubmodule(dir string) string {
	var tree string
	text, _ := ReadFile(in.host, filepath.Join(dir, "config"), maxConfigBytes)
	settings, _ := gitconfig.Settings(text)
	for _, s := range settings {
		if s.Is("core", "worktree") {
			tree = s.Value
		}
	}
	if tree == "" || !in.isWorkspace(from(dir, tree)) {
		return "it does not point back at this workspace"
	}
	return ""
}

func (in *inspector) isWorkspace(path string) bool {
	r := follow(in.host, path)
	return r.real == in.workspace && !slices.ContainsFunc(r.links, in.writable)
}

// isWorktreeAdmin reports whether dir sits at COMMON/worktrees/NAME and agrees
// that COMMON is its repository.
func isWorktreeAdmin(host *hostfs.Reader, dir string) bool {
	parent := filepath.Dir(dir)
	if filepath.Base(parent) != "worktrees" {
		return false
	}
	common, ok := readLine(host, filepath.Join(dir, "commondir"))
	return ok && follow(host, from(dir, common)).real == filepath.Dir(parent)
}

// worktreeOf returns the working tree that a worktree's admin folder names.
func worktreeOf(host *hostfs.Reader, admin string) string {
	back, ok := readLine(host, filepath.Join(admin, "gitdir"))
	if !ok || filepath.Base(back) != ".git" {
		return ""
	}
	return follow(host, from(admin, strings.TrimSuffix(back, ".git"))).real
}

// isGitFolder checks the name as well as the contents: a sandbox in another
// workspace can dress that workspace up as a repository, but cannot rename it.
func isGitFolder(host *hostfs.Reader, dir string) bool {
	named := func(path string) bool { return strings.HasSuffix(path, ".git") || filepath.Base(path) == ".bare" }
	ok := named(dir)
	for up, inModules := filepath.Dir(dir), false; !ok && up != filepath.Dir(up); up = filepath.Dir(up) {
		ok = inModules && named(up)
		inModules = inModules || filepath.Base(up) == "modules"
	}
	return ok && exists(host, filepath.Join(dir, "HEAD")) && exists(host, filepath.Join(dir, "objects"))
}
