package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

func ids(records []Record) string {
	var all strings.Builder
	for _, r := range records {
		all.WriteString(r.ID)
	}
	return all.String()
}

func TestFilters(t *testing.T) {
	l, _ := newLog(t, Retention{})
	start := time.Now()
	at := func(seconds int) time.Time { return start.Add(time.Duration(seconds) * time.Second) }
	run(t, l, Record{ID: "a", Time: at(0), User: "ada", Tool: "fs:read_file", Outcome: "ok"})
	run(t, l, Record{ID: "c", Time: at(2), User: "bob", Tool: "fs:write_file", Outcome: "denied"})
	must(t, l.Refuse(t.Context(), &Record{ID: "b", Time: at(1), User: "ada", Tool: "files:a/b", Outcome: "denied"}))
	must(t, l.Begin(t.Context(), &Record{ID: "d", Time: at(3), User: "bob", Tool: "system:shell"}))
	run(t, l, Record{ID: "e", Time: at(3), User: "ada", Tool: "system:shell", Outcome: "ok"})

	for _, c := range []struct {
		Filter
		want string
	}{
		{Filter{}, "abcde"},
		{Filter{Limit: 1}, "e"},
		{Filter{Limit: 9}, "abcde"},
		{Filter{Since: at(1), Until: at(3)}, "bc"},
		{Filter{Until: at(3), Limit: 2}, "bc"},
		{Filter{Tool: "fs:*"}, "ac"},
		{Filter{Tool: "fs_read_file"}, "a"},
		{Filter{Tool: "f*", Limit: 2}, "bc"},
		{Filter{Tool: "git:*"}, ""},
		{Filter{User: "bob"}, "cd"},
		{Filter{Outcome: "ok"}, "ae"},
		{Filter{Outcome: "denied"}, "bc"},
		{Filter{Outcome: "denied", Limit: 1}, "c"},
		{Filter{Outcome: "denied", User: "ada", Tool: "f*"}, "b"},
		{Filter{Outcome: Started}, "d"},
	} {
		if got := ids(list(t, l, c.Filter)); got != c.want {
			t.Errorf("%+v lists %q, want %q", c.Filter, got, c.want)
		}
		if c.Limit > 0 || c.Outcome == Started {
			continue
		}
		// A follower picks the same calls, but for the one that never ends.
		var got []Record
		_, err := l.catchUp(t.Context(), c.Filter, 0, func(r Record) error {
			got = append(got, r)
			return nil
		})
		must(t, err)
		slices.SortFunc(got, func(a, b Record) int { return strings.Compare(a.ID, b.ID) })
		if want := strings.ReplaceAll(c.want, "d", ""); ids(got) != want {
			t.Errorf("%+v follows %q, want %q", c.Filter, ids(got), want)
		}
	}
}

func TestALongListingMissesAndRepeatsNothing(t *testing.T) {
	l, _ := newLog(t, Retention{})
	var all []Record
	for i, now := 0, time.Now(); i < 1100; i++ {
		all = append(all, Record{ID: fmt.Sprint(i, " "), Time: now, Tool: fmt.Sprint("t", i%3), Outcome: "denied"})
		must(t, l.Refuse(t.Context(), &all[i]))
	}
	for _, f := range []Filter{{Limit: 1100}, {Limit: 1024, Tool: "t*"}, {Limit: 513, Outcome: "denied"}} {
		if got := list(t, l, f); ids(got) != ids(all[len(all)-f.Limit:]) {
			t.Errorf("%+v lists the wrong %d calls", f, len(got))
		}
	}
}

func TestFollowShowsCallsAsTheyEnd(t *testing.T) {
	l, _ := newLog(t, Retention{})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	slow := Record{ID: "slow"}
	must(t, l.Begin(ctx, &slow))
	var got []string
	err := l.Follow(ctx, Filter{}, func(r Record) error {
		got = append(got, r.ID+" "+r.Outcome)
		switch len(got) {
		case 1:
			run(t, l, Record{ID: "quick", Outcome: "ok"})
		case 2:
			slow.Outcome = "timeout"
			return l.End(ctx, &slow)
		default:
			stop()
		}
		return nil
	})
	if want := []string{"slow started", "quick ok", "slow timeout"}; !slices.Equal(got, want) || !errors.Is(err, context.Canceled) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}
