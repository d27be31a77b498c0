package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// hinted is an error that knows its fix.
type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

func withHint(err error, format string, args ...any) error {
	return hinted{err, fmt.Sprintf(format, args...)}
}

func reportError(err error) { report(explain(err)) }

// explain returns an error's message, and its fix if it has one.
func explain(err error) (message, hint string) {
	if h, ok := errors.AsType[hinted](err); ok {
		return err.Error(), h.hint
	}
	return splitHint(err.Error())
}

// splitHint parts a message from the "hint:" line that some errors end with.
func splitHint(text string) (message, hint string) {
	message, hint, _ = strings.Cut(text, "\n  hint: ")
	return message, hint
}

// rawScreen says that stderr is a terminal on which a newline does not return
// to the margin.
var rawScreen atomic.Bool

// report tells the person something on stderr. The text may name files and
// commands that a sandbox chose, so it cannot move the cursor, and each
// further line, as of a traceback, starts with a bar.
func report(message, hint string) {
	text := "mitten: " + strings.ReplaceAll(escape(message, "\n"), "\n", "\n    | ") + "\n"
	if hint != "" {
		text += "  hint: " + escape(hint, "") + "\n"
	}
	if rawScreen.Load() {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	fmt.Fprint(os.Stderr, text)
}

// escape spells out the characters that a terminal would act on, except those in keep.
func escape(text, keep string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		text = text[size:]
		acts := unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == utf8.RuneError && size == 1
		if acts && !strings.Contains(keep, char) {
			quoted := strconv.QuoteToASCII(char)
			char = quoted[1 : len(quoted)-1]
		}
		out.WriteString(char)
	}
	return out.String()
}

// printJSON writes v to stdout as one line.
func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
