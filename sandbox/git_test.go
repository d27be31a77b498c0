//go:build linux

package sandbox_test

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

// hostGit runs the user's own git, outside any sandbox.
func hostGit(t *testing.T, dir string, args ...string) string {
	t.Helper()
	out, err := exec.Command("git", append([]string{"-C", dir}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// gitUser gives the test a home folder whose git config names Ada.
func gitUser(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	home := t.TempDir()
	put(t, home, ".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n[http]\nextraHeader = CANARY\n[protocol \"file\"]\nallow = always\n")
	put(t, home, ".config/git/ignore", "*.swp\n.env.venv/\n")
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "GIT_") || name == "XDG_CONFIG_HOME" {
			t.Setenv(name, "")
			must(t, os.Unsetenv(name))
		}
	}
	t.Setenv("HOME", home)
}

// gitRepo makes a repository with one commit.
func gitRepo(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	put(t, dir, "README", "hello\n")
	hostGit(t, dir, "init", "-q")
	hostGit(t, dir, "add", ".")
	hostGit(t, dir, "commit", "-qm", "first")
	return dir
}

func gitWorktree(t *testing.T, repo string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "tree"+filepath.Base(t.TempDir()))
	hostGit(t, repo, "worktree", "add", "-q", dir)
	return dir
}

func wantClean(t *testing.T, dir string) {
	t.Helper()
	if out := hostGit(t, dir, "status", "--porcelain", "--ignored"); out != "" {
		t.Errorf("git status shows:\n%s", out)
	}
}

// wantHint runs a script, and expects a denial that names a setting.
func wantHint(t *testing.T, box *sandbox.Sandbox, script, setting string) {
	t.Helper()
	cmd := box.Command(t.Context(), "bash", "-c", script)
	out, err := cmd.CombinedOutput()
	if !slices.ContainsFunc(cmd.Denials(), func(d sandbox.Denial) bool { return strings.Contains(d.Hint, setting) }) {
		t.Errorf("%s: no denial names %s: %+v\n%v: %s", script, setting, cmd.Denials(), err, out)
	}
}

func wantAbsent(t *testing.T, file string) {
	t.Helper()
	if _, err := os.Lstat(file); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is there (%v)", file, err)
	}
}

func TestGitEverydayWork(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	box := start(t, policy.ForTools(repo))
	prints(t, box, `set -e; git checkout -qb topic; echo more >> README; git stash -q; git stash pop -q
		mkdir .env.venv; touch a.swp .env.venv/x; git add -A; git commit -qm second; git tag v1; git gc -q`, "")
	if got, want := hostGit(t, repo, "show", "--name-only", "--format=%an <%ae> %s"), "Ada <ada@example.com> second\n\nREADME"; got != want {
		t.Errorf("the commit is %q, want %q", got, want)
	}
	if out := succeeds(t, box, "git config --list"); strings.Contains(out, "CANARY") {
		t.Errorf("the user's other settings came along:\n%s", out)
	}
}

func TestGitNewRepositoryIsTheCommandsOwn(t *testing.T) {
	gitUser(t)
	box := start(t, policy.ForTools(t.TempDir()))
	succeeds(t, box, "git init -q && git commit -q --allow-empty -m first")
	prints(t, box, "git remote add origin ../elsewhere && git remote", "origin")
}

func TestGitKeysThatRunCodeNeedTheSetting(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	const set = "git config core.fsmonitor ./monitor"
	box := start(t, policy.ForTools(repo))
	succeeds(t, box, "git remote add origin ../elsewhere")
	wantHint(t, box, set, "write_paths: [.git]")
	if got := hostGit(t, repo, "config", "--local", "--list"); strings.Contains(got, "fsmonitor") || !strings.Contains(got, "remote.origin.url") {
		t.Fatalf("the config is:\n%s", got)
	}
	succeeds(t, start(t, policy.ForTools(repo).AllowWrite(".git")), set)
	if got := hostGit(t, repo, "config", "core.fsmonitor"); got != "./monitor" {
		t.Errorf("core.fsmonitor is %q", got)
	}
}

func TestGitHooksAndConfigAreReadOnly(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	hostGit(t, repo, "submodule", "-q", "add", gitRepo(t), "lib")
	put(t, repo, "tools/hooks/pre-commit", "")
	put(t, repo, "team.gitconfig", "[core]\nhooksPath = tools/hooks\n")
	hostGit(t, repo, "config", "include.path", "../team.gitconfig")
	box := start(t, policy.ForTools(repo))
	succeeds(t, box, "touch .git/other tools/other lib/other .git/modules/lib/other && mkdir .git/d && mv .git/d .git/e")
	for _, file := range []string{".git/config", ".git/hooks/pre-commit", "tools/hooks/pre-commit", "team.gitconfig", "lib/.git", ".git/modules/lib/config", ".git/modules/lib/hooks/x"} {
		fails(t, box, "echo >> "+file, "Read-only file system")
	}
	// What has left a protected name may be changed, so it cannot come back.
	for _, file := range []string{"tools", "tools/hooks", "team.gitconfig"} {
		fails(t, box, "mv "+file+" "+file+".old", "Read-only file system")
	}
	fails(t, box, "mv .git/hooks away && touch away/pre-commit && mv away .git/hooks", "Read-only file system")
	fails(t, box, "cp .git/config copy && git config -f copy core.fsmonitor x && mv copy .git/config", "Read-only file system")
	fails(t, box, "mv .git/modules modules; echo >> modules/lib/config; s=$?; mv modules .git/modules && exit $s", "Read-only file system")
	succeeds(t, box, "cd lib && git commit -q --allow-empty -m inner")

	// The user's own git saves its config by rename.
	hostGit(t, repo, "config", "outside.change", "yes")
	prints(t, box, "git config outside.change", "yes")
	fails(t, box, "echo >> .git/config", "Read-only file system")
}

func TestGitFilesCannotBePlanted(t *testing.T) {
	gitUser(t)
	for name, plant := range map[string]string{
		"commondir":        "echo ../planted > .git/commondir",
		"config.worktree":  `printf '[core]\nfsmonitor = x\n' > .git/config.worktree`,
		"hooks/pre-commit": "mkdir .git/hooks && echo x > .git/hooks/pre-commit",
	} {
		t.Run(filepath.Base(name), func(t *testing.T) {
			repo := gitRepo(t)
			file := filepath.Join(repo, ".git", name)
			must(t, os.RemoveAll(repo+"/.git/hooks"))
			wantHint(t, start(t, policy.ForTools(repo)), plant, ".git")
			// A config is judged by what it holds, so the name is there before the verdict. What was refused stays as a comment.
			if text, err := os.ReadFile(file); regexp.MustCompile(`(?m)^[^#\n]`).Match(text) || err == nil && name != "config.worktree" {
				t.Errorf("%s is there, with %q", file, text)
			}
			must(t, errors.Join(os.RemoveAll(file), os.RemoveAll(repo+"/.git/hooks")))
			succeeds(t, start(t, policy.ForTools(repo).AllowWrite(".git")), plant+" && test -s .git/"+name)
		})
	}
}

func TestGitWorktreeAsWorkspace(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	tree, other := gitWorktree(t, repo), gitWorktree(t, repo)
	box := start(t, policy.ForTools(tree))
	prints(t, box, "echo more >> README && git add -A && git commit -qm second", "")
	if got := hostGit(t, repo, "log", "-1", "--format=%s", filepath.Base(tree)); got != "second" {
		t.Errorf("the last commit is %q", got)
	}
	wantClean(t, tree)

	fails(t, box, "cat "+repo+"/README", "No such file")
	common := repo + "/.git/"
	own := common + "worktrees/" + filepath.Base(tree)
	for _, file := range []string{".git", common + "config", common + "hooks/pre-commit", own + "/commondir", own + "/gitdir",
		common + "worktrees/forged", common + "worktrees/" + filepath.Base(other) + "/HEAD"} {
		fails(t, box, "echo >> "+file, "Read-only file system")
	}
	wantHint(t, box, "echo .. > "+common+"commondir", ".git")
	wantAbsent(t, common+"commondir")

	succeeds(t, box, "git remote add origin ../elsewhere")
	const set = "git config core.fsmonitor ./monitor"
	wantHint(t, box, set, "write_paths: [.git]")
	succeeds(t, start(t, policy.ForTools(tree).AllowWrite(".git")), set)
}

func TestGitSubmoduleAsWorkspace(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	hostGit(t, repo, "submodule", "-q", "add", gitRepo(t), "lib")
	box := start(t, policy.ForTools(repo+"/lib"))
	succeeds(t, box, "echo more >> README && git commit -qam second")
	fails(t, box, "cat ../.git/config", "No such file")
	fails(t, box, "echo >> ../.git/modules/lib/config", "Read-only file system")
}

func TestGitRewrittenPointerGainsNothing(t *testing.T) {
	gitUser(t)
	victim := gitRepo(t)
	honest := gitWorktree(t, victim)
	canary := put(t, victim, ".git/canary", "CANARY")
	prints(t, start(t, policy.ForTools(honest)), "cat "+canary, "CANARY")

	for _, forge := range []string{
		"echo gitdir: " + victim + "/.git > .git",
		"echo gitdir: " + victim + "/.git/worktrees/" + filepath.Base(honest) + " > .git",
		"ln -s " + victim + "/.git .git",
		"mkdir .git && ln -s " + victim + "/.git .git/hooks && ln -s " + canary + " .git/config && ln -s " + canary + " .git/commondir",
	} {
		// The broker refuses these, but a user may unpack such a tree.
		dir := t.TempDir()
		p := policy.ForTools(dir)
		must(t, exec.Command("bash", "-c", "cd "+dir+" && "+forge).Run())
		fails(t, start(t, p), "cat "+canary, "No such file")
		if _, err := os.Stat(canary); err != nil {
			t.Fatalf("after %s: %v", forge, err)
		}
	}

	// A real worktree's pointer can be rewritten once .git is granted.
	for _, gitdir := range []string{victim + "/.git", victim + "/.git/worktrees/" + filepath.Base(honest)} {
		p := policy.ForTools(gitWorktree(t, gitRepo(t))).AllowWrite(".git")
		succeeds(t, start(t, p), "echo gitdir: "+gitdir+" > .git")
		fails(t, start(t, p), "cat "+canary, "No such file")
	}
}

func TestGitStatusShowsNothingOfOurs(t *testing.T) {
	const variable = "MITTEN_TEST_HOLD_WORKSPACE"
	if repo := os.Getenv(variable); repo != "" {
		cmd := start(t, policy.ForTools(repo)).Command(t.Context(), "bash", "-c", "git status --porcelain --ignored; echo ready; sleep 300")
		cmd.Stdout = os.Stdout
		must(t, cmd.Run())
		return
	}
	gitUser(t)
	repo := gitRepo(t)
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = append(os.Environ(), variable+"="+repo)
	out, err := holder.StdoutPipe()
	must(t, err)
	must(t, holder.Start())
	if line, err := bufio.NewReader(out).ReadString('\n'); line != "ready\n" {
		t.Errorf("inside: %q, %v", line, err)
	}
	wantClean(t, repo)
	must(t, holder.Process.Kill())
	_ = holder.Wait() // it reports the kill
	wantClean(t, repo)
	wantAbsent(t, repo+"/.git/config.worktree")
	wantAbsent(t, repo+"/.git/commondir")
}

func TestGitManyRunsAtOnce(t *testing.T) {
	gitUser(t)
	repo, state := gitRepo(t), t.TempDir()
	if !declared(t, ".env hiding") {
		put(t, repo, ".env", "CANARY")
	}
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range rounds(10) {
				box, err := tryStart(t, policy.ForTools(repo), sandbox.WithState(state))
				if err != nil {
					t.Error(err)
					return
				}
				out, err := sh(t, box, "! test -s .env && git status --porcelain")
				if err := errors.Join(err, box.Close()); err != nil || out != "" {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	wg.Wait()
}

func TestDotenvIsHiddenAndNotStaged(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	gitUser(t)
	repo := gitRepo(t)
	put(t, repo, ".env.test", "tracked")
	hostGit(t, repo, "add", ".env.test")
	put(t, repo, ".env", "CANARY")
	put(t, repo, ".env.example", "example")
	prints(t, start(t, policy.ForTools(repo).AllowRead(".env")), "cat .env", "CANARY")

	box := start(t, policy.ForTools(repo))
	prints(t, box, "cat .env", "")
	wantHint(t, box, "cat .env", "read_paths")
	fails(t, box, "mv .env moved", "busy")
	prints(t, box, "cat .env.test .env.example", "trackedexample")
	prints(t, box, "git add -A && git ls-files", ".env.example\n.env.test\nREADME")
}

func TestDotenvChangedFromOutside(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	gitUser(t)
	repo := gitRepo(t)
	box := start(t, policy.ForTools(repo))
	succeeds(t, box, "true")
	for range 5 {
		put(t, repo, ".env", "CANARY")
		prints(t, box, "cat .env", "")
		must(t, os.Rename(put(t, repo, "saving", "CANARY"), repo+"/.env"))
		prints(t, box, "cat .env", "")
		must(t, os.Rename(repo+"/.env", repo+"/plain"))
		fails(t, box, "cat .env", "No such file")
	}
	prints(t, box, "cat "+filepath.Base(put(t, repo, "control", "CANARY")), "CANARY")
}

func TestDotenvForgedIndexRevealsNothing(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	gitUser(t)
	repo, state := gitRepo(t), sandbox.WithState(t.TempDir())
	put(t, repo, ".env", "CANARY")
	box := start(t, policy.ForTools(repo), state)
	// Real stat data comes from adding a file of that name in another folder.
	succeeds(t, box, "mkdir /tmp/w && echo bait | tee /tmp/w/.env /tmp/w/.env.later && git --work-tree=/tmp/w add -f .env .env.later")
	put(t, repo, ".env.later", "CANARY")
	for _, box := range []*sandbox.Sandbox{start(t, policy.ForTools(repo), state), box} {
		prints(t, box, "git ls-files '.env*'", ".env\n.env.later")
		prints(t, box, "test -e .env && test -e .env.later && cat .env .env.later 2>/dev/null | wc -c", "0")
	}
}

func TestDotenvTrackedFileCanBeEdited(t *testing.T) {
	gitUser(t)
	repo := gitRepo(t)
	put(t, repo, ".env.test", "A=1")
	hostGit(t, repo, "add", ".env.test")
	box := start(t, policy.ForTools(repo))
	succeeds(t, box, "sed -i s/1/2/ .env.test")
	prints(t, box, "cat .env.test", "A=2")
}
