package mcp

import (
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/hostfs/shortagetest"
	"github.com/mitten/mitten/policy"
)

func TestALackOfDescriptorsShowsNoDotenvFile(t *testing.T) {
	dir, session := t.TempDir(), policy.ForTools(t.TempDir())
	for _, name := range []string{"package.json", "index.js", ".env"} {
		put(t, dir+"/"+name, "")
	}
	server := server{Command: "node", Args: []string{dir + "/index.js"}}
	code := locate(new(hostfs.Reader), server)
	shortagetest.FailsClosed(t, "the server may read .env", func() (bool, error) {
		p, err := server.confine(session, code)
		return slices.Contains(p.HiddenPaths, policy.Path{Path: dir + "/.env"}), err
	})
}
