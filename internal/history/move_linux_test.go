package history_test

import (
	"testing"

	"github.com/mitten/mitten"
)

func TestAMoveToAnotherWritableFolderCanBeUndone(t *testing.T) {
	other := tempDir(t)
	r := start(t, "policy: {write_paths: ["+other+"]}", "mkdir dir; echo moved > dir/file; chmod 600 dir/file")
	before := r.tree()
	must(t, r.Move(t.Context(), "dir", other+"/dir"))
	r.has("ls; cat "+other+"/dir/file", "moved")
	r.ok(r.Undo(t.Context(), mitten.Choice{}, mitten.UndoOptions{}))
	r.is(before, "after the undo")
	r.has("ls "+other, "")
}

// Without namespaces, the private folders can share the workspace's mount.
func TestAMoveLeavesNoOtherNameOfAProtectedFile(t *testing.T) {
	r := start(t, "isolation: landlock", "mkdir sub; echo '{}' > sub/.mcp.json; echo control > control")
	private := r.sh("printf %s $HOME").Stdout
	must(t, r.Move(t.Context(), "control", private+"/control"))
	if err := r.Move(t.Context(), "sub", private+"/moved"); err == nil {
		t.Error("a protected file was moved away")
	}
	r.sh("grep control $HOME/control; echo planted > $HOME/moved/.mcp.json")
	r.has("cat sub/.mcp.json", "{}")
}
