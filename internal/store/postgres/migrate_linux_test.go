package postgres

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mitten/mitten/internal/cluster/clustertest"
	"github.com/mitten/mitten/internal/display/hint"
)

func TestReplicasMigrateAtOnce(t *testing.T) {
	url := clustertest.Schema(t)
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			db, err := Open(t.Context(), Options{URL: url})
			if err == nil {
				err = db.Close()
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestMigrationsRunOnceAndWholeAndANewerSchemaIsRefused(t *testing.T) {
	url := clustertest.Schema(t)
	db, err := Open(t.Context(), Options{URL: url})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	steps := append(slices.Clone(migrations), "CREATE TABLE later (x text)")
	if err := db.migrate(t.Context(), append(steps, "nonsense")); err == nil || !strings.Contains(err.Error(), "syntax error") {
		t.Errorf("got %v", err)
	}
	for range 2 {
		if err := db.migrate(t.Context(), steps); err != nil {
			t.Fatal(err)
		}
	}
	if err := exec(t.Context(), db, "INSERT INTO later VALUES (1)"); err != nil {
		t.Error(err)
	}
	if _, err := Open(t.Context(), Options{URL: url}); err == nil || !strings.Contains(hint.Text(err), "upgrade Mitten") {
		t.Errorf("an older Mitten got %v", err)
	}
}

func TestNoErrorShowsThePassword(t *testing.T) {
	good := clustertest.Schema(t)
	const secret = clustertest.DatabasePassword
	for url, want := range map[string]string{
		strings.Replace(good, secret, secret+"x", 1):        "password authentication failed",
		strings.Replace(good, "/postgres?", "/none?", 1):    `"none" does not exist`,
		strings.Replace(good, secret, "1/"+secret, 1):       "percent-encode",
		strings.Replace(good, secret, "a@"+secret, 1):       "percent-encode",
		strings.Replace(good, secret, "%zz"+secret, 1):      "percent-encode",
		strings.Replace(good, "postgres://", "mysql://", 1): "postgres://",
		strings.Replace(good, "disable", "sometimes", 1):    "parameters",
		strings.Replace(good, "disable", "verify-full", 1):  "TLS",
		good + "&statement_timeout=soon&password=" + secret: "milliseconds",
	} {
		_, err := Open(t.Context(), Options{URL: url})
		if err == nil {
			t.Fatalf("%s opened", url)
		}
		if text := hint.Text(err); !strings.Contains(text, want) || !strings.Contains(text, "cluster.database") || strings.Contains(text, secret) {
			t.Errorf("%s: got %s", url, text)
		}
	}
}
