package postgres

import (
	"encoding/hex"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

// PostgreSQL's text refuses NUL and invalid UTF-8. Each such byte is stored as
// escapeMark and two hexadecimal digits, and so is each byte of a mark. It is a
// noncharacter, so ordinary text is stored as it is.
const escapeMark = "\uFDD0"

func escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") && !strings.Contains(text, escapeMark) {
		return text
	}
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		// The rest of a mark is invalid once its first byte has gone.
		if r == 0 || r == utf8.RuneError && size == 1 || text[:size] == escapeMark {
			out, size = hex.AppendEncode(append(out, escapeMark...), []byte{text[0]}), 1
		} else {
			out = append(out, text[:size]...)
		}
		text = text[size:]
	}
	return string(out)
}

// unescape leaves alone what escape cannot have written. Otherwise a row could be
// respelled so that queries miss it, while the audit chain still verifies.
func unescape(stored string) string {
	if !strings.Contains(stored, escapeMark) {
		return stored
	}
	parts := strings.Split(stored, escapeMark)
	out := []byte(parts[0])
	for _, part := range parts[1:] {
		digits := min(len(part), 2)
		out, _ = hex.AppendDecode(out, []byte(part[:digits])) // the comparison below fails then
		out = append(out, part[digits:]...)
	}
	if escape(string(out)) != stored {
		return stored
	}
	return string(out)
}

func escapeAll(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			args[i] = escape(arg)
		case []string:
			list := slices.Clone(arg)
			for j := range list {
				list[j] = escape(list[j])
			}
			args[i] = list
		}
	}
	return args
}

// A row gives each *string back the bytes that were stored.
type row struct{ from pgx.CollectableRow }

func (r row) Scan(into ...any) error {
	err := r.from.Scan(into...)
	for _, target := range into {
		if text, ok := target.(*string); ok {
			*text = unescape(*text)
		}
	}
	return err
}
