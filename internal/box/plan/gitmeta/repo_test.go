//go:build unix

package gitmeta

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
)

func TestNoRepository(t *testing.T) {
	if got := Inspect(new(hostfs.Reader), tempDir(t), nothingElse); !reflect.DeepEqual(got, Repo{}) {
		t.Errorf("got %+v", got)
	}
}

func TestPlainRepository(t *testing.T) {
	ws := newRepo(t, tempDir(t))
	// The broker knows the config and hooks by their names.
	want := Repo{GitDir: ws + "/.git", Configs: []string{ws + "/.git/config", ws + "/.git/config.worktree"}}
	if got := Inspect(new(hostfs.Reader), ws, nothingElse); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	// A command could remove HEAD in the hope of finding no repository next time.
	must(t, os.Remove(ws+"/.git/HEAD"))
	if got := Inspect(new(hostfs.Reader), ws, nothingElse); !reflect.DeepEqual(got, want) {
		t.Errorf("without HEAD: got %+v", got)
	}
}

func TestHooksAndIncludesInTheWorkspace(t *testing.T) {
	ws := newRepo(t, tempDir(t))
	write(t, ws+"/team.gitconfig", "[core]\nhooksPath = .husky/_\n[include]\npath = conf/deeper\npath = team.d\n")
	write(t, ws+"/scripts/check", "")
	link(t, "../../scripts/check", ws+"/.git/hooks/pre-commit")
	link(t, "settings", ws+"/conf")
	git(t, ws, "config", "include.path", "../team.gitconfig")
	git(t, ws, "config", "includeIf.onbranch:never.path", "../later.gitconfig")
	wantListed(t, Inspect(new(hostfs.Reader), ws, nothingElse).ReadOnly, ws,
		"team.gitconfig", "later.gitconfig", ".husky", "scripts/check", ".git/hooks/pre-commit", "conf", "settings/deeper")
}

func TestHooksOfAnEnclosingRepository(t *testing.T) {
	top := newRepo(t, tempDir(t))
	write(t, top+"/web/hooks/pre-commit", "")
	git(t, top, "config", "core.hooksPath", "web/hooks")
	want := Repo{ReadOnly: []string{top + "/web/hooks"}, Hooks: []string{"web/hooks"}, Configs: []string{top + "/.git/config", top + "/.git/config.worktree"}}
	if got := Inspect(new(hostfs.Reader), top+"/web", nothingElse); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestHooksAtTheTopLeaveTheWorkspaceWritable(t *testing.T) {
	ws := newRepo(t, tempDir(t))
	git(t, ws, "config", "core.hooksPath", ".")
	if r := Inspect(new(hostfs.Reader), ws, nothingElse); slices.Contains(r.ReadOnly, ws) || len(r.Notices) != 1 {
		t.Errorf("got %+v", r)
	}
}

func TestNothingOutsideIsListed(t *testing.T) {
	top := tempDir(t)
	ws, outside := newRepo(t, top+"/ws"), top+"/outside"
	write(t, outside+"/sub/config", "")
	git(t, ws, "config", "core.hooksPath", outside)
	git(t, ws, "config", "include.path", outside+"/sub/config")
	link(t, outside, ws+"/.git/hooks")
	link(t, outside, ws+"/.git/modules")
	link(t, outside+"/sub", ws+"/.git/worktrees/w")
	r := Inspect(new(hostfs.Reader), ws, nothingElse)
	for _, path := range r.ReadOnly {
		if !hostfs.Within(path, ws) || follow(new(hostfs.Reader), filepath.Dir(path)).real != filepath.Dir(path) {
			t.Errorf("%s is listed", path)
		}
	}
	wantListed(t, r.ReadOnly, ws, ".git/hooks", ".git/modules")
	wantListed(t, Inspect(new(hostfs.Reader), ws, func(p string) bool { return hostfs.Within(p, outside) }).ReadOnly, outside, ".", "sub/config")
}

func TestHostileFilesNeitherBlockNorLoop(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, ws string){
		"FIFO as .git":   func(t *testing.T, ws string) { must(t, syscall.Mkfifo(ws+"/.git", 0o644)) },
		"looping .git":   func(t *testing.T, ws string) { link(t, ".git", ws+"/.git") },
		"endless config": func(t *testing.T, ws string) { link(t, "/dev/zero", ws+"/.git/config") },
		"config includes itself": func(t *testing.T, ws string) {
			write(t, ws+"/.git/config", strings.Repeat("[include]\npath = config\n", 50))
		},
		"huge config": func(t *testing.T, ws string) {
			write(t, ws+"/.git/config", "")
			must(t, os.Truncate(ws+"/.git/config", 1<<32))
		},
		"FIFOs inside": func(t *testing.T, ws string) {
			must(t, os.Mkdir(ws+"/.git", 0o755))
			for _, name := range []string{"config", "hooks", "index", "modules", "worktrees"} {
				must(t, syscall.Mkfifo(ws+"/.git/"+name, 0o644))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			ws := tempDir(t)
			spoil(t, ws)
			if r := Inspect(new(hostfs.Reader), ws, nothingElse); r.Shared != "" || r.Tracks(new(hostfs.Reader), "README") {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestWorktree(t *testing.T) {
	top := tempDir(t)
	main, ws := newRepo(t, top+"/main"), top+"/ws"
	git(t, main, "worktree", "add", "-q", ws)
	git(t, main, "worktree", "add", "-q", main+"/inner")

	r := Inspect(new(hostfs.Reader), ws, nothingElse)
	if r.Shared != main+"/.git" || r.GitDir != main+"/.git/worktrees/ws" || r.Notices != nil || !r.Tracks(new(hostfs.Reader), "README") {
		t.Fatalf("got %+v", r)
	}
	wantListed(t, r.ReadOnly, ws, ".git")
	wantListed(t, r.ReadOnly, r.Shared, "worktrees")
	wantListed(t, r.ReadOnly, r.GitDir, "commondir", "gitdir")
	wantListed(t, r.Configs, r.Shared, "config", "worktrees/ws/config.worktree")

	git(t, main, "config", "core.hooksPath", "githooks")
	r = Inspect(new(hostfs.Reader), main, nothingElse)
	wantListed(t, r.ReadOnly, main, "githooks", "inner/githooks")
	wantListed(t, r.Configs, main, ".git/worktrees/ws/config.worktree")

	// With the main repository granted, there is nothing to share, and still something to protect.
	r = Inspect(new(hostfs.Reader), ws, func(p string) bool { return hostfs.Within(p, main) })
	if r.Shared != "" || r.GitDir == "" || r.Notices != nil {
		t.Errorf("got %+v", r)
	}
	wantListed(t, r.ReadOnly, main, "inner/githooks")
	if !slices.Equal(r.Hooks, []string{"githooks"}) {
		t.Errorf("Hooks = %q", r.Hooks)
	}
}

func TestForgedPointersShareNothing(t *testing.T) {
	for name, forge := range map[string]func(t *testing.T, top, ws string){
		"another repository": func(t *testing.T, top, ws string) {
			write(t, ws+"/.git", "gitdir: "+top+"/main/.git\n")
		},
		"another worktree's folder": func(t *testing.T, top, ws string) {
			git(t, top+"/main", "worktree", "add", "-q", top+"/other")
			write(t, ws+"/.git", "gitdir: ../main/.git/worktrees/other\n")
		},
		"a link as .git": func(t *testing.T, top, ws string) { link(t, top+"/main/.git", ws+"/.git") },
		"a link on the way": func(t *testing.T, top, ws string) {
			link(t, top+"/main", ws+"/hop")
			write(t, ws+"/.git", "gitdir: hop/.git/worktrees/ws\n")
		},
		"an admin folder in the workspace": func(t *testing.T, top, ws string) {
			write(t, ws+"/x.git/worktrees/ws/commondir", top+"/main/.git\n")
			write(t, ws+"/x.git/worktrees/ws/gitdir", ws+"/.git\n")
			write(t, ws+"/.git", "gitdir: x.git/worktrees/ws\n")
		},
		"commondir sent elsewhere": func(t *testing.T, top, ws string) {
			write(t, top+"/main/.git/worktrees/ws/commondir", newRepo(t, top+"/victim")+"/.git\n")
		},
		"another workspace dressed as a repository": func(t *testing.T, top, ws string) {
			must(t, os.Rename(top+"/main/.git", top+"/project"))
			write(t, ws+"/.git", "gitdir: "+top+"/project/worktrees/ws\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			top := tempDir(t)
			ws := top + "/ws"
			git(t, newRepo(t, top+"/main"), "worktree", "add", "-q", ws)
			if Inspect(new(hostfs.Reader), ws, nothingElse).Shared == "" {
				t.Fatal("the honest worktree is not shared")
			}
			forge(t, top, ws)
			r := Inspect(new(hostfs.Reader), ws, nothingElse)
			if r.Shared != "" || r.GitDir == "" && len(r.Notices) == 0 {
				t.Errorf("got %+v", r)
			}
			for _, path := range r.ReadOnly {
				if !hostfs.Within(path, ws) {
					t.Errorf("%s is listed", path)
				}
			}
		})
	}
}

func TestWorktreesOfABareRepository(t *testing.T) {
	top := tempDir(t)
	bare := top + "/repo.git"
	git(t, top, "clone", "-q", "--bare", newRepo(t, top+"/src"), bare)
	git(t, bare, "worktree", "add", "-q", bare+"/one")
	if r := Inspect(new(hostfs.Reader), bare+"/one", nothingElse); r.Shared != bare {
		t.Errorf("got %+v", r)
	}
	git(t, bare, "worktree", "add", "-q", bare+"/two")
	if r := Inspect(new(hostfs.Reader), bare+"/one", nothingElse); r.Shared != "" || len(r.Notices) != 1 {
		t.Errorf("a sibling's files would be shared: %+v", r)
	}
}

func TestSubmodules(t *testing.T) {
	top := tempDir(t)
	super := newRepo(t, top+"/super")
	git(t, super, "submodule", "-q", "add", newRepo(t, top+"/lib"), "vendor/lib")
	git(t, super+"/vendor/lib", "submodule", "-q", "add", top+"/lib", "deep")
	git(t, super+"/vendor/lib", "config", "core.hooksPath", "githooks")
	module := super + "/.git/modules/vendor/lib"
	// A decoy must not end the search above the real submodule.
	write(t, super+"/.git/modules/vendor/config", "")

	r := Inspect(new(hostfs.Reader), super, nothingElse)
	wantListed(t, r.Configs, module, "config", "modules/deep/config")
	wantListed(t, r.ReadOnly, super, "vendor/lib/githooks")

	if r = Inspect(new(hostfs.Reader), super+"/vendor/lib", nothingElse); r.Shared != module || !r.Tracks(new(hostfs.Reader), "README") {
		t.Errorf("as a workspace: %+v", r)
	}
	wantListed(t, r.ReadOnly, super, "vendor/lib/.git", "vendor/lib/githooks")

	write(t, top+"/thief/.git", "gitdir: "+module+"\n")
	if r = Inspect(new(hostfs.Reader), top+"/thief", nothingElse); r.Shared != "" || len(r.Notices) != 1 {
		t.Errorf("from another folder: %+v", r)
	}

	for i := range maxFolders {
		must(t, os.MkdirAll(fmt.Sprintf("%s/.git/modules/pad/%d", super, i), 0o755))
	}
	wantListed(t, Inspect(new(hostfs.Reader), super, nothingElse).ReadOnly, super, ".git/modules")
}
