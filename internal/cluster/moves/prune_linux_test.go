package moves

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/mitten/mitten/internal/image/checkpoint"
	"github.com/mitten/mitten/internal/image/layer"
)

// watched calls waiting when something waits for it.
type watched struct {
	context.Context
	waiting func()
}

func (w watched) Done() <-chan struct{} {
	w.waiting()
	return w.Context.Done()
}

func TestAPruneDuringADownloadTakesOnlyWhatIsUnused(t *testing.T) {
	m, err := New(nil, nil, t.TempDir())
	check(t, err)
	mkdir := func(name string) { check(t, os.MkdirAll(filepath.Join(m.layers().Folder(), name), 0o700)) }
	mkdir("own-first")
	mkdir("own-unused")
	// Another request is fetching the second layer.
	unlock, err := m.lockLayer(t.Context(), "own-second")
	check(t, err)
	ctx := watched{t.Context(), func() {
		if freed, err := m.layers().Collect(false); err != nil || freed.Layers != 1 {
			t.Errorf("a prune gives %+v, %v", freed, err)
		}
		mkdir("own-second")
		unlock()
	}}
	release, err := m.Checkpoints(ctx, 1).Hold(checkpoint.Checkpoint{ID: "ID", Base: layer.Base{Layers: []string{"own-first", "own-second"}}})
	check(t, err)
	defer release()
	if !m.layers().Has("own-first", "own-second") || m.layers().Has("own-unused") {
		t.Error("the wrong layers are left")
	}
}
