package custom

import (
	"os"
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/shortage/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsShowsNoDotenvFile(t *testing.T) {
	f, session := &folder{dir: t.TempDir()}, policy.ForTools(t.TempDir())
	if err := os.WriteFile(f.dir+"/.env", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	hides := func() (bool, error) {
		p, err := f.policy(session)
		return slices.Contains(p.HiddenPaths, policy.Path{Path: f.dir + "/.env"}), err
	}
	if hidden, err := hides(); !hidden || err != nil {
		t.Fatalf("control: %v, %v", hidden, err)
	}
	shortagetest.During(t, func() {
		if hidden, err := hides(); !hidden && err == nil {
			t.Error("the tool may read .env")
		}
	})
}
