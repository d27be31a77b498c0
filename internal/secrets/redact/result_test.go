package redact

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
)

func TestJSONStaysValid(t *testing.T) {
	r := New(Pair{"n-canary", "X"}, Pair{"12345678", `"Y"`})
	const in = `{"z": "a\n-canary \\", "n-canary": [12345678, 1e400, true, "\u006e-canary <"]}`
	const want = `{"z": "a\n-canary \\", "X": ["\"Y\"", 1e400, true, "X <"]}`
	if got := string(JSON([]byte(in), r.String)); got != want {
		t.Errorf("got %s", got)
	}
}

func TestExcerptMasksPiecesAtACut(t *testing.T) {
	r := New(Pair{"0123456789abcdef", "X"})
	for text, want := range map[string]string{
		"a 012345678":             "a xxxxxxxxx",
		"6789abcdef z":            "xxxxxxxxxx z",
		"…89abcdef 01234567… z":   "…xxxxxxxx xxxxxxxx… z",
		"a 01234567\n[truncated]": "a xxxxxxxx\n[truncated]",
		"def 012345678 012":       "def 012345678 012",
	} {
		if got := r.Excerpt(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestLogsAreRedacted(t *testing.T) {
	var log strings.Builder
	r := New(Pair{"log-canary", "GONE"})
	Logger(slog.New(slog.NewTextHandler(&log, nil)), func() *Redactor { return r }).With("a", "log-canary").
		Warn("log-canary", "b", errors.New("log-canary"), slog.Group("g", "c", []byte("log-canary")))
	if strings.Count(log.String(), "GONE") != 4 {
		t.Errorf("logged %s", &log)
	}
}
