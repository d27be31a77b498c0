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
	layout layout
}

type dialect interface {
	// define describes one tool.
	define(e tool.Entry) object
	// calls reads a whole response, a message, or a list of its parts.
	calls(reply json.RawMessage) ([]Call, error)
	// answer returns the messages that carry one outcome for each call.
	answer(calls []Call, outcomes []outcome) []object
	// dissect reads one message of a history.
	dissect(message json.RawMessage) (entry, error)
}

var (
	chatVendor         = Vendor{"openai", chat{}, layout{}}
	responsesVendor    = Vendor{"responses", responses{}, layout{loose: true}}
	anthropicVendor    = Vendor{"anthropic", anthropic{}, layout{parts: "content"}}
	geminiVendor       = Vendor{"gemini", gemini{}, layout{parts: "parts", byName: true}}
	interactionsVendor = Vendor{"interactions", interactions{}, layout{}}

	vendors = []Vendor{chatVendor, responsesVendor, anthropicVendor, geminiVendor, interactionsVendor}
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
	return v.defineAfter([]object{}, entries)
}

func (v Vendor) defineAfter(tools []object, entries []tool.Entry) json.RawMessage {
	for _, e := range entries {
		tools = append(tools, v.define(e))
	}
	if v == geminiVendor && len(tools) > 0 { // it takes all functions as one tool
		tools = []object{{"functionDeclarations": tools}}
	}
	return encode(tools)
}

// Answer returns the messages to append after a reply, given the results of [Call.Run] in order.
func (v Vendor) Answer(calls []Call, results []tool.Result) []json.RawMessage {
	messages := []json.RawMessage{}
	if len(calls) == 0 {
		return messages
	}
	outcomes, room := make([]outcome, len(calls)), maxImages
	for i, c := range calls {
		own, first := results[:c.size()], results[0]
		if c.view != nil {
			first = c.view.numbered(first)
		}
		outcomes[i] = outcomeOf(first, &room)
		outcomes[i].results, results = own, results[len(own):]
	}
	for _, message := range v.answer(calls, outcomes) {
		messages = append(messages, encode(message))
	}
	return messages
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}
