package fileops

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxEditSize bounds a file that is edited, since PID 1 holds it in memory.
const maxEditSize = 64 << 20

// crlf stands, among the bytes of a replacement, for a line ending that the
// model spelled out. A bare newline takes the file's own form.
const crlf = -1

// source reads the bytes of a text in order.
type source struct {
	raw []byte
	// fold makes CRLF read as one newline.
	fold bool
	// at is the position in raw, and pos the same one in the folded text.
	at, pos int
	// wasCRLF is the form of the last newline that was read.
	wasCRLF bool
}

func (s *source) next() byte {
	c := s.raw[s.at]
	if c == '\n' {
		s.wasCRLF = false
	} else if s.fold && hasPrefix(s.raw[s.at:], "\r\n") {
		c, s.at, s.wasCRLF = '\n', s.at+1, true
	}
	s.at++
	s.pos++
	return c
}

// text returns all that next would give.
func (s source) text() []byte {
	if s.fold && bytes.Contains(s.raw, []byte("\r\n")) {
		return bytes.ReplaceAll(s.raw, []byte("\r\n"), []byte("\n"))
	}
	return s.raw
}

// edit replaces text in a file's bytes, and says how many times. All other
// bytes stay as they were, and it refuses where that cannot be shown.
func edit(ctx context.Context, path string, raw []byte, r Request) ([]byte, int, error) {
	c := r.charset.of(raw)
	if kind := c.binaryKind(raw); kind != "" {
		return nil, 0, notText(path, kind, int64(len(raw)))
	}
	src := source{raw: c.decode(raw)}
	if !c.restores(raw, src.raw) {
		return nil, 0, c.lossy(path)
	}
	old, replacement := r.Old, r.New
	// A model that spells out a carriage return means exactly that, if the file has it.
	hasCR := strings.Contains(old, "\r")
	if src.fold = !hasCR || !bytes.Contains(src.raw, []byte(old)); src.fold && hasCR {
		old, replacement = strings.ReplaceAll(old, "\r\n", "\n"), strings.ReplaceAll(replacement, "\r\n", "\n")
	}
	if src.fold && bytes.IndexByte(src.raw, '\n') < 0 && bytes.IndexByte(src.raw, '\r') >= 0 {
		toCR := strings.NewReplacer("\r\n", "\r", "\n", "\r")
		old, replacement = toCR.Replace(old), toCR.Replace(replacement)
	}
	text := src.text()
	if c.name == "" && !utf8.Valid(text) {
		if err := checkBlindEdit(path, text, []byte(old), []byte(replacement)); err != nil {
			return nil, 0, err
		}
	}
	count, err := countMatches(path, text, []byte(old), r.All)
	if err != nil {
		return nil, 0, err
	}
	if int64(count)*int64(len(replacement)-len(old)) > int64(maxEditSize-len(raw)) {
		return nil, 0, tooLargeToEdit(path)
	}
	edited, err := splice(ctx, src, text, old, replacement)
	if err == nil {
		edited, err = c.encode(path, edited)
	}
	if c.mark != "" {
		edited = slices.Concat([]byte(c.mark), edited)
	}
	return edited, count, err
}

// checkBlindEdit allows an edit of text in an unknown charset only if it means
// the same in any that extends ASCII.
func checkBlindEdit(path string, text, old, replacement []byte) error {
	if !isASCII(old) || !isASCII(replacement) {
		return needsCharset(path, "old_str or new_str is not plain ASCII")
	}
	// Shift JIS, Big5 and GB18030 end characters with bytes from "0" up.
	for from := 0; len(old) > 0 && old[0] >= '0'; from++ {
		i := bytes.Index(text[from:], old)
		if i < 0 {
			break
		}
		if from += i; from > 0 && text[from-1] >= utf8.RuneSelf {
			return needsCharset(path, fmt.Sprintf("the match on line %d may start in the middle of a character", lineAt(text, from)))
		}
	}
	return nil
}

func tooLargeToEdit(path string) *Error {
	return failure(TooLarge, "%s is, or would become, larger than the %d MiB that can be edited", path, maxEditSize>>20).
		hint("edit it from the shell, with sed for instance")
}

// splice copies the source with each match of old in its folded text replaced.
func splice(ctx context.Context, src source, text []byte, old, replacement string) ([]byte, error) {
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
					out = append(out, '\r')
				}
				c = '\n'
				line++
			}
			out = append(out, byte(c))
		}
	}
}

// difference trims what two texts share at both ends. It returns how many
// bytes of old stay, then how many go and which take their place.
func difference(old, replacement string, fold bool) (kept, removed int, added []int16) {
	for i, c := range []byte(replacement) {
		if fold && c == '\n' && i > 0 && replacement[i-1] == '\r' {
			added[len(added)-1] = crlf
		} else {
			added = append(added, int16(c))
		}
	}
	for len(old) > 0 && len(added) > 0 && int16(old[0]) == added[0] {
		kept++
		old, added = old[1:], added[1:]
	}
	for len(old) > 0 && len(added) > 0 && int16(old[len(old)-1]) == added[len(added)-1] {
		old, added = old[:len(old)-1], added[:len(added)-1]
	}
	return kept, len(old), added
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
		lines = append(lines, fmt.Sprint(lineAt(text, from)))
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
	first, _, _ := bytes.Cut(withLineFeeds(bytes.TrimSpace(old)), []byte("\n"))
	if first = bytes.TrimSpace(first); len(first) > 0 {
		if before, _, found := bytes.Cut(text, first); found {
			return fmt.Sprintf("its first line is on line %d, but the white space or a later line differs; read the file there and copy it exactly",
				lineAt(text, len(before)))
		}
	}
	return "read the file again and copy the text exactly, with its white space"
}
