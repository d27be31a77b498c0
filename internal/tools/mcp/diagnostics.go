package mcp

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/box/trace"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/gateway"
	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/session/grant"
)

// How much of a server's recent past is kept.
const (
	keptStderr  = 16 << 10
	keptDenials = 50
)

// diagnostics keeps what explains a server's failures: the end of its stderr, and
// what its policy refused.
type diagnostics struct {
	runner *serverRunner
	// These two are nil for a remote server.
	box     *box.Box
	process *box.Process

	mu      sync.Mutex
	stderr  []byte
	denials []box.Denial
	now     moment
}

// moment counts all that the diagnostics have seen, including what it has dropped.
type moment struct{ bytes, denials int }

// Write takes the server's stderr.
func (w *diagnostics) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stderr, w.now.bytes = last(append(w.stderr, data...), keptStderr), w.now.bytes+len(data)
	return len(data), nil
}

func (w *diagnostics) denied(d box.Denial) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.denials, w.now.denials = last(append(w.denials, d), keptDenials), w.now.denials+1
}

func last[T any](list []T, n int) []T { return list[max(0, len(list)-n):] }

func (w *diagnostics) mark() moment {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.now
}

func (w *diagnostics) since(then moment) (stderr string, denials []box.Denial) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(last(w.stderr, w.now.bytes-then.bytes)), slices.Clone(last(w.denials, w.now.denials-then.denials))
}

// attend puts a program's connections during a call into that call's audit
// record. A remote server's get there with each request.
func (w *diagnostics) attend(t *trace.Call) (end func()) {
	if w.process == nil {
		return func() {}
	}
	denials := w.process.Call(t)
	return func() {
		for _, d := range denials() {
			w.denied(d) // only now does it hear of those to localhost
		}
	}
}

// account continues a sentence that says the server failed.
func (w *diagnostics) account() (text string) {
	// A folder in args is data and gets no grant, which is a common reason not to start.
	data := slices.DeleteFunc(slices.Clone(w.runner.entry.Args), func(arg string) bool {
		_, err := os.Stat(arg)
		return !strings.HasPrefix(arg, "/") || err != nil || w.runner.entry.Image != ""
	})
	if refusals := w.refusals(moment{}, "", data); refusals != "" {
		text = "; " + refusals
	}
	stderr, _ := w.since(moment{})
	const shown = 800
	if words := display.Line(w.runner.scope.Redactor().Excerpt(stderr), 2*keptStderr); len(words) > shown {
		text += "; its stderr ends: …" + strings.ToValidUTF8(words[len(words)-shown:], "")
	} else if words != "" {
		text += "; its stderr: " + words
	}
	return text
}

// refusals says what the policy blocked since then, going also by a complaint
// of the server's and by the paths that it was given.
func (w *diagnostics) refusals(then moment, complaint string, paths []string) string {
	stderr, denials := w.since(then)
	if w.box != nil {
		text := strings.ReplaceAll(stderr+"\n"+complaint, "Cannot find module '/", "no such file or directory '/")
		denials = append(denials, w.box.DenialsIn(text)...)
		for _, path := range slices.Sorted(slices.Values(paths)) {
			if d, blocked := w.box.Explain(path, false); blocked {
				denials = append(denials, d)
			}
		}
	}
	var lines, targets []string
	for _, d := range denials {
		if !slices.Contains(targets, d.Target) && len(lines) < 5 {
			lines, targets = append(lines, w.runner.explain(d)), append(targets, d.Target)
		}
	}
	return strings.Join(lines, "; ")
}

// word puts an error of the SDK's on one line, without the URL, which may hold a key.
func (w *diagnostics) word(err error) string {
	if refusal, ok := errors.AsType[*gateway.Refusal](err); ok {
		return "cannot reach " + refusal.Target
	}
	if login, ok := errors.AsType[*loginError](err); ok {
		return login.Error()
	}
	text := err.Error()
	if u, err := url.Parse(w.runner.entry.URL); err == nil && u.Host != "" {
		text = regexp.MustCompile(`https?://([^\s"/]*@)?`+regexp.QuoteMeta(u.Host)+`[^\s"]*`).ReplaceAllLiteralString(text, u.Host)
		if strings.Contains(text, "Unauthorized") || strings.Contains(text, "Forbidden") {
			text += " (give it a token under " + w.runner.key("headers") + ")"
		}
	}
	return display.Line(w.runner.scope.Redactor().String(text), 4000)
}

// explain words a refusal with the setting that would allow it for this server.
func (k *serverRunner) explain(d box.Denial) string {
	what, hint := d.Target, grant.OwnHint(k.key(""), d.Hint)
	switch d.Kind {
	case "network":
		what = "a connection to " + d.Target
	case "read", "write":
		what = map[string]string{"read": "reading ", "write": "writing "}[d.Kind] + d.Target
		hint = "allow it under " + k.key("policy."+d.Kind+"_paths")
		if hostfs.Within(d.Target, k.scope.Policy.Workspace) {
			hint = fmt.Sprintf("allow it with %s: %s, or under %s", k.key("workspace"), d.Kind, k.key("policy."+d.Kind+"_paths"))
		}
	}
	return fmt.Sprintf("blocked %s (%s)", display.Line(what, 500), hint)
}
