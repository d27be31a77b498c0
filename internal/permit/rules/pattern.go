package rules

import (
	"fmt"
	"regexp"
	"strings"
)

// maxAlternatives bounds what the braces of one pattern stand for.
const maxAlternatives = 1024

// pattern is a glob over plain text: * is anything, slashes and newlines too,
// ? is one character, {a,b} is a choice and a backslash quotes.
type pattern struct {
	// globs are the pattern with its braces written out.
	globs []string
	// A regular expression takes linear time on whatever a model sends.
	re *regexp.Regexp
}

func newPattern(text string) (*pattern, error) {
	p := &pattern{}
	for todo := []string{text}; len(todo) > 0; todo = todo[1:] {
		before, choices, after := firstChoice(todo[0])
		if choices == nil {
			p.globs = append(p.globs, todo[0])
		}
		for _, choice := range choices {
			todo = append(todo, before+choice+after)
		}
		if len(todo)+len(p.globs) > maxAlternatives {
			return nil, fmt.Errorf("its braces stand for more than %d patterns; use * or several rules", maxAlternatives)
		}
	}
	parts := make([]string, len(p.globs))
	for i, glob := range p.globs {
		parts[i] = expression(glob)
	}
	var err error
	if p.re, err = regexp.Compile(`(?s)^(?:` + strings.Join(parts, "|") + `)$`); err != nil {
		return nil, fmt.Errorf("%.80q is too long for a pattern; shorten it with *", text)
	}
	return p, nil
}

func (p *pattern) match(text string) bool { return p.re.MatchString(text) }

// firstChoice splits glob around its innermost {a,b}. Braces with no comma
// are plain text, as in find -exec rm {} +.
func firstChoice(glob string) (before string, choices []string, after string) {
	var open [][]int // for each open brace, its place and those of its commas
	for i := 0; i < len(glob); i++ {
		top := len(open) - 1
		switch c := glob[i]; {
		case c == '\\':
			i++
		case c == '{':
			open = append(open, []int{i})
		case c == ',' && top >= 0:
			open[top] = append(open[top], i)
		case c == '}' && top >= 0 && len(open[top]) == 1:
			open = open[:top]
		case c == '}' && top >= 0:
			open[top] = append(open[top], i)
			marks := open[top]
			for j := range marks[1:] {
				choices = append(choices, glob[marks[j]+1:marks[j+1]])
			}
			return glob[:marks[0]], choices, glob[i+1:]
		}
	}
	return "", nil, ""
}

// expression turns a glob without choices into a regular expression.
func expression(glob string) string {
	var re strings.Builder
	quoted := false
	for _, c := range glob {
		switch {
		case !quoted && c == '*':
			re.WriteString(".*")
		case !quoted && c == '?':
			re.WriteString(".")
		case quoted || c != '\\':
			re.WriteString(regexp.QuoteMeta(string(c)))
		}
		quoted = !quoted && c == '\\'
	}
	return re.String()
}

// matchGlob matches a part of a glob that newPattern has accepted.
func matchGlob(glob, text string) bool {
	matched, _ := regexp.MatchString(`(?s)^`+expression(glob)+`$`, text)
	return matched
}

// head is the plain text that every match of glob starts with.
func head(glob string) string {
	if at := strings.IndexAny(glob, `*?[{\`); at >= 0 {
		return glob[:at]
	}
	return glob
}
