package clustertest

import (
	"fmt"
	"sync/atomic"
	"testing"
)

var schemas atomic.Int64

// Schema is a quicker [Database], for tests that need dozens. All share their advisory locks and notifications.
func Schema(t testing.TB) string {
	t.Helper()
	needPostgres(t)
	p, err := sharedPostgres()
	must(t, err)
	name := fmt.Sprint("test", schemas.Add(1))
	p.Query(t, "CREATE SCHEMA "+name+" AUTHORIZATION mitten")
	return p.url("mitten", "postgres") + "&search_path=" + name
}
