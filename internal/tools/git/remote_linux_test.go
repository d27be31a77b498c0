package git

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

func TestClone(t *testing.T) {
	s := start(t)
	s.equal(s.ok("clone", args{"url": s.remote}, "on branch main at").(*cloneOutput).Path, s.workspace+"/remote")
	s.fails("clone", args{"url": s.remote}, tool.Failed, "choose another path")
	s.ok("clone", args{"url": s.remote, "path": "--bare", "branch": "topic", "depth": 1}, "on branch topic")
	s.equal(s.exists("--bare/.git/shallow"), true)
	s.fails("clone", args{"url": s.remote, "path": "x", "branch": "nowhere"}, tool.NotFound, "nowhere")
	s.fails("clone", args{"url": s.other}, tool.Denied, "read_paths")
	s.fails("clone", args{"url": s.remote, "path": s.other + "/x"}, tool.Denied, "write_paths")

	// Where the config can be written, a branch gets its upstream.
	s.ok("checkout", args{"repo": "remote", "ref": "topic"}, "")
	s.ok("status", args{"repo": "remote"}, "of origin/topic")
	s.ok("checkout", args{"repo": "remote", "ref": "new", "create": true}, "")
	s.ok("push", args{"repo": "remote"}, "created")
	s.ok("status", args{"repo": "remote"}, "of origin/new")
}

func TestURLsRunNoProgram(t *testing.T) {
	s := start(t)
	const helper, option = "ext::touch canary", "--upload-pack=touch canary;/"
	s.sh("git config protocol.ext.allow always; git remote add helper '" + helper + "'")
	s.fails("clone", args{"url": helper}, tool.InvalidArguments, "ext::")
	s.fails("clone", args{"url": option, "path": "x"}, tool.NotFound, "upload-pack")
	for _, name := range []string{"pull", "push"} {
		s.fails(name, args{"remote": helper}, tool.InvalidArguments, "ext::")
		s.fails(name, args{"remote": option}, tool.NotFound, "no remote is named")
		s.fails(name, args{"remote": "helper"}, tool.Denied, "'ext' not allowed")
	}
	s.equal(s.exists("canary"), false)
	s.sh("git fetch helper || true")
	s.equal(s.exists("canary"), true)
}

func TestPullAndPushWithoutUpstream(t *testing.T) {
	s := start(t)
	config := s.sh("git config push.followTags true; git config remote.origin.push '+refs/*:refs/*'; git tag -am One v1; git config --local --list")
	s.ok("checkout", args{"ref": "new", "create": true}, "")
	s.fails("pull", nil, tool.NotFound, "git:push creates one")
	s.ok("push", nil, "refs/heads/new on origin: created")
	s.ok("push", nil, "up to date")
	s.equal(s.in(s.remote, "git tag"), "")
	s.ok("push", args{"tag": "v1"}, "refs/tags/v1 on origin: created")
	s.ok("pull", nil, "Already up to date with new of origin")

	s.in(s.other, "git fetch -q; git switch -q new; echo two >>a; git commit -qam Theirs; git push -q")
	s.sh("echo two >>b; git commit -qam Ours")
	s.equal(s.fails("push", nil, tool.Failed, "call git:pull").(*pushOutput).Status, "rejected")
	s.fails("push", args{"force": true}, tool.Failed, "has moved")
	s.fails("pull", args{"ff_only": true}, tool.Failed, "diverged")
	s.ok("pull", nil, "a (+1 -0)")
	s.ok("push", nil, "updated")
	s.ok("commit", args{"message": "Reworded", "amend": true}, "")
	s.ok("push", args{"force": true}, "forced")
	s.ok("push", args{"remote": s.remote, "remote_branch": "copy"}, "refs/heads/copy")
	s.equal(s.in(s.remote, "git rev-parse new copy"), s.sh("git rev-parse HEAD HEAD"))
	s.equal(s.sh("git config --local --list"), config+"\nbranch.new.remote=origin\nbranch.new.merge=refs/heads/new")
}

func TestConflicts(t *testing.T) {
	s := start(t)
	s.in(s.other, "echo theirs >a; git commit -qam Theirs; git push -q")
	s.sh("echo ours >a")
	s.fails("pull", nil, tool.Failed, "git stash")
	s.sh("git commit -qam Ours")

	s.fails("pull", args{"rebase": true}, tool.Failed, "git rebase --continue")
	s.ok("status", nil, "a rebase is in progress\nconflict: a\n")
	s.sh("git rebase --abort")

	s.equal(s.fails("pull", nil, tool.Failed, "stopped at conflicts").(*pullOutput).Conflicts, []string{"a"})
	s.ok("status", nil, "a merge is in progress\nconflict: a\n")
	s.ok("diff", nil, "<<<<<<<")
	s.fails("commit", args{"message": "Merge"}, tool.Failed, "resolve")
	s.fails("commit", args{"message": "Merge", "all": true}, tool.Failed, "conflict markers remain in a")
	s.sh("echo both >a")
	s.ok("commit", args{"message": "Merge", "paths": []string{"a"}}, "a (+1 -1)")
	s.ok("push", nil, "updated")
}

func TestRefspecsNeitherForceNorDelete(t *testing.T) {
	s := start(t)
	s.sh("git commit -q --amend -m Rewritten")
	before := s.in(s.remote, "git for-each-ref")
	for _, name := range []string{"+main", ":topic", "main:topic", "--force", "--delete", "*", "@", "a b"} {
		for _, parameter := range []string{"branch", "remote_branch", "tag"} {
			s.fails("push", args{parameter: name}, tool.InvalidArguments, parameter)
		}
		s.fails("pull", args{"branch": name}, tool.InvalidArguments, "branch")
	}
	s.fails("push", nil, tool.Failed, "non-fast-forward")
	s.equal(s.in(s.remote, "git for-each-ref"), before)
	s.ok("push", args{"force": true}, "forced")
}

func TestServerRejectsAPush(t *testing.T) {
	s := start(t)
	s.in(s.remote, `printf '#!/bin/sh\necho needs a review\nexit 1\n' >hooks/pre-receive; chmod +x hooks/pre-receive`)
	out := s.fails("push", args{"remote_branch": "new"}, tool.Failed, "pre-receive hook declined")
	s.equal(strings.Contains(out.(*pushOutput).Render(), "remote: needs a review"), true)
}

func TestPushAsks(t *testing.T) {
	s := start(t)
	hash := s.sh("git config remote.origin.pushurl https://me:hunter2@svc.test/r.git; git rev-parse --short=12 HEAD")
	for want, a := range map[string]args{
		"push refs/heads/main (" + hash + ") to refs/heads/main on origin (https://svc.test/r.git)": nil,
		"force-push refs/heads/main (" + hash + ") to refs/heads/topic on " + s.remote:              {"force": true, "remote": s.remote, "remote_branch": "topic"},
		`push main to the same name on fork, which would fail now (no remote is named "fork")`:      {"remote": "fork", "branch": "main"},
	} {
		push, encoded := s.find("push", a)
		intent, err := push.Inspect((&scope.Call{Scope: s.scope}).Context(t.Context()), encoded)
		s.equal(err, nil)
		s.equal(len(intent.Asks), 1)
		s.equal(intent.Asks[0].Reason, want)
		s.equal(strings.HasPrefix(intent.Asks[0].Scope, "force-pushes to "), a["force"] == true)
	}
}

func TestNetworkFailures(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer server.Close()
	url := strings.Replace(server.URL, "127.0.0.1", "localhost", 1) + "/r.git"

	s := start(t, func(p *policy.Policy) { *p = p.AllowLocalhost() })
	s.sh(`printf '#!/bin/sh\ntouch asked\n' >ask; chmod +x ask; git config core.askPass ./ask`)
	s.fails("pull", args{"remote": url}, tool.Failed, "under secrets")
	s.equal(s.exists("asked"), false)
	s.sh("git fetch " + url + " || true")
	s.equal(s.exists("asked"), true)

	s = start(t)
	s.fails("clone", args{"url": url}, tool.Denied, "policy.network")
	s.fails("pull", args{"remote": url}, tool.Denied, "policy.network")
	s.fails("push", args{"remote": url}, tool.Denied, "policy.network")
}
