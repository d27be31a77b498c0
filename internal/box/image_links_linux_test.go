//go:build amd64 || arm64

package box

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/volume"
	"github.com/mitten/mitten/policy"
)

func TestAHiddenPathFollowsAnImagesLinks(t *testing.T) {
	t.Parallel()
	entries := []imagetest.Entry{
		imagetest.Symlink("absolute", "/stored"), imagetest.Symlink("app/tests", "/stored"), imagetest.Symlink("last", "stored/c"),
		imagetest.Symlink("relative", "stored"), imagetest.File("stored/open", "open", 0o644),
	}
	for _, name := range []string{"a", "b", "c", "d"} {
		entries = append(entries, imagetest.File("stored/"+name, "canary", 0o644))
	}
	hide := func(p policy.Policy) policy.Policy { return p.Hide("/absolute/a", "tests/b", "/last", "/relative/d") }
	const readAll = `cat /absolute/* tests/* /last /relative/* /stored/* 2>/dev/null || true`
	b := startImage(t, usualKind(), true, hide, entries...)
	b.expect("", readAll, strings.Repeat("open", 4))

	// An imported checkpoint can have anything in the links' place.
	base, o := b.options.Volume.Base(), b.options
	changes := filepath.Join(layer.Store{State: o.State}.Folder(), "own-changes")
	for _, dir := range []string{"absolute", "app/tests", "last", "relative"} {
		if err := os.MkdirAll(filepath.Join(changes, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	base.Layers = append(base.Layers, filepath.Base(changes))
	v, err := volume.Open(volume.Options{State: o.State, Base: &base, StandIn: b.workspace})
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	o.Volume, o.Workspace, o.Place.Volume = v, v, v
	if b.Box, err = Start(t.Context(), hide(policy.ForTools(b.workspace)), o); err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	b.expect("", readAll, "open")
}

func TestAGrantDoesNotReplaceAnImagesLinkAboveIt(t *testing.T) {
	t.Parallel()
	granted := t.TempDir()
	at := func(place string) func(policy.Policy) policy.Policy {
		return func(p policy.Policy) policy.Policy {
			p.ReadPaths = append(p.ReadPaths, policy.Path{Path: granted, At: place})
			return p
		}
	}
	b := startImage(t, usualKind(), true, at("/usr/bin/extra"))
	b.expect("", `/bin/ls -d /bin/extra`, "/bin/extra\n")
	other, err := Start(t.Context(), at("/bin/extra")(policy.ForTools(b.workspace)), b.options)
	if err == nil {
		defer other.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "/usr/bin/extra") {
		t.Errorf("got %v", err)
	}
	b.expect("", `/bin/echo kept`, "kept\n")
}
