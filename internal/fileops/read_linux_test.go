package fileops

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

func inUTF16(s string, bigEndian bool) string {
	var b []byte
	for _, u := range utf16.Encode([]rune(s)) {
		if bigEndian {
			u = u<<8 | u>>8
		}
		b = append(b, byte(u), byte(u>>8))
	}
	return string(b)
}

func TestReadRanges(t *testing.T) {
	f := newFixture(t)
	const five = "1\n2\r\n3\n4\n5"
	for _, content := range []string{five, "\ufeff" + five, inUTF16("\ufeff"+five, false), inUTF16("\ufeff"+five, true)} {
		f.put("a", content)
		for _, c := range []struct {
			start, end int64
			want       string
		}{{0, 0, five}, {3, 0, "3\n4\n5"}, {0, 2, "1\n2\r\n"}, {2, 2, "2\r\n"}, {5, 99, "5"}} {
			if reply, got := f.ok(Request{Op: Read, Path: "a", StartLine: c.start, EndLine: c.end}, ""); got != c.want || reply.Truncated {
				t.Errorf("lines %d to %d of %q: got %q, truncated %v", c.start, c.end, content, got, reply.Truncated)
			}
		}
		f.fails(Request{Op: Read, Path: "a", StartLine: 6}, "", Invalid, "has 5 lines")
	}
	f.put("a", "1\n2\n")
	f.fails(Request{Op: Read, Path: "a", StartLine: 3}, "", Invalid, "has 2 lines")
	f.fails(Request{Op: Read, Path: "a", StartLine: 2, EndLine: 1}, "", Invalid, "before")
	f.fails(Request{Op: Read, Path: "a", Offset: 5}, "", Invalid, "has 4 bytes")
	f.put("a", "")
	f.ok(Request{Op: Read, Path: "a", StartLine: 1}, "")
}

func TestPagesJoinUp(t *testing.T) {
	f := newFixture(t)
	text := "short\n" + strings.Repeat("a€😀", 40) + "\n\n" + strings.Repeat("line é\n", 20) + "end"
	returns := strings.Repeat("a\rbc\r\nd\n", 30)
	latin := strings.Repeat("\xbbGr\xfc\xdf\xab \x80", 30)
	for _, c := range []struct {
		content, want, charset string
		raw                    bool
	}{
		{text, text, "", false}, {inUTF16("\ufeff"+text, false), text, "", false}, {returns, returns, "", false},
		{latin, strings.Repeat("»Grüß« €", 30), "windows-1252", false}, {"\x00" + latin, "\x00" + latin, "", true},
	} {
		f.put("a", c.content)
		for limit := minLimit; limit < 40; limit++ {
			got := ""
			for r := (Request{Op: Read, Path: "a", Limit: limit, Raw: c.raw, Charset: c.charset}); ; {
				reply, page := f.ok(r, "")
				if len(page) > limit || page == "" || !c.raw && !utf8.ValidString(page) {
					t.Fatalf("limit %d: bad page %q", limit, page)
				}
				if got += page; !reply.Truncated {
					break
				}
				if reply.NextLine > 0 {
					r.StartLine, r.Offset = reply.NextLine, 0
				} else {
					r.Offset = reply.NextOffset
				}
			}
			if got != c.want {
				t.Fatalf("limit %d: pages give %q, want %q", limit, got, c.want)
			}
		}
	}
	f.put("a", "a€b")
	if _, got := f.ok(Request{Op: Read, Path: "a", Offset: 2}, ""); got != "€b" {
		t.Errorf("an offset inside a character gives %q", got)
	}
}

func TestHugeFileIsReadInBoundedMemory(t *testing.T) {
	f := newFixture(t)
	f.put("big", strings.Repeat("x", sniffSize)+"\n")
	file, err := os.OpenFile(f.abs("big"), os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("\nlast\n"), 1<<30)
	must(t, err)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, got := f.ok(Request{Op: Read, Path: "big", StartLine: 3}, "")
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; got != "last\n" || used > 4<<20 {
		t.Errorf("got %.20q, using %d bytes", got, used)
	}
	f.fails(Request{Op: Replace, Path: "big", Old: "last"}, "", TooLarge, "sed")
}

func TestReadSaysWhatAFileIs(t *testing.T) {
	f := newFixture(t)
	must(t, unix.Mkfifo(f.abs("fifo"), 0o644))
	for _, r := range everyOp("fifo") {
		if r.Op == Read || r.Op == Write || r.Op == Replace || r.Op == Grep {
			f.fails(r, "x", Failed, "FIFO")
		}
	}
	f.fails(Request{Op: Read, Path: "."}, "", Failed, "folder")
	for content, want := range map[string]string{
		"PK\x03\x04\x14\x00": "zip", "a\x00b": "binary", inUTF16("no mark here", false): "UTF-16",
		"\xff\xfe\x00\x00a\x00\x00\x00": "UTF-32",
	} {
		f.put("a", content)
		f.fails(Request{Op: Read, Path: "a"}, "", Failed, want)
		if _, got := f.ok(Request{Op: Read, Path: "a", Raw: true}, ""); got != content {
			t.Errorf("raw read gives %q, want %q", got, content)
		}
	}
	for content, want := range map[string]string{"café": "", inUTF16("\ufeffcafé", true): "UTF-16BE"} {
		f.put("a", content)
		if reply, got := f.ok(Request{Op: Read, Path: "a"}, ""); got != "café" || reply.Encoding != want {
			t.Errorf("%q reads as %q in %q", content, got, reply.Encoding)
		}
	}
}
