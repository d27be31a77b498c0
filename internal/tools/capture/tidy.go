package capture

import (
	"bytes"
	"slices"
	"strconv"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// window is how far back a program can redraw.
	window = 16 << 10
	// maxSequence ends an escape sequence that never would.
	maxSequence = 4 << 10
)

// tidier passes on the text that a stream leaves standing: without colours, and
// with each line as it was last drawn. Unlike a terminal it has no width and
// keeps every line, and new text replaces all the rest of its line.
type tidier struct {
	emit func([]byte)
	// redrew says that some text was replaced or erased.
	redrew bool

	text   []byte
	cursor int
	// sequence is an escape sequence that has begun, and returned says that the last byte was a CR.
	sequence []byte
	returned bool
}

// Tidy returns text as a [Result] would show it, and whether lines were redrawn.
func Tidy(text []byte) (shown string, redrawn bool) {
	if !utf8.Valid(text) {
		return Escape(text), false
	}
	var out []byte
	t := tidier{emit: func(p []byte) { out = append(out, p...) }}
	t.write(text)
	t.flush()
	return Escape(out), t.redrew
}

// RedrawnNote goes with text of which some was replaced.
const RedrawnNote = "lines that were redrawn are shown as they ended; cat -v shows every byte"

func (t *tidier) write(p []byte) {
	for len(p) > 0 {
		n, c := 1, p[0]
		switch {
		case t.sequence != nil && c != '\n':
			t.extend(c)
		case c == escape:
			t.sequence = []byte{}
		case c == '\r':
			t.cursor = t.lineStart()
		case c == '\b':
			t.back(1)
		case c == '\n':
			t.sequence = nil
			t.newline()
		default:
			stops := "\x1b\r\b\n"
			if t.cursor == len(t.text) {
				stops = stops[:3] // Plain lines pass in bulk.
			}
			n = min(len(p), window)
			for _, stop := range []byte(stops) {
				if i := bytes.IndexByte(p[:n], stop); i >= 0 {
					n = i
				}
			}
			t.replace(t.lineEnd(), p[:n])
		}
		t.returned, p = c == '\r', p[n:]
		if done := min(len(t.text)-window, t.cursor); done > window {
			t.emit(t.text[:done])
			t.text, t.cursor = slices.Delete(t.text, 0, done), t.cursor-done
		}
	}
}

func (t *tidier) flush() { t.emit(t.text) }

func (t *tidier) lineStart() int { return bytes.LastIndexByte(t.text[:t.cursor], '\n') + 1 }

func (t *tidier) lineEnd() int {
	if i := bytes.IndexByte(t.text[t.cursor:], '\n'); i >= 0 {
		return t.cursor + i
	}
	return len(t.text)
}

// replace puts p in place of the text from the cursor to end.
func (t *tidier) replace(end int, p []byte) {
	t.redrew = t.redrew || end > t.cursor
	t.text = slices.Replace(t.text, t.cursor, end, p...)
	t.cursor += len(p)
}

func (t *tidier) newline() {
	if t.lineEnd() == len(t.text) {
		if t.returned { // A CRLF is text, as in a file that is printed.
			t.text = append(t.text, '\r')
		}
		t.text = append(t.text, '\n')
	}
	t.cursor = t.lineEnd() + 1
}

func (t *tidier) back(n int) {
	for ; n > 0 && t.cursor > 0 && t.text[t.cursor-1] != '\n'; n-- {
		_, size := utf8.DecodeLastRune(t.text[:t.cursor])
		t.cursor -= size
	}
}

// extend adds a byte to an escape sequence, as ECMA-48 spells them, and obeys it once it is whole.
func (t *tidier) extend(c byte) {
	t.sequence = append(t.sequence, c)
	s := t.sequence
	var whole bool
	switch s[0] {
	case '[':
		if whole = len(s) > 1 && c >= '@'; whole {
			n, _ := strconv.Atoi(string(s[1 : len(s)-1]))
			t.obey(c, n)
		}
	case ']', 'P', '_', '^', 'X':
		whole = c == '\a' || bytes.HasSuffix(s, []byte{escape, '\\'})
	default:
		whole = c >= '0'
	}
	if whole || len(s) > maxSequence {
		t.sequence = nil
	}
}

// obey carries out the sequences with which progress is drawn, and drops all others.
func (t *tidier) obey(final byte, n int) {
	switch final {
	case 'A', 'F': // up
		t.cursor = t.lineStart()
		for n = max(n, 1); n > 0 && t.cursor > 0; n-- {
			t.cursor--
			t.cursor = t.lineStart()
		}
	case 'B', 'E': // down
		for n = max(n, 1); n > 0 && t.lineEnd() < len(t.text); n-- {
			t.cursor = t.lineEnd() + 1
		}
	case 'D': // left
		t.back(max(n, 1))
	case 'G': // to a column
		if n <= 1 {
			t.cursor = t.lineStart()
		}
	case 'K': // erase in the line
		if n > 0 {
			t.cursor = t.lineStart()
		}
		t.replace(t.lineEnd(), nil)
	case 'J': // erase below; a cleared screen's text is still wanted
		if n == 0 {
			t.replace(len(t.text), nil)
		}
	}
}
