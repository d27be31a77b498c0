package cluster

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

func TestAReleaseWithNoAnswerIsSeenThrough(t *testing.T) {
	url, ctx := clustertest.Database(t), t.Context()
	link := clustertest.NewLink(t, url)
	var db *postgres.DB
	clustertest.Eventually(t, func() (err error) {
		db, err = postgres.Open(ctx, postgres.Options{URL: link.URL, Timeout: 500 * time.Millisecond})
		return err
	})
	defer db.Close()
	r, err := Join(ctx, Options{
		Config: &config.Cluster{Database: url, Lease: time.Hour}, State: t.TempDir(), DB: db,
		Address: "127.0.0.1:1", Key: []byte("key"), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	s := store.Session{ID: "one", User: "ada", Created: time.Now(), Owner: r.Name(), Fence: 1}
	if err := r.leases.AddSession(ctx, s, 1); err != nil {
		t.Fatal(err)
	}

	link.Stall()
	released := make(chan error, 1)
	go func() { released <- r.Release(ctx, s) }()
	clustertest.Eventually(t, func() error {
		if len(released) == 0 && link.Held() < 3 {
			return errors.New("it has yet to try again")
		}
		return nil
	})
	link.Resume()
	if err := <-released; err != nil {
		t.Errorf("it gave up while its write could still arrive: %v", err)
	}
	if got := clustertest.Query(t, url, "SELECT owner IS NULL AND fence = 2 FROM sessions"); got != "t" {
		t.Errorf("released once: %s", got)
	}
	// As when the first try was kept, and only its answer lost.
	if err := r.Release(ctx, s); err != nil {
		t.Errorf("a second release: %v", err)
	}
}

// onLog is called at each line of a log.
type onLog func()

func (f onLog) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAStartingReplicaWaitsOutALapseOfTheDatabase(t *testing.T) {
	url := clustertest.Database(t)
	db, err := postgres.Open(t.Context(), postgres.Options{URL: url})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	link := clustertest.NewLink(t, url)
	link.Cut()
	// The link is back once the replica has said that it waits.
	r, err := Join(t.Context(), Options{
		Config: &config.Cluster{Database: link.URL, Lease: time.Hour}, State: t.TempDir(), DB: db,
		Address: "127.0.0.1:1", Key: []byte("key"), Logger: slog.New(slog.NewTextHandler(onLog(link.Resume), nil)),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if _, err := r.Lease(); err != nil {
		t.Error(err)
	}
}
