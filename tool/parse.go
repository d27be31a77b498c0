package tool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/yamlfile"
)

// MaxArguments is the most bytes of JSON that one call may carry.
const MaxArguments = 32 << 20

const (
	maxDepth  = 64
	maxValues = 1 << 20
	// maxDigits bounds a number's length and its exponent, since exact
	// arithmetic on 1e999999999 would take gigabytes.
	maxDigits = 400
)

// parse reads JSON into maps, slices and json.Numbers, and counts them. It refuses
// what two decoders could read differently, so that a handler sees what was validated.
func parse(data []byte) (value any, size int, err error) {
	if !utf8.Valid(data) {
		return nil, 0, errors.New("the text is not UTF-8")
	}
	// Counted first, since a parsed value takes many times the room of its text.
	if size = 1 + yamlfile.CountValues(data); size > maxValues {
		return nil, 0, fmt.Errorf("there are more than %d values", maxValues)
	}
	p := parser{json.NewDecoder(bytes.NewReader(data))}
	p.UseNumber()
	value, err = p.value(0)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, 0, errors.New("the JSON is cut off")
	}
	if _, malformed := errors.AsType[*json.SyntaxError](err); malformed {
		return nil, 0, explainSyntax(data, err)
	}
	if err != nil {
		return nil, 0, err
	}
	if _, err := p.Token(); !errors.Is(err, io.EOF) {
		return nil, 0, errors.New("more text follows the JSON value")
	}
	return value, size, nil
}

// explainSyntax gives the place of a fault, and its cause if that is a usual one.
func explainSyntax(data []byte, err error) error {
	// A Decoder's offsets leave out the brackets and commas that Token has read.
	fault, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage)))
	if !ok || fault.Offset == 0 {
		return err
	}
	before, at := data[:fault.Offset-1], data[fault.Offset-1]
	cause := fault.Error()
	switch {
	case at == '`' && len(before) == 0:
		cause = "remove the Markdown code fence"
	case at == '/':
		cause = "remove the comment, or put the text in quotes"
	case (at == '}' || at == ']') && bytes.HasSuffix(bytes.TrimSpace(before), []byte(",")):
		cause = fmt.Sprintf("remove the comma before the %c", at)
	}
	return fmt.Errorf("line %d is not valid JSON: %s", 1+bytes.Count(before, []byte("\n")), cause)
}

type parser struct{ *json.Decoder }

func (p *parser) value(depth int) (any, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("values are nested more than %d deep", maxDepth)
	}
	token, err := p.Token()
	switch token {
	case json.Delim('{'):
		return p.object(depth)
	case json.Delim('['):
		return p.array(depth)
	}
	if n, ok := token.(json.Number); ok && !inRange(n) {
		return nil, fmt.Errorf("the number %s is out of range", clip(string(n)))
	}
	return token, err
}

func (p *parser) object(depth int) (any, error) {
	object := map[string]any{}
	for p.More() {
		token, err := p.Token()
		if err != nil {
			return nil, err
		}
		key, _ := token.(string)
		if _, seen := object[key]; seen {
			return nil, fmt.Errorf("the key %q is given twice", clip(key))
		}
		if object[key], err = p.value(depth + 1); err != nil {
			return nil, err
		}
	}
	_, err := p.Token()
	return object, err
}

func (p *parser) array(depth int) (any, error) {
	array := []any{}
	for p.More() {
		item, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		array = append(array, item)
	}
	_, err := p.Token()
	return array, err
}

func inRange(n json.Number) bool {
	if len(n) > maxDigits {
		return false
	}
	if i := strings.IndexAny(string(n), "eE"); i >= 0 {
		if e, err := strconv.Atoi(string(n[i+1:])); err != nil || e < -maxDigits || e > maxDigits {
			return false
		}
	}
	_, err := n.Float64()
	return err == nil
}

// exact returns the value of a number that parse has let through.
func exact(n json.Number) *big.Rat {
	r, _ := new(big.Rat).SetString(string(n))
	return r
}

// mapNumbers returns a copy of a parsed value with each number replaced.
func mapNumbers(value any, f func(json.Number) any) any {
	switch v := value.(type) {
	case json.Number:
		return f(v)
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = mapNumbers(item, f)
		}
		return out
	case map[string]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[key] = mapNumbers(item, f)
		}
		return out
	}
	return value
}

// clip keeps an error about a huge argument from filling the model's context.
func clip(text string) string { return display.Ends(text, 300) }
