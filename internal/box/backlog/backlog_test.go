package backlog

import (
	"bytes"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestPagesJoinUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log Log
		text := rapid.Bool().Draw(t, "text")
		var want, got [2][]byte
		for i := range want {
			if want[i] = rapid.SliceOf(rapid.Byte()).Draw(t, "bytes"); text {
				want[i] = []byte(rapid.String().Draw(t, "string"))
			}
		}
		out, errs := log.Writer(0), log.Writer(1)
		for i := range max(len(want[0]), len(want[1])) {
			_, _ = out.Write(want[0][min(i, len(want[0])):min(i+1, len(want[0]))])
			_, _ = errs.Write(want[1][min(i, len(want[1])):min(i+1, len(want[1]))])
		}
		_, _ = out.Close(), errs.Close()
		for page := (Page{More: true}); page.More; {
			page = log.Read(page.Cursor, rapid.IntRange(1, 9).Draw(t, "limit"))
			for i, data := range page.Streams {
				if got[i] = append(got[i], data...); text && !utf8.Valid(data) {
					t.Fatalf("a page holds %q", data)
				}
			}
		}
		if !bytes.Equal(got[0], want[0]) || !bytes.Equal(got[1], want[1]) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestOldOutputIsDroppedAndCounted(t *testing.T) {
	var log Log
	w := log.Writer(0)
	for range 5 * Size / 1024 {
		_, _ = w.Write(make([]byte, 1024))
	}
	page := log.Read(0, 2*Size)
	if kept := len(page.Streams[0]); kept > Size || kept < Size/2 || page.Dropped+int64(kept) != 5*Size || page.Cursor != 5*Size {
		t.Errorf("kept %d, dropped %d, cursor %d", kept, page.Dropped, page.Cursor)
	}
}
