package mitten_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// checked holds the packages so far, by the path that imports them.
type checked map[string]*types.Package

func (c checked) Import(path string) (*types.Package, error) {
	if p := c[path]; p != nil {
		return p, nil
	}
	return nil, os.ErrNotExist
}

// A real build would compile every dependency for macOS, which takes minutes.
func TestEverythingTypeChecksForMacOS(t *testing.T) {
	list := exec.Command("go", "list", "-deps", "-f", `{{.ImportPath}}|{{.Dir}}|{{join .GoFiles " "}}`, "./...")
	list.Env = append(os.Environ(), "GOOS=darwin", "GOARCH=arm64", "CGO_ENABLED=0")
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	const module = "github.com/mitten/mitten"
	positions, done := token.NewFileSet(), checked{"unsafe": types.Unsafe}
	for line := range strings.Lines(string(out)) { // dependencies come first
		fields := strings.Split(line, "|")
		path, ours := fields[0], strings.HasPrefix(fields[0], module)
		if path == "unsafe" {
			continue
		}
		var files []*ast.File
		for name := range strings.FieldsSeq(fields[2]) {
			file, err := parser.ParseFile(positions, filepath.Join(fields[1], name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		config := types.Config{Importer: done, IgnoreFuncBodies: !ours, Error: func(err error) {
			if ours {
				t.Error(err)
			}
		}}
		done[path], _ = config.Check(path, positions, files, nil)
		if short, vendored := strings.CutPrefix(path, "vendor/"); vendored && done[short] == nil {
			done[short] = done[path]
		}
	}
	if done[module+"/cmd/mitten"] == nil {
		t.Error("the program was not checked")
	}
}
