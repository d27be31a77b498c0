package python

import (
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsShowsNoDotenvFile(t *testing.T) {
	s := newSession(t)
	s.write("src/.env", "canary")
	src := locate(entry{Use: "m:f", Path: "src", Python: basePython(t)}, s.dir+"/config.yaml")
	shortagetest.FailsClosed(t, "the tool may read .env", func() (bool, error) {
		p, _, err := src.confine(policy.ForTools(s.dir))
		return slices.Contains(p.HiddenPaths, policy.Path{Path: s.dir + "/src/.env"}), err
	})
}

func TestALackOfDescriptorsPassesNoEditableInstall(t *testing.T) {
	s := newSession(t)
	s.venv(basePython(t))
	s.write(".venv/lib/python3/site-packages/editable.pth", s.dir+"/src\n")
	e := entry{Use: "m:f", Python: ".venv"}
	e.Workspace = "read"
	src := locate(e, s.dir+"/config.yaml")
	if _, _, err := src.confine(policy.ForTools(s.dir)); err == nil || !strings.Contains(err.Error(), "editable install") {
		t.Fatalf("control: %v", err)
	}
	shortagetest.During(t, func() {
		if _, _, err := src.confine(policy.ForTools(s.dir)); err == nil {
			t.Error("the tool may import what a sandbox wrote")
		}
	})
}
