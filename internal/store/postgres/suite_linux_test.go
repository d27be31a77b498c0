package postgres_test

import (
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/storetest"
)

func TestTheSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) storetest.Open {
		url := clustertest.Schema(t)
		return func() store.Store { return connect(t, postgres.Options{URL: url}) }
	})
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t testing.TB, o postgres.Options) *postgres.DB {
	t.Helper()
	o.Folder = t.TempDir()
	db, err := postgres.Open(t.Context(), o)
	succeed(t, err)
	t.Cleanup(func() { succeed(t, db.Close()) })
	return db
}
