//go:build linux

package sandbox_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// onHost runs a script outside any sandbox.
func onHost(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// monorepo fills top with two packages and a hoisted dependency, and returns the folder of one package.
func monorepo(t *testing.T, top string) (api string) {
	t.Helper()
	put(t, top, "package.json", `{"private": true, "workspaces": ["packages/*"]}`)
	put(t, top, ".gitignore", "node_modules\n")
	put(t, top, "node_modules/answer/index.js", "module.exports = 42")
	put(t, top, "packages/web/page", "web")
	put(t, top, "packages/api/package.json", `{"name": "api", "scripts": {"test": "node -p 'require(\"answer\")'"}}`)
	onHost(t, top, "git init -q; git add .; git commit -qm first")
	return top + "/packages/api"
}

func wantNotice(t *testing.T, box *sandbox.Sandbox, text string) {
	t.Helper()
	if notices := strings.Join(box.Notices(), "\n"); !strings.Contains(notices, text) {
		t.Errorf("no notice has %q: %s", text, notices)
	}
}

func TestSubfolderOfARepository(t *testing.T) {
	gitUser(t)
	for name, choose := range map[string]func(t *testing.T, repo string) (top string){
		"plain":    func(_ *testing.T, repo string) string { return repo },
		"worktree": gitWorktree,
		"submodule": func(t *testing.T, repo string) string {
			super := gitRepo(t)
			hostGit(t, super, "submodule", "-q", "add", repo, "lib")
			return super + "/lib"
		},
	} {
		t.Run(name, func(t *testing.T) {
			repo := t.TempDir()
			monorepo(t, repo)
			top := choose(t, repo)
			api, common := top+"/packages/api", hostGit(t, top, "rev-parse", "--path-format=absolute", "--git-common-dir")
			put(t, top, "node_modules/answer/index.js", "module.exports = 42")
			box := start(t, policy.ForTools(api))
			prints(t, box, "echo new > new && git status --porcelain && git add -A && git commit -qm second && cat ../web/page", "?? packages/api/new\nweb")
			if got := hostGit(t, top, "show", "--name-only", "--format=%an"); got != "Ada\n\npackages/api/new" {
				t.Errorf("the commit is %q", got)
			}
			if name == "plain" {
				prints(t, box, "npm test --silent --no-update-notifier", "42")
			}
			for _, file := range []string{"../web/page", "../new", "../../node_modules/answer/index.js", common + "/config", common + "/hooks/pre-commit"} {
				fails(t, box, "echo >> "+file, "Read-only file system")
			}
			wantHint(t, box, "echo >> ../web/page", "write_paths")
			const set = "git config core.fsmonitor ./monitor"
			wantHint(t, box, set, "write_paths: [.git]")
			succeeds(t, start(t, policy.ForTools(api).AllowWrite(".git", "../web")), set+" && echo >> ../web/page")
			succeeds(t, start(t, policy.ForTools(api).AllowWrite(common)), "git config core.pager less && cat ../web/page")
		})
	}
}

func TestSubfolderHidesTheRepositorysSecrets(t *testing.T) {
	gitUser(t)
	top, state := t.TempDir(), sandbox.WithState(t.TempDir())
	api := monorepo(t, top)
	put(t, top, ".env", "CANARY")
	put(t, top, "packages/web/.env.local", "CANARY")
	prints(t, start(t, policy.ForTools(api).AllowRead("../../.env"), state), "cat ../../.env", "CANARY")

	const count = "cat ../../.env ../web/.env.local .env ../api/.env 2>/dev/null | wc -c"
	box := start(t, policy.ForTools(api), state)
	prints(t, box, count+"; git add -A; git status --porcelain", "0")
	if declared(t, ".env hiding") {
		return
	}
	put(t, api, ".env", "CANARY")
	put(t, top, "packages/late.env", "CANARY")
	hostGit(t, top, "remote", "add", "origin", "https://ada:CANARY@example.com/mono")
	prints(t, box, count+"; cat ../late.env; git remote get-url origin", "0\nhttps://example.com/mono")

	// An index that lists them reveals them neither to another package, nor once this one is a repository of its own.
	const forge = "mkdir -p /tmp/w/packages/web && echo bait | tee /tmp/w/.env /tmp/w/packages/web/.env.local && git --work-tree=/tmp/w add -f .env packages/web/.env.local"
	succeeds(t, box, forge+" && git init -q && "+forge)
	prints(t, start(t, policy.ForTools(top+"/packages/web"), state), count, "0")
	prints(t, start(t, policy.ForTools(api), state), count, "0")
}

func TestSubfolderKeepsTheHooksThatLieInIt(t *testing.T) {
	gitUser(t)
	top := t.TempDir()
	api := monorepo(t, top)
	must(t, os.Chmod(put(t, api, "hooks/pre-commit", "#!/bin/sh\necho checked"), 0o755))
	hostGit(t, top, "config", "core.hooksPath", "packages/api/hooks")
	put(t, top, ".mcp.json", `{"mcpServers": {"a": {"command": "node", "args": ["packages/api/server.js"]}}}`)
	put(t, api, "server.js", "")
	box := start(t, policy.ForTools(api))
	prints(t, box, "git add -A && git commit -qm second", "checked")
	fails(t, box, "echo >> hooks/pre-commit", "Read-only file system")
	fails(t, box, "echo >> server.js", "Read-only file system")
}

func TestSubfolderIsShownNoRepositoryThatIsNotItsOwn(t *testing.T) {
	gitUser(t)
	cases := map[string]struct {
		prepare func(t *testing.T, top string, p *policy.Policy)
		script  string
		why     string
	}{
		"untracked":      {script: "git rm -qr --cached packages/api", why: "lists no file of the workspace"},
		"shared by many": {script: "chmod 1777 .", why: "that many share"},
		"a linked .git":  {script: "mv .git store.git; ln -s store.git .git", why: "no repository's own folder"},
		"dotfiles": {why: "a home folder", prepare: func(t *testing.T, top string, _ *policy.Policy) {
			t.Setenv("HOME", top)
		}},
		"hidden": {prepare: func(_ *testing.T, _ string, p *policy.Policy) {
			p.HiddenPaths = append(p.HiddenPaths, policy.Path{Path: "../../.git"})
		}},
		"its own .git removed": {script: "git rm -qr --cached packages/api; cd packages/api; git init -q", why: "lists no file",
			prepare: func(t *testing.T, _ string, p *policy.Policy) {
				succeeds(t, start(t, *p), "rm -rf .git")
			}},
	}
	if os.Geteuid() == 0 {
		c := cases["untracked"]
		c.script, c.why = "chown 12345 . .git", "another owner"
		cases["another owner"] = c
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			top := t.TempDir()
			p := policy.ForTools(monorepo(t, top))
			prints(t, start(t, p), "cat ../web/page", "web")
			onHost(t, top, c.script)
			if c.prepare != nil {
				c.prepare(t, top, &p)
			}
			box := start(t, p)
			fails(t, box, "cat ../web/page", "No such file")
			fails(t, box, "cat ../../.git/HEAD", "No such file")
			wantNotice(t, box, c.why)
		})
	}
}

func TestRepositoryThatASandboxMadeShowsNothing(t *testing.T) {
	gitUser(t)
	for name, plant := range map[string]string{
		"made":       "git init -q",
		"moved":      "git init -q --bare b && git -C b config core.bare false && mv b .git",
		"pointed at": "git init -q ../main && git -C ../main commit -q --allow-empty -m first && git -C ../main worktree add -q ../w && mv ../w/.git . && git worktree repair",
	} {
		t.Run(name, func(t *testing.T) {
			dir, state := t.TempDir(), t.TempDir()
			read := "cat " + put(t, dir, "projects/b0/canary", "CANARY")
			put(t, dir, "projects/a/file", "")
			succeeds(t, start(t, policy.ForTools(dir), sandbox.WithState(state)), "cd projects && "+plant+" && git add a")
			p := policy.ForTools(dir + "/projects/a")
			box := start(t, p, sandbox.WithState(state))
			fails(t, box, read, "No such file")
			wantNotice(t, box, "a sandbox made its .git")
			_, notes, _ := strings.Cut(strings.Join(box.Notices(), ""), "delete ")
			for note := range strings.FieldsSeq(notes) {
				must(t, os.Remove(note))
			}
			prints(t, start(t, p, sandbox.WithState(state)), read, "CANARY")
		})
	}
}

func TestStagingInAnotherFolderShowsThatNothing(t *testing.T) {
	gitUser(t)
	top, state := t.TempDir(), sandbox.WithState(t.TempDir())
	api := monorepo(t, top)
	for _, dir := range []string{"staged", "later", "api/old"} {
		put(t, top, "packages/"+dir+"/file", "")
	}
	in := func(dir string) *sandbox.Sandbox { return start(t, policy.ForTools(top+"/packages/"+dir), state) }
	read := "cat " + top + "/packages/web/page"
	writer := start(t, policy.ForTools(api), state)
	succeeds(t, writer, "mkdir new && touch new/file && git add ../staged old new && git commit -qm more")
	fails(t, in("staged"), read, "No such file")
	prints(t, in("web"), "cat ../api/new/file", "")
	must(t, writer.Close())

	onHost(t, top, "git add packages/later")
	prints(t, in("later"), read, "web")
	prints(t, in("api/new"), read, "web")
	prints(t, in("api/old"), read, "web")
	box := in("staged")
	fails(t, box, read, "No such file")
	wantNotice(t, box, "a sandbox may have added the workspace")
	_, note, _ := strings.Cut(strings.Join(box.Notices(), ""), "delete ")
	must(t, os.Remove(note))
	prints(t, in("staged"), read, "web")
}

func TestStagingAtTheTopShowsASubfolderNothing(t *testing.T) {
	gitUser(t)
	top, other, state := t.TempDir(), t.TempDir()+"/other", sandbox.WithState(t.TempDir())
	monorepo(t, top)
	onHost(t, top, "git worktree add -q "+other)
	put(t, top, "packages/users/file", "")
	put(t, top, "packages/hidden/file", "")
	put(t, other, "packages/afar/file", "")
	if refused(t, "hiding", policy.ForTools(top).Hide("packages/hidden")) {
		return
	}
	shown := func(tree, dir string, want bool) {
		t.Helper()
		box := start(t, policy.ForTools(tree+"/packages/"+dir), state)
		if want {
			prints(t, box, "cat ../web/page", "web")
		} else {
			fails(t, box, "cat ../web/page", "No such file")
			wantNotice(t, box, "a sandbox may have added the workspace")
		}
		must(t, box.Close())
	}
	succeeds(t, start(t, policy.ForTools(top), state), "mkdir packages/earlier && touch packages/earlier/file")
	writer := start(t, policy.ForTools(top).Hide("packages/hidden"), state)
	succeeds(t, writer, `mkdir packages/made && touch packages/made/file && git add packages/made packages/users packages/earlier &&
		stage() { git update-index --add --cacheinfo 100644,$(git hash-object /dev/null),packages/$1/file; } &&
		stage hidden && GIT_INDEX_FILE=.git/worktrees/other/index stage afar`)
	for range 2 { // while it runs, and afterwards
		shown(top, "hidden", false)
		shown(other, "afar", false)
		for _, dir := range []string{"made", "users", "earlier"} {
			shown(top, dir, true)
		}
		shown(other, "api", true)
		must(t, writer.Close())
	}
	put(t, other, "packages/later/file", "")
	onHost(t, other, "git add packages/later")
	shown(other, "later", true)
}

func TestStagingShowsNoMoreThanItsSandboxSaw(t *testing.T) {
	gitUser(t)
	for _, sees := range []bool{false, true} {
		top, state := t.TempDir(), sandbox.WithState(t.TempDir())
		monorepo(t, top)
		read := "cat " + put(t, top, "untracked", "CANARY")
		p := policy.ForTools(t.TempDir()).AllowWrite(top+"/.git", top+"/packages")
		if sees {
			p = p.AllowRead(top)
		}
		writer := start(t, p, state)
		succeeds(t, writer, "cd "+top+"/packages && mkdir own && touch own/file && git --git-dir ../.git --work-tree .. add own")
		for range 2 { // while it runs, and afterwards
			if later := start(t, policy.ForTools(top+"/packages/own"), state); sees {
				prints(t, later, read, "CANARY")
			} else {
				fails(t, later, read, "No such file")
				wantNotice(t, later, "a sandbox may have added the workspace")
			}
			must(t, writer.Close())
		}
	}
}

func TestAChangeThatCannotBeNotedIsRefused(t *testing.T) {
	gitUser(t)
	top, state := t.TempDir(), t.TempDir()
	monorepo(t, top)
	const stage = "touch new && git add new"
	box := start(t, policy.ForTools(top), sandbox.WithState(state))
	succeeds(t, box, stage)
	must(t, box.Close())
	notes, _ := filepath.Glob(state + "/workspaces/*.staged")
	if len(notes) != 1 {
		t.Fatalf("got the folders %q", notes)
	}
	must(t, os.RemoveAll(notes[0]))
	must(t, os.WriteFile(notes[0], nil, 0o600))
	onHost(t, top, "git reset -q")
	fails(t, start(t, policy.ForTools(top), sandbox.WithState(state)), stage, "index")
	onHost(t, top, `test -z "$(git ls-files new)"`)
}

func TestSubmodulesEverydayWork(t *testing.T) {
	gitUser(t)
	lib, super, clone := gitRepo(t), gitRepo(t), t.TempDir()
	hostGit(t, lib, "submodule", "-q", "add", gitRepo(t), "inner")
	hostGit(t, lib, "commit", "-qm", "inner")
	hostGit(t, super, "submodule", "-q", "add", lib, "deps/lib")
	hostGit(t, super, "commit", "-qm", "lib")
	hostGit(t, clone, "clone", "-q", super, ".")
	box := start(t, policy.ForTools(clone).AllowRead(lib, hostGit(t, lib, "config", "submodule.inner.url")))
	const git = "git -c protocol.file.allow=always "
	prints(t, box, "set -e; "+git+`submodule -q update --init --recursive; cat deps/lib/inner/README
		git -C deps/lib commit -q --allow-empty -m more; git commit -qam bump; git submodule -q sync --recursive
		`+git+"submodule -q add "+lib+` other; git mv other moved; git commit -qm other; git -C moved status -s
		git submodule -q deinit moved; git rm -q moved; git commit -qm gone; git status --porcelain`, "hello")
	hostGit(t, clone, "fsck")
	wantClean(t, clone)

	// One of those, two deep, as the workspace.
	succeeds(t, start(t, policy.ForTools(clone+"/deps/lib/inner")), "echo more >> README && git commit -qam second")
}

func TestBorrowedObjects(t *testing.T) {
	gitUser(t)
	lender := gitRepo(t)
	middle := t.TempDir()
	hostGit(t, middle, "clone", "-q", "--shared", lender, ".")
	for name, script := range map[string]string{
		"shared":      "git clone -q --shared " + lender + " w",
		"reference":   "git clone -q --reference " + lender + " file://" + lender + " w",
		"in turn":     "git clone -q --shared " + middle + " w",
		"a worktree":  "git clone -q --shared " + lender + " main; git -C main worktree add -q ../w",
		"a submodule": "git init -q w; cd w; git submodule -q add --reference " + lender + " file://" + lender + " lib; git commit -qm lib",
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			onHost(t, dir, script)
			for range 2 { // git's own work must not end the loan
				box := start(t, policy.ForTools(dir+"/w"))
				prints(t, box, "set -e; test ! -d lib || cd lib; git commit -q --allow-empty -m more; git gc -q; git fsck; git show HEAD:README", "hello")
				fails(t, box, "cat "+lender+"/README", "No such file")
				fails(t, box, "cat "+lender+"/.git/config", "No such file")
				fails(t, box, "touch "+lender+"/.git/objects/new", "Read-only file system")
			}
		})
	}
}

func TestPlantedAlternatesGainNothing(t *testing.T) {
	gitUser(t)
	victim := gitRepo(t)
	objects := victim + "/.git/objects"
	read := "cat " + put(t, objects, "canary", "CANARY")
	const file = ".git/objects/info/alternates"
	for name, plant := range map[string]string{
		"written":       "echo " + objects + " > " + file,
		"renamed":       "echo " + objects + " > a && mv a " + file,
		"in a folder":   "mkdir i && echo " + objects + " > i/alternates && rm -r .git/objects/info && mv i .git/objects/info",
		"behind a link": "mkdir i && echo " + objects + " > i/alternates && rm -r .git/objects/info && ln -s ../../i .git/objects/info",
		"by a nested":   "rm -rf .git && mv nested/.git .git",
	} {
		t.Run(name, func(t *testing.T) {
			repo := gitRepo(t)
			hostGit(t, repo, "clone", "-q", "--shared", victim, "nested")
			prints(t, start(t, policy.ForTools(repo+"/nested")), read, "CANARY")
			p := policy.ForTools(repo)
			succeeds(t, start(t, p), plant)
			box := start(t, p)
			fails(t, box, read, "No such file")
			if name != "behind a link" { // which is not even read
				wantNotice(t, box, "add it to read_paths")
			}
			prints(t, start(t, p.AllowRead(objects)), "git show "+hostGit(t, victim, "rev-parse", "HEAD")+":README", "hello")
		})
	}
	t.Run("within the workspace", func(t *testing.T) {
		prints(t, start(t, policy.ForTools(gitRepo(t))), "git clone -q --shared . a && mv a b && git clone -q b c && git -C c show HEAD:README", "hello")
	})
}

func TestVarTmpIsPrivate(t *testing.T) {
	around, err := os.MkdirTemp("/var/tmp", "mitten-test-")
	must(t, err)
	defer os.RemoveAll(around)
	canary, name := put(t, around, "canary", "CANARY"), around+"-new"
	for _, workspace := range []string{t.TempDir(), filepath.Dir(put(t, around, "work/file", ""))} {
		box := start(t, policy.ForTools(workspace))
		if isolation == "landlock" { // which has no mounts
			wantHint(t, box, "touch "+name, "$TMPDIR")
			continue
		}
		prints(t, box, "mkdir "+name+" && echo a > "+name+"/a && cp "+name+"/a . && mv "+name+"/a "+name+"/b && cat a "+name+"/b", "a\na")
		wantAbsent(t, name)
		fails(t, box, "cat "+canary, "No such file")
		wantHint(t, box, "cat "+canary, "read_paths")
		fails(t, start(t, policy.ForTools(workspace)), "ls "+name, "No such file")
	}
	prints(t, start(t, policy.ForTools(t.TempDir()).AllowRead("/var/tmp")), "cat "+canary, "CANARY")
}
