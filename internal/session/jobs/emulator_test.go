package jobs

import (
	"runtime"
	"strings"
	"testing"
)

func TestFullScreenProgramLeavesNothingBehind(t *testing.T) {
	e := newEmulator(80, 3)
	_, _ = e.WriteString("漢字 $ \x1b[?1049h")
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	_, _ = e.WriteString(strings.Repeat("\r\n"+strings.Repeat("x", 79), 5000))
	runtime.GC()
	runtime.ReadMemStats(&after)
	if s := e.screen(); !s.Alternate || after.HeapAlloc > before.HeapAlloc+4<<20 {
		t.Errorf("the heap went from %d to %d bytes, for %+v", before.HeapAlloc, after.HeapAlloc, s)
	}
	_, _ = e.WriteString("\x1b[?1049lls")
	if s := e.screen(); s.Alternate || s.Text != "漢字 $ ls" {
		t.Errorf("got %+v", s)
	}
}
