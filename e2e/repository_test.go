//go:build linux

package e2e

import (
	"os/exec"
	"strings"
	"testing"
)

func TestACommitFromASubfolderCanBeUndone(t *testing.T) {
	h := newMCPHost(t)
	h.bash("mkdir api; echo one > api/a; git add api; git commit -qm API")
	h.workspace += "/api"
	before := h.bash("cd ..; " + fingerprint)
	h.mitten(0, "run", "--", "sh", "-c", "echo two >> a && git commit -qam Two")
	h.wantAll(h.git("log", "-1", "--format=%s"), "Two")
	h.wantAll(h.mitten(0, "diff"), "+++ b/a")
	h.mitten(0, "undo")
	if after := h.bash("cd ..; " + fingerprint); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}

	// An undo that brings a repository back does not make it a sandbox's.
	h.mitten(0, "run", "--workspace", "..", "--", "rm", "-rf", ".git")
	h.mitten(0, "undo", "--workspace", "..")
	h.wantAll(h.mitten(0, "call", "git:log"), "API")
	h.wantAll(h.mitten(0, "call", "fs:read_file", "path=../sum.go"), "package sum")
	h.wantAll(h.mitten(1, "call", "fs:write_file", "path=../sum.go", "content=x"), "write_paths")
}

func TestGitLFSInTheShell(t *testing.T) {
	if _, err := exec.LookPath("git-lfs"); err != nil {
		t.Skip("git-lfs is not installed")
	}
	h := newMCPHost(t)
	h.bash("git init -q --bare " + h.outside + "; git remote add origin file://" + h.outside + "; git lfs install")
	out := h.mitten(0, "run", "--write", h.outside, "--", "bash", "-ec", `git lfs install; git lfs track '*.bin'; seq 50000 > a.bin
		git add -A; git commit -qm LFS; git push -qu origin HEAD
		rm -r a.bin .git/lfs/objects; git lfs pull; git lfs fsck; git status --porcelain; tail -1 a.bin`)
	if !strings.HasSuffix(out, "\n50000\n") {
		t.Errorf("got %s", out)
	}
	h.wantAll(h.git("cat-file", "blob", "HEAD:a.bin"), "oid sha256:")
}

func TestPreCommitsHooksRunInside(t *testing.T) {
	if _, err := exec.LookPath("pre-commit"); err != nil {
		t.Skip("pre-commit is not installed")
	}
	for _, folder := range []string{"", "/api"} {
		h := newMCPHost(t)
		h.write(h.outside+"/canary", "CANARY")
		h.write(h.workspace+"/api/a.txt", "one\n")
		h.write(h.workspace+"/.pre-commit-config.yaml", `repos:
- repo: local
  hooks:
  - {id: todo, name: no TODO, language: pygrep, entry: TODO, files: txt$}
  - {id: upper, name: upper case, language: system, entry: sed -i s/two/TWO/, files: txt$}
  - {id: peek, name: peek, language: system, entry: sh -c '! test -e `+h.outside+`/canary', files: txt$}
`)
		h.bash("git add -A; git commit -qm Hooks; pre-commit install")
		h.workspace += folder
		file := "api/a.txt"
		if folder != "" {
			file = "a.txt"
		}
		commit := func(code int, script string) string {
			return h.mitten(code, "run", "--", "sh", "-c", script+" && git commit -qam More")
		}
		h.wantAll(commit(1, "echo TODO > "+file), "api/a.txt:1:TODO")
		h.wantAll(commit(1, "echo two > "+file), "files were modified by this hook")
		commit(0, "true")
		h.wantAll(h.git("show", "HEAD:api/a.txt"), "TWO")
		// It sets aside what is not staged, and puts it back.
		h.bash("echo three > b.txt; git add b.txt; echo four >> " + file)
		h.wantAll(h.mitten(0, "call", "git:commit", "message=Three"), "Passed")
		h.wantAll(h.bash("cat "+file), "four")
		// The control: outside, the last hook sees the canary.
		h.wantAll(h.bash("! git commit -qam Outside"), "hook id: peek")
	}
}
