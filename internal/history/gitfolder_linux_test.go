package history_test

import (
	"os"
	"testing"

	"github.com/mitten/mitten/tool"
)

// Each case has a folder pass for git's without its config or hooks having been judged, and then brings it to where git looks.
func TestAFolderBecomesGitsOnlyOnceItHasBeenJudged(t *testing.T) {
	canary := tempDir(t) + "/ran"
	r := start(t, "", "")
	const head = "echo 'ref: refs/heads/main' > "
	config := `printf '[core]\nrepositoryformatversion = 0\nfsmonitor = touch ` + canary + `\n' > `
	in := func(dir string) string {
		return "mkdir -p " + dir + "/{r/objects,r/refs,y}; cd " + dir + "; " + config + "r/config; "
	}

	r.refused(in("a")+"mkdir r/HEAD; rmdir r/HEAD; "+head+"r/HEAD", "core.fsmonitor")
	r.refused(in("b")+"mkdir r/HEAD; mv r y/.git", "core.fsmonitor")
	r.refused(in("c")+"d=.git/worktrees/w/.git/refs/r; mkdir -p $d; "+head+"$d/HEAD; mv r/config $d", "core.fsmonitor")
	r.refused("d=d/.git/modules/refs/heads; mkdir -p $d/hooks; echo true > $d/hooks/post-index-change", "hooks")
	r.sh("echo > d/.git/modules/refs/heads/hooks/a-branch")

	// The config comes back by an undo while HEAD is away.
	r.sh(in("e"))
	removed := r.sh("rm e/r/config")
	r.sh(head + "e/r/HEAD; rm e/r/HEAD")
	r.ok(r.undo(removed.ID))
	r.refused(head+"e/r/HEAD", "core.fsmonitor")
	r.refused("mv e/r e/y/.git", "core.fsmonitor")

	// A folder above cannot be entered, so nothing can be told of this one by its path.
	for _, script := range []string{head + "r/HEAD", "mv r y/.git"} {
		s := r.try("set -e; " + in("f/g") + "trap 'chmod 755 ..' EXIT; chmod 0 ..; " + script)
		if r.outside("chmod 755 f; test ! -e f/g/r/HEAD -a ! -e f/g/y/.git || echo planted; rm -rf f") != "" || s.ExitCode == 0 {
			t.Errorf("%s: %s", script, s.Text())
		}
	}
	r.sh(in("control") + "echo '[core]' > r/config; mkdir r/HEAD; rmdir r/HEAD; " + head + "r/HEAD; mv r y/.git; git -C y status")
	if _, err := os.Stat(canary); err == nil {
		t.Error("git ran the config")
	}
}

func TestAnUndoPutsBackWhatNoCommandCouldMake(t *testing.T) {
	r := start(t, "", `mkdir -p top/sub top/shared; ln -s ../shared top/sub/.vscode; git init -q top/repo; rm -r top/repo/.git/hooks; ln -s ../../shared top/repo/.git/hooks
git init -q --bare top/bare; git -C top/bare config core.pager less; echo true > top/bare/hooks/update`)
	before := r.tree()
	for _, script := range []string{"rm -rf top/sub", "rm -rf top/repo", "rm top/bare/HEAD; rm -rf top/bare", "mv top moved"} {
		r.ok(r.undo(r.sh(script).ID))
		r.is(before, "after the undo of "+script)
	}
}

// A link on a pointer's way could lead git to the sandbox's home folder, where nothing is judged.
func TestNoLinkIsEverPutOnAPointersWay(t *testing.T) {
	r := start(t, "", "")
	r.sh("ln -s elsewhere way")
	removed := r.sh("rm way")
	r.sh("mkdir way tree; echo gitdir: $PWD/way/.git/modules/m > tree/.git")
	r.sh("rmdir way")
	r.fails(r.call("history:undo", object{"id": removed.ID}), tool.Denied, "git's config")
	for _, session := range []*rig{r, r.another()} {
		session.refused("ln -s $HOME way", "git's config")
		session.sh("ln -s $HOME control; rm control")
	}

	r.outside("mkdir inner")
	startIn(t, r.dir+"/inner", r.state, "", "").sh("mkdir way tree; echo gitdir: $PWD/way/.git/modules/m > tree/.git; rmdir way")
	r.refused("ln -s $HOME inner/way", "a .git file leads through it")
}

// Git fetches from a promisor unasked, and takes the name of one that has no URL for a folder's.
func TestNoFolderBecomesAPromisor(t *testing.T) {
	r := start(t, "", "")
	r.sh("git init -q repo; git -C repo remote add origin https://example.com/a.git; git -C repo config remote.origin.promisor true")
	for _, change := range []string{
		"remote.origin.url ../folder", "remote.folder.promisor true", "remote.folder.partialclonefilter blob:none", "extensions.partialclone folder", "--unset remote.origin.url",
	} {
		r.refused("git -C repo config "+change, "git's")
	}
	r.sh("cd repo; git config remote.https://example.com/b.git.promisor true; git remote rename origin other; git remote remove other")
}
