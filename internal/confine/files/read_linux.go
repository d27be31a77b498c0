package files

import (
	"bytes"
	"context"
	"math"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

const chunkSize = 256 << 10

// cursor is a position in a file.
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
	reply, content, err := f.readRange(ctx, p.path(), r)
	return reply, content, explain(p.path(), err)
}

func (f *file) readRange(ctx context.Context, path string, r Request) (Reply, []byte, error) {
	reply := Reply{Size: f.stat.Size}
	if r.Offset > f.stat.Size {
		return reply, nil, failure(Invalid, "offset %d is past the end of %s, which has %d bytes", r.Offset, path, f.stat.Size)
	}
	head, err := f.readAt(f.buffer(0, sniffSize), 0)
	if err != nil {
		return reply, nil, err
	}
	e, mark := detect(head)
	offset := r.Offset
	if !r.Raw {
		if kind := binaryKind(head); kind != "" && !r.AsText {
			return reply, nil, notText(path, kind, f.stat.Size)
		}
		if offset, err = f.align(e, max(offset, int64(mark))); err != nil {
			return reply, nil, err
		}
	}

	// Paging by offset alone costs no scan of what comes before.
	from := cursor{offset: offset}
	if r.Offset == 0 || r.StartLine > 0 || r.EndLine > 0 {
		if from, err = f.seek(ctx, path, e, offset, r.StartLine); err != nil {
			return reply, nil, err
		}
	}
	if r.EndLine > 0 && from.line > r.EndLine {
		return reply, nil, nil
	}

	// The spare bytes show whether more follows, and complete a last character.
	raw, err := f.readAt(f.buffer(from.offset, r.Limit*e.width()+2*utf8.UTFMax), from.offset)
	if err != nil {
		return reply, nil, err
	}
	if r.EndLine > 0 {
		if end, lines := e.skipLines(raw, r.EndLine-from.line+1); lines > r.EndLine-from.line {
			raw = raw[:end]
		}
	}
	shown := raw[:min(len(raw), r.Limit)]
	if !r.Raw {
		shown = raw[:e.fit(raw, r.Limit)]
	}
	if reply.Truncated = len(shown) < len(raw); reply.Truncated {
		if end, lines := e.skipLines(shown, math.MaxInt64); lines > 0 && !r.Raw {
			shown = shown[:end]
			if from.line > 0 {
				reply.NextLine = from.line + lines
			}
		}
		reply.NextOffset = from.offset + int64(len(shown))
	}
	if r.Raw {
		return reply, shown, nil
	}
	reply.Encoding = e.label(shown)
	return reply, e.decode(shown), nil
}

// buffer makes room for up to size bytes from an offset.
func (f *file) buffer(offset int64, size int) []byte {
	// Files that the kernel makes up as they are read claim to be empty.
	if f.stat.Size > 0 {
		size = int(min(int64(size), max(f.stat.Size-offset, 0)))
	}
	return make([]byte, size)
}

// align moves an offset back to the start of the character that it splits.
func (f *file) align(e encoding, offset int64) (int64, error) {
	if offset == 0 || e == latin1 {
		return offset, nil
	}
	offset -= offset % int64(e.width())
	before := min(offset, utf8.UTFMax)
	around, err := f.readAt(make([]byte, 2*utf8.UTFMax), offset-before)
	if err != nil || len(around) <= int(before) {
		return offset, err
	}
	if e == bytewise {
		return offset - before + int64(runeStart(around, int(before))), nil
	}
	if _, size := e.next(around[before-2:]); size == 4 {
		offset -= 2
	}
	return offset, nil
}

// seek returns the later of an offset and the start of a line.
func (f *file) seek(ctx context.Context, path string, e encoding, offset, line int64) (cursor, error) {
	at, err := f.advance(ctx, e, cursor{line: 1}, offset, math.MaxInt64)
	if err != nil || at.line >= line {
		return at, err
	}
	if at, err = f.advance(ctx, e, at, f.stat.Size, line); err != nil || at.offset < f.stat.Size {
		return at, err
	}
	lines := at.line
	last, err := f.readAt(make([]byte, e.width()), max(at.offset-int64(e.width()), 0))
	if err != nil {
		return at, err
	}
	if len(last) == 0 || e.lineEnd(last) >= 0 {
		lines--
	}
	unit := "lines"
	if lines == 1 {
		unit = "line"
	}
	return at, failure(Invalid, "start_line %d is past the end of %s, which has %d %s", line, path, lines, unit)
}

// advance moves a cursor on to an offset, the start of a line or the end of
// the file, whichever comes first.
func (f *file) advance(ctx context.Context, e encoding, at cursor, offset, line int64) (cursor, error) {
	buf := make([]byte, min(max(offset-at.offset, 0), chunkSize))
	for at.offset < offset && at.line < line {
		if err := ctx.Err(); err != nil {
			return at, err
		}
		chunk, err := f.readAt(buf[:min(int64(len(buf)), offset-at.offset)], at.offset)
		if err != nil || len(chunk) == 0 {
			return at, err
		}
		end, lines := e.skipLines(chunk, line-at.line)
		if at.line += lines; at.line < line {
			end = len(chunk)
		}
		at.offset += int64(end)
	}
	return at, nil
}

// skipLines passes up to n newlines. It returns how many, and where the last ends.
func (e encoding) skipLines(b []byte, n int64) (end int, lines int64) {
	if e.width() == 1 {
		// Counting is many times faster than finding each one.
		if lines := int64(bytes.Count(b, []byte{'\n'})); lines <= n {
			return bytes.LastIndexByte(b, '\n') + 1, lines
		}
	}
	for ; lines < n; lines++ {
		size := e.lineEnd(b[end:])
		if size < 0 {
			break
		}
		end += size
	}
	return end, lines
}

// fit returns how much of raw decodes to at most limit bytes.
func (e encoding) fit(raw []byte, limit int) int {
	if e == bytewise && len(raw) <= limit && utf8.Valid(raw) {
		return len(raw)
	}
	n := 0
	for n < len(raw) {
		r, size := e.next(raw[n:])
		if limit -= utf8.RuneLen(r); limit < 0 {
			break
		}
		n += size
	}
	return n
}
