//go:build amd64 || arm64

package checkpoint

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/mitten/mitten/internal/image/layer"
)

func TestACheckpointIsItsUsersByIDOrName(t *testing.T) {
	t.Parallel()
	s := Store{State: t.TempDir()}
	var saved []Checkpoint
	for _, name := range []string{"v1.2.json", "", ""} {
		c, err := s.Save(Checkpoint{User: "ann", Name: name, Env: []string{"A=1"}})
		check(t, err)
		saved = append(saved, c)
	}
	if list, err := s.List("ann"); err != nil || !cmp.Equal(list, saved) {
		t.Errorf("listed %v, %v", list, err)
	}
	for _, ref := range []string{saved[0].ID, "v1.2.json"} {
		if c, err := s.Find("ann", ref); err != nil || c.ID != saved[0].ID {
			t.Errorf("%s is %v, %v", ref, c, err)
		}
		if _, err := s.Find("bob", ref); !errors.Is(err, ErrNotFound) || !errors.Is(s.Delete("bob", ref), ErrNotFound) {
			t.Errorf("bob reaches %s: %v", ref, err)
		}
	}
	for _, ref := range []string{"", "v1", "../" + saved[0].ID} {
		if _, err := s.Find("ann", ref); !errors.Is(err, ErrNotFound) {
			t.Errorf("%q: %v", ref, err)
		}
	}
	for name, want := range map[string]error{"v1.2.json": ErrExists, saved[1].ID: ErrExists, "../x": ErrInvalid, "a\n": ErrInvalid, strings.Repeat("a", 65): ErrInvalid, "v1.2": nil} {
		if _, err := s.Save(Checkpoint{User: "ann", Name: name}); !errors.Is(err, want) {
			t.Errorf("the name %q: got %v, want %v", name, err, want)
		}
	}

	check(t, os.WriteFile(filepath.Join(s.folder("ann"), string(fileOf(saved[0]))), []byte(`{"version": 2, "base": {}}`), 0o600))
	if _, err := s.Find("ann", saved[0].ID); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("a later format: %v", err)
	}
	check(t, s.Delete("ann", saved[0].ID))
}

func TestDeletingFreesWhatOnlyThatCheckpointHeld(t *testing.T) {
	t.Parallel()
	b, workspace := plainBench(t)
	s := b.store
	check(t, os.WriteFile(filepath.Join(workspace, "shared"), make([]byte, 4<<20), 0o644))
	settle(t, s)
	b.save("first")
	check(t, os.WriteFile(filepath.Join(workspace, "own"), make([]byte, 1<<20), 0o644))
	b.save("second")
	check(t, os.Remove(filepath.Join(workspace, "own")))
	last := b.save("third")
	want := filesOf(t, s, last.Base)
	wantMiB := func(want int64) {
		t.Helper()
		counted, err := s.Bytes("ann")
		check(t, err)
		if size, err := layer.Size(s.layers().Folder()); err != nil || size>>20 != want || counted>>20 != want {
			t.Errorf("%d bytes are counted and %d taken, want %d MiB: %v", counted, size, want, err)
		}
	}
	wantMiB(5)
	check(t, errors.Join(s.Delete("ann", "first"), s.Delete("ann", "second")))
	if diff := cmp.Diff(want, filesOf(t, s, last.Base)); diff != "" || len(want) != 3 {
		t.Errorf("%v:\n%s", want, diff)
	}
	check(t, s.Delete("ann", "third"))
	wantMiB(0)
}

const victimVariable, victimFiles = "MITTEN_TEST_CHECKPOINT_IN", 20

// takeForever rewrites all files with a number, and takes a checkpoint of that name.
func takeForever(t *testing.T, state string) {
	s, workspace := Store{State: state}, filepath.Join(state, "workspace")
	check(t, os.MkdirAll(workspace, 0o700))
	_, err := s.layers().Hold()
	check(t, err)
	b := bench{t: t, store: s, source: Source{Workspace: workspace, Freeze: func() (func(), error) { return func() {}, nil }}}
	for {
		name := fmt.Sprint(rand.Uint64())
		for i := range victimFiles {
			check(t, os.WriteFile(filepath.Join(workspace, fmt.Sprint(i)), []byte(name), 0o644))
		}
		began := time.Now()
		b.save(name)
		fmt.Println(name, int64(time.Since(began)))
	}
}

func TestAKilledCheckpointIsWholeOrAbsent(t *testing.T) {
	if state := os.Getenv(victimVariable); state != "" {
		takeForever(t, state)
	}
	t.Parallel()
	s := newStore(t)
	const kills = 6
	for i := range kills {
		victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		victim.Env = append(os.Environ(), victimVariable+"="+s.State)
		out, err := victim.StdoutPipe()
		check(t, errors.Join(err, victim.Start()))
		var name string
		var took time.Duration
		_, err = fmt.Fscanln(bufio.NewReader(out), &name, &took)
		time.Sleep(took * time.Duration(i+1) / kills)
		check(t, errors.Join(victim.Process.Kill(), err))
		_ = victim.Wait()
		if _, err := s.Find("ann", name); err != nil {
			t.Errorf("one that was reported is lost: %v", err)
		}
	}
	_, err := s.layers().Collect(false)
	check(t, err)
	list, err := s.List("ann")
	check(t, err)
	for _, c := range list {
		for i := range victimFiles { // each rewrote all, so its top layer has them
			text, err := os.ReadFile(filepath.Join(s.layers().Folder(), c.Base.Layers[len(c.Base.Layers)-1], "workspace", fmt.Sprint(i)))
			if string(text) != c.Name {
				t.Fatalf("%s has %q in file %d: %v", c.Name, text, i, err)
			}
		}
		check(t, s.Delete("ann", c.ID))
	}
	if left, err := os.ReadDir(s.layers().Folder()); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
