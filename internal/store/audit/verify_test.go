package audit

import (
	"strings"
	"testing"
	"time"
)

func problem(t *testing.T, l *Log, kept string) string {
	t.Helper()
	report, err := l.Verify(t.Context(), kept)
	must(t, err)
	return report.Problem
}

func TestVerifyFindsEachChange(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		for change, want := range map[string]string{
			"UPDATE audit SET body = replace(body, 'make', 'true') WHERE seq = 3": "entry 3 was changed",
			"UPDATE audit SET outcome = 'denied' WHERE seq = 10":                  "entry 10 was changed",
			"UPDATE audit SET kind = 'other' WHERE seq = 3":                       "entry 3 was changed",
			"UPDATE audit SET kind = 'prune' WHERE seq = 3":                       "entry 3 was changed",
			"UPDATE audit SET call = 1 WHERE seq = 4":                             "entry 4 was changed",
			"UPDATE audit SET time = time + 1 WHERE seq = 1":                      "entry 1 was changed",
			"UPDATE audit SET user = 'bob' WHERE seq = 3":                         "entry 3 was changed",
			"UPDATE audit SET tool = 'fs:glob' WHERE seq = 3":                     "entry 3 was changed",
			"UPDATE audit SET user = user || tool, tool = '' WHERE seq = 3":       "entry 3 was changed",
			"UPDATE audit SET hash = '' WHERE seq = 10":                           "entry 10 was changed",

			"UPDATE audit SET seq = -seq WHERE seq IN (3, 5); UPDATE audit SET seq = 8 + seq WHERE seq < 0":                "entry 3 was changed or moved",
			"CREATE TABLE one AS SELECT * FROM audit LIMIT 1; UPDATE one SET seq = 0; INSERT INTO audit SELECT * FROM one": "entry 0 was changed",

			"DELETE FROM audit WHERE seq <= 2": "entries 1 to 2 were removed",
			"DELETE FROM audit WHERE seq = 5":  "entry 5 was removed",
			"DELETE FROM audit WHERE seq = 10": "entry 10 was removed from the end",
			"DELETE FROM audit":                "entries 1 to 10 were removed from the end",
			"DELETE FROM audit_head":           "head of the audit chain was removed",
			"UPDATE audit_head SET seq = 8":    "does not match the head",
			"UPDATE audit_head SET calls = 9":  "does not match the head",
		} {
			t.Run(want, func(t *testing.T) {
				l, file := newLog(t, Retention{})
				for range 5 {
					run(t, l, sample())
				}
				verified(t, l)
				_, err := file.Exec(change)
				must(t, err)
				if got := problem(t, l, ""); !strings.Contains(got, want) {
					t.Errorf("after %s: got %q", change, got)
				}
				// Whether or not another call can be recorded, it must not mend the chain.
				_ = l.Refuse(t.Context(), &Record{Outcome: "denied"})
				if problem(t, l, "") == "" {
					t.Errorf("a later call hid %s", change)
				}
			})
		}
	})
}

func TestOnlyAKeptHeadFindsACarefulCut(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, file := newLog(t, Retention{})
		run(t, l, sample())
		early := verified(t, l).Head
		run(t, l, sample())
		late := verified(t, l).Head
		_, err := file.Exec("DELETE FROM audit WHERE seq > 2; UPDATE audit_head SET seq = 2, calls = 1, hash = '" + early + "'")
		must(t, err)
		run(t, l, sample())

		verified(t, l)
		if got := problem(t, l, strings.ToUpper(early)); got != "" {
			t.Errorf("with a head from before the cut: %s", got)
		}
		if got := problem(t, l, late); !strings.Contains(got, "rewritten or cut short") {
			t.Errorf("with a head from after it: %q", got)
		}
	})
}

func TestPruningByCount(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		for _, most := range []int{1, 3, 100} {
			l, file := newLog(t, Retention{MaxRecords: most})
			run(t, l, sample())
			first := verified(t, l).Head
			for i := range 3 * most {
				r := sample()
				run(t, l, r)
				got := list(t, l, Filter{})
				if n := len(got); n > most || n < min(i+2, most*95/100) || got[n-1].ID != r.ID || got[n-1].Outcome != "ok" {
					t.Fatalf("keeping %d, after %d calls there are %d", most, i+2, n)
				}
			}
			if report := verified(t, l); report.Pruned == 0 || report.Entries > 3*int64(most) {
				t.Errorf("keeping %d, got %+v", most, report)
			}
			if got := problem(t, l, first); !strings.Contains(got, "has been pruned") {
				t.Errorf("with a pruned head: %q", got)
			}
			_, err := file.Exec("DELETE FROM audit WHERE seq = (SELECT min(seq) FROM audit)")
			must(t, err)
			if got := problem(t, l, ""); !strings.Contains(got, "was removed") {
				t.Errorf("a removal passed for pruning: %q", got)
			}
		}
	})
}

func TestPruningByAge(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		now := time.Now()
		l.now = func() time.Time { return now }
		open := sample()
		must(t, l.Begin(t.Context(), &open))
		for range maxPruned {
			must(t, l.Refuse(t.Context(), &Record{Outcome: "denied"}))
		}
		for _, step := range []struct{ days, want int64 }{{89, maxPruned + 2}, {2, 3}, {0, 3}, {365, 1}} {
			now = now.Add(time.Duration(step.days) * 24 * time.Hour)
			run(t, l, sample())
			if got := verified(t, l).Calls; got != step.want {
				t.Fatalf("%d days later there are %d calls, want %d", step.days, got, step.want)
			}
		}
		open.Outcome = "timeout"
		must(t, l.End(t.Context(), &open))
		if got := list(t, l, Filter{Outcome: "timeout"}); len(got) != 0 || verified(t, l).Calls != 1 {
			t.Errorf("the end of a pruned call shows as %+v", got)
		}
	})
}
