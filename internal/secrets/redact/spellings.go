package redact

import (
	"encoding/base64"
	"fmt"
	"strings"
	"unicode/utf16"
)

// shortestBase64 keeps the few characters of a tiny value from matching everywhere.
const shortestBase64 = 6

// spellings returns a pair in each encoding. The replacement is encoded as the
// value is, so that the text around it still decodes.
func spellings(p Pair) []Pair {
	all := []Pair{p}
	add := func(encode func(string) string) { all = append(all, Pair{encode(p.Value), encode(p.With)}) }

	// Libraries differ in what they leave alone: Go's queries, Python's quote,
	// JavaScript's encodeURIComponent, browsers' forms, Go's paths.
	for _, kept := range []string{"~", "~/", "~!*'()", "*", "~$&+:=@"} {
		for _, format := range []string{"%%%02X", "%%%02x"} {
			for _, space := range []string{"%20", "+"} {
				add(func(text string) string { return percent(text, kept, format, space) })
			}
		}
	}
	// Likewise for JSON: most libraries, Go, Gson, .NET; and PHP's slashes.
	for _, coded := range []string{"", "<>&", "<>&='", `<>&+'"`} {
		for _, format := range []string{`\u%04x`, `\u%04X`} {
			for _, slash := range []string{"/", `\/`} {
				add(func(text string) string { return jsonEscape(text, coded, format, slash, false) })
				add(func(text string) string { return jsonEscape(text, coded, format, slash, true) })
			}
		}
	}

	// What follows the value keeps its alignment only if the lengths agree modulo 3.
	with := p.With + "**"[:(len(p.Value)%3-len(p.With)%3+3)%3]
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			if value := base64Core(encoding, p.Value, offset); len(value) >= shortestBase64 {
				all = append(all, Pair{value, base64Core(encoding, with, offset)})
			}
		}
	}
	return all
}

// base64Core returns the characters that depend on text alone, when it starts
// offset bytes into a group of three. One at each end may mix in a neighbour.
func base64Core(encoding *base64.Encoding, text string, offset int) string {
	encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
	start, end := (offset*8+5)/6, (offset+len(text))*8/6
	return encoded[min(start, end):end]
}

func percent(text, kept, format, space string) string {
	var out strings.Builder
	for _, c := range []byte(text) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '_', c == '.', strings.IndexByte(kept, c) >= 0:
			out.WriteByte(c)
		case c == ' ':
			out.WriteString(space)
		default:
			fmt.Fprintf(&out, format, c)
		}
	}
	return out.String()
}

var shortEscapes = map[rune]string{'"': `\"`, '\\': `\\`, '\t': `\t`, '\n': `\n`, '\r': `\r`}

func jsonEscape(text, coded, format, slash string, ascii bool) string {
	var out strings.Builder
	for _, r := range text {
		switch short, ok := shortEscapes[r]; {
		case strings.ContainsRune(coded, r), r < ' ' && !ok, r > '~' && ascii:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, format, unit)
			}
		case ok:
			out.WriteString(short)
		case r == '/':
			out.WriteString(slash)
		default:
			out.WriteRune(r)
		}
	}
	return out.String()
}
