package web

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mitten/mitten/tool"
)

const braveKey = "canary-key"

// searcher returns the tool, and the pauses that it would have made.
func (w *world) searcher(handler http.HandlerFunc) (brave, *[]time.Duration) {
	var pauses []time.Duration
	return brave{w.endpoint(w.serve("brave.test", handler) + "/search"), braveKey, func(_ context.Context, d time.Duration) error {
		pauses = append(pauses, d)
		return nil
	}}, &pauses
}

// answer replies with a status, a body, and headers as names and values.
func answer(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func TestSearch(t *testing.T) {
	w := newWorld(t)
	asked := make(chan string, 1)
	b, _ := w.searcher(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.Header.Get("X-Subscription-Token") + " " + r.URL.RawQuery
		if r.FormValue("q") == "nothing" {
			fmt.Fprint(w, `{"type":"search"}`)
			return
		}
		fmt.Fprint(w, `{"web":{"results":[{"title":"A &amp; B","url":"https://a.test","description":"<strong>Go</strong> canary-key"},
			{"title":"C","url":"https://c.test"},{"title":"D"}]}}`)
	})
	search := func(in searchInput, wantQuery string) *searchOutput {
		t.Helper()
		out, err := b.search(t.Context(), w.session(), in)
		if err != nil {
			t.Fatal(err)
		}
		wantWords(t, <-asked, braveKey+" "+wantQuery)
		return out
	}
	out := search(searchInput{"a&b c", 2}, "count=2&q=a%26b+c&text_decorations=false")
	if want := "1. A & B\n   https://a.test\n   Go [redacted]\n2. C\n   https://c.test\n"; out.Render() != want || out.Count != 2 {
		t.Errorf("got %q", out.Render())
	}
	wantJSON(t, search(searchInput{Query: "nothing"}, "count=5"), `{"query":"nothing","results":[],"count":0}`)
	search(searchInput{strings.Repeat("é", 400), 99}, "count=20")
	search(searchInput{Query: strings.Repeat("a ", 50)}, "count=5")

	for _, in := range []searchInput{{Query: " "}, {Query: strings.Repeat("é", 401)}, {Query: strings.Repeat("a ", 51)}, {"a", -1}} {
		_, err := b.search(t.Context(), w.session(), in)
		wantError(t, err, tool.InvalidArguments)
	}
}

func TestSearchFailures(t *testing.T) {
	const remaining, reset = "X-RateLimit-Remaining", "X-RateLimit-Reset"
	perSecond := answer(429, `{"error":{"code":"RATE_LIMITED"}}`, remaining, "0, 900", reset, "2, 864000")
	for name, c := range map[string]struct {
		replies []http.HandlerFunc
		code    tool.Code
		words   string
	}{
		"bad key":        {[]http.HandlerFunc{answer(422, `{"error":{"status":422,"code":"SUBSCRIPTION_TOKEN_INVALID"}}`)}, tool.Unavailable, "BRAVE_API_KEY"},
		"echoed key":     {[]http.HandlerFunc{answer(422, `{"error":{"code":"VALIDATION","detail":"not canary-key"}}`)}, tool.Failed, "422: VALIDATION not [redacted]"},
		"outage":         {[]http.HandlerFunc{answer(503, `<html>`)}, tool.Failed, "try again"},
		"not JSON":       {[]http.HandlerFunc{answer(200, `null`)}, tool.Failed, "expected JSON"},
		"huge":           {[]http.HandlerFunc{answer(200, strings.Repeat(" ", maxServiceReply+1))}, tool.Failed, "2 MiB"},
		"redirect":       {[]http.HandlerFunc{answer(302, "", "Location", "/elsewhere")}, tool.Failed, "not followed"},
		"monthly":        {[]http.HandlerFunc{answer(429, "", remaining, "1, 0", reset, "1, 864000")}, tool.LimitExceeded, "10 days"},
		"long pause":     {[]http.HandlerFunc{answer(429, "", reset, "60")}, tool.LimitExceeded, "60 s"},
		"limited twice":  {[]http.HandlerFunc{perSecond, perSecond}, tool.LimitExceeded, "rate limit"},
		"limited once":   {replies: []http.HandlerFunc{perSecond, answer(200, "{}")}},
		"unmetered plan": {replies: []http.HandlerFunc{answer(429, "", "X-RateLimit-Limit", "50, 0", remaining, "0, 0", reset, "2, 9"), answer(200, "{}")}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			var seen atomic.Int32
			b, pauses := w.searcher(func(w http.ResponseWriter, r *http.Request) {
				c.replies[min(int(seen.Add(1)), len(c.replies))-1](w, r)
			})
			if _, err := b.search(t.Context(), w.session(), searchInput{Query: "q"}); c.code == "" && err != nil {
				t.Fatal(err)
			} else if c.code != "" && strings.Contains(wantError(t, err, c.code, c.words), braveKey) {
				t.Errorf("the key is in %v", err)
			}
			if int(seen.Load()) != len(c.replies) || !slices.Equal(*pauses, []time.Duration{2 * time.Second}[:len(c.replies)-1]) {
				t.Errorf("made %d requests, with the pauses %v", seen.Load(), *pauses)
			}
		})
	}
}
