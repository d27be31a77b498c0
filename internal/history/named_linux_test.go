package history_test

import (
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/tool"
)

func TestNoUndoRunsWhatALaterSandboxWrote(t *testing.T) {
	const linked, script = "ln -s ../../scripts/check .git/hooks/pre-commit", "echo theirs > scripts/check"
	for name, c := range map[string]struct{ setup, remove, write, file string }{
		"a link's target": {linked, "rm .git/hooks/pre-commit", script, "scripts/check"},
		"the way there":   {linked, "rm .git/hooks/pre-commit", "mv scripts other; ln -s other scripts", "scripts"},
		"hooksPath":       {"git config core.hooksPath hk", "rm -r .git", "mkdir hk; echo theirs > hk/pre-commit", "hk/pre-commit"},
	} {
		t.Run(name, func(t *testing.T) {
			r := start(t, "", "git init -q; mkdir -p .git/hooks scripts; echo mine > scripts/check; "+c.setup)
			before := r.tree()
			removed := r.sh(c.remove)
			later := r.another()
			wrote := later.sh(c.write)
			changed := r.tree()
			r.fails(r.undo(removed.ID), tool.Denied, c.file+": call "+wrote.ID)
			if err := r.undoByHand(history.UndoOptions{Choice: history.Choice{ID: removed.ID}, Force: true}); err == nil || !strings.Contains(err.Error(), wrote.ID) {
				t.Fatalf("a forced undo gave %v", err)
			}
			r.is(changed, "after the refusals")

			later.ok(later.undo(wrote.ID))
			later.sh("mkdir -p node_modules/p/hk; echo > node_modules/p/hk/pre-commit; echo > scripts/unnamed")
			undone := r.ok(r.undo(removed.ID))
			r.outside("rm -r node_modules scripts/unnamed")
			r.is(before, "after both undos")

			// An undo of the undo takes the protection away too.
			redone := r.ok(r.undo(undone.ID))
			r.another().sh(c.write)
			r.fails(r.undo(redone.ID), tool.Denied, c.file+": call ")
			must(t, r.undoByHand(history.UndoOptions{Choice: history.Choice{Since: redone.ID}}))
			r.is(before, "after one undo of both")
		})
	}
}
