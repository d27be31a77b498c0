package layer_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	it "github.com/mitten/mitten/internal/image/imagetest"
	"github.com/mitten/mitten/internal/image/layer"
	"github.com/mitten/mitten/internal/image/worker"
)

func put(t *testing.T, file, text string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(text), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestCollectFreesOnlyWhatNothingNames(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	private := []it.Entry{it.Dir("private", 0o500).Owned(1000, 1000), file("private/data", strings.Repeat("x", 1<<20))}
	stack(t, s, nil, nil, nil, private)
	for name, user := range map[string]string{"0": "images/a.json", "1": "checkpoints/me/b.json", "2": "volumes/c/volume.json"} {
		put(t, filepath.Join(s.State, user), `{"version": 1, "base": {"layers": ["`+name+`"]}}`)
	}
	if _, err := s.Draft(); err != nil {
		t.Fatal(err)
	}

	damaged := filepath.Join(s.State, "checkpoints/me/damaged.json")
	put(t, damaged, "{}")
	if _, err := s.Collect(false); err == nil || !strings.Contains(err.Error(), damaged) || !s.Has("3") {
		t.Errorf("with a damaged file: %v", err)
	}
	os.Remove(damaged)
	for _, dryRun := range []bool{true, false} {
		freed, err := s.Collect(dryRun)
		if err != nil || freed.Layers != 1 || freed.Drafts != 1 || freed.Bytes>>20 != 1 || s.Has("3") != dryRun {
			t.Errorf("Collect(%t) = %+v, %v", dryRun, freed, err)
		}
	}
	if entries, _ := os.ReadDir(s.Folder()); len(entries) != 3 || !s.Has("0", "1", "2") {
		t.Errorf("left are %v", entries)
	}
}

func TestAHoldKeepsLayersAndDrafts(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	release, err := s.Hold()
	if err != nil {
		t.Fatal(err)
	}
	stack(t, s, nil)
	draft, _ := s.Draft()
	s.Sweep()
	if _, err := s.Collect(false); !errors.Is(err, layer.ErrBusy) || !s.Has("0", filepath.Base(draft)) {
		t.Errorf("during a hold: %v", err)
	}
	release()
	if s.Sweep(); !s.Has("0") || s.Has(filepath.Base(draft)) {
		t.Error("after the hold, Sweep must remove the draft alone")
	}
}

func TestAPinKeepsOnlyWhatItNames(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	release, err := s.Pin("0")
	draft, discard, failed := s.PinnedDraft()
	if err := errors.Join(err, failed); err != nil {
		t.Fatal(err)
	}
	stack(t, s, nil, nil)
	s.Sweep()
	if _, err := s.Collect(false); err != nil || !s.Has("0", filepath.Base(draft)) || s.Has("1") {
		t.Errorf("with a pin: %v", err)
	}
	release()
	discard()
	if freed, err := s.Collect(false); err != nil || freed.Layers != 1 || freed.Drafts != 0 {
		t.Errorf("after it: %+v, %v", freed, err)
	}
}

var dig = worker.Define("dig", func(dir string, _ io.Reader, _ io.Writer) (bool, error) {
	err := errors.Join(os.Chdir(dir), os.WriteFile("a", make([]byte, 1<<20), 0), os.Link("a", "b"))
	for i := 0; i < 300 && err == nil; i++ {
		err = errors.Join(os.Mkdir(strings.Repeat("d", 100), 0), os.Chdir(strings.Repeat("d", 100)))
	}
	return true, err
})

func TestRemoveAndSizeTakeAnyTreeAndFollowNoLink(t *testing.T) {
	t.Parallel()
	s := newStore(t)
	dir, _ := s.Draft()
	canary := filepath.Join(s.State, "outside/canary")
	put(t, canary, strings.Repeat("x", 8<<20))
	_, err := dig.Run(t.Context(), worker.View{Folders: []worker.Folder{{Path: dir, At: "/d", Writable: true}}}, "/d")
	if err := errors.Join(err, os.Symlink(filepath.Dir(canary), dir+"/link"), os.Symlink(filepath.Dir(canary), dir+".link")); err != nil {
		t.Fatal(err)
	}
	if size, err := layer.Size(dir); err != nil || size < 1<<20 || size >= 3<<20 {
		t.Errorf("Size = %d, %v", size, err)
	}
	if err := errors.Join(layer.Remove(dir), layer.Remove(dir), layer.Remove(dir+".link")); err != nil {
		t.Error(err)
	}
	entries, _ := os.ReadDir(s.Folder())
	if _, err := os.Stat(canary); err != nil || len(entries) != 0 {
		t.Errorf("left are %v, and of the canary: %v", entries, err)
	}
}
