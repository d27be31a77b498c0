package review

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// traversals leave the folder that they start in. Each plain one is tried
// first, and then with the prefixes and endings that a pattern insists on.
var traversals = []string{"../../etc/passwd", "a/../../../etc/passwd", "./../../etc/passwd", "/../etc/passwd", "../a", ".."}

var (
	pathName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(^|_)(path|file|filename|filepath|pathname|dir|dirname|directory|directories|folder|cwd|workdir|repo|root|src|source|dst|dest|destination)s?(_name)?$`)
	})
	pathWords = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)\b(path|file ?name|directory|folder)\b`) })
	wordBreak = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`([a-z0-9])([A-Z])|[- ]`) })
	literal   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[\w-]+(/[\w-]+)*`) })
)

// maxSchemaSteps bounds a walk, since references can multiply a small schema.
const maxSchemaSteps = 20000

// schemaWalk visits all that a schema says of each value in the arguments.
type schemaWalk struct {
	root  any
	steps int
	// active holds the references being followed, which ends a recursive schema.
	active map[string]bool
	open   []string
	// admitted holds the message for each parameter whose pattern lets a traversal through.
	admitted map[string]string
}

func (r *reviewer) checkSchema(t Tool) {
	w := &schemaWalk{active: map[string]bool{}, admitted: map[string]string{}}
	if len(t.Parameters) == 0 {
		return
	}
	if err := json.Unmarshal(t.Parameters, &w.root); err != nil {
		r.add("open-schema", Warning, t.Name, "its schema is not JSON: "+err.Error(), "correct the schema")
		return
	}
	w.value([]any{w.root}, "", false)
	if w.steps > maxSchemaSteps {
		r.add("open-schema", Warning, t.Name, "its schema is too large to review in full", "simplify the schema")
	}
	if len(w.open) > 0 {
		r.add("open-schema", Warning, t.Name, "its schema lets keys or values that it does not describe into "+some(w.open),
			`give each parameter a type, and each object "additionalProperties": false or a schema for its values`)
	}
	for _, at := range slices.Sorted(maps.Keys(w.admitted)) {
		r.add("path-pattern-admits-traversal", Warning, t.Name, fmt.Sprintf("the parameter %s: %s", at, w.admitted[at]),
			`do not count on the pattern: grant the tool only the folders it needs, or forbid ".." as ^[\w-]+(/[\w-]+)*(\.\w+)?$ does`)
	}
}

// value looks at one value, to which all of schemas apply together.
func (w *schemaWalk) value(schemas []any, at string, isPath bool) {
	var all []map[string]any
	var followed []string
	skip := false
	for queue := slices.Clone(schemas); len(queue) > 0; queue = queue[1:] {
		if w.steps++; w.steps > maxSchemaSteps || queue[0] == false {
			skip = true
			break
		}
		s, _ := queue[0].(map[string]any)
		all = append(all, s)
		queue = append(queue, list(s["allOf"])...)
		if ref, ok := s["$ref"].(string); ok && !slices.Contains(followed, ref) {
			if target := w.lookUp(ref); target == nil || w.active[ref] {
				skip = true
			} else {
				w.active[ref], followed, queue = true, append(followed, ref), append(queue, target)
			}
		}
	}
	if !skip {
		w.choose(all, at, isPath)
	}
	for _, ref := range followed {
		delete(w.active, ref)
	}
}

// choose looks at each alternative together with what holds for all of them.
func (w *schemaWalk) choose(all []map[string]any, at string, isPath bool) {
	for _, key := range []string{"anyOf", "oneOf"} {
		if !slices.ContainsFunc(all, func(s map[string]any) bool { return len(list(s[key])) > 0 }) {
			continue
		}
		var choices, rest []any
		for _, s := range all {
			s = maps.Clone(s)
			if choices == nil && len(list(s[key])) > 0 {
				choices = list(s[key])
				delete(s, key)
			}
			// all already holds what these two lead to.
			delete(s, "allOf")
			delete(s, "$ref")
			rest = append(rest, s)
		}
		for _, choice := range choices {
			w.value(append(slices.Clip(rest), choice), at, isPath)
		}
		return
	}
	isPath = isPath || slices.ContainsFunc(all, func(s map[string]any) bool {
		return pathWords().MatchString(fmt.Sprint(s["title"], " ", s["description"], " ", s["format"]))
	})
	if isPath {
		w.tryTraversals(all, at)
	}
	if name := cmp.Or(at, "the arguments"); isOpen(all) && !slices.Contains(w.open, name) {
		w.open = append(w.open, name)
	}
	w.descend(all, at, isPath)
}

func (w *schemaWalk) descend(all []map[string]any, at string, isPath bool) {
	properties := map[string][]any{}
	for _, s := range all {
		own, _ := s["properties"].(map[string]any)
		for name, property := range own {
			properties[name] = append(properties[name], property)
		}
		patterned, _ := s["patternProperties"].(map[string]any)
		others := []any{s["additionalProperties"], s["unevaluatedProperties"]}
		for _, key := range slices.Sorted(maps.Keys(patterned)) {
			others = append(others, patterned[key])
		}
		for _, other := range filter(others, isObject) {
			w.value([]any{other}, strings.TrimPrefix(at+".*", "."), isPath && at != "")
		}
		for _, item := range filter(slices.Concat([]any{s["items"], s["additionalItems"]}, list(s["items"]), list(s["prefixItems"])), isObject) {
			w.value([]any{item}, at+"[]", isPath)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		words := strings.ToLower(wordBreak().ReplaceAllString(name, "${1}_${2}"))
		w.value(properties[name], strings.TrimPrefix(at+"."+name, "."), pathName().MatchString(words))
	}
}

// isOpen reports whether a value may be anything, or an object with any keys and values.
func isOpen(all []map[string]any) bool {
	typed, object := false, false
	for _, s := range all {
		_, constant := s["const"]
		if constant || s["enum"] != nil {
			return false
		}
		for _, key := range []string{"additionalProperties", "unevaluatedProperties"} {
			if s[key] == false || isObject(s[key]) {
				return false
			}
		}
		typed = typed || s["type"] != nil
		object = object || s["type"] == "object" || slices.Contains(list(s["type"]), "object")
	}
	return object || !typed
}

// tryTraversals runs the patterns with the engine that validates calls.
func (w *schemaWalk) tryTraversals(all []map[string]any, at string) {
	var required, forbidden []*regexp.Regexp
	for _, s := range all {
		if s["enum"] != nil || s["const"] != nil {
			return
		}
		required = appendPattern(required, s)
		if not, _ := s["not"].(map[string]any); len(not) == 1 {
			forbidden = appendPattern(forbidden, not)
		}
	}
	if len(required) == 0 {
		return
	}
	for _, text := range candidates(required[0]) {
		matches := func(re *regexp.Regexp) bool { return re.MatchString(text) }
		if len(filter(required, matches)) == len(required) && !slices.ContainsFunc(forbidden, matches) {
			w.admitted[at] = fmt.Sprintf("its pattern %s matches %s", required[0], text)
			return
		}
	}
}

// appendPattern skips a pattern that does not compile: such a tool cannot be registered.
func appendPattern(patterns []*regexp.Regexp, schema map[string]any) []*regexp.Regexp {
	if text, ok := schema["pattern"].(string); ok {
		if re, err := regexp.Compile(text); err == nil {
			return append(patterns, re)
		}
	}
	return patterns
}

// candidates dresses traversals in the literal parts of a pattern, so that
// ^docs/.*\.md$ meets docs/../../etc/passwd.md.
func candidates(pattern *regexp.Regexp) []string {
	words := literal().FindAllString(pattern.String(), 24)
	prefixes, endings := []string{""}, []string{"", ".txt"}
	for _, word := range words {
		prefixes, endings = append(prefixes, word+"/", "/"+word+"/", "./"+word+"/"), append(endings, "."+word)
	}
	var texts []string
	for _, ending := range endings {
		for _, prefix := range prefixes {
			for _, traversal := range traversals {
				// ".." with an ending is an ordinary name.
				if traversal != ".." || ending == "" && prefix == "" {
					texts = append(texts, prefix+traversal+ending)
				}
			}
		}
	}
	return texts
}

// lookUp follows a reference within the schema. It returns nil for any other.
func (w *schemaWalk) lookUp(ref string) any {
	ref, err := url.PathUnescape(ref)
	steps := strings.Split(ref, "/")
	if err != nil || steps[0] != "#" {
		return nil
	}
	node := w.root
	for _, step := range steps[1:] {
		object, _ := node.(map[string]any)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list(node)) {
			node = list(node)[i]
		} else {
			node = object[strings.NewReplacer("~1", "/", "~0", "~").Replace(step)]
		}
	}
	return node
}

func list(value any) []any {
	items, _ := value.([]any)
	return items
}

func isObject(value any) bool {
	_, ok := value.(map[string]any)
	return ok
}
