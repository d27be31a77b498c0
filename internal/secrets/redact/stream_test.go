package redact

import (
	"io"
	"strings"
	"testing"
)

func TestBlindReaderRedactsAcrossAnyCut(t *testing.T) {
	const value = "sk live:0123/é"
	r := New(Pair{Value: value, With: "X"}, Pair{Value: value + "more", With: "Y"})
	word := strings.Repeat("a", 200)
	text := value + word + value + "more, " + value + word + "\n" + value + "mor"
	for cut := range len(text) {
		got, err := io.ReadAll(r.Blind().Reader(io.MultiReader(strings.NewReader(text[:cut]), strings.NewReader(text[cut:]))))
		if want := r.String(text); err != nil || string(got) != want {
			t.Fatalf("cut at %d: got %q, %v; want %q", cut, got, err, want)
		}
	}
}
