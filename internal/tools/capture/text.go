package capture

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// fit returns how many of b's bytes fit in room once escaped, without splitting
// a character. It counts from the start, or else from the end.
func fit(b []byte, room int, fromEnd bool) int {
	n := 0
	for n < len(b) {
		r, size := utf8.DecodeRune(b[n:])
		if fromEnd {
			r, size = utf8.DecodeLastRune(b[:len(b)-n])
		}
		if room -= width(r, size); room < 0 {
			break
		}
		n += size
	}
	return n
}

func width(r rune, size int) int {
	if invalid(r, size) {
		return len(`\xNN`)
	}
	return size
}

func invalid(r rune, size int) bool { return r == utf8.RuneError && size == 1 }

// Escape writes each byte that is not UTF-8 as \xNN. JSON would turn them all
// into U+FFFD, which loses their values.
func Escape(b []byte) string {
	var text strings.Builder
	text.Grow(len(b))
	for len(b) > 0 {
		r, size := utf8.DecodeRune(b)
		if invalid(r, size) {
			fmt.Fprintf(&text, `\x%02x`, b[0])
		} else {
			text.Write(b[:size])
		}
		b = b[size:]
	}
	return text.String()
}
