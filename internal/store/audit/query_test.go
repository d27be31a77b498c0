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
	onEachStore(t, func(t *testing.T, newLog logMaker) {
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
			_, err := l.catchUp(t.Context(), c.Filter, nil, func(r Record) error {
				got = append(got, r)
				return nil
			})
			must(t, err)
			slices.SortFunc(got, func(a, b Record) int { return strings.Compare(a.ID, b.ID) })
			if want := strings.ReplaceAll(c.want, "d", ""); ids(got) != want {
				t.Errorf("%+v follows %q, want %q", c.Filter, ids(got), want)
			}
		}
	})
}

func TestFiltersByExitCodeSessionAndText(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		run(t, l, Record{ID: "1", Session: "work", Outcome: "ok", ExitCode: new(0), Arguments: []byte(`{"command":"make Test"}`)})
		run(t, l, Record{ID: "2", Session: "work", Outcome: "ok", ExitCode: new(2), Arguments: []byte(`{"command":"grep \"\u00c9t\u00e9\" 100%"}`)})
		run(t, l, Record{ID: "3", Session: "workshop", Outcome: "ok", ApprovalID: "abcxyz", Arguments: []byte(`{"n":1e999,"in":[{"k":"a\/b"}]}`)})
		run(t, l, Record{ID: "4", Session: "play", Outcome: "denied", Error: "not a test", Refused: []string{"example.com:443"}})
		must(t, l.Begin(t.Context(), &Record{ID: "5", Session: "play"}))

		for _, c := range []struct {
			Filter
			want string
		}{
			{Filter{Outcome: "ok"}, "123"},
			{Filter{Outcome: Succeeded}, "13"},
			{Filter{Outcome: NonzeroExit}, "2"},
			{Filter{Outcome: Unsuccessful}, "24"},
			{Filter{Outcome: Unsuccessful, Limit: 1}, "4"},
			{Filter{Sessions: []string{"work"}}, "12"},
			{Filter{Sessions: []string{"work", "play"}, Limit: 3}, "245"},
			{Filter{Sessions: []string{"work"}, Outcome: Unsuccessful}, "2"},
			{Filter{Search: "TEST"}, "14"},
			{Filter{Search: `"été" 100%`}, "2"},
			{Filter{Search: `"command":"make`}, "1"},
			{Filter{Search: "a/b"}, "3"},
			{Filter{Search: "cxy"}, "3"},
			{Filter{Search: "shop"}, "3"},
			{Filter{Search: "example.com"}, "4"},
			{Filter{Search: "5"}, "5"},
			{Filter{Search: "duration_ns"}, ""},
			{Filter{Search: "%e"}, ""},
		} {
			if got := ids(list(t, l, c.Filter)); got != c.want {
				t.Errorf("%+v lists %q, want %q", c.Filter, got, c.want)
			}
			var followed []Record
			_, err := l.catchUp(t.Context(), c.Filter, nil, func(r Record) error {
				followed = append(followed, r)
				return nil
			})
			if want := strings.ReplaceAll(c.want, "5", ""); err != nil || c.Limit == 0 && ids(followed) != want {
				t.Errorf("%+v follows %q, want %q: %v", c.Filter, ids(followed), want, err)
			}
		}
	})
}

func TestASearchReachesPastManyPages(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		for i, start := 0, time.Now(); i < 1100; i++ {
			r := Record{ID: fmt.Sprint(i, " "), Time: start.Add(time.Duration(i/3) * time.Microsecond), Session: fmt.Sprint(i % 500), Outcome: "denied"}
			must(t, l.Refuse(t.Context(), &r))
		}
		for limit, want := range map[int]string{0: "76 576 1076 ", 2: "576 1076 ", 9: "76 576 1076 "} {
			if got := ids(list(t, l, Filter{Sessions: []string{"76"}, Limit: limit})); got != want {
				t.Errorf("the newest %d are %q, want %q", limit, got, want)
			}
		}
	})
}

func TestALongListingMissesAndRepeatsNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		var all []Record
		for i, now := 0, time.Now(); i < 1100; i++ {
			all = append(all, Record{ID: fmt.Sprint(i, " "), Time: now, Tool: fmt.Sprint("t", i%3), Outcome: "denied"})
			must(t, l.Refuse(t.Context(), &all[i]))
		}
		for _, f := range []Filter{{Limit: 1100}, {Limit: 1024, Tool: "t*"}, {Limit: 513, Outcome: "denied"}, {Limit: 1030, Search: " "}, {Limit: 600, Outcome: "denied", Search: " "}} {
			if got := list(t, l, f); ids(got) != ids(all[len(all)-f.Limit:]) {
				t.Errorf("%+v lists the wrong %d calls", f, len(got))
			}
		}
	})
}

func TestFollowShowsCallsAsTheyEnd(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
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
	})
}
