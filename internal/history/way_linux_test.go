package history_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/tool"
)

// undoByHand is mitten undo, which has no sandbox's rules.
func (r *rig) undoByHand(o history.UndoOptions) error {
	o.Author.Call = history.Call{ID: rand.Text(), User: hostfs.AccountName()}
	store := &history.Store{State: r.state, MaxSize: history.DefaultMaxSize, MaxAge: history.DefaultMaxAge}
	_, err := history.View{Store: store, Workspace: history.Workspace{Path: r.dir}}.Undo(o)
	return err
}

// pointer is a script that makes the folder way, and a .git in tree that leads through it.
func pointer(tree, way string) string {
	return fmt.Sprintf("mkdir -p %s %s; echo gitdir: $PWD/%[2]s/.git/modules/m > %[1]s/.git; ", tree, way)
}

// fillWays leaves each record as it is after many repositories have come and gone.
func (r *rig) fillWays() {
	r.Helper()
	records, _ := filepath.Glob(r.state + "/workspaces/ways1/*")
	for _, record := range records {
		text, err := os.ReadFile(record)
		for i := range 1024 {
			text = fmt.Appendf(text, "%s/gone/%d\x00", r.dir, i)
		}
		must(r, err, os.WriteFile(record, text, 0o600))
	}
}

func TestNoUndoPutsALinkOnALaterPointersWay(t *testing.T) {
	r := start(t, "", "mkdir sub; ln -s ../shared sub/.vscode; ln -s elsewhere plain; ln -s elsewhere above; ln -s elsewhere control")
	for link, way := range map[string]string{"plain": "plain", "above": "above/deep", "sub/.vscode": "sub/.vscode"} {
		choice := history.Choice{ID: r.sh("rm -r " + strings.TrimSuffix(link, "/.vscode")).ID}
		r.sh(pointer("tree", way) + "rm -r " + link)
		before := r.tree()
		for _, o := range []history.UndoOptions{{Choice: choice, DryRun: true}, {Choice: choice}, {Choice: choice, Force: true}} {
			if err := r.undoByHand(o); err == nil || !strings.Contains(err.Error(), link+": a .git file") {
				t.Fatalf("the undo of %s gave %v", link, err)
			}
		}
		r.fails(r.undo(choice.ID), tool.Denied, link)
		r.is(before, "after the refusals")
	}
	must(t, r.undoByHand(history.UndoOptions{Choice: history.Choice{ID: r.sh("rm control").ID}}))
	r.has("readlink control", "elsewhere")
}

func TestNoUndoPutsBackAPointerThatALaterLinkWouldLeadAstray(t *testing.T) {
	r := start(t, "", pointer("tree", "way")+pointer("linked", "old")+"mv old new; ln -s new old")
	before := r.tree()
	// A link that was there all along comes back with its pointer.
	for _, script := range []string{"rm -r *", "rm -r *", "chmod -R go= linked", "mv tree moved"} {
		r.ok(r.undo(r.sh(script).ID))
		r.is(before, "after the undo of "+script)
	}
	r.outside(pointer("users", "other"))
	removed := r.sh("rm users/.git")
	r.outside("rmdir other; ln -s elsewhere other")
	r.fails(r.undo(removed.ID), tool.Denied, "other", "users/.git")
	r.outside("test ! -e users/.git; rm other")
	r.ok(r.undo(removed.ID))
	r.refused("ln -s $HOME other", "git's config")
}

func TestOnlyTheWaysThatNoPointerTakesAreForgotten(t *testing.T) {
	granted := tempDir(t)
	r := start(t, "policy: {write_paths: ["+granted+"]}", "git init -q repo; git -C repo commit -q --allow-empty -m first")
	r.sh(pointer("stays", "a") + pointer("moves", "b") + pointer(granted+"/far", "c") + pointer("inner/leaves", "inner/d") + pointer("goes", "e") + pointer("returns", "f"))
	r.sh("mv moves moved; rm -r a b c inner/d e f goes")
	removed := r.sh("rm -r returns")
	inner := startIn(t, r.dir+"/inner", r.state, "", "")
	inner.sh(pointer("taken", "g") + "rmdir g")
	r.sh("mv inner/taken .")
	r.fillWays()

	const add = "git -C repo worktree add -q ../tree"
	if os.Geteuid() != 0 {
		r.refused("trap 'chmod 755 stays' EXIT; chmod 0 stays; "+add+"-hidden", "permission denied")
	}
	r.sh(add + "; git -C tree commit -q --allow-empty -m second")
	inner.sh(pointer("last", "h"))
	r.ok(r.undo(removed.ID))
	next := r.another()
	for _, way := range []string{"a", "b", "c", "inner/d", "f", "inner/g"} {
		next.refused("ln -s $HOME "+way, "a .git file leads through it")
	}
	next.sh("ln -s $HOME e")
}

func TestARunningCommandPutsNoLinkOnAWayThatIsRecordedMeanwhile(t *testing.T) {
	r := start(t, "", "mkdir folder; ln -s elsewhere folder/deep")
	var running sync.WaitGroup
	var got shell
	running.Go(func() {
		got = r.try("touch began; until test -e go; do sleep .01; done; rm -r way above; ln -s elsewhere way; mv folder above; ln -s elsewhere control")
	})
	r.outside("until test -e began; do sleep .01; done")
	r.another().sh(pointer("one", "way") + pointer("two", "above/deep") + "touch go")
	running.Wait()
	r.has("find . -type l -path './[wac]*'", "./control")
	if !strings.Contains(fmt.Sprint(got.Denials), "a .git file leads through it") {
		t.Error(got.Text())
	}
}
