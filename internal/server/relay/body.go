package relay

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

// ErrSpent says that a body has gone by, and cannot be read again.
var ErrSpent = errors.New("too much of the request's body has been read to send it again")

// A Body keeps the start of a request's body, so that one replica after another can read it.
type Body struct {
	source  io.Reader
	control *http.ResponseController

	// reading is held across each read of source, which may wait for the client.
	reading sync.Mutex

	mu   sync.Mutex
	room int
	// kept has all that source has given, unless spent is set.
	kept  []byte
	spent bool
	// end is the error with which source has ended.
	end error
	// current is the one reader that may go on.
	current *reader
}

// Keep takes over the body of r, and keeps it until more than room bytes have been read.
func Keep(w http.ResponseWriter, r *http.Request, room int) *Body {
	b := &Body{source: r.Body, control: http.NewResponseController(w), room: room}
	if r.ContentLength == 0 {
		b.end = io.EOF
	}
	return b
}

// Spent reports whether the body can no longer be read from its start.
func (b *Body) Spent() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// Forget says that nobody will read the body from its start again, and frees what the current reader has had.
func (b *Body) Forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.room = 0; b.current != nil && b.current.atSource {
		b.kept, b.spent = nil, true
	}
}

// Ended reports whether the client has no more to send.
func (b *Body) Ended() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.end != nil
}

// Reader reads the body from its start. Every earlier reader fails from now on.
func (b *Body) Reader() io.ReadCloser {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current = &reader{body: b, lost: b.spent}
	return b.current
}

// Outgoing is [Body.Reader] for a transport, which needs Close to end a read that waits.
func (b *Body) Outgoing() (io.ReadCloser, error) {
	from := b.Reader()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent {
		return nil, ErrSpent
	} else if errors.Is(b.end, io.EOF) {
		return io.NopCloser(bytes.NewReader(b.kept)), nil
	}
	out, in := io.Pipe()
	go func() {
		_, err := io.Copy(in, from)
		in.CloseWithError(err)
	}()
	return out, nil
}

// Close ends a read that still waits, since none may outlast the handler.
// The client then has the time of grace to send the rest, which net/http discards.
func (b *Body) Close(grace time.Duration) {
	b.mu.Lock()
	b.current = nil
	ended := b.end != nil
	b.mu.Unlock()
	if ended {
		return
	}
	if !b.reading.TryLock() {
		_ = b.control.SetReadDeadline(time.Unix(1, 0))
		b.reading.Lock()
	}
	defer b.reading.Unlock()
	_ = b.control.SetReadDeadline(time.Now().Add(grace))
}

type reader struct {
	body   *Body
	offset int
	// lost says that it was made too late to read from the start.
	lost bool
	// atSource says that it has had all that is kept, and that no earlier reader can add to that.
	atSource bool
}

func (r *reader) Close() error { return nil }

func (r *reader) Read(p []byte) (int, error) {
	b := r.body
	if n, err := r.again(p); n > 0 || err != nil {
		return n, err
	}
	b.reading.Lock()
	defer b.reading.Unlock()
	// An earlier reader may have been waiting for the client meanwhile.
	if n, err := r.again(p); n > 0 || err != nil {
		return n, err
	}
	b.mu.Lock()
	r.atSource = true
	b.mu.Unlock()
	n, err := b.source.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.end, r.offset = err, r.offset+n
	// What an earlier reader takes is kept in any case, since the current one has yet to read it.
	if b.current == r && r.offset > b.room {
		b.kept, b.spent = nil, true
	} else if !b.spent {
		b.kept = append(b.kept, p[:n]...)
	}
	return n, err
}

// again reads what the source has given before.
func (r *reader) again(p []byte) (int, error) {
	b := r.body
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.current != r || r.lost {
		return 0, ErrSpent
	} else if r.offset >= len(b.kept) {
		return 0, b.end
	}
	n := copy(p, b.kept[r.offset:])
	r.offset += n
	return n, nil
}
