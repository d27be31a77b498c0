package repl

import (
	"io"
	"testing"

	"github.com/mitten/mitten/internal/tools/capture"
)

func TestOutputThatIsReadLateStaysOutOfTheNextCall(t *testing.T) {
	s := &stream{name: "stdout", mark: []byte("\x1eM"), segments: make(chan segment, 1), broken: func() { t.Fatal("the protocol broke") }}
	var heard string
	s.expect(capture.Folder{}, func(_ string, data []byte) { heard += string(data) })
	_, _ = io.WriteString(s, "late\n\x1eMffffown\n\x1eM0000")
	if own, between := (<-s.segments).printed.Text, s.leave().Text; own != "own\n" || heard != own || between != "late\n" {
		t.Errorf("the call printed %q and its listener heard %q, after %q", own, heard, between)
	}
}
