package cli

import (
	"os"
	"slices"
	"testing"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/hostfs/shortagetest"
)

func TestALackOfDescriptorsLeavesRunNoCodeWritable(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"config.yaml": "mcp_servers: {s: {command: python3, args: [server.py]}}", "server.py": "import helper", "helper.py": "",
	} {
		check(t, os.WriteFile(dir+"/"+name, []byte(text), 0o644))
	}
	s := &setup{workspace: dir, config: must(config.Load(dir + "/config.yaml"))}
	shortagetest.FailsClosed(t, "the command may write what the server imports", func() (bool, error) {
		options, err := s.sandbox()
		return slices.Contains(options.Protected, dir+"/helper.py"), err
	})
}
