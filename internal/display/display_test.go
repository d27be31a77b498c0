package display

import (
	"strings"
	"testing"
)

func TestTextIsMadeFitToShow(t *testing.T) {
	long := strings.Repeat("a", 100) + "end"
	for _, c := range [][2]string{
		{Clip("héllo", 9), "héllo"}, {Clip("héllo", 2), "h…"}, {Clip("a\xff", 9), "a\ufffd"},
		{Ends(long, 200), long}, {Ends(long, 38), "aaaaaaaaa…[cut from 103 bytes]…end"},
		{Tail("héllo", 9), "héllo"}, {Tail("héllo", 4), "…llo"},
		{Line(" a\n\tb\x1b c", 20), "a b c"},
		{Printable(" a\x1b[2J\n", 20), `a\x1b[2J`},
		{Name("a b"), "a b"}, {Name("a\nb"), `"a\nb"`},
		{Escape("é\u200b\xff\t\n", "\t"), `é\u200b\xff` + "\t" + `\n`},
		{ForTerminal("é\u200b\u202e\r\n", "\n"), "é\u200b" + `\u202e\r` + "\n"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
