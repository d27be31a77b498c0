package fileops

import "strings"

// ignores is one file of ignore rules, chained to those that it overrides.
type ignores struct {
	outer *ignores
	// base is the folder where the patterns start, with a final slash.
	base  string
	rules []rule
}

// rule is one line of an ignore file.
type rule struct {
	pattern string
	// head and tail are the pattern's literal ends, which rule out most names cheaply.
	head, tail                   string
	negated, foldersOnly, rooted bool
}

// with returns ig extended by an ignore file that applies from the folder base.
func (ig *ignores) with(base string, content []byte) *ignores {
	var rules []rule
	for line := range strings.SplitSeq(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		if line = trimSpaces(strings.TrimSuffix(line, "\r")); line == "" || line[0] == '#' {
			continue
		}
		var r rule
		line, r.negated = strings.CutPrefix(line, "!")
		line, r.foldersOnly = strings.CutSuffix(line, "/")
		r.rooted = strings.Contains(line, "/")
		r.pattern = strings.TrimPrefix(line, "/")
		r.head = r.pattern
		if i := strings.IndexAny(r.pattern, `*?[\`); i >= 0 {
			r.head = r.pattern[:i]
			r.tail = r.pattern[strings.LastIndexAny(r.pattern, `*?[]\/`)+1:]
		}
		rules = append(rules, r)
	}
	if len(rules) == 0 {
		return ig
	}
	return &ignores{outer: ig, base: join(base, ""), rules: rules}
}

// trimSpaces drops the final spaces that no backslash protects.
func trimSpaces(line string) string {
	end := 0
	for i := 0; i < len(line); i++ {
		if line[i] == '\\' {
			i++
			end = min(i+1, len(line))
		} else if line[i] != ' ' {
			end = i + 1
		}
	}
	return line[:end]
}

// covers says whether git ignores a canonical path, given that it does not
// ignore the folder above. The last rule that matches decides.
func (ig *ignores) covers(path string, folder bool) bool {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ; ig != nil; ig = ig.outer {
		for i := len(ig.rules) - 1; i >= 0; i-- {
			r, text := &ig.rules[i], name
			if r.rooted {
				text = path[len(ig.base):]
			}
			if (folder || !r.foldersOnly) && strings.HasPrefix(text, r.head) && strings.HasSuffix(text, r.tail) &&
				wildmatch(r.pattern, text) {
				return !r.negated
			}
		}
	}
	return false
}

// wildmatch matches as git does, which differs from other globs in having
// POSIX classes and no braces. It keeps one point to go back to for each kind
// of star, so no pattern takes exponential time.
func wildmatch(pattern, text string) bool {
	type retry struct{ p, t int }
	star, globstar := retry{p: -1}, retry{p: -1}
	for p, t := 0, 0; ; {
		if p == len(pattern) && t == len(text) {
			return true
		}
		if p < len(pattern) && pattern[p] == '*' {
			start := p
			for p < len(pattern) && pattern[p] == '*' {
				p++
			}
			switch double := p-start > 1 && (start == 0 || pattern[start-1] == '/'); {
			case double && p == len(pattern):
				return true
			case double && pattern[p] == '/':
				p++
				star, globstar = retry{p: -1}, retry{p, t}
			default:
				star = retry{p, t}
			}
			continue
		}
		if p < len(pattern) && t < len(text) {
			if size, ok := matchByte(pattern[p:], text[t]); ok {
				p, t = p+size, t+1
				continue
			}
		}
		if star.p >= 0 && star.t < len(text) && text[star.t] != '/' {
			star.t++
			p, t = star.p, star.t
			continue
		}
		slash := strings.IndexByte(text[globstar.t:], '/')
		if globstar.p < 0 || slash < 0 {
			return false
		}
		globstar.t += slash + 1
		p, t, star.p = globstar.p, globstar.t, -1
	}
}

// matchByte matches c against the first item of a pattern, and returns that item's length.
func matchByte(pattern string, c byte) (size int, ok bool) {
	switch pattern[0] {
	case '?':
		return 1, c != '/'
	case '\\':
		return 2, len(pattern) > 1 && pattern[1] == c
	case '[':
		size, ok = matchSet(pattern, c)
		return size, ok && c != '/'
	}
	return 1, pattern[0] == c
}

// matchSet matches c against a bracket expression. A malformed one matches nothing.
func matchSet(pattern string, c byte) (size int, ok bool) {
	i := 1
	negated := i < len(pattern) && (pattern[i] == '!' || pattern[i] == '^')
	if negated {
		i++
	}
	take := func() byte {
		if pattern[i] == '\\' && i+1 < len(pattern) {
			i++
		}
		i++
		return pattern[i-1]
	}
	for first := i; i < len(pattern); {
		if pattern[i] == ']' && i > first {
			return i + 1, ok != negated
		}
		if item, _, closed := strings.Cut(pattern[i:], "]"); closed && len(item) > 2 && item[:2] == "[:" && item[len(item)-1] == ':' {
			ranges := classRanges[item[2:len(item)-1]]
			if ranges == "" {
				return 0, false
			}
			for ; ranges != ""; ranges = ranges[2:] {
				ok = ok || ranges[0] <= c && c <= ranges[1]
			}
			i += len(item) + 1
			continue
		}
		low := take()
		high := low
		if i+1 < len(pattern) && pattern[i] == '-' && pattern[i+1] != ']' {
			i++
			high = take()
		}
		ok = ok || c == low || low <= c && c <= high
	}
	return 0, false
}

// classRanges gives each POSIX class as pairs of first and last bytes.
var classRanges = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f",
	"digit": "09", "graph": "!~", "lower": "az", "print": " ~", "punct": "!/:@[`{~",
	"space": "  \t\r", "upper": "AZ", "xdigit": "09AFaf",
}
