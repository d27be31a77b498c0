package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/term"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/display/hint"
)

func reportError(err error) { report(hint.Split(err)) }

// rawScreen says that stderr is a terminal on which a newline does not return
// to the margin.
var rawScreen atomic.Bool

// report tells the person something on stderr. The text may name files and
// commands that a sandbox chose, so it cannot move the cursor, and each
// further line, as of a traceback, starts with a bar.
func report(message, hint string) {
	text := "mitten: " + strings.ReplaceAll(display.ForTerminal(message, "\n"), "\n", "\n    | ") + "\n"
	if hint != "" {
		text += "  hint: " + display.ForTerminal(hint, "") + "\n"
	}
	if rawScreen.Load() {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	fmt.Fprint(os.Stderr, text)
}

// printJSON writes v to stdout as one line.
func printJSON(v any) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
