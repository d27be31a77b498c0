package mitten

import (
	"context"
	"encoding/json"

	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/session"
	"github.com/mitten/mitten/tool"
)

// Format names a model vendor's way of writing tools, calls and results.
type Format string

// The formats.
const (
	OpenAI       Format = "openai"       // Chat Completions
	Responses    Format = "responses"    // OpenAI Responses
	Anthropic    Format = "anthropic"    // Messages
	Gemini       Format = "gemini"       // generateContent
	Interactions Format = "interactions" // Gemini's Interactions API
)

// ToolFilter chooses the tools that a model is shown. It does not stop a call
// of another: [WithEnabledTools] and rules do that.
type ToolFilter struct {
	// Patterns are names and globs, such as fs:*. Without any, every tool is chosen.
	Patterns []string
	// Max caps the number of tools; 0 means 128. Those of earlier patterns are
	// kept first, and the runtime's own before custom tools and MCP servers'.
	Max int
	// VendorTools declares the vendor's own tools in place of Mitten's: bash and the text
	// editor for [Anthropic], shell and apply_patch for [Responses]. Dispatch answers them either way.
	VendorTools bool
}

// ToolDefinitions returns the available tools as the JSON array that a request
// to the vendor takes. It waits for those that are still loading.
func (s *Session) ToolDefinitions(ctx context.Context, format Format, filter ToolFilter) (json.RawMessage, error) {
	return s.inner.ToolDefinitions(ctx, string(format), filter.Patterns, filter.Max, filter.VendorTools)
}

// Dispatched is what came of the calls in a model's reply.
type Dispatched struct {
	// Format is the one that was given or detected.
	Format Format
	// Messages go into the history after the reply. There are none if it held no call.
	Messages []json.RawMessage
	// Results has one result for each call, or for each command of a shell_call, in the reply's order.
	Results []tool.Result
}

// Dispatch carries out the tool calls in a model's reply, which is a whole
// response or just its message. An empty format is detected.
//
// Neighbouring read-only calls run side by side, so an approver may be asked
// about several at once. Any other call runs alone, in its turn. A call that
// fails is a result, and does not stop later ones. After an error, no call has run.
func (s *Session) Dispatch(ctx context.Context, format Format, reply json.RawMessage, options ...CallOption) (*Dispatched, error) {
	done, err := s.inner.Dispatch(ctx, string(format), reply, session.CallOptions(apply(options)))
	if err != nil {
		return nil, err
	}
	return &Dispatched{Format(done.Format), done.Messages, done.Results}, nil
}

// RepairHistory makes a JSON array of messages fit to send again after an
// interruption. A call without a result gets an error result, a result without
// a call is dropped, and one that strayed returns to its place. Nothing runs.
func RepairHistory(format Format, history json.RawMessage) (json.RawMessage, error) {
	return modelapi.Repair(string(format), history)
}
