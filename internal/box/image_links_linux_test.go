//go:build amd64 || arm64

package box

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mitten/mitten/internal/history"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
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

func TestAHiddenPathFollowsTheLinksOfACheckpointWithoutAnImage(t *testing.T) {
	t.Parallel()
	o, workspace := usualKind(), hostfs.Real(t.TempDir())
	o.State = hostfs.Real(t.TempDir())
	t.Cleanup(func() { _ = layer.Remove(o.State) })
	base := layer.Base{Workdir: "/some/work", Owners: owners.Find().Key()}
	v, err := volume.Open(volume.Options{State: o.State, Base: &base, StandIn: workspace})
	if err != nil {
		t.Fatal(err)
	}
	defer v.Close()
	o.Volume, o.Workspace, o.Workdir, o.Author.User = v, v, v.Workdir(), "ada"
	o.History, o.Place = &history.Store{State: o.State, MaxSize: 1 << 30, MaxAge: history.DefaultMaxAge}, history.Workspace{Path: workspace, Volume: v}
	expect := func(script, want string, hidden ...string) {
		t.Helper()
		b, err := Start(t.Context(), policy.ForTools(workspace).Hide(hidden...), o)
		if err != nil {
			t.Fatal(err)
		}
		defer b.Close()
		imaged{b, t, workspace, o}.expect("", script, want)
	}
	const readAll = `cat stored/* 2>/dev/null || true`
	expect(`mkdir stored; for name in a b c open; do printf $name > stored/$name; done
		ln -s stored/a last; ln -s stored relative; ln -s /some/work/stored absolute; ln -s /usr system; ln -s / top; `+readAll, "abcopen")
	expect(readAll, "bcopen", "last")
	expect(readAll, "open", "last", "/some/work/relative/b", "absolute/c", "system/bin", "top")
}

func TestAPathOfTheHostsDisplacesNoFilesOfAnImage(t *testing.T) {
	t.Parallel()
	host := hostfs.Real(t.TempDir())
	for _, dir := range []string{"real/granted", "full/granted", "empty/granted"} {
		if err := os.MkdirAll(filepath.Join(host, dir), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"lib", "free"} {
		if err := os.Symlink("real", filepath.Join(host, name)); err != nil {
			t.Fatal(err)
		}
	}
	grant := func(p policy.Policy) policy.Policy {
		return p.AllowRead(host+"/lib/granted", host+"/free/granted", host+"/empty/granted")
	}
	b := startImage(t, usualKind(), true, grant, imagetest.File(host[1:]+"/lib/own", "own\n", 0o644),
		imagetest.Symlink(host[1:]+"/full", "/usr/bin"), imagetest.Dir("vacant", 0o755), imagetest.Symlink(host[1:]+"/empty", "/vacant"))
	b.expect("", `cd '`+host+`'; cat lib/own; echo */granted`, "own\nempty/granted free/granted real/granted\n")
	other, err := Start(t.Context(), policy.ForTools(b.workspace).AllowRead(host+"/full/granted"), b.options)
	if err == nil {
		defer other.Close()
	}
	if err == nil || !strings.Contains(err.Error(), "/usr/bin/granted") {
		t.Errorf("got %v", err)
	}
}
