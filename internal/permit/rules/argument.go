package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mitten/mitten/internal/hostfs"
	"github.com/mitten/mitten/internal/permit/cmdline"
)

// fit is how well a pattern matches.
type fit int

const (
	none fit = iota
	// possible says that only running the call would tell.
	possible
	sure
)

func sureIf(matched bool) fit {
	if matched {
		return sure
	}
	return none
}

// subject is a call, with what has been worked out about it for earlier rules.
type subject struct {
	Call
	values map[string]any
	line   *cmdline.Line
	roots  []string
}

// argument is a rule's condition on one parameter.
type argument struct {
	*pattern
	name string
	// restricts says that the rule asks or denies.
	restricts bool
}

func newArgument(name, text string, restricts bool) (argument, error) {
	if namesPath(name) && !doublestar.ValidatePattern(text) {
		return argument{}, fmt.Errorf(`%q is not a glob such as "docs/**"; close each [ and {, or quote it with a backslash`, text)
	}
	p, err := newPattern(text)
	return argument{pattern: p, name: name, restricts: restricts}, err
}

// namesPath guesses from its name that a parameter holds a path.
func namesPath(name string) bool {
	word := strings.ToLower(name[strings.LastIndexAny(name, "_-")+1:])
	return slices.Contains([]string{"path", "filepath", "file", "filename", "dir", "directory", "folder", "cwd", "repo"}, strings.TrimSuffix(word, "s"))
}

func (a argument) match(s *subject) fit {
	value, given := s.values[a.name]
	if paths, ok := s.Paths[a.name]; ok {
		return sureIf(a.over(paths, func(p string) bool { return a.matchPath(s, p) }))
	}
	switch {
	case a.name == "command" && (s.Tool == "system:shell" || s.Tool == "system:exec" || s.Tool == "process:start"):
		return a.matchCommand(s)
	case a.name == "stdin" && s.values["open_stdin"] == true && (s.Tool == "system:shell" || s.Tool == "system:exec"):
		// Anything may follow what the call shows.
		if !a.restricts {
			return none
		}
		return max(possible, sureIf(given && a.matchValue(s, value)))
	case a.name == "method" && s.Tool == "http:fetch":
		method := s.method()
		return sureIf(slices.ContainsFunc(a.globs, func(glob string) bool { return matchGlob(strings.ToUpper(glob), method) }))
	case a.restricts && s.Tool == "git:push" && slices.Contains([]string{"remote", "branch", "remote_branch"}, a.name):
		return a.catchesPush(s)
	case !given || value == nil:
		// A flag that is left out is off.
		return sureIf(slices.Contains(a.globs, "false"))
	}
	return sureIf(a.matchValue(s, value))
}

// catchesPush allows for the remote or branch that git picks when the call names none.
func (a argument) catchesPush(s *subject) fit {
	name, _ := s.values[a.name].(string)
	tag, _ := s.values["tag"].(string)
	switch {
	case name != "":
		return sureIf(a.matchText(s, name))
	case tag != "" && a.name != "remote":
		return none
	}
	return possible
}

// method is the one that http:fetch will use.
func (s *subject) method() string {
	if method, _ := s.values["method"].(string); strings.TrimSpace(method) != "" {
		return strings.ToUpper(strings.TrimSpace(method))
	}
	if body, _ := s.values["body"].(string); body != "" {
		return "POST"
	}
	return "GET"
}

// over needs any reading to match for a rule that restricts, and all for one that allows.
func (a argument) over(readings []string, match func(string) bool) bool {
	if a.restricts {
		return slices.ContainsFunc(readings, match)
	}
	return len(readings) > 0 && !slices.ContainsFunc(readings, func(r string) bool { return !match(r) })
}

func (a argument) matchValue(s *subject, value any) bool {
	if number, ok := value.(json.Number); ok {
		exact := plainNumber(number.String())
		if slices.ContainsFunc(a.globs, func(glob string) bool { return plainNumber(glob) == exact }) {
			return true
		}
	}
	texts := flatten(nil, "", value)
	if _, list := value.([]any); list && a.restricts {
		texts = append(texts, strings.Join(texts, " "))
	}
	return a.over(texts, func(text string) bool { return a.matchText(s, text) })
}

// flatten lists the scalars in a value. Those of an object read key=value.
func flatten(texts []string, prefix string, value any) []string {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			texts = flatten(texts, prefix, item)
		}
	case map[string]any:
		for key, item := range value {
			texts = flatten(texts, prefix+key+"=", item)
		}
	case json.Number:
		texts = append(texts, prefix+plainNumber(value.String()))
	case nil:
		texts = append(texts, prefix+"null")
	default:
		texts = append(texts, prefix+fmt.Sprint(value))
	}
	return texts
}

// plainNumber writes 1e1 and 10.0 as 10. A long integer keeps all its digits.
func plainNumber(text string) string {
	if f, err := strconv.ParseFloat(text, 64); err == nil && strings.ContainsAny(text, ".eE") {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return text
}

func (a argument) matchText(s *subject, text string) bool {
	if address, ok := parseAddress(text); ok {
		return a.matchAddress(text, address)
	}
	if !namesPath(a.name) {
		return a.pattern.match(text)
	}
	// The tool has not said where this leads, so it can be cleaned but not resolved.
	if !a.restricts {
		return a.pattern.match(text) && !slices.Contains(strings.Split(text, "/"), "..")
	}
	return a.pattern.match(text) || a.matchPath(s, hostfs.Anchor(s.Workspace, text))
}
