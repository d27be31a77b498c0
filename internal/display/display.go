// Package display makes text from a model or a sandbox fit to show: short, and
// unable to act on a terminal or pass for Mitten's own words.
package display

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clip returns valid UTF-8: all of text, or its first limit bytes and an ellipsis.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return strings.ToValidUTF8(text, "\ufffd")
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// Ends is [Clip] that keeps both ends, since a command line or a log often ends with what matters.
func Ends(text string, limit int) string {
	if len(text) <= limit {
		return strings.ToValidUTF8(text, "?")
	}
	gap := fmt.Sprintf("…[cut from %d bytes]…", len(text))
	room := max(limit-len(gap), 0)
	return strings.ToValidUTF8(text[:room-room/4], "") + gap + strings.ToValidUTF8(text[len(text)-room/4:], "")
}

// Tail returns the last size bytes of text as valid UTF-8, after an ellipsis if there were more.
func Tail(text string, size int) string {
	if len(text) > size {
		text = "…" + text[len(text)-size:]
	}
	return strings.ToValidUTF8(text, "")
}

// Line is [Clip] on one line, with a space for each run of what does not print.
func Line(text string, limit int) string {
	return strings.Join(strings.FieldsFunc(Clip(text, limit), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
}

// Printable is [Clip] and then [Escape], for what a sandbox said.
func Printable(text string, limit int) string {
	if text = strings.TrimSpace(text); len(text) > limit {
		text = Clip(text, limit)
	}
	return Escape(text, "")
}

// Name quotes a name that could pass for several lines of a listing.
func Name(name string) string {
	if strings.ContainsFunc(name, unicode.IsControl) {
		return strconv.Quote(name)
	}
	return name
}

// Escape spells out all that a reader could not see, except the characters in keep.
func Escape(text, keep string) string {
	return escape(text, keep, func(r rune) bool {
		return !unicode.IsPrint(r) || unicode.In(r, unicode.Other_Default_Ignorable_Code_Point, unicode.Variation_Selector)
	})
}

// ForTerminal spells out only what would move the cursor or reorder the line, so prose stays as it is.
func ForTerminal(text, keep string) string {
	return escape(text, keep, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) })
}

func escape(text, keep string, unsafe func(rune) bool) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		if (unsafe(r) || r == utf8.RuneError && size == 1) && !strings.Contains(keep, char) {
			quoted := strconv.QuoteToASCII(char)
			char = quoted[1 : len(quoted)-1]
		}
		out.WriteString(char)
	}
	return out.String()
}
