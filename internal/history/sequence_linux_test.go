package history_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/history/journal"
	"github.com/mitten/mitten/internal/history/protect"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/tool"
)

func (r *rig) undoSince(id string) tool.Result {
	return r.Undo(r.Context(), mitten.Choice{Since: id}, mitten.UndoOptions{})
}

func TestACallThatLeavesAFileAsItWasHidesNoEditOfTheUsers(t *testing.T) {
	r := start(t, "", "")
	for _, later := range [][]string{{"touch f"}, {"sed -i s/absent// f"}, {"touch f", "echo more >> f"}} {
		first := r.sh("echo agent > f")
		r.outside("echo user >> f")
		for _, script := range later {
			r.sh(script)
		}
		r.fails(r.undoSince(first.ID), tool.Failed, "conflict", "f")
		r.has("grep user f; rm f", "user")
	}
}

func TestACallThatLeavesAFileAsItWasIsNoConflict(t *testing.T) {
	r := start(t, "", "echo old > f")
	before := r.tree()
	const same = "sed -i s/absent// "
	for _, calls := range [][]string{
		{"touch other", same + "f", "echo new >> f"}, {"touch other", same + "f", "mv f g"},
		{"mv f g", same + "g"}, {"mv f g", same + "g", "mv g h"}, {"echo new >> f", "touch f", same + "f", "echo more >> f"},
	} {
		first := r.sh(calls[0])
		for _, script := range calls[1:] {
			r.sh(script)
		}
		r.ok(r.undoSince(first.ID))
		r.is(before, fmt.Sprint("after the undo of ", calls))
	}
}

func TestAnUndoThatTookItselfBackCanBeRepeated(t *testing.T) {
	r := start(t, "rules: [{writes: asked, action: ask}]", "echo old > asked; head -c 2M /dev/urandom > large")
	before := r.tree()
	result := r.ok(r.call("system:shell", object{"command": "rm asked; echo more >> large; cp large made"}, mitten.Approved()))
	id := r.fails(r.call("history:undo", object{"id": result.ID}), tool.ApprovalRequired).Error.ApprovalID
	must(t, r.Settle(t.Context(), id, mitten.Answer{Approve: true}))
	r.ok(r.call("history:undo", object{"id": result.ID}))
	r.is(before, "after the repeated undo")
}

func TestAChangeThatCannotBeKeptCostsNoEarlierOne(t *testing.T) {
	// One file fits, with room to spare for the undo's own entry.
	r := start(t, "history: {max_size: 112KiB}", "head -c 60000 /dev/urandom | tee f > g")
	before := r.tree()
	s := r.try("rm f; echo > made; rm g")
	if s.ExitCode == 0 || s.Changes == nil || s.Changes.Created != 1 {
		t.Fatalf("got %s", s.Text())
	}
	r.ok(r.undo(s.ID))
	r.is(before, "after the undo")
}

func TestALaterCallsChangeIsNotTakenForAKilledOnes(t *testing.T) {
	r := start(t, "", "")
	// What a kill leaves: a journal without an end, which nobody holds.
	killed, err := (&history.Store{State: r.state}).Begin(history.Workspace{Path: r.dir}, history.Call{ID: "KILLED", User: hostfs.AccountName()}, &protect.Rules{Roots: []string{r.dir}})
	must(t, err)
	_, err = killed.Journal.Write(journal.Record{Kind: journal.Before, Path: r.dir + "/f"}.Append(nil))
	must(t, err, killed.Journal.Close(), os.WriteFile(r.dir+"/f", []byte("killed\n"), 0o644))

	next := startIn(t, r.dir, r.state, "", "")
	later := next.sh("echo later >> f")
	next.fails(next.undo("KILLED"), tool.Failed, "conflict")
	next.ok(next.undo(later.ID))
	next.ok(next.undo("KILLED"))
	next.has("ls", "")
}

func TestAnUndoOfOnePathTakesBackItsWholeChainOfMoves(t *testing.T) {
	r := start(t, "", "echo a > a; echo b > b; echo c > c")
	before := r.tree()
	for _, file := range []string{"a", "b", "c", "d"} {
		moves := r.sh("mv c d; mv b c; mv a b; echo > other")
		r.ok(r.Undo(t.Context(), mitten.Choice{ID: moves.ID, Paths: []string{file}}, mitten.UndoOptions{}))
		r.outside("rm other")
		r.is(before, "after the undo of "+file)
	}
}

func TestWhatTheUserStagedBetweenTwoCallsIsAConflict(t *testing.T) {
	r := start(t, "", "git init -q; for f in first users last; do echo $f > $f; done")
	// The first round makes the index.
	for range 2 {
		first := r.sh("git add first")
		r.outside("touch -d yesterday first; git status; touch first")
		r.sh("git add last")
		r.ok(r.undoSince(first.ID))
		r.has("git ls-files; git read-tree --empty", "")
	}
	first := r.sh("git add first")
	r.outside("git add users")
	r.sh("git add last")
	r.fails(r.undoSince(first.ID), tool.Failed, "conflict", ".git/index")
	r.has("git ls-files", "first\nlast\nusers")
}
