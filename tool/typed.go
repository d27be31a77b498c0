package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"reflect"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// New returns a Tool whose parameters are the fields of the struct In. A
// field's json tag names it, omitempty or omitzero makes it optional, and its
// jsonschema tag describes it. No other parameter is accepted.
//
// New panics if In has no JSON Schema, as with a channel: that is a fault in
// the program, not in its input.
func New[In, Out any](name, description string, run func(context.Context, In) (Out, error)) Tool {
	parameters, err := derive(reflect.TypeFor[In]())
	if err != nil {
		panic(fmt.Sprintf("tool %s: %v", name, err))
	}
	return Tool{
		Name:        name,
		Description: description,
		Parameters:  parameters,
		Run:         typed(func(ctx context.Context, in In) (any, error) { return run(ctx, in) }),
	}
}

// Inspector adapts a typed function for [Tool.Inspect].
func Inspector[In any](inspect func(context.Context, In) (Intent, error)) func(context.Context, json.RawMessage) (Intent, error) {
	return typed(inspect)
}

func derive(in reflect.Type) (json.RawMessage, error) {
	for in.Kind() == reflect.Pointer {
		in = in.Elem()
	}
	// The JSON form of these types is not the one that their kind suggests.
	schema, err := jsonschema.ForType(in, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[json.Number]():     {Type: "number"},
		reflect.TypeFor[big.Int]():         {Type: "integer"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
	}})
	if err != nil {
		return nil, err
	}
	dropNull(schema)
	return json.Marshal(schema)
}

// dropNull gives optional slices and pointers a single type. Some vendors
// refuse a list of types, and leaving a parameter out says the same as null.
func dropNull(s *jsonschema.Schema) {
	if s == nil {
		return
	}
	for name, p := range s.Properties {
		if len(p.Types) == 2 && p.Types[0] == "null" && !slices.Contains(s.Required, name) {
			p.Type, p.Types = p.Types[1], nil
		}
		dropNull(p)
	}
	dropNull(s.Items)
	dropNull(s.AdditionalProperties)
}

func typed[In, Out any](f func(context.Context, In) (Out, error)) func(context.Context, json.RawMessage) (Out, error) {
	return func(ctx context.Context, args json.RawMessage) (Out, error) {
		in, err := decode[In](args)
		if err != nil {
			// JSON Schema counts 3.0 as an integer, and some models write it so.
			in, err = decode[In](withPlainIntegers(args))
		}
		if err == nil {
			return f(ctx, in)
		}
		var none Out
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return none, Errorf(InvalidArguments, "parameter %q: %s does not fit in %s", mismatch.Field, clip(mismatch.Value), mismatch.Type.Kind())
		}
		return none, Errorf(InvalidArguments, "%s", clip(err.Error()))
	}
}

func decode[In any](args json.RawMessage) (in In, err error) {
	decoder := json.NewDecoder(bytes.NewReader(args))
	decoder.UseNumber()
	err = decoder.Decode(&in)
	return in, err
}

func withPlainIntegers(args json.RawMessage) json.RawMessage {
	value, _, err := parse(args)
	if err != nil {
		return args
	}
	plain, err := json.Marshal(mapNumbers(value, func(n json.Number) any {
		if r := exact(n); r.IsInt() {
			return json.Number(r.Num().String())
		}
		return n
	}))
	if err != nil {
		return args
	}
	return plain
}
