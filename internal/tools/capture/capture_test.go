package capture

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var markerPattern = regexp.MustCompile(`\n\[\.\.\. (\d+) bytes omitted of (\d+); .* \.\.\.\]\n`)

func folder(t *testing.T) Folder { return Folder{Host: t.TempDir(), Shown: "/saved"} }

func saved(f Folder, r Result) ([]byte, error) {
	return os.ReadFile(filepath.Join(f.Host, strings.TrimPrefix(r.File, f.Shown)))
}

func capture(f Folder, q quota, text string) Result {
	w := New(f, "stdout", 400)
	w.quota = q
	_, _ = w.Write([]byte(text))
	return w.Finish()
}

func TestAnyStreamInAnyPieces(t *testing.T) {
	f := folder(t)
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.IntRange(1, 600).Draw(t, "limit")
		var stream string
		for range 3 {
			stream += strings.Repeat(rapid.StringOf(rapid.RuneFrom([]rune("aé€😀\x00\ufffd"))).Draw(t, "text"), rapid.IntRange(0, 60).Draw(t, "times"))
		}
		w := New(f, "stdout", limit)
		for rest := []byte(stream); len(rest) > 0; {
			n := min(len(rest), rapid.IntRange(1, 1500).Draw(t, "piece"))
			_, _ = w.Write(rest[:n])
			rest = rest[n:]
		}
		got := w.Finish()
		if len(stream) <= limit {
			if got != (Result{Text: stream}) {
				t.Fatalf("got %+v", got)
			}
			return
		}
		marker := markerPattern.FindStringSubmatch(got.Text)
		if marker == nil || !got.Truncated || got.Escaped || !utf8.ValidString(got.Text) || !strings.Contains(marker[0], got.File) {
			t.Fatalf("got %+v", got)
		}
		head, tail, _ := strings.Cut(got.Text, marker[0])
		if !strings.HasPrefix(stream, head) || !strings.HasSuffix(stream, tail) {
			t.Fatalf("head %q or tail %q is not the stream's", head, tail)
		}
		if marker[1] != strconv.Itoa(len(stream)-len(head)-len(tail)) || marker[2] != strconv.Itoa(len(stream)) {
			t.Fatalf("wrong sizes in %q", marker[0])
		}
		if limit >= 256 && (len(got.Text) > limit || len(got.Text) < limit-16) {
			t.Fatalf("%d bytes under a limit of %d", len(got.Text), limit)
		}
		if whole, err := saved(f, got); err != nil || string(whole) != stream {
			t.Fatalf("saved %q, %v", whole, err)
		}
	})
}

func TestOutputThatFitsLeavesNoFile(t *testing.T) {
	f := folder(t)
	for size, files := range map[int]int{400: 0, 401: 1} {
		f.Host = t.TempDir()
		capture(f, defaultQuota, strings.Repeat("a", size))
		if entries, _ := os.ReadDir(f.Host); len(entries) != files {
			t.Errorf("%d bytes left %d files", size, len(entries))
		}
	}
}

func TestInvalidUTF8(t *testing.T) {
	f := folder(t)
	if got := capture(f, defaultQuota, "caf\xe9 €\xe2\x82"); got != (Result{Text: `caf\xe9 €\xe2\x82`, Escaped: true}) {
		t.Errorf("got %+v", got)
	}
	// This fits the limit only until it is escaped.
	binary := strings.Repeat("\xff", 300)
	got := capture(f, defaultQuota, binary)
	if !got.Truncated || !got.Escaped || len(got.Text) > 400 {
		t.Errorf("got %+v", got)
	}
	if whole, err := saved(f, got); err != nil || string(whole) != binary {
		t.Errorf("saved %q, %v", whole, err)
	}
}

func TestAGigabyteTakesConstantMemory(t *testing.T) {
	f := folder(t)
	piece := bytes.Repeat([]byte("0123456789abcde\n"), 2048)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	w := New(f, "stdout", 0)
	for range (1 << 30) / len(piece) {
		_, _ = w.Write(piece)
	}
	_, _ = w.Write([]byte("the end"))
	got := w.Finish()
	runtime.ReadMemStats(&after)

	if used := after.TotalAlloc - before.TotalAlloc; used > 2<<20 {
		t.Errorf("allocated %d bytes", used)
	}
	if !strings.HasSuffix(got.Text, "the end") || !strings.Contains(got.Text, "only the first 67108864 are saved") || len(got.Text) > DefaultLimit {
		t.Errorf("%d bytes, with the marker %q", len(got.Text), markerPattern.FindString(got.Text))
	}
	if info, err := os.Stat(filepath.Join(f.Host, filepath.Base(got.File))); err != nil || info.Size() != 64<<20 {
		t.Errorf("saved %v, %v", info, err)
	}
}

func TestOldestFilesAreEvicted(t *testing.T) {
	for _, q := range []quota{{stream: 1000, folder: 3000, files: 100}, {stream: 1000, folder: 1 << 20, files: 3}} {
		f := folder(t)
		var results []Result
		for range 5 {
			results = append(results, capture(f, q, strings.Repeat("a", 1000)))
		}
		for i, result := range results {
			if _, err := saved(f, result); (err == nil) != (i >= 2) {
				t.Errorf("%+v: file %d: %v", q, i, err)
			}
		}
	}
}

func TestRunningStreamsAreNotEvicted(t *testing.T) {
	f, q, text := folder(t), quota{stream: 1000, folder: 1000, files: 100}, strings.Repeat("a", 1000)
	running := New(f, "stdout", 400)
	running.quota = q
	_, _ = running.Write([]byte(text))
	if got := capture(f, q, text); got.File != "" || !strings.Contains(got.Text, errFolderFull.Error()) {
		t.Errorf("got %+v", got)
	}
	if whole, err := saved(f, running.Finish()); err != nil || string(whole) != text {
		t.Errorf("saved %q, %v", whole, err)
	}
	if got := capture(f, q, text); got.File == "" {
		t.Errorf("with the folder free again: %+v", got)
	}
}

func TestFailureToSaveKeepsHeadAndTail(t *testing.T) {
	f := folder(t)
	text := "start" + strings.Repeat("a", 1000) + "end"
	check := func(got Result, says string) {
		t.Helper()
		if !strings.HasPrefix(got.Text, "start") || !strings.HasSuffix(got.Text, "end") || !strings.Contains(got.Text, says) || strings.Contains(got.Text, f.Host) {
			t.Errorf("want %q in %+v", says, got)
		}
	}
	check(capture(Folder{Host: filepath.Join(f.Host, "missing")}, defaultQuota, text), "could not be saved (no such file")

	// Writes start to fail part of the way through, as when a disk fills.
	w := New(f, "stdout", 400)
	_, _ = w.Write([]byte(text[:600]))
	w.spill.fail(&os.PathError{Op: "write", Path: f.Host, Err: syscall.ENOSPC})
	if n, err := w.Write([]byte(text[600:])); n != len(text)-600 || err != nil {
		t.Errorf("Write gave %d, %v", n, err)
	}
	got := w.Finish()
	check(got, "only the first 600 are saved (no space left on device)")
	if part, err := saved(f, got); err != nil || string(part) != text[:600] {
		t.Errorf("saved %q, %v", part, err)
	}
}
