package approval

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/sqlite"
)

func TestAnUnusedYesExpires(t *testing.T) {
	db, err := sqlite.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	queue, expires := Queue{DB: db}, time.Now().Add(time.Hour)
	for offset, holds := range map[time.Duration]bool{-time.Second: true, time.Second: false} {
		id, _, err := queue.Claim(t.Context(), "call", Request{ID: NewID(), Expires: expires}, true)
		if err = errors.Join(err, queue.Settle(t.Context(), id, Answer{Approve: true})); err != nil {
			t.Fatal(err)
		}
		found, err := db.ClaimApproval(t.Context(), store.Approval{Binding: "call"}, expires.Add(offset))
		if err != nil || (found.Answer != nil) != holds {
			t.Errorf("%v from its expiry: the answer is %q, %v", offset, found.Answer, err)
		}
	}
}

type inFolder struct {
	store.Store
	folder string
}

func (s inFolder) Folder() string { return s.folder }

func TestSweepingWithNoStateFolderLeavesTheCurrentOneAlone(t *testing.T) {
	db, err := sqlite.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	t.Chdir(t.TempDir())
	canary := filepath.Join(Holds, "notes")
	for folder, stays := range map[string]bool{"": true, ".": false} {
		err := errors.Join(os.MkdirAll(Holds, 0o700), os.WriteFile(canary, []byte("text"), 0o600), Queue{DB: inFolder{db, folder}}.Sweep(t.Context()))
		if _, gone := os.Stat(canary); err != nil || (gone == nil) != stays {
			t.Errorf("with the folder %q: %v, %v", folder, err, gone)
		}
	}
}
