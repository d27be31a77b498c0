package python

import (
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsShowsNoDotenvFile(t *testing.T) {
	s := newSession(t)
	s.write("src/.env", "canary")
	src := locate(new(hostfs.Reader), config.PythonTool{Use: "m:f", Path: "src", Python: basePython(t)}, s.dir+"/config.yaml")
	shortagetest.FailsClosed(t, "the tool may read .env", func() (bool, error) {
		p, err := confined(src, s.dir)
		return slices.Contains(p.HiddenPaths, policy.Path{Path: s.dir + "/src/.env"}), err
	})
}

func TestALackOfDescriptorsPassesNoEditableInstall(t *testing.T) {
	s := newSession(t)
	s.venv(basePython(t))
	s.write(".venv/lib/python3/site-packages/editable.pth", s.dir+"/src\n")
	e := config.PythonTool{Use: "m:f", Python: ".venv"}
	e.Workspace = "read"
	src := locate(new(hostfs.Reader), e, s.dir+"/config.yaml")
	if _, err := confined(src, s.dir); err == nil || !strings.Contains(err.Error(), "editable install") {
		t.Fatalf("control: %v", err)
	}
	shortagetest.During(t, func() {
		if _, err := confined(src, s.dir); err == nil {
			t.Error("the tool may import what a sandbox wrote")
		}
	})
}

func confined(src source, workspace string) (p policy.Policy, err error) {
	err = hostfs.Search(func(host *hostfs.Reader) error {
		p, _, err = src.confine(host, policy.ForTools(workspace))
		return err
	})
	return p, err
}
