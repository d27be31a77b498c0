package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
)

func TestSweepRemovesOnlyStaleFolders(t *testing.T) {
	state := t.TempDir()
	folder, err := Claim(state)
	if err != nil {
		t.Fatal(err)
	}
	saved := filepath.Join(folder.Name(), "stdout")
	if err := os.WriteFile(saved, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	Sweep(state)
	if _, err := os.Stat(saved); err != nil {
		t.Fatalf("a live session's output was swept: %v", err)
	}
	folder.Close() // as the death of its owner does
	Sweep(state)
	if _, err := os.Stat(folder.Name()); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a stale folder remains: %v", err)
	}
}

func TestClaimSurvivesConcurrentSweeps(t *testing.T) {
	state := t.TempDir()
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for range 100 {
				folder, err := Claim(state)
				if err != nil {
					t.Error(err)
					return
				}
				Sweep(state)
				if _, err := os.Stat(folder.Name()); err != nil {
					t.Error(err)
				}
				folder.Close()
			}
		})
	}
	wg.Wait()
}
