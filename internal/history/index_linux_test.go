package history_test

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestARefreshOfAnyIndexIsNoConflict(t *testing.T) {
	const repo = "git init -q main; git -C main commit -q --allow-empty -m first; "
	for name, setup := range map[string]string{
		"worktree":  repo + "git -C main worktree add -q ../w",
		"submodule": repo + "git init -q; git -c protocol.file.allow=always submodule -q add ./main w",
		"SHA-256":   "git init -q --object-format=sha256 w",
		"large": `git init -q w; cd w; long=$(printf '%0200d/' 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
seq -f "100644 $(git hash-object -w /dev/null)	$long%g" 400 | git update-index --index-info; test $(stat -c %s .git/index) -gt 1100000`,
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, "", setup)
			r.outside("cd w; for f in old first users last; do echo $f > $f; done; git add old")
			refresh := func(when string) {
				r.outside("cd w; index=$(git rev-parse --git-path index); was=$(cksum < $index); touch -d '" + when + ` ago' old; git status >/dev/null; test "$was" != "$(cksum < $index)"`)
			}
			staged := func(want string) {
				t.Helper()
				r.has("git -C w ls-files first last users", strings.ReplaceAll(want, " ", "\n"))
			}
			first := r.sh("git -C w add first")
			refresh("1 day")
			r.sh("git -C w add last")
			refresh("2 days")
			r.ok(r.undoSince(first.ID))
			staged("")

			first = r.sh("git -C w add first")
			r.outside("git -C w add users")
			r.fails(r.undo(first.ID), tool.Failed, "conflict", "/index")
			r.sh("git -C w add last")
			r.fails(r.undoSince(first.ID), tool.Failed, "conflict", "/index")
			staged("first last users")
		})
	}
}
