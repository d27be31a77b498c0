package fileops

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"
)

// textFile reads a file as UTF-8. If that takes decoding, offsets count the
// decoded bytes, since most charsets can be read only from their start.
type textFile struct {
	*file
	charset charset

	decoded io.Reader
	// held is what has been decoded from the offset heldAt on.
	held   bytes.Buffer
	heldAt int64
}

// start is the offset of the first character.
func (t *textFile) start() int64 {
	if t.charset.encoding != nil {
		return 0
	}
	return int64(len(t.charset.mark))
}

// textAt fills b from an offset. The result is short only at the end of the text.
func (t *textFile) textAt(ctx context.Context, b []byte, offset int64) ([]byte, error) {
	if t.charset.encoding == nil {
		return t.readAt(b, offset)
	}
	if t.decoded == nil || offset < t.heldAt {
		t.decoded, t.heldAt = transform.NewReader(t.reader(ctx), t.charset.decoder()), 0
		t.held.Reset()
	}
	skip := offset - t.heldAt
	skip -= int64(len(t.held.Next(int(skip))))
	t.heldAt = offset
	_, err := io.CopyN(io.Discard, t.decoded, skip)
	if err == nil {
		_, err = io.CopyN(&t.held, t.decoded, max(int64(len(b)-t.held.Len()), 0))
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return b[:copy(b, t.held.Bytes())], nil
}

// textBuffer makes room for up to size bytes of text from an offset.
func (t *textFile) textBuffer(offset int64, size int) []byte {
	// Files that the kernel makes up as they are read claim to be empty.
	if t.charset.encoding == nil && t.stat.Size > 0 {
		size = int(min(int64(size), max(t.stat.Size-offset, 0)))
	}
	return make([]byte, size)
}

// reader reads a file from its start, until ctx ends.
func (f *file) reader(ctx context.Context) io.Reader {
	return &cancellable{ctx, io.NewSectionReader(f, 0, math.MaxInt64)}
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c *cancellable) Read(b []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(b)
}

// encodeFor returns the bytes that a Write puts in the file at p. They keep its
// mark and its charset. Where that cannot be done for certain, it refuses.
func encodeFor(ctx context.Context, p *place, r Request, text []byte) ([]byte, charset, error) {
	if r.Raw {
		return text, charset{}, nil
	}
	c, empty := r.charset, true
	// A file that is missing or unreadable has nothing to keep.
	f, err := p.openFile(unix.O_RDONLY)
	if errors.Is(err, errChanged) {
		return nil, c, err
	}
	if err == nil {
		defer f.close()
		head, err := f.readAt(make([]byte, sniffSize), 0)
		if err != nil {
			return nil, c, explain(p.path(), err)
		}
		c, empty = c.of(head), len(head) == 0
		switch kind := c.binaryKind(head); {
		case kind == "":
			err = f.checkRewrite(ctx, p.path(), c, text, r.Append)
		case !r.Append:
			c, empty = r.charset, true
		case r.Charset == "":
			err = notText(p.path(), kind, f.stat.Size)
		}
		if err != nil {
			return nil, c, explain(p.path(), err)
		}
		// Text that brings a mark along does not give the file a second one.
		if c.mark != "" && !r.Append && !hasPrefix(c.decode(head), utf8Mark) {
			text = bytes.TrimPrefix(text, []byte(utf8Mark))
		}
	}
	raw, err := c.encode(p.path(), text)
	if c.mark != "" && (empty || !r.Append) {
		raw = slices.Concat([]byte(c.mark), raw)
	}
	return raw, c, err
}

// checkRewrite refuses text that would mix two charsets in f, change its
// charset unasked, or put what a read could not decode in place of the real bytes.
func (f *file) checkRewrite(ctx context.Context, path string, c charset, text []byte, appending bool) error {
	undecoded := !appending && bytes.ContainsRune(text, utf8.RuneError)
	if c.encoding == nil {
		if !undecoded && (c.name != "" || isASCII(text)) {
			return nil
		}
		_, err := io.Copy(io.Discard, transform.NewReader(f.reader(ctx), encoding.UTF8Validator))
		switch {
		case !errors.Is(err, encoding.ErrInvalidUTF8):
			return err
		case c.name == "":
			return needsCharset(path, "the text is not plain ASCII")
		}
		return c.lossy(path)
	}
	// No read and write can carry a larger file there and back.
	if appending || f.stat.Size > maxEditSize {
		return nil
	}
	raw, err := f.readAt(make([]byte, f.stat.Size), 0)
	if err != nil {
		return err
	}
	// Some charsets spell a character in two ways. Bytes that are no character may go, if the text drops them.
	if old := c.decode(raw); !c.restores(raw, old) && (undecoded || !bytes.ContainsRune(old, utf8.RuneError)) {
		return c.lossy(path)
	}
	return nil
}
