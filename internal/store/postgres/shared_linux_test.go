package postgres_test

import (
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/storetest"
)

func TestTheSharedSuite(t *testing.T) {
	storetest.RunShared(t, func(t *testing.T) func() store.Shared {
		url := clustertest.Schema(t)
		return func() store.Shared { return connect(t, postgres.Options{URL: url}).Shared() }
	})
}
