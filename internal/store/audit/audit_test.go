package audit

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/mitten/mitten/internal/store"
)

func TestEveryFieldComesBack(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		want := sample()
		want.Time, want.Decision, want.ApprovalID = time.Now().Truncate(time.Microsecond), "approved", "A1"
		want.Outcome, want.Error, want.ExitCode = "timeout", "too slow", new(137)
		want.Reached, want.Refused = []string{"a.test:443"}, []string{"b.test:80"}
		run(t, l, want)
		must(t, l.Refuse(t.Context(), &want))
		if diff := cmp.Diff([]Record{want, want}, list(t, l, Filter{}), cmpopts.IgnoreUnexported(Record{})); diff != "" {
			t.Error(diff)
		}
		if report := verified(t, l); report.Calls != 2 || report.Entries != 3 {
			t.Errorf("got %+v, want 2 calls in 3 entries", report)
		}
	})
}

func TestADecisionMadeWhileTheCallRanComesBack(t *testing.T) {
	l, _ := newSQLiteLog(t, Retention{})
	r := sample()
	must(t, l.Begin(t.Context(), &r))
	r.Decision, r.DecidedBy, r.ApprovalID, r.Outcome = "approved", "bob", "A1", "ok"
	must(t, l.End(t.Context(), &r))
	if got := list(t, l, Filter{Search: "a1"}); len(got) != 1 || got[0].verdict() != (verdict{"approved", "bob", "A1"}) {
		t.Errorf("got %+v", got)
	}
	verified(t, l)
}

func TestACancelledCallIsStillClosed(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		ctx, cancel := context.WithCancel(t.Context())
		r := sample()
		must(t, l.Begin(ctx, &r))
		if got := list(t, l, Filter{}); len(got) != 1 || got[0].Outcome != Started {
			t.Fatalf("before its end, got %+v", got)
		}
		cancel()
		r.Outcome = "failed"
		must(t, l.End(ctx, &r))
		must(t, l.Refuse(ctx, &Record{Outcome: "failed"}))
		if got := list(t, l, Filter{Outcome: "failed"}); len(got) != 2 {
			t.Errorf("got %+v, want 2 failures", got)
		}
	})
}

func TestOverlappingCallsKeepTheirOwnOutcomes(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		var wg sync.WaitGroup
		for i := range 64 {
			wg.Go(func() {
				r := Record{ID: fmt.Sprint(i), Outcome: "failed", Error: fmt.Sprint(i)}
				if err := l.Begin(t.Context(), &r); err != nil {
					t.Error(err)
				}
				r.Outcome = "failed"
				if err := l.End(t.Context(), &r); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		for _, r := range list(t, l, Filter{}) {
			if r.ID != r.Error {
				t.Errorf("call %s has the end of call %q", r.ID, r.Error)
			}
		}
		if calls := verified(t, l).Calls; calls != 64 {
			t.Errorf("got %d calls, want 64", calls)
		}
	})
}

// The digest is of the layout that the docs give. Were it to change, no
// existing trail would verify.
func TestTheHashIsStable(t *testing.T) {
	got := hash(origin, store.Entry{Seq: 1, Kind: "call", Call: 2, Time: 3, User: "ada", Tool: "fs:glob", Outcome: "ok", Body: "{}"})
	if want := "f6773459d3c01ee7f3188c9364dd7b73cafd42222722458f8f52dd4c5c5767a0"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestHugeRecordsKeepWhatTells(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		huge := strings.Repeat("é\x01", 1<<16)
		args := map[string]any{"content": huge, "path": "notes.txt", "command": "echo " + huge + "; rm -r old", "append": true}
		for i := range 500 {
			args[fmt.Sprint("a", i)] = "padding"
		}
		r := sample()
		r.Arguments, r.Tool, r.Error, r.Refused = json.RawMessage(encode(args)), huge, huge, slices.Repeat([]string{huge}, 100)
		run(t, l, r)

		got := list(t, l, Filter{})[0]
		var kept struct {
			Path, Command string
			Append        bool
		}
		must(t, json.Unmarshal(got.Arguments, &kept))
		if kept.Path != "notes.txt" || !kept.Append || !strings.HasPrefix(kept.Command, "echo ") || !strings.HasSuffix(kept.Command, "; rm -r old") {
			t.Errorf("kept %+v", kept)
		}
		if got.ArgumentsSHA256 != fmt.Sprintf("%x", sha256.Sum256(r.Arguments)) || got.ArgumentsBytes != len(r.Arguments) {
			t.Errorf("the whole is described as %s, %d bytes", got.ArgumentsSHA256, got.ArgumentsBytes)
		}
		if len(got.Tool) > maxName || len(got.Error) > maxText || len(got.Refused) != maxHosts+1 || got.Refused[maxHosts] != "and 36 more" {
			t.Errorf("kept %d bytes of tool, %d of error and %d hosts", len(got.Tool), len(got.Error), len(got.Refused))
		}
	})
}

func TestOddArgumentsAreRecorded(t *testing.T) {
	onEachStore(t, func(t *testing.T, newLog logMaker) {
		l, _ := newLog(t, Retention{})
		for given, want := range map[string]string{
			"": `{}`, `{"path": `: `"{\"path\": "`, "[1,\n 2]": `[1,2]`, "{\"a\":\"\xff\"}": "{\"a\":\"\ufffd\"}", "\x00": `"\u0000"`,
		} {
			must(t, l.Refuse(t.Context(), &Record{Tool: "a\x00\xffb", Arguments: json.RawMessage(given), Outcome: "invalid_arguments"}))
			if got := list(t, l, Filter{Limit: 1})[0].Arguments; string(got) != want {
				t.Errorf("%q was kept as %s, want %s", given, got, want)
			}
		}
		verified(t, l)
	})
}

func TestBoundedArgumentsAreShortJSON(t *testing.T) {
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Repeat(rapid.StringN(0, 4, -1).Draw(t, "unit"), rapid.IntRange(0, 2000).Draw(t, "times"))
	})
	rapid.Check(t, func(t *rapid.T) {
		raw := encode(rapid.MapOfN(rapid.OneOf(rapid.SampledFrom(telling), text), text, 0, 40).Draw(t, "arguments"))
		if rapid.Bool().Draw(t, "torn") {
			raw = raw[:len(raw)/2]
		}
		if kept, _ := boundArguments([]byte(raw)); len(kept) > maxArguments || !json.Valid(kept) || !utf8.Valid(kept) {
			t.Fatalf("kept %d bytes: %s", len(kept), kept)
		}
	})
}
