package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mitten/mitten/internal/store"
	"github.com/mitten/mitten/internal/store/postgres"
	"github.com/mitten/mitten/internal/store/sqlite"
)

// threeChains has the calls a to f, a second apart, by turns on each replica.
func threeChains(t *testing.T) (cluster, []*Log) {
	c, start := newCluster(t), time.Now()
	logs := []*Log{c.replica(t, "one", Retention{}), c.replica(t, "two", Retention{}), c.replica(t, "three", Retention{})}
	for i, id := range "abcdef" {
		run(t, logs[i%3], Record{
			ID: string(id), Time: start.Add(time.Duration(i) * time.Second), User: fmt.Sprint("user", i%2), Tool: fmt.Sprint("tool", i/2), Outcome: []string{"ok", "failed"}[i/3],
		})
	}
	return c, logs
}

func TestQueriesCoverEveryChain(t *testing.T) {
	c, _ := threeChains(t)
	l := c.replica(t, "", Retention{})
	for want, f := range map[string]Filter{
		"abcdef": {}, "cdef": {Limit: 4}, "bdf": {User: "user1"}, "cd": {Tool: "tool1"}, "abc": {Outcome: "ok"},
		"ef": {Outcome: "failed", Limit: 2}, "abef": {Tool: "tool[02]"}, "": {Outcome: Started},
	} {
		if got := ids(list(t, l, f)); got != want {
			t.Errorf("%+v lists %q, want %q", f, got, want)
		}
	}
	if report := verified(t, l); report.Calls != 6 || report.Entries != 12 || strings.Count(report.Head, ",") != 2 {
		t.Errorf("got %+v", report)
	}
}

// One replica's write stays open while another's come and go, so it is the first to begin and the last to commit.
func TestNoReplicaWaitsForAnotherAndAFollowerMissesNoLateCommit(t *testing.T) {
	c, logs := threeChains(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	slow := &write{log: logs[0], entry: logs[0].lastEntry(&Record{ID: "late", Time: time.Now().Add(-time.Hour), Outcome: "denied"})}
	open, commit, done := make(chan struct{}), make(chan struct{}), make(chan error)
	go func() {
		done <- logs[0].db.WriteChain(ctx, func(c store.Chain) error {
			// The reading sends the entry, and so makes this a transaction that holds the chain's lock.
			if err := errors.Join(slow.add(c), c.Walk(func(store.Entry) bool { return false })); err != nil {
				return err
			}
			close(open)
			<-commit
			return nil
		})
	}()
	<-open
	var got []string
	err := logs[2].Follow(ctx, Filter{Limit: 1}, func(r Record) error {
		switch got = append(got, r.ID); len(got) {
		case 1:
			run(t, logs[1], Record{ID: "quick", Outcome: "ok"})
		case 2:
			run(t, c.replica(t, "four", Retention{}), Record{ID: "newcomer", Outcome: "ok"})
		case 3:
			close(commit)
			return <-done
		default:
			stop()
		}
		return nil
	})
	if want := []string{"f", "quick", "newcomer", "late"}; !slices.Equal(got, want) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}

func TestManyWritersOfSomeChainsLoseNothing(t *testing.T) {
	c := newCluster(t)
	var wg sync.WaitGroup
	for _, name := range []string{"one", "two", "", ""} {
		l := c.replica(t, name, Retention{MaxRecords: 20})
		for i := range 8 {
			wg.Go(func() {
				run(t, l, by(fmt.Sprint("calm", i)))
				for range 10 {
					run(t, l, by("busy"))
				}
			})
		}
	}
	wg.Wait()
	l := c.replica(t, "", Retention{})
	busy := len(list(t, l, Filter{User: "busy"}))
	if report := verified(t, l); busy < 3*19 || busy > 3*20 || report.Calls != int64(busy+4*8) {
		t.Errorf("busy has %d calls in three chains, and the report is %+v", busy, report)
	}
}

func TestVerifyFindsARemovedChain(t *testing.T) {
	remove := func(chain int) string {
		return fmt.Sprintf("DELETE FROM audit WHERE chain = %d; DELETE FROM audit_head WHERE chain = %[1]d;", chain)
	}
	for change, want := range map[string]string{
		remove(2): "chain 2 of 3",
		remove(3): "chain 3 of 3",
		"DELETE FROM audit_head WHERE chain = 3; UPDATE audit_count SET chains = 2": "the count of chains is wrong",
		"DELETE FROM audit WHERE chain = 2":                                         "in the chain of replica two, entries 1 to 4 were removed",
		// The same name, in a spelling that no query for it would find.
		"UPDATE audit SET user = '\ufdd075ser0' WHERE chain = 3 AND seq = 1": "in the chain of replica three, entry 1 was changed",
		// Only a head that was kept elsewhere shows this.
		remove(3) + "UPDATE audit_count SET chains = 2": "",
	} {
		c, logs := threeChains(t)
		head := verified(t, logs[0]).Head
		run(t, logs[0], sample())
		if got := problem(t, logs[0], head); got != "" {
			t.Fatalf("with an earlier head: %s", got)
		}
		_, err := c.Exec(change)
		must(t, err)
		if got := problem(t, logs[0], ""); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("after %s: got %q", change, got)
		}
		if problem(t, logs[0], head) == "" {
			t.Errorf("the earlier head does not show %s", change)
		}
	}
}

func TestAChainThatNobodyWritesIsPruned(t *testing.T) {
	_, logs := threeChains(t)
	l, now := logs[0], time.Now()
	l.now = func() time.Time { return now }
	must(t, logs[1].db.WriteChain(t.Context(), func(c store.Chain) (err error) {
		for i := 0; i <= maxPruned && err == nil; i++ {
			err = (&write{log: l, entry: l.lastEntry(&Record{Outcome: "denied"})}).add(c)
		}
		return err
	}))
	run(t, logs[2], Record{ID: "newer", Time: now.Add(48 * time.Hour), Outcome: "ok"})
	head := ""
	for _, step := range []struct{ days, want int64 }{{89, maxPruned + 8}, {2, 1}, {2, 0}, {1, 0}} {
		now = now.Add(time.Duration(step.days) * 24 * time.Hour)
		must(t, l.PruneOld(t.Context()))
		if got := problem(t, l, head); got != "" {
			t.Errorf("with the head from before: %s", got)
		}
		report := verified(t, l)
		if head = report.Head; report.Calls != step.want {
			t.Fatalf("%d days later there are %d calls, want %d", step.days, report.Calls, step.want)
		}
	}
	// Its replica may come back, and remembers a head that has moved.
	run(t, logs[1], sample())
	if got := verified(t, l).Calls; got != 1 {
		t.Errorf("got %d calls, want 1", got)
	}
}

func importInto(t *testing.T, to, from *Log) {
	t.Helper()
	_, err := to.db.(*postgres.DB).Import(t.Context(), from.db.(store.Source))
	must(t, err)
}

func TestAnImportedChainKeepsItsHashes(t *testing.T) {
	pruned, _ := newSQLiteLog(t, Retention{MaxRecords: 300})
	for i := range 800 {
		r := by("busy\x00")
		if i > 100 && i%3 == 0 {
			r.User = "calm"
		}
		run(t, pruned, r)
	}
	if report := verified(t, pruned); report.Pruned == 0 || report.Unlinked == 0 || report.Entries < 1000 {
		t.Fatalf("it should be long, pruned and have gaps: %+v", report)
	}
	sources := map[string]*Log{"pruned": pruned}
	for version, state := range map[string]string{"schema 1": "../sqlite/testdata/v1", "the last release": "../../../e2e/testdata/released-0ec6775/state"} {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS(state)))
		db, err := sqlite.Open(dir)
		must(t, err)
		defer db.Close()
		sources[version] = New(db, Retention{MaxAge: 100 * 365 * 24 * time.Hour})
	}
	for name, from := range sources {
		to := newCluster(t).replica(t, "one", Retention{})
		for _, step := range []string{"at first", "again", "once it has grown"} {
			if step == "once it has grown" {
				for range 20 {
					run(t, from, by("busy\x00"))
				}
			}
			importInto(t, to, from)
			if got, want := verified(t, to), verified(t, from); got != want || got.Calls == 0 {
				t.Errorf("%s, %s: got %+v, want %+v", name, step, got, want)
			}
		}
		if got, want := list(t, to, Filter{}), list(t, from, Filter{}); ids(got) != ids(want) {
			t.Errorf("%s lists other calls", name)
		}
		run(t, to, sample())
		if got := problem(t, to, verified(t, from).Head); got != "" {
			t.Errorf("%s, with the old server's head: %s", name, got)
		}
	}
}
