package fileops

import (
	"context"
	"fmt"
	"math"
	"unicode/utf8"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
)

const chunkSize = 256 << 10

// cursor is a position in a text.
type cursor struct {
	offset int64
	// line is the number of the line there, or zero if it was not counted.
	line int64
}

func read(ctx context.Context, p *place, r Request) (Reply, []byte, error) {
	switch {
	case r.StartLine < 0 || r.EndLine < 0 || r.Offset < 0:
		return Reply{}, nil, failure(Invalid, "start_line, end_line and offset cannot be negative")
	case r.EndLine != 0 && r.EndLine < r.StartLine:
		return Reply{}, nil, failure(Invalid, "end_line %d comes before start_line %d", r.EndLine, r.StartLine).hint("both are line numbers, counted from 1")
	}
	f, err := p.openFile(unix.O_RDONLY)
	if err != nil {
		return Reply{}, nil, err
	}
	defer f.close()
	t := &textFile{file: f}
	if !r.Raw {
		if t, err = f.asText(p.path(), r); err != nil {
			if head, _ := f.readAt(make([]byte, sniffSize), 0); imageKind(head) != "" {
				return Reply{Image: true}, nil, nil
			}
			return Reply{}, nil, err
		}
	}
	reply, content, err := t.readRange(ctx, p.path(), r)
	if err == nil && r.Raw {
		// Taken last, so that it covers a change during this read.
		var now unix.Stat_t
		err = unix.Fstat(f.fd, &now)
		reply.Version = fmt.Sprint(now.Ino, now.Size, now.Mtim)
	}
	return reply, content, explain(p.path(), err)
}

// asText finds a file's charset, and refuses a binary file.
func (f *file) asText(path string, r Request) (*textFile, error) {
	head, err := f.readAt(make([]byte, sniffSize), 0)
	if err != nil {
		return nil, explain(path, err)
	}
	c := r.charset.of(head)
	if kind := c.binaryKind(head); kind != "" && !r.AsText {
		return nil, notText(path, kind, f.stat.Size)
	}
	return &textFile{file: f, charset: c}, nil
}

func (t *textFile) readRange(ctx context.Context, path string, r Request) (Reply, []byte, error) {
	reply := Reply{Size: t.stat.Size, Encoding: t.charset.name, Decoded: t.charset.encoding != nil}
	if r.Offset > t.stat.Size && !reply.Decoded {
		return reply, nil, failure(Invalid, "offset %d is past the end of %s, which has %d bytes", r.Offset, path, t.stat.Size)
	}
	from := cursor{offset: max(r.Offset, t.start())}
	var err error
	if !r.Raw && r.Offset > 0 {
		if from.offset, err = t.align(ctx, path, from.offset); err != nil {
			return reply, nil, err
		}
	}
	// Paging by offset alone counts no lines before it.
	if r.Offset == 0 || r.StartLine > 0 || r.EndLine > 0 {
		if from, err = t.seek(ctx, path, from.offset, r.StartLine); err != nil {
			return reply, nil, err
		}
	}
	if r.EndLine > 0 && from.line > r.EndLine {
		return reply, nil, nil
	}

	// The spare bytes show whether more follows, and complete a last character or line ending.
	text, err := t.textAt(ctx, t.textBuffer(from.offset, r.Limit+2*utf8.UTFMax), from.offset)
	if err != nil {
		return reply, nil, err
	}
	if r.EndLine > 0 {
		if end, lines := skipLines(withLineFeeds(text), r.EndLine-from.line+1); lines > r.EndLine-from.line {
			text = text[:end]
		}
	}
	size := min(len(text), r.Limit)
	if !r.Raw && (size < len(text) || !utf8.Valid(text)) {
		_, size, _ = unicode.UTF8.NewDecoder().Transform(make([]byte, r.Limit), text, true) // It stops where the page is full.
	}
	if reply.Truncated = size < len(text); reply.Truncated {
		if !r.Raw {
			if end, lines := skipLines(withLineFeeds(text)[:size], math.MaxInt64); lines > 0 {
				size = end
				if from.line > 0 {
					reply.NextLine = from.line + lines
				}
			}
		}
		reply.NextOffset = from.offset + int64(size)
	}
	if r.Raw {
		return reply, text[:size], nil
	}
	reply.Undecodable = t.charset.undecodable(text[:size])
	return reply, readableText(text[:size]), nil
}

// align moves an offset back to the start of the character that it splits.
func (t *textFile) align(ctx context.Context, path string, offset int64) (int64, error) {
	before := min(offset, utf8.UTFMax)
	around, err := t.textAt(ctx, make([]byte, 2*utf8.UTFMax), offset-before)
	if err != nil {
		return 0, err
	}
	if len(around) < int(before) {
		return 0, failure(Invalid, "offset %d is past the end of the text of %s", offset, path)
	}
	return offset - before + int64(runeStart(around, int(before))), nil
}

// seek returns the later of an offset and the start of a line.
func (t *textFile) seek(ctx context.Context, path string, offset, line int64) (cursor, error) {
	at, err := t.advance(ctx, cursor{offset: t.start(), line: 1}, offset, math.MaxInt64)
	if err != nil || at.line >= line {
		return at, err
	}
	if at, err = t.advance(ctx, at, math.MaxInt64, line); err != nil {
		return at, err
	}
	// The byte before the cursor and the one after it, if there are any.
	last := max(at.offset-1, t.start())
	around, err := t.textAt(ctx, make([]byte, 2), last)
	if err != nil || last+int64(len(around)) > at.offset {
		return at, err
	}
	lines := at.line
	if len(around) == 0 || withLineFeeds(around)[0] == '\n' {
		lines--
	}
	unit := "lines"
	if lines == 1 {
		unit = "line"
	}
	return at, failure(Invalid, "start_line %d is past the end of %s, which has %d %s", line, path, lines, unit)
}

// advance moves a cursor on to an offset, the start of a line or the end of
// the text, whichever comes first.
func (t *textFile) advance(ctx context.Context, at cursor, offset, line int64) (cursor, error) {
	size := min(max(offset-at.offset, 0), chunkSize)
	// One spare byte tells a CR from the start of a CRLF.
	buf := t.textBuffer(at.offset, int(size)+1)
	for at.offset < offset && at.line < line {
		if err := ctx.Err(); err != nil {
			return at, err
		}
		chunk, err := t.textAt(ctx, buf, at.offset)
		if err != nil || len(chunk) == 0 {
			return at, err
		}
		chunk = withLineFeeds(chunk)[:min(int64(len(chunk)), size, offset-at.offset)]
		end, lines := skipLines(chunk, line-at.line)
		if at.line += lines; at.line < line {
			end = len(chunk)
		}
		at.offset += int64(end)
	}
	return at, nil
}
