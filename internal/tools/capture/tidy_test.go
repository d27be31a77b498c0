package capture

import (
	"strings"
	"testing"
)

func TestShownText(t *testing.T) {
	long := strings.Repeat("a line\n", 6000)
	for stream, want := range map[string]string{
		"plain\r\nCRLF\r\n":                              "plain\r\nCRLF\r\n",
		"\x1b[1;31mred\x1b(B\x1b[m\n":                    "red\n",
		"\x1b]8;;file:///a\x1b\\link\x1b]8;;\a":          "link",
		"first\n10%\r100%\r":                             "first\n100%",
		"wait |\b/\b-\bdone\n":                           "wait done\n",
		"é\bx":                                           "x",
		"busy\x1b[2K\x1b[1Gok\n":                         "ok\n",
		"top\na 1\nb 1\n\x1b[2Aa 22\x1b[K\nb 2\nend\n":   "top\na 22\nb 2\nend\n",
		"a 1\nb 1\n\x1b[2A\ra 2\x1b[2B\rend":             "a 2\nb 1\nend",
		"keep\ngone\ngone\n\x1b[2F\x1b[Jnew\n":           "keep\nnew\n",
		"before\n\x1b[H\x1b[2Jafter\n":                   "before\nafter\n",
		"\x1b]never ends\nnext\n":                        "\nnext\n",
		"\xff\rbinary":                                   `\xff` + "\rbinary",
		long + strings.Repeat("\rmore", 30_000) + "\rok": long + "ok",
	} {
		for _, step := range []int{1, len(stream)} {
			w := New(Folder{Host: t.TempDir(), Shown: "/out"}, "stdout", 0)
			for i := 0; i < len(stream); i += step {
				_, _ = w.Write([]byte(stream[i : i+step]))
			}
			if r := w.Finish(); r.Shown() != want || !r.Truncated && r.Text != Escape([]byte(stream)) {
				t.Errorf("%.60q by %d: shown as %.60q, want %.60q", stream, step, r.Shown(), want)
			}
		}
	}
}

func TestShownTextIsBoundedToo(t *testing.T) {
	w := New(Folder{Host: t.TempDir(), Shown: "/out"}, "stdout", 1000)
	_, _ = w.Write([]byte("first\n" + strings.Repeat("\x1b[32mok\x1b[m\n", 50_000) + "last\n"))
	r := w.Finish()
	if s := r.Shown(); len(s) > 1000 || !strings.HasPrefix(s, "first\nok\n") || !strings.HasSuffix(s, "ok\nlast\n") || !strings.Contains(s, r.File) || r.Redrawn {
		t.Errorf("got %q", s)
	}
}
