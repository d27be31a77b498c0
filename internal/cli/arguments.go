package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/yamlfile"
)

// maxArguments matches the largest message that a sandbox takes.
const maxArguments = 64 << 20

// callArguments turns the words after a tool's name into its JSON arguments.
// It does not judge them: the call path does, in the same way for every caller.
func callArguments(words []string, parameters json.RawMessage, stdin io.Reader) (json.RawMessage, error) {
	if len(words) == 1 && words[0] == "-" {
		data, err := io.ReadAll(io.LimitReader(stdin, maxArguments+1))
		if err == nil && len(data) > maxArguments {
			err = fmt.Errorf("they are larger than %dMiB", maxArguments>>20)
		}
		if err == nil {
			data, err = yamlfile.Text(data)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read the arguments from stdin: %w", err)
		}
		return data, nil
	}
	for _, word := range words {
		if !utf8.ValidString(word) {
			return nil, fmt.Errorf("the argument %.40q is not UTF-8, so JSON cannot carry it", word)
		}
	}
	if len(words) == 1 && strings.IndexAny(strings.TrimSpace(words[0]), "{[") == 0 {
		return json.RawMessage(words[0]), nil
	}
	return pairArguments(words, parseSchema(parameters))
}

func pairArguments(words []string, object schema) (json.RawMessage, error) {
	texts := map[string][]string{}
	for _, word := range words {
		key, text, ok := strings.Cut(word, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("the argument %.40q is not key=value", word)
		}
		texts[key] = append(texts[key], text)
		if len(texts[key]) > 1 && !object.property(key).allows("array") {
			return nil, fmt.Errorf("%s is given twice, but is not a list", key)
		}
	}
	args := map[string]any{}
	for key, list := range texts {
		args[key] = object.property(key).values(list)
	}
	return json.Marshal(args)
}

// schema is as much of a JSON Schema as it takes to give a word its type.
type schema struct {
	Type       any
	Items      json.RawMessage
	Properties map[string]json.RawMessage
	AnyOf      []schema
	OneOf      []schema
}

// parseSchema takes what it does not understand, such as the schema true, for no constraint.
func parseSchema(raw json.RawMessage) (s schema) {
	_ = json.Unmarshal(raw, &s)
	return s
}

func (s schema) property(key string) schema { return parseSchema(s.Properties[key]) }

func (s schema) allows(kind string) bool {
	kinds, _ := s.Type.([]any)
	return s.Type == kind || slices.Contains(kinds, any(kind)) ||
		slices.ContainsFunc(slices.Concat(s.AnyOf, s.OneOf), func(s schema) bool { return s.allows(kind) })
}

// values reads the texts given for one key. A list is one JSON array, or the
// key repeated for each item.
func (s schema) values(texts []string) any {
	isArray := strings.HasPrefix(texts[0], "[") && json.Valid([]byte(texts[0]))
	if len(texts) == 1 && (isArray || !s.allows("array") || s.allows("string")) {
		return s.value(texts[0])
	}
	item := parseSchema(s.Items)
	var items []any
	for _, text := range texts {
		items = append(items, item.value(text))
	}
	return items
}

// value keeps a number as the digits that were typed, so a large one stays exact.
func (s schema) value(text string) any {
	if s.allows("string") || !json.Valid([]byte(text)) {
		return text
	}
	return json.RawMessage(text)
}
