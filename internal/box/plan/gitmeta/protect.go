package gitmeta

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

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
	if pointer := filepath.Join(dir, "commondir"); in.mutable(pointer) {
		// This file would send git to another folder for its config and hooks.
		in.repo.Forbidden = append(in.repo.Forbidden, pointer)
	}
	var set settings
	in.protectConfig(filepath.Join(dir, "config"), &set)
	in.protectConfig(filepath.Join(dir, "config.worktree"), &set)
	in.protectHooks(filepath.Join(dir, "hooks"))
	if tree == "" && set.worktree != "" {
		tree = follow(in.host, from(dir, set.worktree)).real
	}
	in.protectTree(tree, set.hooksPaths)
	in.protectWorktrees(filepath.Join(dir, "worktrees"), set.hooksPaths)
	in.protectModules(filepath.Join(dir, "modules"))
	return set
}

// protectConfig protects a config file and all that it includes, whatever the
// condition: a command can make a condition true by switching branch.
func (in *inspector) protectConfig(path string, set *settings) {
	in.configs.open = func(path string) string {
		file := in.protect(path).real
		if file != "" {
			in.repo.Configs = append(in.repo.Configs, file)
		}
		return file
	}
	in.configs.holds = func(string, string) bool { return true }
	complete := in.configs.read(path, 0, func(s setting) {
		switch {
		case s.is("core", "hookspath") && s.value != "" && len(set.hooksPaths) < 8:
			set.hooksPaths = append(set.hooksPaths, in.configs.expand(s.value))
		case s.is("core", "worktree"):
			set.worktree = s.value
		case s.is("extensions", "objectformat"):
			set.sha256 = s.value == "sha256"
		}
	})
	if !complete {
		in.notice("git's config is too large to read in full; files that it includes may not be protected")
	}
}

// protectTree protects the parts of a working tree that git runs or obeys.
func (in *inspector) protectTree(tree string, hooksPaths []string) {
	for _, hooks := range hooksPaths {
		if tree != "" || filepath.IsAbs(hooks) {
			in.protectHooks(from(tree, hooks))
		}
	}
	if tree == "" {
		return
	}
	if pointer := filepath.Join(tree, ".git"); in.mutable(pointer) && exists(in.host, pointer) {
		in.protect(pointer)
	}
}

func (in *inspector) protectHooks(path string) {
	// Husky's hooks in .husky/_ only pass control to the scripts beside them.
	if parent, ok := strings.CutSuffix(strings.TrimRight(path, "/"), "/.husky/_"); ok {
		path = parent + "/.husky"
	}
	dir := in.protect(path)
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
		in.repo.Writable = append(in.repo.Writable, own)
		admins = []string{own}
	} else if found, ok := in.subfolders(dir, false); ok {
		admins = found
	} else {
		in.freeze(dir)
	}
	for _, admin := range admins {
		in.protect(filepath.Join(admin, "commondir"))
		in.protect(filepath.Join(admin, "gitdir"))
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
	for dir := in.workspace; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		gitDir := filepath.Join(dir, ".git")
		if info := in.host.Lstat(gitDir); info != nil {
			if info.IsDir() {
				in.protectCommon(gitDir, dir)
			}
			return
		}
	}
}
