// Package modelapi speaks the model vendors' formats: it defines tools, reads
// the calls in a reply, writes their results, and repairs a history. It runs nothing.
package modelapi

import (
	"encoding/json"
	"strings"

	"github.com/mitten/mitten/tool"
)

// A Vendor is one format.
type Vendor struct {
	Name string
	dialect
}

type dialect interface {
	// define returns the value of a request's tools.
	define(entries []tool.Entry) []object
	// calls reads a whole response, a message, or a list of its parts.
	calls(reply json.RawMessage) ([]Call, error)
	// answer returns the messages that carry one outcome for each call.
	answer(calls []Call, outcomes []outcome) []object
	// dissect reads one message of a history.
	dissect(message json.RawMessage) (entry, error)
	// layout says where a history keeps its results.
	layout() layout
}

var (
	chatVendor      = Vendor{"openai", chat{}}
	responsesVendor = Vendor{"responses", responses{}}
	anthropicVendor = Vendor{"anthropic", anthropic{}}
	geminiVendor    = Vendor{"gemini", gemini{}}

	vendors = []Vendor{chatVendor, responsesVendor, anthropicVendor, geminiVendor}
)

// Names lists the formats.
func Names() []string {
	names := make([]string, len(vendors))
	for i, v := range vendors {
		names[i] = v.Name
	}
	return names
}

// Named finds a format.
func Named(name string) (Vendor, error) {
	for _, v := range vendors {
		if v.Name == name {
			return v, nil
		}
	}
	return Vendor{}, invalid("there is no format named %.64q: the formats are %s", name, strings.Join(Names(), ", "))
}

// Define returns the value of a request's tools, a JSON array.
func (v Vendor) Define(entries []tool.Entry) json.RawMessage {
	return encode(append([]object{}, v.define(entries)...))
}

// Answer returns the messages to append after a reply, given each call's result.
func (v Vendor) Answer(calls []Call, results []tool.Result) []json.RawMessage {
	messages := []json.RawMessage{}
	if len(calls) == 0 {
		return messages
	}
	outcomes, room := make([]outcome, len(results)), maxImages
	for i, result := range results {
		outcomes[i] = outcomeOf(result, &room)
	}
	for _, message := range v.answer(calls, outcomes) {
		messages = append(messages, encode(message))
	}
	return messages
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}
