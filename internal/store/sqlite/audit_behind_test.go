package sqlite

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
)

// A second DB has its own connections and locks, as another process would.
func TestAllThatFollowsAWriteBehindSeesIt(t *testing.T) {
	dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	succeed(t, os.Symlink(dir, link))
	other := openIn(t, link)
	last := func(db *DB) int64 {
		ends, err := db.LastEntries(t.Context())
		succeed(t, err)
		return ends[0]
	}
	var seen int64
	head := func(c store.Chain) error { seen = c.Head().Seq; return nil }
	for name, follow := range map[string]func(writer *DB){
		"a list":        func(*DB) { seen = last(other) },
		"a walk":        func(*DB) { succeed(t, other.ReadChains(t.Context(), head)) },
		"its own write": func(writer *DB) { succeed(t, writer.WriteChain(t.Context(), head)) },
		"its end": func(writer *DB) {
			succeed(t, writer.Close())
			succeed(t, other.sql.QueryRow("SELECT seq FROM audit_head").Scan(&seen))
		},
	} {
		writer := openIn(t, dir)
		succeed(t, writer.WriteChain(t.Context(), addEntry)) // the first waits for the disk, perhaps longer than a reader would
		want := last(other) + 1
		slowly := func(c store.Chain) error {
			time.Sleep(30 * time.Millisecond) // so that whoever does not wait is too early
			return addEntry(c)
		}
		if !writer.WriteBehind(slowly, func(err error) { t.Error(err) }) {
			t.Fatal("an idle store took no write")
		}
		if follow(writer); seen != want {
			t.Errorf("%s saw %d entries, want %d", name, seen, want)
		}
	}
}

func TestAWriteBehindIsOneAtATimeAndReportsItsFailure(t *testing.T) {
	db, broken := openIn(t, t.TempDir()), errors.New("broken")
	release, failures := make(chan struct{}), make(chan error, 2)
	report := func(err error) { failures <- err }
	if !db.WriteBehind(func(store.Chain) error { <-release; return broken }, report) {
		t.Fatal("an idle store took no write")
	}
	if db.WriteBehind(addEntry, report) {
		t.Error("it took a second")
	}
	close(release)
	if err := <-failures; !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	succeed(t, db.WriteChain(t.Context(), addEntry))
}

func TestTheWritersConnectionSeesAHostRevokedElsewhere(t *testing.T) {
	dir, host := t.TempDir(), store.Host{Workspace: "/work", User: "ada", Host: "example.com"}
	db, other := openIn(t, dir), openIn(t, dir)
	succeed(t, db.WriteChain(t.Context(), addEntry))
	succeed(t, other.RememberHosts(t.Context(), []store.Host{host}))
	for _, want := range []int{1, 0} {
		if list, ok := db.hostsByWriter(host.User, host.Workspace); !ok || len(list) != want {
			t.Errorf("got %v, %v; want %d hosts", list, ok, want)
		}
		succeed(t, other.ForgetHost(t.Context(), host))
	}
}
