// Package capture turns a command's output stream, of any length, into text
// that fits a tool's result.
package capture

import (
	"fmt"
	"io"
	"path"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/secrets/redact"
)

// DefaultLimit is the size of a result when the policy names none.
const DefaultLimit = 64 << 10

// Folder is where streams that overflow are saved.
type Folder struct {
	// Host is the folder's real path. No sandbox may write to it.
	Host string
	// Shown is the path by which a reader of the result finds it.
	Shown string
	// Redactor, when set, sees a stream before it is cut or saved, so that
	// neither a file nor the edge of a cut holds part of a secret.
	Redactor *redact.Redactor
}

// Writer keeps the head and tail of a stream in constant memory. It touches
// the disk only once the stream has overflowed. It is not safe for concurrent use.
type Writer struct {
	folder Folder
	name   string
	quota  quota
	input  io.WriteCloser // redacts, and leads to keep
	echo   io.WriteCloser // the same for a listener, if there is one

	ends
	spill *spill // nil until an overflow

	tidier tidier
	shown  ends // of what the tidier passes on
}

// ends keeps both ends of a stream.
type ends struct {
	limit int
	size  int64
	head  []byte // the first limit bytes
	tail  []byte // after an overflow, at least the last limit bytes
}

// Result is what remains of a stream.
type Result struct {
	// Text is valid UTF-8. When Truncated, a line in its middle says how much
	// is omitted and where that is saved.
	Text      string
	Truncated bool
	// Escaped says that Text shows bytes that are not UTF-8 as \xNN.
	Escaped bool
	// File is the saved stream, under Folder.Shown, if there is one.
	File string
	// Redrawn says that the stream replaced some of its own text.
	Redrawn bool

	tidied bool
	tidy   string
}

// Shown is the text for a model: without colours, and each line as it was last drawn.
func (r Result) Shown() string {
	if r.tidied {
		return r.tidy
	}
	return r.Text
}

// New returns a Writer whose result holds at most limit bytes, or
// DefaultLimit when limit is zero. name, such as stdout, goes into the name
// of the saved file.
func New(folder Folder, name string, limit int) *Writer {
	if limit <= 0 {
		limit = DefaultLimit
	}
	w := &Writer{folder: folder, name: name, ends: ends{limit: limit}, shown: ends{limit: limit}, quota: defaultQuota}
	w.tidier.emit = w.shown.add
	w.input = folder.Redactor.Writer(writerFunc(w.keep))
	return w
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Write never fails: a command must not die because its output cannot be saved.
func (w *Writer) Write(p []byte) (int, error) {
	if w.echo != nil {
		_, _ = w.echo.Write(p)
	}
	return w.input.Write(p)
}

func (w *Writer) keep(p []byte) (int, error) {
	if w.spill != nil || len(w.head)+len(p) > w.limit {
		w.overflow()
		w.spill.write(p)
	}
	w.add(p)
	w.tidier.write(p)
	return len(p), nil
}

func (w *Writer) overflow() {
	if w.spill == nil {
		w.spill = newSpill(w.folder.Host, w.name, w.quota)
		w.spill.write(w.head)
	}
}

func (e *ends) add(p []byte) {
	e.size += int64(len(p))
	n := min(len(p), e.limit-len(e.head))
	e.head = append(e.head, p[:n]...)
	if rest := p[n:]; len(rest) > 0 {
		if e.tail == nil {
			e.tail = append(make([]byte, 0, 2*e.limit), e.head...)
		}
		e.keepTail(rest)
	}
}

func (e *ends) fits() bool { return e.tail == nil && fit(e.head, e.limit, false) == len(e.head) }

// keepTail slides only when its double-sized buffer is full, so that a stream
// of small writes is not copied over and over.
func (e *ends) keepTail(p []byte) {
	p = p[max(0, len(p)-e.limit):]
	if len(e.tail)+len(p) > cap(e.tail) {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-(e.limit-len(p)):]...)
	}
	e.tail = append(e.tail, p...)
}

// Finish closes the saved file and returns the result. Call it once, after the last Write.
func (w *Writer) Finish() Result {
	if w.echo != nil {
		_ = w.echo.Close()
	}
	_ = w.input.Close() // keep never fails
	w.tidier.flush()
	result := Result{Truncated: !w.fits()}
	if result.Truncated {
		w.overflow()
		w.spill.close()
		if w.spill.size > 0 {
			result.File = path.Join(w.folder.Shown, w.spill.name)
		}
	}
	result.Text, result.Escaped = w.excerpt(&w.ends, result.File)
	// In what is not text, the bytes that move a cursor mean something else.
	if !result.Escaped && w.shown.size != w.size && (result.Truncated || w.shown.fits()) {
		result.tidy, _ = w.excerpt(&w.shown, result.File)
		result.tidied, result.Redrawn = true, w.tidier.redrew
	}
	return result
}

// excerpt joins two ends, with a line that says what is left out between them.
func (w *Writer) excerpt(e *ends, file string) (text string, escaped bool) {
	if e.fits() {
		return Escape(e.head), !utf8.Valid(e.head)
	}
	// The marker counts against the limit, unless the limit is so small that
	// it would crowd out the output itself.
	room := max(e.limit-len(w.marker(e.size, e.size, file)), e.limit/2)
	head, tail := e.head[:fit(e.head, room/2, false)], e.tail
	if tail == nil {
		tail = e.head
	}
	tail = tail[len(tail)-fit(tail, room-room/2, true):]
	omitted := e.size - int64(len(head)+len(tail))
	return Escape(head) + w.marker(omitted, e.size, file) + Escape(tail), !utf8.Valid(head) || !utf8.Valid(tail)
}

func (w *Writer) marker(omitted, size int64, file string) string {
	var where string
	switch {
	case file == "":
		where = fmt.Sprintf("they could not be saved (%v)", w.spill.err)
	case w.spill.err != nil:
		where = fmt.Sprintf("only the first %d are saved (%v), for fs:read_file, in %s", w.spill.size, w.spill.err, file)
	default:
		where = "fs:read_file finds the whole in " + file
	}
	return fmt.Sprintf("\n[... %d bytes omitted of %d; %s ...]\n", omitted, size, where)
}
