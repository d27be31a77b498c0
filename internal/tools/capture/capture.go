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
	limit  int
	quota  quota
	input  io.WriteCloser // redacts, and leads to keep
	echo   io.WriteCloser // the same for a listener, if there is one

	size  int64
	head  []byte // the first limit bytes
	tail  []byte // after an overflow, at least the last limit bytes
	spill *spill // nil until an overflow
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
}

// New returns a Writer whose result holds at most limit bytes, or
// DefaultLimit when limit is zero. name, such as stdout, goes into the name
// of the saved file.
func New(folder Folder, name string, limit int) *Writer {
	if limit <= 0 {
		limit = DefaultLimit
	}
	w := &Writer{folder: folder, name: name, limit: limit, quota: defaultQuota}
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
	w.size += int64(len(p))
	n := min(len(p), w.limit-len(w.head))
	w.head = append(w.head, p[:n]...)
	if rest := p[n:]; len(rest) > 0 {
		w.overflow()
		w.spill.write(rest)
		w.keepTail(rest)
	}
	return len(p), nil
}

func (w *Writer) overflow() {
	if w.spill != nil {
		return
	}
	w.tail = append(make([]byte, 0, 2*w.limit), w.head...)
	w.spill = newSpill(w.folder.Host, w.name, w.quota)
	w.spill.write(w.head)
}

// keepTail slides only when its double-sized buffer is full, so that a stream
// of small writes is not copied over and over.
func (w *Writer) keepTail(p []byte) {
	p = p[max(0, len(p)-w.limit):]
	if len(w.tail)+len(p) > cap(w.tail) {
		w.tail = append(w.tail[:0], w.tail[len(w.tail)-(w.limit-len(p)):]...)
	}
	w.tail = append(w.tail, p...)
}

// Finish closes the saved file and returns the result. Call it once, after the last Write.
func (w *Writer) Finish() Result {
	if w.echo != nil {
		_ = w.echo.Close()
	}
	_ = w.input.Close() // keep never fails
	if w.spill == nil {
		if fit(w.head, w.limit, false) == len(w.head) {
			return Result{Text: Escape(w.head), Escaped: !utf8.Valid(w.head)}
		}
		w.overflow()
	}
	w.spill.close()

	result := Result{Truncated: true}
	if w.spill.size > 0 {
		result.File = path.Join(w.folder.Shown, w.spill.name)
	}
	// The marker counts against the limit, unless the limit is so small that
	// it would crowd out the output itself.
	room := max(w.limit-len(w.marker(w.size, result.File)), w.limit/2)
	head := w.head[:fit(w.head, room/2, false)]
	tail := w.tail[len(w.tail)-fit(w.tail, room-room/2, true):]
	omitted := w.size - int64(len(head)+len(tail))
	result.Text = Escape(head) + w.marker(omitted, result.File) + Escape(tail)
	result.Escaped = !utf8.Valid(head) || !utf8.Valid(tail)
	return result
}

func (w *Writer) marker(omitted int64, file string) string {
	var where string
	switch {
	case file == "":
		where = fmt.Sprintf("they could not be saved (%v)", w.spill.err)
	case w.spill.err != nil:
		where = fmt.Sprintf("only the first %d are saved (%v), for fs:read_file, in %s", w.spill.size, w.spill.err, file)
	default:
		where = "fs:read_file finds the whole in " + file
	}
	return fmt.Sprintf("\n[... %d bytes omitted of %d; %s ...]\n", omitted, w.size, where)
}
