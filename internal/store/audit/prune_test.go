package audit

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func by(user string) Record {
	r := sample()
	r.User = user
	return r
}

func TestAFloodPrunesOnlyItsOwnUser(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		const most = 40
		l, file := newLog(t, Retention{MaxRecords: most})
		for range 3 {
			run(t, l, by("calm"))
			run(t, l, by("busy"))
		}
		for range 10 * most {
			run(t, l, by("busy"))
		}
		if calm, busy := len(list(t, l, Filter{User: "calm"})), len(list(t, l, Filter{User: "busy"})); calm != 3 || busy > most || busy < most*9/10 {
			t.Errorf("calm has %d calls and busy %d", calm, busy)
		}
		var rows int
		must(t, file.QueryRow("SELECT count(*) FROM audit").Scan(&rows))
		if report := verified(t, l); rows > 3*most || report.Unlinked != 3 {
			t.Errorf("the file keeps %d rows, and the report is %+v", rows, report)
		}

		head := verified(t, l).Head
		run(t, l, by("busy"))
		if got := problem(t, l, head); got != "" {
			t.Errorf("with a recent head: %s", got)
		}

		later := time.Now().Add(100 * 24 * time.Hour)
		l.now = func() time.Time { return later }
		run(t, l, by("calm"))
		if report := verified(t, l); report.Calls != 1 || report.Unlinked != 0 {
			t.Errorf("once all has expired, the report is %+v", report)
		}
	})
}

func TestNoChangePassesForAGap(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		// Entries 1, 2, 5 and 6 are calm's, and 4 is a gap.
		for change, want := range map[string]string{
			"DELETE FROM audit WHERE seq = 2":                       "are gone",
			"DELETE FROM audit WHERE seq IN (5, 6)":                 "are gone",
			"DELETE FROM audit WHERE seq = 4":                       "entries 3 to 4 were removed",
			"UPDATE audit SET kind = 'gap' WHERE seq = 5":           "are gone",
			"UPDATE audit SET hash = '' WHERE seq = 4":              "entry 5 was changed",
			"UPDATE audit SET outcome = 'denied' WHERE seq = 2":     "entry 2 was changed",
			"UPDATE audit SET kind = 'call' WHERE kind = 'gap'":     "entry 3 was removed",
			"UPDATE audit SET body = '{}' WHERE kind = 'prune'":     "was changed",
			"UPDATE audit SET tool = 'none' WHERE user = 'calm'":    "entry 1 was changed",
			"UPDATE audit SET seq = 3 WHERE seq = 4 AND body = '' ": "entry 4 was removed",
		} {
			l, file := newLog(t, Retention{MaxRecords: 2})
			for _, user := range []string{"calm", "busy", "calm", "busy", "busy", "busy"} {
				run(t, l, by(user))
			}
			verified(t, l)
			_, err := file.Exec(change)
			must(t, err)
			if got := problem(t, l, ""); !strings.Contains(got, want) {
				t.Errorf("after %s: got %q", change, got)
			}
			for range 3 {
				run(t, l, by("busy"))
			}
			if problem(t, l, "") == "" && !strings.Contains(change, "'prune'") { // that entry itself has been pruned since
				t.Errorf("later pruning hid %s", change)
			}
		}
	})
}

func TestEachUserKeepsTheirNewestCalls(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		const most = 3
		l, _ := newLog(t, Retention{MaxRecords: most, MaxAge: time.Hour})
		now := time.Now()
		l.now = func() time.Time { return now }
		rapid.Check(t, func(rt *rapid.T) {
			now = now.Add(2 * time.Hour) // what the last round left expires
			made, open := map[string][]string{}, []*Record{}
			for _, step := range rapid.SliceOfN(rapid.IntRange(0, 3), 1, 25).Draw(rt, "steps") {
				if now = now.Add(time.Millisecond); step < 3 {
					r := by(fmt.Sprint("user", step))
					must(t, l.Begin(t.Context(), &r))
					made[r.User], open = append(made[r.User], r.ID), append(open, &r)
				} else if len(open) > 0 {
					open[0].Outcome = "ok"
					must(t, l.End(t.Context(), open[0]))
					open = open[1:]
				}
			}
			for user, ids := range made {
				var kept []string
				for _, r := range list(t, l, Filter{User: user}) {
					kept = append(kept, r.ID)
				}
				if want := ids[max(0, len(ids)-most):]; !slices.Equal(kept, want) {
					rt.Fatalf("%s has %q, want %q", user, kept, want)
				}
			}
			verified(t, l)
		})
	})
}
