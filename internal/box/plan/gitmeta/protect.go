package gitmeta

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxFolders = 512 // submodules, worktrees and the folders on the way to them
	maxHooks   = 256
)

// bulk names the parts of a git folder in which no submodule is looked for.
var bulk = []string{"objects", "refs", "reftable", "logs", "hooks", "info", "branches", "lfs", "rr-cache", "modules", "worktrees"}

// settings is the little that Inspect needs from a repository's config.
type settings struct {
	hooksPaths []string
	worktree   string
	sha256     bool
}

// mutable reports whether the sandbox could change path. Nothing else may be
// listed as read-only, since mounting it would grant a read.
func (in *inspector) mutable(path string) bool {
	return in.writable(path) || in.repo.Shared != "" && hostfs.Within(path, in.repo.Shared)
}

// protect makes what path leads to read-only, with each link on the way.
func (in *inspector) protect(path string) route {
	r := follow(in.host, path)
	in.protectLinks(r)
	// A link named .git may lead to the git folder, which has to stay writable.
	if filepath.Base(path) == ".git" && r.isDir() {
		return r
	}
	switch {
	case r.real == "" || !in.mutable(r.real):
	case hostfs.Within(in.workspace, r.real) || in.repo.GitDir != "" && hostfs.Within(in.repo.GitDir, r.real):
		in.notice("git takes hooks or config from %q, which has to stay writable; check it before you run git outside", r.real)
	default:
		in.repo.ReadOnly = append(in.repo.ReadOnly, r.real)
	}
	return r
}

// protectUsual is for a path that the broker knows by its name. Only a link takes it out of that reach.
func (in *inspector) protectUsual(path string) route {
	if r := follow(in.host, path); len(r.links) == 0 {
		return r
	}
	return in.protect(path)
}

func (in *inspector) protectLinks(r route) {
	for _, link := range r.links {
		if in.mutable(link) {
			in.repo.ReadOnly = append(in.repo.ReadOnly, link)
		}
	}
}

// protectCommon protects a git folder with its worktrees and submodules. tree
// is its working tree, or "" to take that from its config.
func (in *inspector) protectCommon(dir, tree string) settings {
	set := settings{hooksPaths: slices.Clone(in.global)}
	in.protectConfig(filepath.Join(dir, "config"), &set)
	in.protectConfig(filepath.Join(dir, "config.worktree"), &set)
	in.protectHooks(in.protectUsual(filepath.Join(dir, "hooks")))
	if tree == "" && set.worktree != "" {
		tree = follow(in.host, from(dir, set.worktree)).real
	}
	if in.borrows {
		in.borrow(dir)
	}
	in.protectTree(tree, set.hooksPaths)
	in.protectWorktrees(filepath.Join(dir, "worktrees"), set.hooksPaths)
	in.protectModules(filepath.Join(dir, "modules"))
	return set
}

// protectConfig protects a config file and all that it includes, whatever the
// condition: a command can make a condition true by switching branch.
func (in *inspector) protectConfig(path string, set *settings) {
	in.configs.open = func(opened string) string {
		protect := in.protect
		if opened == path {
			protect = in.protectUsual
		}
		file := protect(opened).real
		if file != "" {
			in.repo.Configs = append(in.repo.Configs, file)
		}
		return file
	}
	in.configs.holds = func(string, string) bool { return true }
	complete := in.configs.read(path, 0, func(s gitconfig.Setting) {
		switch {
		case s.Is("core", "hookspath") && s.Value != "" && len(set.hooksPaths) < 8:
			set.hooksPaths = append(set.hooksPaths, in.configs.expand(s.Value))
		case s.Is("core", "worktree"):
			set.worktree = s.Value
		case s.Is("extensions", "objectformat"):
			set.sha256 = s.Value == "sha256"
		}
	})
	if !complete {
		in.notice("git's config is too large to read in full; files that it includes may not be protected")
	}
}

// protectTree protects the parts of a working tree that git runs or obeys.
func (in *inspector) protectTree(tree string, hooksPaths []string) {
	for _, hooks := range hooksPaths {
		hooks = cmp.Or(strings.TrimRight(hooks, "/"), "/")
		if clean := filepath.Clean(hooks); filepath.IsLocal(clean) && clean != "." {
			in.repo.Hooks = append(in.repo.Hooks, clean, withoutHusky(clean))
		}
		if tree != "" || filepath.IsAbs(hooks) {
			in.protectHooks(in.protect(from(tree, withoutHusky(hooks))))
		}
	}
	if pointer := filepath.Join(tree, ".git"); tree != "" && in.mutable(pointer) {
		in.protectUsual(pointer)
	}
}

// withoutHusky widens .husky/_, whose hooks only pass control to the scripts beside it.
func withoutHusky(hooks string) string {
	if filepath.Base(hooks) == "_" && filepath.Base(filepath.Dir(hooks)) == ".husky" {
		return filepath.Dir(hooks)
	}
	return hooks
}

// protectHooks follows the links in a folder of hooks.
func (in *inspector) protectHooks(dir route) {
	if !dir.isDir() {
		return
	}
	hooks, _ := list(in.host, dir.real, maxHooks)
	for _, hook := range hooks {
		if hook.Type()&fs.ModeSymlink != 0 {
			in.protect(filepath.Join(dir.real, hook.Name()))
		}
	}
}

func (in *inspector) protectWorktrees(dir string, hooksPaths []string) {
	var admins []string
	if own := in.repo.GitDir; in.repo.Shared != "" && filepath.Dir(own) == dir {
		// Freezing the whole folder also stops a command from forging an entry
		// that points back at some other workspace.
		in.repo.ReadOnly = append(in.repo.ReadOnly, dir)
		in.protect(filepath.Join(own, "commondir"))
		in.protect(filepath.Join(own, "gitdir"))
		admins = []string{own}
	} else if found, ok := in.subfolders(dir, false); ok {
		admins = found
	} else {
		in.freeze(dir)
	}
	for _, admin := range admins {
		in.protectUsual(filepath.Join(admin, "commondir"))
		set := settings{hooksPaths: slices.Clone(hooksPaths)}
		in.protectConfig(filepath.Join(admin, "config.worktree"), &set)
		in.protectTree(worktreeOf(in.host, admin), set.hooksPaths)
		in.protectModules(filepath.Join(admin, "modules"))
	}
}

func (in *inspector) protectModules(dir string) {
	if !in.walkModules(dir, false) {
		in.freeze(dir)
	}
}

// walkModules protects the submodules beneath dir, whose names may hold
// slashes. It looks inside a submodule too, or a stray file named config would
// cloak those beneath it.
func (in *inspector) walkModules(dir string, isModule bool) (complete bool) {
	subs, ok := in.subfolders(dir, isModule)
	for _, sub := range subs {
		module := exists(in.host, filepath.Join(sub, "HEAD")) || follow(in.host, filepath.Join(sub, "config")).isFile()
		if module {
			in.protectCommon(sub, "")
		}
		if !in.walkModules(sub, module) {
			return false
		}
	}
	return ok
}

// subfolders lists the folders in dir, less a submodule's bulk, or fails once
// the budget is spent. It follows no link.
func (in *inspector) subfolders(dir string, isModule bool) (subs []string, ok bool) {
	if info := in.host.Lstat(dir); info == nil {
		return nil, true
	} else if !info.IsDir() {
		in.protect(dir)
		return nil, true
	}
	entries, complete := list(in.host, dir, maxFolders)
	for _, e := range entries {
		if e.IsDir() && (!isModule || !slices.Contains(bulk, e.Name())) {
			subs = append(subs, filepath.Join(dir, e.Name()))
		}
	}
	if in.folders -= len(subs); !complete || in.folders < 0 {
		return nil, false
	}
	return subs, true
}

// freeze fails closed: padding a folder must not leave the rest unprotected.
func (in *inspector) freeze(dir string) {
	in.protect(dir)
	in.notice("%q could not be inspected in full, so all of it is read-only", dir)
}

// protectEnclosing serves a workspace that is a subfolder of a repository,
// whose hooks or included config may live in that subfolder.
func (in *inspector) protectEnclosing() {
	if top := Enclosing(in.host, in.workspace); top != "" {
		if gitDir := follow(in.host, filepath.Join(top, ".git")); gitDir.isDir() && len(gitDir.links) == 0 {
			in.protectCommon(gitDir.real, top)
		}
	}
}
