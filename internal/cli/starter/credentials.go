package starter

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// The patterns are compiled on first use, since every sandbox starts this program again.
var (
	credentialName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)token|secret|passw|passphrase|credential|cookie|bearer|authorization|apikey|key$|` +
			`(^|[^a-z])(keys?|pass|pwd?|pat|auth|dsn|sig|signature|session|jwt|webhook)($|[^a-z])`)
	})
	// An assignment is --flag=value, NAME=value, a query's name=value, Header: value or JSON's "name": "value".
	assignment = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`([\w-]+)(?:\\?["']?\s*[=:]\s*)(?:(?i:bearer|basic|token) +)?` +
			`(?:\\?"(?:(?i:bearer|basic|token) +)?([^"\\]+)|'([^']+)|([^\s"'&;]+))`)
	})
	// The first group of each shape is a credential, whatever it is called.
	credentialShapes = sync.OnceValue(func() []*regexp.Regexp {
		return []*regexp.Regexp{
			regexp.MustCompile(`://[^/:@\s]*:(\S+)@`),
			regexp.MustCompile(`(?i)\b(?:bearer|basic) +([\w.~+/=-]{6,})`),
			regexp.MustCompile(`(?i)--[\w-]*(?:token|key|secret|password) +([^\s-]\S*)`),
			regexp.MustCompile(`\b((?:sk-|[sr]k_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|hf_|eyJ)[\w.-]{8,})`),
			regexp.MustCompile(`(?i)\b([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b`),
			regexp.MustCompile(`(?s)(-----BEGIN .*)`),
		}
	})
)

// isCredential judges a whole value by the variable or flag that it is given to.
func isCredential(key, value string) bool {
	isPath := strings.HasPrefix(value, "./") || strings.HasPrefix(value, "~/") ||
		strings.HasPrefix(value, "/") && regexp.MustCompile(`(?i)file|path|dir|credentials`).MatchString(key)
	isSetting := value == "" || value == "true" || value == "false" ||
		strings.Trim(value, "0123456789") == "" && regexp.MustCompile(`(?i)tokens|max|timeout|ttl`).MatchString(key)
	// Such a name tells how or where to log in, and not with what.
	isAbout := regexp.MustCompile(`(?i)^--no-|(auth|token)[_-](mode|type|method|url|endpoint)$|sort[_-]key$`).MatchString(key)
	return credentialName().MatchString(key) && !isPath && !isSetting && !isAbout
}

// span is a credential within a text, and the name that the text gives it.
type span struct {
	from, to int
	key      string
}

// credentialsIn returns spans in the order in which they start. They may overlap.
func credentialsIn(text string) (spans []span) {
	// Each search resumes after the name, since a harmless value such as a URL may hold assignments.
	for from := 0; ; {
		at := assignment().FindStringSubmatchIndex(text[from:])
		if at == nil {
			break
		}
		key, value := text[from+at[2]:from+at[3]], 4
		for at[value] < 0 {
			value += 2
		}
		if found := (span{from + at[value], from + at[value+1], key}); isCredential(key, text[found.from:found.to]) {
			spans = append(spans, found)
		}
		from += at[3]
	}
	for _, shape := range credentialShapes() {
		for _, at := range shape.FindAllStringSubmatchIndex(text, -1) {
			spans = append(spans, span{at[2], at[3], ""})
		}
	}
	for _, at := range regexp.MustCompile(`[\w+-]{20,}=*`).FindAllStringIndex(text, -1) {
		if looksRandom(text[at[0]:at[1]]) {
			spans = append(spans, span{at[0], at[1], ""})
		}
	}
	slices.SortStableFunc(spans, func(a, b span) int { return a.from - b.from })
	return spans
}

// looksRandom tells a generated word from a long name by a long stretch that
// keeps changing between digits and letters.
func looksRandom(word string) bool {
	return slices.ContainsFunc(strings.FieldsFunc(word, func(r rune) bool { return r == '-' || r == '_' }), func(part string) bool {
		return len(part) >= 16 && len(regexp.MustCompile(`\d[A-Za-z]|[A-Za-z]\d`).FindAllString(part, 2)) == 2
	})
}

// withhold escapes a literal text, and puts a variable in the place of each credential.
func (s *server) withhold(text, key string) string {
	if isCredential(key, text) {
		return s.replaceWhole(text, key)
	}
	var out strings.Builder
	spans, end := credentialsIn(text), 0
	for i, found := range spans {
		if found.from < end {
			continue
		}
		for _, next := range spans[i:] {
			if next.from < found.to {
				found.to = max(found.to, next.to)
			}
		}
		out.WriteString(escape(text[end:found.from]) + s.replace(text[found.from:found.to], cmp.Or(found.key, "secret")))
		end = found.to
	}
	return out.String() + escape(text[end:])
}

// replaceWhole keeps an authentication scheme, which is not part of the token.
func (s *server) replaceWhole(text, key string) string {
	scheme := regexp.MustCompile(`(?i)^(bearer|basic|token) +`).FindString(text)
	return scheme + s.replace(text[len(scheme):], key)
}

func (s *server) replace(credential, key string) string {
	base := key
	if _, isOwnVariable := s.env[key]; !isOwnVariable || !isVariable(key) {
		base = variableName(s.name + "_" + key)
	}
	name := base
	for n := 2; cmp.Or(s.withheld[name], credential) != credential; n++ {
		name = fmt.Sprintf("%s_%d", base, n)
	}
	s.withheld[name], s.hadCredential = credential, true
	s.note("A value that looked like a credential was not copied: set %s to it.", name)
	return "${" + name + ":-}"
}
