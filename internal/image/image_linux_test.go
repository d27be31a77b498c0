package image_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/image"
	it "github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/owners"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) image.Store {
	s := image.Store{State: t.TempDir()}
	t.Cleanup(func() { must(t, layer.Remove(layer.Store(s).Folder())) })
	return s
}

// small has a layer for each text, with that text in the file /text.
func small(t *testing.T, texts ...string) (i it.Image) {
	for _, text := range texts {
		i.Layers = append(i.Layers, it.Layer(t, it.File("text", text, 0o644)))
	}
	return i
}

func digest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

// textOf gets an image, and returns its /text.
func textOf(t *testing.T, s image.Store, ref string) string {
	t.Helper()
	base, err := s.Get(t.Context(), ref, nil)
	must(t, err)
	text, err := os.ReadFile(filepath.Join(layer.Store(s).Folder(), base.Layers[len(base.Layers)-1], "text"))
	must(t, err)
	return string(text)
}

func stored(s image.Store) int {
	entries, _ := os.ReadDir(layer.Store(s).Folder())
	return len(entries)
}

func TestAnArchiveIsUnpackedOnceAndWatched(t *testing.T) {
	t.Parallel()
	s, first := newStore(t), small(t, "shared", "one")
	first.Env, first.WorkingDir = []string{"A=1", "no variable", "=x"}, "app/../work/"
	ref := first.Archive(t)
	file := strings.TrimPrefix(ref, "docker-archive:")
	here, _ := os.Getwd()
	relative, _ := filepath.Rel(here, file)
	var last image.Progress
	base, err := s.Get(t.Context(), "docker-archive:"+relative, func(p image.Progress) { last = p })
	must(t, err)
	want := layer.Base{Image: ref, ImageID: digest(first.Config()), Env: []string{"A=1"}, Workdir: "/work", Layers: base.Layers, ImageLayers: 2, Owners: owners.Find().Key()}
	if diff := cmp.Diff(want, base); diff != "" || last != (image.Progress{Layer: 2, Layers: 2, Done: 4096, Total: 4096}) {
		t.Errorf("the last progress was %+v\n%s", last, diff)
	}
	before, err := s.List()
	if err != nil || len(before) != 1 || !cmp.Equal(before[0].Base, base) {
		t.Errorf("List = %v, %v", before, err)
	}
	textOf(t, s, ref)
	if after, _ := s.List(); !cmp.Equal(before, after) {
		t.Error("an unchanged archive was pulled again")
	}

	// The same file, size and time of modification.
	info, _ := os.Stat(file)
	second := small(t, "shared", "two")
	second.Env, second.WorkingDir = first.Env, first.WorkingDir
	data, _ := os.ReadFile(strings.TrimPrefix(second.Archive(t), "docker-archive:"))
	must(t, os.WriteFile(file, data, 0o600), os.Chtimes(file, info.ModTime(), info.ModTime()))
	if text := textOf(t, s, ref); text != "two" || stored(s) != 3 {
		t.Errorf("after a change the image says %q, and %d layers are stored", text, stored(s))
	}
	must(t, os.Remove(file))
	if text := textOf(t, s, ref); text != "two" {
		t.Errorf("without its archive the image says %q", text)
	}
}

func TestAPruneDuringAPullWaitsForNothingAndTakesNothing(t *testing.T) {
	t.Parallel()
	s, ref := newStore(t), small(t, "one", "two").Archive(t)
	_, err := s.Get(t.Context(), ref, func(image.Progress) {
		if freed, err := layer.Store(s).Collect(false); err != nil || freed.Layers+freed.Drafts > 0 {
			t.Errorf("a prune gives %+v, %v", freed, err)
		}
	})
	must(t, err)
	if got := textOf(t, s, ref); got != "two" {
		t.Errorf("the image has %q", got)
	}
}

func TestALayerThatIsGoneIsPulledAgain(t *testing.T) {
	t.Parallel()
	s, ref := newStore(t), small(t, "one").Archive(t)
	textOf(t, s, ref)
	must(t, layer.Remove(layer.Store(s).Folder()))
	if text := textOf(t, s, ref); text != "one" {
		t.Errorf("got %q", text)
	}
}
