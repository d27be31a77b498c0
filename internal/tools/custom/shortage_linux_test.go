package custom

import (
	"os"
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsShowsNoDotenvFile(t *testing.T) {
	f, session := &folder{dir: t.TempDir()}, policy.ForTools(t.TempDir())
	if err := os.WriteFile(f.dir+"/.env", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	shortagetest.FailsClosed(t, "the tool may read .env", func() (bool, error) {
		p, err := f.policy(session)
		return slices.Contains(p.HiddenPaths, policy.Path{Path: f.dir + "/.env"}), err
	})
}
