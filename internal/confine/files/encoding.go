package files

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// encoding is how a file's bytes stand for text.
type encoding int

const (
	// bytewise is UTF-8, with each byte that is not valid in it taken as
	// Latin-1. It needs no look at the whole file, so any range decodes alike.
	bytewise encoding = iota
	// latin1 is for a file that is plainly no UTF-8, where "ß«" would pass for it.
	latin1
	utf16LE
	utf16BE
)

// sniffSize is how much of a file decides whether it is text, as in git.
const sniffSize = 8000

// detect returns a file's encoding and the length of its byte-order mark.
func detect(head []byte) (e encoding, mark int) {
	switch {
	case hasPrefix(head, "\xef\xbb\xbf"):
		return bytewise, 3
	case hasPrefix(head, "\xff\xfe"):
		return utf16LE, 2
	case hasPrefix(head, "\xfe\xff"):
		return utf16BE, 2
	}
	if wide, stray := census(head, sniffSize-utf8.UTFMax); stray > max(wide, 1) {
		return latin1, 0
	}
	return bytewise, 0
}

// census counts, among the characters that start in the first n bytes of b,
// the UTF-8 sequences of several bytes and the bytes that are part of none.
func census(b []byte, n int) (wide, stray int) {
	if n = min(n, len(b)); utf8.Valid(b[:n]) {
		return 0, 0 // Only their proportion matters.
	}
	for i := 0; i < n; {
		r, size := utf8.DecodeRune(b[i:])
		if i += size; size > 1 {
			wide++
		} else if r == utf8.RuneError {
			stray++
		}
	}
	return wide, stray
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

var signatures = [...]struct{ magic, kind string }{
	{"PK\x03\x04", "a zip archive"},
	{"PK\x05\x06", "a zip archive"},
	{"\x1f\x8b", "a gzip archive"},
	{"\xfd7zXZ\x00", "an xz archive"},
	{"\x28\xb5\x2f\xfd", "a zstd archive"},
	{"7z\xbc\xaf\x27\x1c", "a 7z archive"},
	{"\x89PNG\r\n", "a PNG image"},
	{"\xff\xd8\xff", "a JPEG image"},
	{"GIF87a", "a GIF image"},
	{"GIF89a", "a GIF image"},
	{"%PDF-", "a PDF document"},
	{"\x7fELF", "an ELF program"},
	{"\x00asm", "a WebAssembly module"},
	{"SQLite format 3\x00", "an SQLite database"},
	{"\xff\xfe\x00\x00", "UTF-32LE text"},
	{"\x00\x00\xfe\xff", "UTF-32BE text"},
}

// binaryKind says what a file is that cannot be shown as text, or returns "".
func binaryKind(head []byte) string {
	head = head[:min(len(head), sniffSize)]
	for _, s := range signatures {
		if hasPrefix(head, s.magic) {
			return s.kind
		}
	}
	if e, _ := detect(head); e.width() > 1 {
		return ""
	}
	if bytes.IndexByte(head, 0) >= 0 {
		switch {
		case len(head) > 257 && hasPrefix(head[257:], "ustar"):
			return "a tar archive"
		case looksLikeUTF16(head):
			return "probably UTF-16 text with no byte-order mark"
		}
		return "data with NUL bytes"
	}
	if utf8.Valid(head) {
		return ""
	}
	controls := 0
	for _, c := range head {
		if c < ' ' && (c < '\a' || c > '\r') && c != '\x1b' {
			controls++
		}
	}
	if controls*25 > len(head) {
		return "data in no known encoding"
	}
	return ""
}

// looksLikeUTF16 says whether every other byte, and no other, is mostly NUL.
func looksLikeUTF16(head []byte) bool {
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	return len(head) >= 8 && min(zeros[0], zeros[1]) == 0 && max(zeros[0], zeros[1])*5 > len(head)*2
}

func notText(p, kind string, size int64) *Error {
	return failure(Failed, "%s is a binary file of %d bytes: %s", p, size, kind).
		hint(`fs:read_file gives its bytes with encoding "base64"; the shell can unpack or convert it`)
}

// windows1252 is what files called Latin-1 mean by the bytes from 0x80 to 0x9f.
var windows1252 = [32]rune{
	'€', 0x81, '‚', 'ƒ', '„', '…', '†', '‡', 'ˆ', '‰', 'Š', '‹', 'Œ', 0x8d, 'Ž', 0x8f,
	0x90, '‘', '’', '“', '”', '•', '–', '—', '˜', '™', 'š', '›', 'œ', 0x9d, 'ž', 'Ÿ',
}

// width is the size of the encoding's smallest character.
func (e encoding) width() int {
	if e == bytewise || e == latin1 {
		return 1
	}
	return 2
}

func (e encoding) unit(b []byte) rune {
	if e == utf16LE {
		return rune(b[0]) | rune(b[1])<<8
	}
	return rune(b[1]) | rune(b[0])<<8
}

// next decodes the first character of b, which is not empty.
func (e encoding) next(b []byte) (r rune, size int) {
	if e == bytewise {
		if r, size = utf8.DecodeRune(b); size > 1 {
			return r, size
		}
	}
	if e.width() == 1 {
		if b[0] >= 0x80 && b[0] < 0xa0 {
			return windows1252[b[0]-0x80], 1
		}
		return rune(b[0]), 1
	}
	if len(b) < 2 {
		return utf8.RuneError, 1
	}
	if r = e.unit(b); !utf16.IsSurrogate(r) {
		return r, 2
	}
	if len(b) >= 4 {
		if r = utf16.DecodeRune(r, e.unit(b[2:])); r != utf8.RuneError {
			return r, 4
		}
	}
	return utf8.RuneError, 2
}

// decode returns b as UTF-8. The result may be b itself.
func (e encoding) decode(b []byte) []byte {
	if e == bytewise && utf8.Valid(b) {
		return b
	}
	text := make([]byte, 0, len(b))
	for len(b) > 0 {
		r, size := e.next(b)
		text, b = utf8.AppendRune(text, r), b[size:]
	}
	return text
}

func (e encoding) appendRune(b []byte, r rune) []byte {
	if e.width() == 1 {
		return utf8.AppendRune(b, r)
	}
	for _, u := range utf16.AppendRune(make([]uint16, 0, 2), r) {
		if e == utf16LE {
			b = append(b, byte(u), byte(u>>8))
		} else {
			b = append(b, byte(u>>8), byte(u))
		}
	}
	return b
}

// lineEnd returns the offset just past the first newline of b, or -1.
func (e encoding) lineEnd(b []byte) int {
	if e.width() == 1 {
		if i := bytes.IndexByte(b, '\n'); i >= 0 {
			return i + 1
		}
		return -1
	}
	for i := 0; i+1 < len(b); i += 2 {
		if e.unit(b[i:]) == '\n' {
			return i + 2
		}
	}
	return -1
}

// label names the encoding of raw, unless it is plain UTF-8.
func (e encoding) label(raw []byte) string {
	switch {
	case e == utf16LE:
		return "UTF-16LE"
	case e == utf16BE:
		return "UTF-16BE"
	case e == latin1 || !utf8.Valid(raw):
		return "Latin-1"
	}
	return ""
}

// encoder returns a function that writes characters as the file raw does, and
// says whether it could.
func (e encoding) encoder(raw []byte) func([]byte, rune) ([]byte, bool) {
	// A UTF-8 file with a stray byte is still a UTF-8 file.
	if wide, stray := census(raw, len(raw)); e != latin1 && (e != bytewise || stray <= wide) {
		return func(b []byte, r rune) ([]byte, bool) { return e.appendRune(b, r), true }
	}
	windows := slices.ContainsFunc(raw, func(c byte) bool { return c >= 0x80 && c < 0xa0 })
	return func(b []byte, r rune) ([]byte, bool) {
		if r <= 0xff {
			return append(b, byte(r)), true
		}
		i := slices.Index(windows1252[:], r)
		return append(b, byte(0x80+i)), windows && i >= 0
	}
}

// excerpt returns a line as UTF-8, cut to about size bytes around an offset.
func excerpt(line []byte, at, size int) string {
	if len(line) <= size {
		return string(bytewise.decode(line))
	}
	from := max(min(at-size/4, len(line)-size), 0)
	from, to := runeStart(line, from), runeStart(line, from+size)
	var text strings.Builder
	if from > 0 {
		text.WriteString("…")
	}
	text.Write(bytewise.decode(line[from:to]))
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
