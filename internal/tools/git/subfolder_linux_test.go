package git

import (
	"testing"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// inSubfolder starts a session whose workspace is the folder api of the project.
func inSubfolder(t *testing.T) *session {
	s := start(t, func(p *policy.Policy) {
		*p = policy.ForTools(p.Workspace + "/api").AllowWrite(p.Workspace + "/../server")
	})
	s.sh("mkdir api; echo one >api/c; git add api; git commit -qm API; git push -q; git -C ../other pull -q origin main")
	return s
}

func TestToolsInASubfolder(t *testing.T) {
	s := inSubfolder(t)
	s.ok("checkout", args{"ref": "work", "create": true}, "work")
	s.sh("echo two >>api/c")
	s.ok("status", args{}, "not staged, modified: api/c")
	s.ok("diff", args{"paths": []string{"api/c"}}, "+two")
	s.ok("commit", args{"message": "Two", "paths": []string{"api/c"}}, "api/c")
	s.ok("log", args{}, "Two")
	s.ok("push", args{}, "created")
	s.ok("checkout", args{"ref": "main"}, "main")
	s.in(s.other, "echo three >>api/c; git commit -qam Three; git push -q origin main")
	s.ok("pull", args{}, "api/c")
	s.equal(s.sh("cat api/c; git status --porcelain"), "one\nthree")
}

func TestAChangeBeyondTheSubfolderIsNoSuccess(t *testing.T) {
	for name, change := range map[string]string{"changed": "echo two >>a", "removed": "git rm -q a", "added": "echo one >d", "in a new folder": "mkdir e; echo one >e/f"} {
		for _, verb := range []string{"checkout", "pull"} {
			t.Run(verb+" "+name, func(t *testing.T) {
				s := inSubfolder(t)
				s.in(s.other, change+"; git add -A; git commit -qm Beyond; git push -q origin main main:beyond")
				s.sh("git fetch -q")
				a := args{}
				if verb == "checkout" {
					a["ref"] = "beyond"
				}
				s.fails(verb, a, tool.Denied, "write_paths")
			})
		}
	}
}

func TestLFSInACloneThatHasNoHooks(t *testing.T) {
	s := start(t)
	s.sh(`git lfs install --skip-repo; git remote set-url origin file://` + s.remote + `; git lfs track '*.bin'; echo one >a.bin; git add -A; git commit -qm LFS; git push -q`)
	s.ok("clone", args{"url": "file://" + s.remote, "path": "copy"}, "Cloned")
	s.equal(s.sh("cat copy/a.bin"), "one")
	s.equal(s.exists("copy/.git/hooks/pre-push"), false)
	s.ok("checkout", args{"repo": "copy", "ref": "topic"}, "topic")
	s.ok("checkout", args{"repo": "copy", "ref": "main"}, "main")
	s.sh("echo two >copy/b.bin")
	s.ok("commit", args{"repo": "copy", "message": "More", "all": true}, "b.bin")
	s.ok("push", args{"repo": "copy"}, "updated")
	s.ok("pull", args{}, "b.bin")
	s.equal(s.sh("cat b.bin"), "two")
}
