//go:build linux

package sandbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/sandbox"
)

var secretFiles = []string{
	".env", "services/api/.env", "prod.env", ".envrc", ".netrc", ".pypirc", ".git-credentials", "keys/id_ed25519", "web/.npmrc", "odd [é]/.env",
}

const secretText = "_authToken=CANARY\n"

// secretRepo is a repository that holds each of secretFiles, untracked and not ignored.
func secretRepo(t *testing.T) string {
	t.Helper()
	gitUser(t)
	repo := gitRepo(t)
	put(t, repo, "services/api/main.py", "code\n")
	put(t, repo, "test/.env", "tracked\n")
	hostGit(t, repo, "add", ".")
	hostGit(t, repo, "commit", "-qm", "second")
	for _, name := range secretFiles {
		put(t, repo, name, secretText)
	}
	return repo
}

func wantIntact(t *testing.T, repo string, names ...string) {
	t.Helper()
	for _, name := range names {
		if text, err := os.ReadFile(repo + "/" + name); string(text) != secretText {
			t.Errorf("%s now holds %q (%v)", name, text, err)
		}
	}
}

func TestSecretFilesReadAsEmptyAtAnyDepth(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	repo := secretRepo(t)
	put(t, repo, "node_modules/p/.env", "CANARY")
	put(t, repo, "services/.env.example", "CANARY")
	box := start(t, policy.ForTools(repo))
	prints(t, box, "set -o pipefail; grep -rl CANARY . | sort", "./node_modules/p/.env\n./services/.env.example")
	prints(t, box, "tar cf /tmp/a . && tar xOf /tmp/a ./services/api/.env ./test/.env && . ./.envrc", "tracked")
	wantHint(t, box, "cat services/api/.env", "--read")
	prints(t, box, "grep -rs CANARY /.mitten; true", "")
	prints(t, start(t, policy.ForTools(repo).AllowRead("services/api/.env")), "cat services/api/.env prod.env", strings.TrimSpace(secretText))

	// A grant of a part of the workspace shows no more.
	part := policy.ForTools(repo).AllowRead("services")
	part.WritePaths = nil
	prints(t, start(t, part), "cd "+repo+"/services/api && cat main.py .env", "code")
}

func TestASecretAddedLaterIsHidden(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	repo, state := secretRepo(t), sandbox.WithState(t.TempDir())
	box := start(t, policy.ForTools(repo), state)
	succeeds(t, box, "git status; sleep 600 >/dev/null 2>&1 &")
	later := []string{"services/api/.env.local", "new/deep/id_rsa"}
	for _, name := range later {
		put(t, repo, name, secretText)
		prints(t, box, "cat "+name, "")
		must(t, os.Rename(put(t, repo, "saving", secretText), repo+"/"+name))
		prints(t, box, "cat "+name, "")
		prints(t, box, "git add -A && git status --porcelain", "")
		fails(t, box, "git add -f "+name, "is hidden")
	}
	prints(t, start(t, policy.ForTools(repo), state), "cat "+strings.Join(later, " "), "")
	wantIntact(t, repo, later...)
}

func TestTheEmptyStandInNeverReplacesASecret(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	repo := secretRepo(t)
	box := start(t, policy.ForTools(repo))
	prints(t, box, "touch new && git stash -qu && git stash pop >/dev/null && git add -A && git commit -qm third && git ls-files", "README\nnew\nservices/api/main.py\ntest/.env")
	for script, reason := range map[string]string{
		"git add -f .env":        "is hidden",
		"git add -f odd*/.env":   "is hidden",
		"git stash -a":           "is hidden",
		"git clean -fdxq":        "failed to remove",
		"sed -i s/a/b/ prod.env": "busy",
		"mv services /tmp/moved": "busy",
		"cp -r services /tmp/copy && cp -r /tmp/copy/api services": "services/api/.env",
	} {
		fails(t, box, script, reason)
		succeeds(t, box, "git checkout -q .")
	}
	hostGit(t, repo, "reset", "-q", "--hard")
	wantIntact(t, repo, secretFiles...)
}

func TestWorkGoesOnBesideADeepSecret(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	repo, state := secretRepo(t), sandbox.WithState(t.TempDir())
	box := start(t, policy.ForTools(repo), state)
	if isolation != "gvisor" { // where each folder above a guard is a mount of its own
		succeeds(t, box, "set -e; git mv services/api/main.py main.py; git mv main.py services/api; ln services/api/main.py linked")
	}
	succeeds(t, box, `set -e; git checkout -qb topic; git rm -q services/api/main.py; git commit -qm gone; git checkout -q -
		cp -r services copy; mv test tests`)
	prints(t, box, "rm -r copy && git add -A && git ls-files tests && cat tests/.env", "tests/.env\ntracked")
	prints(t, box, "mkdir -p t/u && echo own > t/u/.env && sleep 0.3 && cat t/u/.env && rm -r t", "own")

	// Nothing takes a secret out of the next search's sight.
	succeeds(t, box, "mkdir node_modules")
	fails(t, box, "mv services node_modules/", "busy")
	fails(t, box, "mv services/api services/vendor", "busy")
	succeeds(t, box, "chmod 300 services/api")
	t.Cleanup(func() { _ = os.Chmod(repo+"/services/api", 0o755) })
	prints(t, start(t, policy.ForTools(repo), state), "chmod 755 services/api; cat services/api/.env; grep -rs CANARY .; true", "")
}

func TestGitConfigShowsNoCredential(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	gitUser(t)
	repo := gitRepo(t)
	hostGit(t, repo, "remote", "add", "origin", "https://ada:CANARY@example.com/a.git")
	hostGit(t, repo, "config", "include.path", "more")
	put(t, repo, ".git/more", "[http \"https://example.com/\"]\nextraHeader = AUTHORIZATION: basic CANARY\n[x]\ny = \"a \\\"b\\\"\"\n")
	hostGit(t, repo, "submodule", "-q", "add", gitRepo(t), "module")
	hostGit(t, repo+"/module", "remote", "set-url", "origin", "https://CANARY0123456789abcdefgh@example.com/m.git")
	hostGit(t, repo, "commit", "-qm", "module")
	hostGit(t, repo, "init", "-q", "nested")
	hostGit(t, repo+"/nested", "config", "url.https://x:CANARY@example.com/.insteadOf", "https://example.com/")
	put(t, repo, ".git/info/exclude", "nested\n")
	prints(t, start(t, policy.ForTools(repo).AllowRead(".git/config")), "git remote get-url origin", "https://ada:CANARY@example.com/a.git")

	for _, workspace := range []string{repo, gitWorktree(t, repo)} {
		box := start(t, policy.ForTools(workspace))
		prints(t, box, "git remote get-url origin; git config x.y; git commit -q --allow-empty -m more", "https://example.com/a.git\na \"b\"")
		prints(t, box, "grep -rs CANARY . $(git rev-parse --git-common-dir) /.mitten; true", "")
		fails(t, box, "git config core.pager x", "config")

		hostGit(t, repo, "config", "remote.other.url", "https://ada:CANARY@example.com/b.git") // by rename
		prints(t, box, "git remote get-url other", "https://example.com/b.git")
		text, err := os.ReadFile(repo + "/.git/config")
		must(t, err)
		put(t, repo, ".git/config", strings.ReplaceAll(string(text), "b.git", "c.git")) // in place
		prints(t, box, "git remote get-url other", "https://example.com/c.git")
	}
	if got := hostGit(t, repo, "remote", "get-url", "origin"); !strings.Contains(got, "CANARY") {
		t.Errorf("the real config now has %s", got)
	}
}

func TestAnIncludeRevealsNoHiddenFile(t *testing.T) {
	if declared(t, ".env hiding") {
		return
	}
	gitUser(t)
	repo := gitRepo(t)
	for _, name := range []string{".pypirc", "listed", "control"} {
		put(t, repo, name, "[a]\nb = CANARY\nc = https://ada:password@example.com\n")
	}
	box := start(t, policy.ForTools(repo).Hide("listed"))
	succeeds(t, box, "git init -q x")
	for _, name := range []string{".pypirc", "listed", "control"} {
		hostGit(t, repo+"/x", "config", "--add", "include.path", "../../"+name)
	}
	prints(t, box, "grep -ls CANARY .pypirc listed control; true", "control")
}
