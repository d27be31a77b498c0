package cli

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/mitten/mitten/internal/image/imagetest"
)

func TestImageCommand(t *testing.T) {
	archive := func(text string) string {
		layers := [][]byte{imagetest.Layer(t, imagetest.File("shared", "x", 0o644)), imagetest.Layer(t, imagetest.File("text", text, 0o644))}
		return strings.TrimPrefix(imagetest.Image{Layers: layers}.Archive(t), "docker-archive:")
	}
	one, two := archive("one"), archive("two")
	testscript.Run(t, testscript.Params{
		Dir: "testdata/image",
		Setup: func(env *testscript.Env) error {
			env.Setenv("HOME", filepath.Join(env.WorkDir, "home"))
			env.Setenv("ONE", one)
			env.Setenv("TWO", two)
			env.Cd = filepath.Join(env.WorkDir, "ws")
			return errors.Join(os.MkdirAll(env.Getenv("HOME"), 0o755), os.MkdirAll(env.Cd, 0o755))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}
