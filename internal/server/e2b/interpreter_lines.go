package e2b

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/tools/repl"
	"github.com/mitten/mitten/tool"
)

const (
	// Printed text waits for logDelay, or until there is maxLog of it. Programs take each message for
	// whole lines, and a print may write its newline apart.
	logDelay = 100 * time.Millisecond
	maxLog   = 64 << 10
	// lineTimeout is how long a client may take to read one line.
	lineTimeout = time.Minute
)

// resultFields names the forms that have a field of their own in a result. Others go under extra.
var resultFields = map[string]string{
	"text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg",
	"application/pdf": "pdf", "application/json": "json", "application/javascript": "javascript", repl.Table: "data",
}

// executionLines is the reply to /execute: one JSON object on each line.
type executionLines struct {
	w http.ResponseWriter
	// stop interrupts the code, once the client cannot be reached.
	stop func()

	mu    sync.Mutex
	logs  map[string][]byte // by stream, what has not been sent
	timer *time.Timer       // nil when no text waits
	ended bool
}

// startLines sends the header at once, since the JavaScript SDK gives that less time than the code.
func startLines(w http.ResponseWriter, stop func()) *executionLines {
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = http.NewResponseController(w).Flush() // the first line fails too
	return &executionLines{w: w, stop: stop, logs: map[string][]byte{}}
}

func (l *executionLines) send(kind string, fields map[string]any) {
	fields["type"] = kind
	line, _ := json.Marshal(fields) // plain data and valid JSON always encode
	// The Python SDK would end a line at this character too.
	line = bytes.ReplaceAll(line, []byte("\u0085"), []byte(`\u0085`))
	control := http.NewResponseController(l.w)
	_ = control.SetWriteDeadline(time.Now().Add(lineTimeout))
	if _, err := l.w.Write(append(line, '\n')); err != nil || control.Flush() != nil {
		l.stop()
	}
	_ = control.SetWriteDeadline(time.Time{})
}

func (l *executionLines) log(stream, text string) {
	if text != "" {
		l.send(stream, map[string]any{"text": text, "timestamp": time.Now().UnixNano()})
	}
}

// print takes the call's output as it comes.
func (l *executionLines) print(stream string, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return
	}
	l.logs[stream] = append(l.logs[stream], data...)
	if len(l.logs[stream]) >= maxLog {
		l.flush(stream)
	}
	l.flushSoon()
}

func (l *executionLines) flushSoon() {
	if l.timer != nil {
		return
	}
	l.timer = time.AfterFunc(logDelay, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.timer = nil
		for stream := range l.logs {
			if l.flush(stream) {
				l.flushSoon() // for an unfinished line
			}
		}
	})
}

// flush sends a stream's whole lines or, if it has none, its whole characters. It reports whether there were any.
func (l *executionLines) flush(stream string) bool {
	text := l.logs[stream]
	end := bytes.LastIndexByte(text, '\n') + 1
	if end == 0 {
		for end < len(text) && utf8.FullRune(text[end:]) {
			_, size := utf8.DecodeRune(text[end:])
			end += size
		}
	}
	l.log(stream, string(text[:end]))
	l.logs[stream] = text[end:]
	return end > 0
}

// endLogs sends what is left. After it, only the handler writes.
func (l *executionLines) endLogs() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for stream, text := range l.logs {
		l.log(stream, string(text))
	}
	l.logs, l.ended = nil, true
}

// finish sends all that follows the logs.
func (l *executionLines) finish(result tool.Result) {
	var out struct {
		repl.Output
		// ExitCode is bash's.
		ExitCode int `json:"exit_code"`
	}
	_ = json.Unmarshal(result.Output, &out) // a refusal has no output
	l.log("stdout", out.BetweenCalls)
	if out.ExecutionCount > 0 {
		l.send("number_of_executions", map[string]any{"execution_count": out.ExecutionCount})
	}
	l.results(out.Output)
	for _, d := range out.Denials {
		l.remark("blocked (%s): %s; %s", d.Kind, d.Target, d.Hint)
	}
	for _, note := range out.Notes {
		l.remark("%s", note)
	}

	var traceback string
	if out.Exception != nil {
		traceback = *out.Exception
	}
	failed := func(name, value string) {
		l.send("error", map[string]any{"name": name, "value": value, "traceback": traceback})
	}
	switch {
	case !result.OK:
		failed(string(result.Error.Code), problemOf(errorOf(result)).Message)
	case out.Exception != nil:
		failed(out.ExceptionName, out.ExceptionValue)
	case out.ExitCode != 0:
		failed("exit_code", fmt.Sprint(out.ExitCode))
	}
	l.send("end_of_execution", map[string]any{})
}

// remark says on stderr what E2B's messages have no place for.
func (l *executionLines) remark(format string, args ...any) {
	l.log("stderr", "[mitten: "+fmt.Sprintf(format, args...)+"]\n")
}

func (l *executionLines) results(out repl.Output) {
	valueSent := out.Value == nil
	for _, d := range out.Displays {
		if d.Main && !valueSent {
			d.Text, valueSent = *out.Value, true
		}
		l.result(d, out.Images)
	}
	if !valueSent {
		l.result(repl.Display{Main: true, Text: *out.Value}, nil)
	}
}

func (l *executionLines) result(d repl.Display, images []repl.Image) {
	_ = json.Unmarshal(d.Data["text/plain"], &d.Text) // only a long value has this form
	delete(d.Data, "text/plain")
	extra := map[string]any{}
	fields := map[string]any{"is_main_result": d.Main, "text": unquoted(d.Text), "extra": extra}
	for mimeType, data := range d.Data {
		if field, ok := resultFields[mimeType]; ok {
			fields[field] = data
		} else {
			extra[mimeType] = data
		}
	}
	if d.Image != nil {
		fields[resultFields[images[*d.Image].MimeType]] = images[*d.Image].Data
	}
	l.send("result", fields)
	if len(d.Omitted) > 0 {
		l.remark("a result is too large to be given as %s", strings.Join(d.Omitted, " or "))
	}
}

// unquoted gives a string's text as E2B does: without the quotes, and with its escapes.
func unquoted(text string) string {
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '\'' || text[0] == '"') {
		return text[1:last]
	}
	return text
}
