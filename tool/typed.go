package tool

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/google/jsonschema-go/jsonschema"
)

// New returns a Tool whose parameters are the fields of the struct In. A
// field's json tag names it, omitempty or omitzero makes it optional, and its
// jsonschema tag describes it. No other parameter is accepted.
//
// New panics if In has no JSON Schema, as with a channel: that is a fault in
// the program, not in its input.
func New[In, Out any](name, description string, run func(context.Context, In) (Out, error)) Tool {
	schema, err := jsonschema.For[In](nil)
	if err != nil {
		panic(fmt.Sprintf("tool %s: %v", name, err))
	}
	parameters, err := json.Marshal(schema)
	if err != nil {
		panic(fmt.Sprintf("tool %s: %v", name, err))
	}
	return Tool{Name: name, Description: description, Parameters: parameters, Run: typed(func(ctx context.Context, in In) (any, error) { return run(ctx, in) })}
}

// Inspector adapts a typed function for [Tool.Inspect].
func Inspector[In any](inspect func(context.Context, In) (Intent, error)) func(context.Context, json.RawMessage) (Intent, error) {
	return typed(inspect)
}

func typed[In, Out any](f func(context.Context, In) (Out, error)) func(context.Context, json.RawMessage) (Out, error) {
	return func(ctx context.Context, args json.RawMessage) (Out, error) {
		var in In
		decoder := json.NewDecoder(bytes.NewReader(args))
		decoder.UseNumber()
		if err := decoder.Decode(&in); err != nil {
			var none Out
			return none, Errorf(InvalidArguments, "%v", err)
		}
		return f(ctx, in)
	}
}
