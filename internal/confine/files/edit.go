package files

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxEditSize bounds a file that is edited, since PID 1 holds it in memory.
const maxEditSize = 64 << 20

// crlf stands, among the characters of a replacement, for a line ending that
// the model spelled out. A bare newline takes the file's own form.
const crlf rune = -1

// source reads a file's characters in order.
type source struct {
	raw      []byte
	encoding encoding
	// fold makes CRLF read as one newline.
	fold bool
	// at is the position in raw, and pos the same one in the decoded text.
	at, pos int
	// wasCRLF is the form of the last newline that was read.
	wasCRLF bool
}

func (s *source) next() rune {
	r, size := s.encoding.next(s.raw[s.at:])
	s.at += size
	if r == '\n' {
		s.wasCRLF = false
	} else if r == '\r' && s.fold && s.at < len(s.raw) {
		if after, size := s.encoding.next(s.raw[s.at:]); after == '\n' {
			r, s.at, s.wasCRLF = '\n', s.at+size, true
		}
	}
	s.pos += utf8.RuneLen(r)
	return r
}

// text decodes the whole file.
func (s source) text() []byte {
	text := s.encoding.decode(s.raw)
	if s.fold && bytes.Contains(text, []byte("\r\n")) {
		return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	}
	return text
}

// edit replaces text in a file's bytes, and says how many times. It matches
// the decoded text but copies the original bytes, so that line endings, a
// byte-order mark and bytes that are no valid text all stay as they were.
func edit(ctx context.Context, path string, raw []byte, r Request) ([]byte, int, error) {
	if kind := binaryKind(raw); kind != "" {
		return nil, 0, notText(path, kind, int64(len(raw)))
	}
	src := source{raw: raw}
	src.encoding, _ = detect(raw)
	old, replacement := r.Old, r.New
	// A model that spells out a carriage return means exactly that, if the file has it.
	hasCR := strings.Contains(old, "\r")
	if src.fold = !hasCR || !bytes.Contains(src.text(), []byte(old)); src.fold && hasCR {
		old, replacement = strings.ReplaceAll(old, "\r\n", "\n"), strings.ReplaceAll(replacement, "\r\n", "\n")
	}
	text := src.text()
	count, err := countMatches(path, text, []byte(old), r.All)
	if err != nil {
		return nil, 0, err
	}
	if int64(count)*int64(len(replacement)-len(old)) > int64(maxEditSize-len(raw)) {
		return nil, 0, tooLargeToEdit(path)
	}
	edited, err := splice(ctx, path, src, text, old, replacement)
	return edited, count, err
}

func tooLargeToEdit(path string) *Error {
	return failure(TooLarge, "%s is, or would become, larger than the %d MiB that can be edited", path, maxEditSize>>20).
		hint("edit it from the shell, with sed for instance")
}

// splice writes the file with each match of old in its text replaced.
func splice(ctx context.Context, path string, src source, text []byte, old, replacement string) ([]byte, error) {
	encode := src.encoding.encoder(src.raw)
	kept, removed, added := difference(old, replacement, src.fold)
	// A match on the first line has no earlier ending to copy.
	for first := src; first.at < len(first.raw); {
		if first.next() == '\n' {
			src.wasCRLF = first.wasCRLF
			break
		}
	}
	out := make([]byte, 0, len(src.raw)+len(replacement))
	copied, needle := 0, []byte(old)
	var endings []bool
	for from := 0; ; from += len(old) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		i := bytes.Index(text[from:], needle)
		if i < 0 {
			return append(out, src.raw[copied:]...), nil
		}
		for from += i; src.pos < from+kept; {
			src.next()
		}
		out = append(out, src.raw[copied:src.at]...)
		endings = endings[:0]
		for range removed {
			if src.next() == '\n' {
				endings = append(endings, src.wasCRLF)
			}
		}
		copied = src.at

		// Each new line ends as the one that it replaces did, or else as the one before.
		line := 0
		for _, c := range added {
			if c == '\n' || c == crlf {
				if c == crlf || line < len(endings) && endings[line] || line >= len(endings) && src.wasCRLF {
					out, _ = encode(out, '\r')
				}
				c = '\n'
				line++
			}
			var ok bool
			if out, ok = encode(out, c); !ok {
				return nil, failure(Failed, "%s is in Latin-1, which has no %q", path, c).
					hint("use another character, or first convert the file with iconv -f latin1 -t utf-8")
			}
		}
	}
}

// difference trims what two texts share at both ends. It returns the bytes of
// old that stay, then how many of its characters go and which take their place.
func difference(old, replacement string, fold bool) (kept, removed int, added []rune) {
	for i, c := range replacement {
		if fold && c == '\n' && i > 0 && replacement[i-1] == '\r' {
			added[len(added)-1] = crlf
		} else {
			added = append(added, c)
		}
	}
	gone := []rune(old)
	for len(gone) > 0 && len(added) > 0 && gone[0] == added[0] {
		kept += utf8.RuneLen(gone[0])
		gone, added = gone[1:], added[1:]
	}
	for len(gone) > 0 && len(added) > 0 && gone[len(gone)-1] == added[len(added)-1] {
		gone, added = gone[:len(gone)-1], added[:len(added)-1]
	}
	return kept, len(gone), added
}

// countMatches fails unless the matches of old leave no doubt about what to replace.
func countMatches(path string, text, old []byte, all bool) (int, error) {
	count := bytes.Count(text, old)
	if count == 0 {
		return 0, failure(Failed, "old_str was not found in %s", path).hint("%s", nearMiss(text, old))
	}
	if all {
		return count, nil
	}
	// "aa" is in "aaa" twice, though only one of the two could be replaced.
	const listed = 5
	var lines []string
	for from := 0; len(lines) < listed; from++ {
		i := bytes.Index(text[from:], old)
		if i < 0 {
			break
		}
		from += i
		lines = append(lines, fmt.Sprint(1+bytes.Count(text[:from], []byte("\n"))))
	}
	if len(lines) == 1 {
		return 1, nil
	}
	if count = max(count, len(lines)); count > listed {
		lines = append(lines, "…")
	}
	return 0, failure(Failed, "old_str has %d matches in %s, on lines %s", count, path, strings.Join(lines, ", ")).
		hint("include more of the text around the one that you mean, or set replace_all")
}

// nearMiss says where a model that misquoted the file should look.
func nearMiss(text, old []byte) string {
	if len(text) == 0 {
		return "the file is empty; fs:write_file gives it content"
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(old), []byte("\n"))
	if first = bytes.TrimSpace(first); len(first) > 0 {
		if before, _, found := bytes.Cut(text, first); found {
			return fmt.Sprintf("its first line is on line %d, but the white space or a later line differs; read the file there and copy it exactly",
				1+bytes.Count(before, []byte("\n")))
		}
	}
	return "read the file again and copy the text exactly, with its white space"
}
