package postgres

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestEachTextHasOneSpelling(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"\x00", "\xff", "\xef", "\xb7\x90", escapeMark, "00", "ef", "EF", "61", "a", "é", "\ufffd"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		stored := escape(text)
		if !utf8.ValidString(stored) || strings.Contains(stored, "\x00") || unescape(stored) != text {
			t.Fatalf("%q is stored as %q, and read as %q", text, stored, unescape(stored))
		}
		if read := unescape(text); read != text && escape(read) != text {
			t.Fatalf("%q is a second spelling of %q", text, read)
		}
	})
}
