package git

import (
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestCheckout(t *testing.T) {
	s := start(t)
	config := s.sh("git tag v1; git config --local --list")
	s.ok("checkout", args{"ref": "topic"}, "made from origin/topic")
	s.ok("checkout", args{"ref": "fix/typo", "create": true, "start": "origin/main"}, "new branch fix/typo")
	s.fails("checkout", args{"ref": "topic", "create": true}, tool.Failed, "leave create out")
	s.fails("checkout", args{"ref": "-f", "create": true}, tool.InvalidArguments, "-f")
	s.fails("checkout", args{"ref": "x", "create": true, "start": "nowhere"}, tool.NotFound, "nowhere")
	s.equal(s.sh("git config --local --list; find .git -name '*.lock'"), config+"\nbranch.topic.remote=origin\nbranch.topic.merge=refs/heads/topic")

	s.ok("checkout", args{"ref": "v1"}, "detached HEAD")
	s.ok("status", nil, "On detached HEAD")
	s.fails("pull", nil, tool.Failed, "HEAD is detached")
	s.fails("push", nil, tool.Failed, "HEAD is detached")
	s.sh("echo two >>a")
	s.ok("commit", args{"message": "Loose", "all": true}, "on a detached HEAD")

	s.sh("echo three >>a")
	s.fails("checkout", args{"ref": "main"}, tool.Failed, "git stash")
	s.fails("checkout", args{"ref": "a"}, tool.NotFound, `"a"`)
	s.fails("checkout", args{"ref": "."}, tool.NotFound, `"."`)
	s.equal(s.sh("tail -1 a"), "three")
}

func TestCommit(t *testing.T) {
	s := start(t)
	s.fails("commit", args{"message": "x"}, tool.Failed, "nothing to commit")
	s.fails("commit", args{"message": " \n"}, tool.InvalidArguments, "empty")
	s.sh("echo two >>a; git rm -q b; touch c d ignored; git add d; echo ignored >.git/info/exclude")
	s.fails("commit", args{"message": "x", "paths": []string{"nowhere"}}, tool.NotFound, "nowhere")
	s.fails("commit", args{"message": "x", "paths": []string{"ignored"}}, tool.Failed, ".gitignore")

	const message = "--amend\n\n# kept, as is $HOME"
	got := s.ok("commit", args{"message": message, "paths": []string{"b", "c"}}, "on main: --amend\nb (+0 -1)\nc (+0 -0)\n").(*commitOutput)
	s.equal(s.sh("git log -1 --format='%H %an %B'"), got.Hash+" Ada "+message)
	s.ok("commit", args{"message": "Staged"}, "Staged\nd (+0 -0)\n")
	s.fails("commit", args{"message": "x"}, tool.Failed, "nothing to commit")
	s.ok("commit", args{"message": "All", "all": true, "amend": true}, "All\na (+1 -0)\nd (+0 -0)\n")
	s.ok("commit", args{"message": "Empty", "allow_empty": true}, "Empty")
	s.equal(s.sh("git rev-list --count HEAD"), "4")
}

func TestCommitRunsHooks(t *testing.T) {
	s := start(t)
	s.sh(`printf '#!/bin/sh\necho checked\ntest -z "$(git ls-files "*.bad")"\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; touch x.good x.bad`)
	s.ok("commit", args{"message": "Good", "paths": []string{"x.good"}}, "checked")
	s.fails("commit", args{"message": "Bad", "paths": []string{"x.bad"}}, tool.Failed, "checked")
}

func TestCommitWithoutIdentity(t *testing.T) {
	s := start(t)
	s.sh("rm ~/.gitconfig; touch c")
	s.fails("commit", args{"message": "x", "all": true}, tool.Failed, "user.email")
	s.equal(s.sh("git status --porcelain"), "?? c")
}

func TestUnbornBranch(t *testing.T) {
	s := start(t)
	s.sh("git init -q new; touch new/a")
	s.ok("status", args{"repo": "new"}, "branch main, with no commits yet")
	s.ok("log", args{"repo": "new"}, "No commits.")
	s.ok("diff", args{"repo": "new", "staged": true}, "No differences.")
	s.fails("push", args{"repo": "new"}, tool.NotFound, "no remotes")
	s.fails("push", args{"repo": "new", "remote": s.remote}, tool.NotFound, "no commits yet")
	s.ok("checkout", args{"repo": "new", "ref": "first", "create": true}, "branch first")
	s.ok("commit", args{"repo": "new", "message": "First", "all": true}, "on first: First\na (+0 -0)")
}
