package redact

import (
	"errors"
	"io"
)

// Reader returns from's content with every value replaced. It holds back only
// an ending that could begin a value, so a live stream stays live. If from
// fails, that ending is dropped: it may be a value cut short.
func (r *Redactor) Reader(from io.Reader) io.Reader {
	if r == nil {
		return from
	}
	return &reader{redactor: r, from: from, buffer: make([]byte, len(r.forms[0].from)+32<<10)}
}

// Blind returns a Redactor for streams to a party that may choose the content
// and must not learn the values. Seeing what r holds back, it could confirm a
// guess byte by byte. This one holds back any last word, whatever it spells.
func (r *Redactor) Blind() *Redactor {
	if r == nil {
		return nil
	}
	blind := *r
	blind.alphabet = new([256]bool)
	for _, c := range []byte(tokenBytes) {
		blind.alphabet[c] = true
	}
	for _, f := range r.forms {
		for _, c := range f.from {
			blind.alphabet[c] = true
		}
	}
	return &blind
}

// tokenBytes are those of nearly all tokens, in any of their spellings.
const tokenBytes = `ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.~+/=%\`

type reader struct {
	redactor    *Redactor
	from        io.Reader
	buffer      []byte
	ready, held []byte // may share buffer's memory
	err         error
}

func (r *reader) Read(p []byte) (int, error) {
	for len(r.ready) == 0 && len(p) > 0 {
		if r.err != nil {
			return 0, r.err
		}
		kept := copy(r.buffer, r.held)
		var n int
		n, r.err = r.from.Read(r.buffer[kept:])
		r.ready, r.held = r.redactor.scan(r.buffer[:kept+n], !errors.Is(r.err, io.EOF))
	}
	n := copy(p, r.ready)
	r.ready = r.ready[n:]
	return n, nil
}

// Writer returns a writer that passes its input to to with every value
// replaced. It holds back only an ending that could begin a value. Close writes
// that ending, and leaves to open.
func (r *Redactor) Writer(to io.Writer) io.WriteCloser { return &writer{redactor: r, to: to} }

type writer struct {
	redactor *Redactor
	to       io.Writer
	held     []byte
}

func (w *writer) Write(p []byte) (int, error) {
	if w.redactor == nil {
		return w.to.Write(p)
	}
	w.held = append(w.held, p...)
	out, rest := w.redactor.scan(w.held, true)
	if len(out) > 0 {
		if _, err := w.to.Write(out); err != nil {
			w.held = nil
			return 0, err
		}
	}
	w.held = append(w.held[:0], rest...)
	return len(p), nil
}

func (w *writer) Close() error {
	if len(w.held) == 0 {
		return nil
	}
	_, err := w.to.Write(w.redactor.Bytes(w.held))
	w.held = nil
	return err
}
