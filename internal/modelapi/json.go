package modelapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/yamlfile"
)

const (
	// MaxInput is the most bytes that a reply or a history may take.
	MaxInput = 64 << 20
	// maxValues keeps the decoded form of an input in proportion to it.
	maxValues = 1 << 20
)

type object = map[string]any

// fields is an object whose values stay as they were written.
type fields = map[string]json.RawMessage

// admit returns an input, trimmed, if it is JSON within the limits.
func admit(what string, input []byte) (json.RawMessage, error) {
	if len(input) > MaxInput {
		return nil, invalid("the %s takes %d bytes, and the most is %d MiB", what, len(input), MaxInput>>20)
	}
	input = bytes.TrimSpace(bytes.TrimPrefix(input, []byte("\uFEFF")))
	switch {
	case len(input) == 0:
		return nil, invalid("the %s is empty", what)
	case !utf8.Valid(input):
		return nil, invalid("the %s is not UTF-8", what)
	case yamlfile.CountValues(input) > maxValues:
		return nil, invalid("the %s holds more than %d values", what, maxValues)
	case !json.Valid(input):
		return nil, invalid("the %s is not JSON: %v", what, json.Unmarshal(input, new(struct{})))
	}
	return input, nil
}

// decode is json.Unmarshal with errors that speak of the JSON, not of Go's types.
func decode(data json.RawMessage, into any) error {
	err := json.Unmarshal(data, into)
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	want := "an object"
	switch mismatch.Type.Kind() {
	case reflect.Slice:
		want = "an array"
	case reflect.String:
		want = "a string"
	case reflect.Bool:
		want = "true or false"
	case reflect.Int, reflect.Int64:
		want = "a whole number"
	case reflect.Float64:
		want = "a number"
	}
	if mismatch.Field == "" {
		return fmt.Errorf("found %s in place of %s", mismatch.Value, want)
	}
	return fmt.Errorf("%s must be %s, not %s", mismatch.Field, want, mismatch.Value)
}

// encode is given only values that always encode.
func encode(value any) json.RawMessage {
	text, _ := yamlfile.JSON(value)
	return text
}

// present tells a value from one that is absent or null, as SDKs write unset fields.
func present(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }

func isArray(value json.RawMessage) bool { return len(value) > 0 && value[0] == '[' }

// stringIn returns the string that a value holds, if it is one.
func stringIn(value json.RawMessage) (text string, ok bool) {
	ok = len(value) > 0 && value[0] == '"' && json.Unmarshal(value, &text) == nil
	return text, ok
}
