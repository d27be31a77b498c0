package fileops

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// withLineFeeds returns text with an LF for each CR that ends a line by itself,
// so that every line ends in an LF and every offset stays. It copies if it must.
func withLineFeeds(text []byte) []byte {
	copied := false
	for at := 0; ; {
		i := bytes.IndexByte(text[at:], '\r')
		if i < 0 {
			return text
		}
		if at += i + 1; at == len(text) || text[at] != '\n' {
			if !copied {
				text, copied = bytes.Clone(text), true
			}
			text[at-1] = '\n'
		}
	}
}

// skipLines passes up to n LFs. It returns how many, and where the last ends.
func skipLines(b []byte, n int64) (end int, lines int64) {
	// Counting is many times faster than finding each one.
	if lines := int64(bytes.Count(b, []byte{'\n'})); lines <= n {
		return bytes.LastIndexByte(b, '\n') + 1, lines
	}
	for ; lines < n; lines++ {
		end += bytes.IndexByte(b[end:], '\n') + 1
	}
	return end, lines
}

// lineAt returns the number of the line that holds an offset.
func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(withLineFeeds(text[:min(offset+1, len(text))])[:offset], []byte{'\n'})
}

// excerpt returns a line as valid UTF-8, cut to about size bytes around an offset.
func excerpt(line []byte, at, size int) string {
	if len(line) <= size {
		return string(readableText(line))
	}
	from := max(min(at-size/4, len(line)-size), 0)
	from, to := runeStart(line, from), runeStart(line, from+size)
	var text strings.Builder
	if from > 0 {
		text.WriteString("…")
	}
	text.Write(readableText(line[from:to]))
	if to < len(line) {
		text.WriteString("…")
	}
	return text.String()
}

// runeStart moves i back to the start of the UTF-8 character that it splits, if any.
func runeStart(b []byte, i int) int {
	for start := i - 1; start >= 0 && start > i-utf8.UTFMax; start-- {
		if _, size := utf8.DecodeRune(b[start:]); start+size > i {
			return start
		}
	}
	return i
}
