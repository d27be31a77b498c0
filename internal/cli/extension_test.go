package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/display/hint"
)

func TestMittenRefusesAClustersConfig(t *testing.T) {
	for text, refused := range map[string]bool{
		"unattended: true\n": false,
		"cluster: {database: 'postgres://db.example.com/mitten', objects: 's3://bucket'}\n": true,
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, forSandboxes := (&flags{config: path}).setUpIn("")
		_, _, forTheStore := (&stateFlags{config: path}).load()
		for _, err := range []error{forSandboxes, forTheStore} {
			if (err != nil) != refused || refused && !strings.Contains(hint.Text(err), "mitten-cluster") {
				t.Errorf("%s: %v", text, err)
			}
		}
	}
}
