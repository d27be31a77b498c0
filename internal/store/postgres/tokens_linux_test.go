package postgres_test

import (
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
)

func TestAReplicaWatchesOnlyItsUsersAndRecentRevocations(t *testing.T) {
	url, ctx := clustertest.Database(t), t.Context()
	db := connect(t, postgres.Options{URL: url})
	for id, user := range map[string]string{"here": "ada", "old": "ada", "elsewhere": "bob", "recent": "bob"} {
		succeed(t, db.AddToken(ctx, store.Token{ID: id, Hash: id, User: user}))
	}
	succeed(t, db.RevokeToken(ctx, "old"))
	clustertest.Query(t, url, "UPDATE tokens SET ended = ended - interval '3 hours'")
	succeed(t, db.RevokeToken(ctx, "recent"))
	if got, err := db.TokensToWatch(ctx, []string{"ada"}); len(got) != 2 || got[0].ID != "here" || got[1].ID != "recent" {
		t.Errorf("got %+v, %v", got, err)
	}
}
