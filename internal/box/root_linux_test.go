//go:build amd64 || arm64

package box

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/box/plan"
	"github.com/mitten/mitten/policy"
)

func TestProgramsAreLookedUpInTheSandboxsOwnRoot(t *testing.T) {
	root := t.TempDir()
	libraries, err := exec.Command("ldd", "/bin/ls").Output()
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{"/opt/bin/list": "/bin/ls"}
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		files[library] = library
	}
	for to, from := range files {
		data, err := os.ReadFile(from)
		if err = errors.Join(err, os.MkdirAll(filepath.Dir(root+to), 0o755), os.WriteFile(root+to, data, 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	b, err := Start(t.Context(), policy.ForTools(t.TempDir()), Options{Root: plan.Root{Dir: root, Env: []string{"PATH=/opt/bin:/bin:/usr/bin"}}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	var out strings.Builder
	p, err := b.Spawn(t.Context(), Command{Args: []string{"list", "/opt/bin"}, Stdout: &out, Stderr: &out})
	if err == nil {
		_, err = p.Wait()
	}
	if err != nil || out.String() != "list\n" {
		t.Errorf("got %q, %v", &out, err)
	}
	if _, err := b.Spawn(t.Context(), Command{Args: []string{"ls"}}); err == nil {
		t.Error("a program of the host ran")
	}
}
