package fileops

import (
	"bytes"
	"encoding/binary"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// matcher finds lines. Go's regular expressions are far slower than a search
// for plain bytes, so they run only on lines that hold a literal that any
// match must contain.
type matcher struct {
	re *regexp.Regexp
	// Each match holds one of literals. With none, every line is a candidate.
	literals [][]byte
	// lower says that the literals are to be sought in lower-cased text.
	lower bool
	// ascii says that the pattern spells out no character beyond ASCII.
	ascii bool
}

func newMatcher(r Request) (*matcher, error) {
	const maxLength = 16 << 10
	switch {
	case r.Pattern == "":
		return nil, failure(Invalid, "the pattern is empty").hint("use ^ to match every line")
	case len(r.Pattern) > maxLength:
		return nil, failure(Invalid, "the pattern is longer than %d bytes", maxLength).hint("search for a part of it")
	case strings.Contains(r.Pattern, "\n"):
		return nil, failure(Invalid, "the pattern holds a line break, but lines are matched one at a time").hint("search for one of its lines")
	}
	pattern, flags := r.Pattern, syntax.Perl
	if r.Literal {
		pattern = regexp.QuoteMeta(pattern)
	}
	prefix := ""
	if !r.CaseSensitive {
		prefix, flags = "(?i)", flags|syntax.FoldCase
	}
	m := &matcher{ascii: utf8.RuneCountInString(pattern) == len(pattern)}
	tree, err := syntax.Parse(pattern, flags)
	if err == nil {
		m.re, err = regexp.Compile(prefix + pattern)
	}
	if err != nil {
		return nil, failure(Invalid, "%v", err).hint("the syntax is RE2, with no look-around or back-references; set literal to search for the text as it is")
	}
	m.literals = m.required(tree)
	if m.lower {
		for i, literal := range m.literals {
			m.literals[i] = lowerASCII(nil, literal)
		}
	}
	return m, nil
}

// required returns literals of which every match of re holds at least one.
func (m *matcher) required(re *syntax.Regexp) (best [][]byte) {
	const maxLiterals = 16
	switch re.Op {
	case syntax.OpLiteral:
		fold := re.Flags&syntax.FoldCase != 0
		m.lower = m.lower || fold
		// Lower-casing ASCII does not cover other letters, and U+FFFD matches any bad byte.
		runs := strings.FieldsFunc(string(re.Rune), func(r rune) bool {
			return r == utf8.RuneError || fold && r >= utf8.RuneSelf && unicode.SimpleFold(r) != r
		})
		for _, run := range runs {
			if len(run) > shortest(best) {
				best = [][]byte{[]byte(run)}
			}
		}
	case syntax.OpCapture, syntax.OpPlus:
		return m.required(re.Sub[0])
	case syntax.OpRepeat:
		if re.Min > 0 {
			return m.required(re.Sub[0])
		}
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			if set := m.required(sub); shortest(set) > shortest(best) {
				best = set
			}
		}
	case syntax.OpAlternate:
		for _, sub := range re.Sub {
			set := m.required(sub)
			if best = append(best, set...); set == nil || len(best) > maxLiterals {
				return nil
			}
		}
	}
	return best
}

func shortest(literals [][]byte) int {
	if len(literals) == 0 {
		return 0
	}
	return len(slices.MinFunc(literals, func(a, b []byte) int { return len(a) - len(b) }))
}

// lowerASCII copies b into buf with A to Z in lower case, eight bytes at a time.
func lowerASCII(buf, b []byte) []byte {
	const ones = 0x0101010101010101
	buf = slices.Grow(buf[:0], len(b))[:len(b)]
	i := 0
	for ; i+8 <= len(b); i += 8 {
		word := binary.LittleEndian.Uint64(b[i : i+8])
		low := word & (0x7f * ones)
		upper := (low + (0x80-'A')*ones) &^ (low + (0x7f-'Z')*ones) &^ word & (0x80 * ones)
		binary.LittleEndian.PutUint64(buf[i:i+8], word|upper>>2)
	}
	for ; i < len(b); i++ {
		buf[i] = b[i]
		if 'A' <= b[i] && b[i] <= 'Z' {
			buf[i] += 'a' - 'A'
		}
	}
	return buf
}

// candidates steps through the places in a text where a match may be.
type candidates struct {
	literals [][]byte
	text     []byte
	// ahead holds each literal's next place, so that none is sought twice.
	ahead   []int
	lowered []byte
}

func (c *candidates) reset(m *matcher, text []byte) {
	c.literals, c.text, c.ahead = m.literals, text, c.ahead[:0]
	if m.lower && len(c.literals) > 0 {
		// The Kelvin sign and the long s fold to ASCII letters.
		if bytes.Contains(text, []byte("\u212a")) || bytes.Contains(text, []byte("\u017f")) {
			c.literals = nil
			return
		}
		c.lowered = lowerASCII(c.lowered, text)
		c.text = c.lowered
	}
	for range c.literals {
		c.ahead = append(c.ahead, -1)
	}
}

// next returns the first candidate at or after from, or the text's length.
func (c *candidates) next(from int) int {
	if len(c.literals) == 0 {
		return from
	}
	for i, literal := range c.literals {
		if c.ahead[i] < from {
			c.ahead[i] = from + index(c.text[from:], literal)
		}
	}
	return slices.Min(c.ahead)
}

// byFrequency lists the bytes that are common in source code, commonest first.
const byFrequency = " \tetr0asino,cld()xfu./p1m_=\"gh2bv:y{}"

// index returns where literal first is in text, or the text's length. It scans
// for the literal's rarest byte; bytes.Index would scan for its first.
func index(text, literal []byte) int {
	rarest, rank := 0, -1
	for i, c := range literal {
		if r := int(uint8(strings.IndexByte(byFrequency, c))); r > rank {
			rarest, rank = i, r
		}
	}
	for at, misses := 0, 0; at+len(literal) <= len(text); at, misses = at+1, misses+1 {
		if misses > 64+at/16 {
			// The byte is common here after all.
			if i := bytes.Index(text[at:], literal); i >= 0 {
				return at + i
			}
			break
		}
		i := bytes.IndexByte(text[at+rarest:], literal[rarest])
		if i < 0 {
			break
		}
		if at += i; bytes.HasPrefix(text[at:], literal) {
			return at
		}
	}
	return len(text)
}
