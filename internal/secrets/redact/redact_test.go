package redact

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

const canary = `c4n/ary+"v<l> é?~~=`

func TestEncodedFormsAreReplaced(t *testing.T) {
	r := New(Pair{canary, "GONE"})
	quoted, _ := json.Marshal(canary)
	for _, text := range []string{
		canary, url.QueryEscape(canary), url.PathEscape(canary), string(quoted[1 : len(quoted)-1]),
		`c4n\/ary+\"v<l> \u00e9?~~=`, "c4n/ary%2B%22v%3Cl%3E%20%C3%A9%3F~~%3D",
	} {
		if got := r.String("a " + text + " z"); got != "a GONE z" {
			t.Errorf("%s became %s", text, got)
		}
	}
	if got := r.String(canary[1:]); got != canary[1:] {
		t.Errorf("other text became %s", got)
	}
}

func TestBase64StillDecodes(t *testing.T) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		for _, before := range []string{"", "u:", "us:", "use:"} {
			for _, value := range []string{canary, canary + "a", canary + "ab"} {
				text := New(Pair{value, "[stand-in]"}).String(encoding.EncodeToString([]byte(before + value + " after")))
				plain, err := encoding.DecodeString(text)
				if got := string(plain); err != nil || !strings.HasPrefix(got, before) || !strings.Contains(got, "stand-in") || !strings.HasSuffix(got, " after") {
					t.Errorf("after %q: %q, %v", before, got, err)
				}
			}
		}
	}
}

func TestStreamsAgreeWithWholeText(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching(`[ab]{1,5}`), 1, 3).Draw(t, "values")
		chunks := rapid.SliceOf(rapid.StringMatching(`[abc]{0,7}`)).Draw(t, "chunks")
		var pairs []Pair
		for i, value := range values {
			pairs = append(pairs, Pair{value, string(rune('X' + i))})
		}
		r := New(pairs...)
		want := r.String(strings.Join(chunks, ""))
		var written bytes.Buffer
		var parts []io.Reader
		w := r.Writer(&written)
		for _, chunk := range chunks {
			_, _ = io.WriteString(w, chunk)
			parts = append(parts, strings.NewReader(chunk))
		}
		_ = w.Close()
		read, _ := io.ReadAll(iotest.OneByteReader(r.Reader(io.MultiReader(parts...))))
		if written.String() != want || string(read) != want {
			t.Fatalf("wrote %q and read %q, want %q", &written, read, want)
		}
		for _, value := range values {
			if strings.Contains(want, value) {
				t.Fatalf("%q is still in %q", value, want)
			}
		}
	})
}

func TestStreamsHoldBackOnlyAPossiblePrefix(t *testing.T) {
	r := New(Pair{canary, "GONE"})
	var out bytes.Buffer
	_, _ = io.WriteString(r.Writer(&out), "event\n"+canary[:9])
	if out.String() != "event\n" {
		t.Errorf("passed on %q", &out)
	}
	broken := errors.New("broken")
	got, err := io.ReadAll(r.Reader(io.MultiReader(strings.NewReader("event\n"+canary[:9]), iotest.ErrReader(broken))))
	if string(got) != "event\n" || !errors.Is(err, broken) {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestNothingToRedact(t *testing.T) {
	r, from := New(Pair{With: "x"}), strings.NewReader("text")
	if r != nil || r.String("text") != "text" || r.Reader(from) != io.Reader(from) {
		t.Error("an empty redactor does something")
	}
}
