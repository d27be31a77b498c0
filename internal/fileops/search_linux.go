package fileops

import (
	"bytes"
	"context"
	"unicode/utf8"
)

const (
	// maxLine is the longest line that is matched in one piece. The pieces of
	// a longer one overlap, so that a short match across a cut is still found.
	maxLine     = 4 << 20
	lineOverlap = 4 << 10
	// excerptSize bounds the text of one match.
	excerptSize = 400
)

// searcher searches one file at a time, and reuses its buffers.
type searcher struct {
	matcher    *matcher
	buf        []byte
	candidates candidates
}

// search calls emit with each matching line of a file, until it returns false.
// It counts the file in skipped if it is binary or in another charset.
func (s *searcher) search(ctx context.Context, f *file, r Request, skipped *Skipped, emit func(line int64, text string) bool) error {
	if s.buf == nil {
		s.buf = make([]byte, chunkSize)
	}
	// Most files are UTF-8 and fit in a chunk, so this is their only read.
	raw, err := f.readAt(s.buf[:chunkSize], 0)
	if err != nil {
		return err
	}
	t := textFile{file: f, charset: r.charset.of(raw)}
	if !r.AsText && t.charset.binaryKind(raw) != "" {
		skipped.Binary++
		return nil
	}
	var reported int64
	var wrongCharset bool
	for at, size, fresh := (cursor{t.start(), 1}), chunkSize, t.charset.name == ""; ; fresh = false {
		if !fresh {
			if raw, err = t.textAt(ctx, s.buf[:size], at.offset); err != nil {
				return err
			}
		}
		final := len(raw) < size
		raw = withLineFeeds(raw)

		// A line that the chunk cuts is read again with the next one. So is the last byte, which may start a CRLF.
		var end int
		var lines int64
		if !final {
			switch end, lines = skipLines(raw[:size-1], int64(size)); {
			case lines > 0:
				raw = raw[:end]
			case size < maxLine:
				if size = maxLine; len(s.buf) < size {
					s.buf = make([]byte, size)
				}
				continue
			default:
				raw = raw[:runeStart(raw, size-utf8.UTFMax)]
				end = runeStart(raw, len(raw)-lineOverlap)
			}
		}
		before := reported
		more := s.scan(ctx, raw, at.line, func(line int64, text string) bool {
			again := line == reported
			reported = line
			return again || emit(line, text)
		})
		if !wrongCharset && (reported != before || !s.matcher.ascii) && t.charset.undecodable(raw) {
			wrongCharset = true
			skipped.WrongCharset++
		}
		if final || !more || ctx.Err() != nil {
			return ctx.Err()
		}
		at = cursor{offset: at.offset + int64(end), line: at.line + lines}
	}
}

// scan searches text, which starts at the given line, and says whether to go on.
func (s *searcher) scan(ctx context.Context, text []byte, line int64, emit func(int64, string) bool) bool {
	s.candidates.reset(s.matcher, text)
	for from, counted := 0, 0; from < len(text); {
		at := s.candidates.next(from)
		if at == len(text) {
			break
		}
		if ctx.Err() != nil {
			return false
		}
		start := from + bytes.LastIndexByte(text[from:at], '\n') + 1
		content, _, _ := bytes.Cut(text[start:], []byte{'\n'})
		from = start + len(content) + 1
		content = bytes.TrimSuffix(content, []byte{'\r'})
		if !s.matcher.re.Match(content) {
			continue
		}
		column := 0
		if len(content) > excerptSize {
			column = s.matcher.re.FindIndex(content)[0]
		}
		line += int64(bytes.Count(text[counted:start], []byte{'\n'}))
		counted = start
		if !emit(line, excerpt(content, column, excerptSize)) {
			return false
		}
	}
	return true
}
