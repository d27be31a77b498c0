// Package backlog keeps the latest output of a background process, to be read by cursor.
package backlog

import (
	"io"
	"sync"
	"unicode/utf8"
)

// Size is how much output a Log keeps.
const Size = 1 << 20

// chunkCost is charged for each change of stream, so that alternating bytes stay bounded too.
const chunkCost = 64

// Log holds both streams in the order written. A write never blocks: the oldest
// bytes make room. A cursor counts the bytes of both streams since the start.
type Log struct {
	mu         sync.Mutex
	chunks     []chunk
	start, end int64
	changed    chan struct{}
}

type chunk struct {
	stream int
	data   []byte
}

// Page is one read.
type Page struct {
	Streams [2][]byte // stdout and stderr
	// Dropped counts the bytes after the given cursor that were no longer kept.
	Dropped int64
	Cursor  int64
	More    bool
}

// Writer returns the way in for stdout (0) or stderr (1). Close it at the stream's end.
func (l *Log) Writer(stream int) io.WriteCloser { return &writer{log: l, stream: stream} }

// writer holds back a character that is cut in two, so that no page ends inside one.
type writer struct {
	log     *Log
	stream  int
	partial []byte
}

func (w *writer) Write(data []byte) (int, error) {
	all := append(w.partial, data...)
	n := whole(all)
	w.log.add(w.stream, all[:n])
	w.partial = append([]byte(nil), all[n:]...)
	return len(data), nil
}

func (w *writer) Close() error {
	w.log.add(w.stream, w.partial)
	w.partial = nil
	return nil
}

// whole returns the length of data without an unfinished character at its end.
func whole(data []byte) int {
	for i := len(data) - 1; i >= 0 && i > len(data)-utf8.UTFMax; i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return i
			}
			break
		}
	}
	return len(data)
}

func (l *Log) add(stream int, data []byte) {
	if len(data) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := len(l.chunks); n == 0 || l.chunks[n-1].stream != stream || len(l.chunks[n-1].data) >= Size/16 {
		l.chunks = append(l.chunks, chunk{stream: stream})
	}
	last := &l.chunks[len(l.chunks)-1]
	last.data = append(last.data, data...)
	l.end += int64(len(data))
	for len(l.chunks) > 1 && l.end-l.start+int64(len(l.chunks))*chunkCost > Size {
		l.start += int64(len(l.chunks[0].data))
		l.chunks[0], l.chunks = chunk{}, l.chunks[1:]
	}
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// End is the cursor after the last byte.
func (l *Log) End() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.end
}

// Changed returns a channel that is closed once there is output after a cursor.
func (l *Log) Changed(cursor int64) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.end > cursor {
		ready := make(chan struct{})
		close(ready)
		return ready
	}
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}

// Read returns up to limit bytes from a cursor on. It takes nothing away, so a read can be repeated.
func (l *Log) Read(cursor int64, limit int) Page {
	l.mu.Lock()
	defer l.mu.Unlock()
	page := Page{Dropped: max(0, l.start-cursor), Cursor: min(max(cursor, l.start), l.end)}
	limit = max(limit, utf8.UTFMax)
	at := l.start
	for _, c := range l.chunks {
		data := c.data[min(page.Cursor-at, int64(len(c.data))):]
		at += int64(len(c.data))
		if page.More = len(data) > limit; page.More {
			data = data[:whole(data[:limit])]
		}
		page.Streams[c.stream] = append(page.Streams[c.stream], data...)
		page.Cursor, limit = page.Cursor+int64(len(data)), limit-len(data)
		if page.More {
			break
		}
	}
	return page
}
