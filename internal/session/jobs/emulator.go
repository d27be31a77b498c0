package jobs

import (
	"strings"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"
)

// emulator is the library's, with bounds on the time and memory that a program can
// make it spend. That work is done in Mitten, outside the sandbox's limits.
type emulator struct {
	*vt.Emulator
	// covered holds the main screen's cells while a full-screen program runs.
	covered []uv.Cell
}

func newEmulator(columns, rows int) *emulator {
	e := &emulator{Emulator: vt.NewEmulator(columns, rows)}
	e.SetScrollbackSize(1) // the job's log has what scrolled off
	// Each cell would keep a link of any length.
	e.RegisterOscHandler(8, func([]byte) (handled bool) { return true })
	// These repeat a step as often as they are told to.
	const maxRepeat = 1000
	for _, final := range "bIZSTLM@PX" {
		e.RegisterCsiHandler(int(final), func(params ansi.Params) (handled bool) {
			n, _, _ := params.Param(0, 1)
			return n < 0 || n > maxRepeat
		})
	}
	// The library's alternate screen keeps 10,000 lines of scrollback, and has no setting for that.
	for final, on := range map[byte]bool{'h': true, 'l': false} {
		e.RegisterCsiHandler(ansi.Command('?', 0, final), func(params ansi.Params) (handled bool) {
			for i, param := range params {
				if mode := param.Param(0); mode == 47 || mode == 1047 || mode == 1049 {
					e.cover(on)
					params[i] = 1048 // which only saves or restores the cursor
				}
			}
			return false
		})
	}
	return e
}

// cover switches to an empty alternate screen, or back.
func (e *emulator) cover(on bool) {
	if on == (e.covered != nil) {
		return
	}
	columns := e.Width()
	for i := len(e.covered); i < columns*e.Height(); i++ {
		e.covered = append(e.covered, *e.CellAt(i%columns, i/columns))
	}
	for i := range e.covered {
		e.SetCell(i%columns, i/columns, nil)
	}
	if on {
		return
	}
	for i, cell := range e.covered {
		if cell.Width > 0 { // The rest of a wide character comes with its first cell.
			e.SetCell(i%columns, i/columns, &cell)
		}
	}
	e.covered = nil
}

func (e *emulator) screen() Screen {
	return Screen{Text: strings.ToValidUTF8(strings.TrimRight(e.String(), "\n"), "\ufffd"), Rows: e.Height(), Alternate: e.covered != nil}
}
