package secrets

import (
	"cmp"
	"os"
	"testing"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsPassesNoLinkedInterpreter(t *testing.T) {
	workspace, script := t.TempDir(), t.TempDir()+"/script"
	if err := cmp.Or(os.Symlink("/bin/sh", workspace+"/sh"), os.WriteFile(script, []byte("#!"+workspace+"/sh"), 0o755)); err != nil {
		t.Fatal(err)
	}
	source, w := Source{Command: []string{script}, Dir: "/"}, writableUnder(policy.ForTools(workspace))
	if allowed, refused := source.command(nil).err, source.command(w).err; allowed != nil || refused == nil {
		t.Fatalf("control: %v, and with a writable link %v", allowed, refused)
	}
	shortagetest.During(t, func() {
		if source.command(w).err == nil {
			t.Error("a sandbox may choose the interpreter")
		}
	})
}
