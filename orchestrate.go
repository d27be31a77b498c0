package mitten

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/tool"
)

// Format names a model vendor's way of writing tools, calls and results.
type Format string

// The formats.
const (
	OpenAI    Format = "openai"    // Chat Completions
	Responses Format = "responses" // OpenAI Responses
	Anthropic Format = "anthropic" // Messages
	Gemini    Format = "gemini"    // generateContent
)

const (
	// defaultMaxTools is the most that Chat Completions takes.
	defaultMaxTools = 128
	// sideBySide is how many read-only calls of one reply run at once.
	sideBySide = 8
)

// ToolFilter chooses the tools that a model is shown. It does not stop a call
// of another: [WithEnabledTools] and rules do that.
type ToolFilter struct {
	// Patterns are names and globs, such as fs:*. Without any, every tool is chosen.
	Patterns []string
	// Max caps the number of tools; 0 means 128. Those of earlier patterns are
	// kept first, and the runtime's own before custom tools and MCP servers'.
	Max int
}

// ToolDefinitions returns the available tools as the JSON array that a request
// to the vendor takes. It waits for those that are still loading.
func (s *Session) ToolDefinitions(ctx context.Context, format Format, filter ToolFilter) (json.RawMessage, error) {
	vendor, err := modelapi.Named(string(format))
	if err != nil {
		return nil, err
	}
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	entries, err := s.choose(filter)
	if err != nil {
		return nil, err
	}
	return vendor.Define(entries), nil
}

func (s *Session) choose(filter ToolFilter) ([]tool.Entry, error) {
	const maxPatterns, maxPattern = 1024, 256
	if filter.Max < 0 {
		return nil, tool.Errorf(tool.InvalidArguments, "the cap on tools is %d: it cannot be negative", filter.Max)
	} else if len(filter.Patterns) > maxPatterns {
		return nil, tool.Errorf(tool.InvalidArguments, "the filter has %d patterns, and the most is %d", len(filter.Patterns), maxPatterns)
	}
	entries := s.Tools()
	for _, pattern := range filter.Patterns {
		// Each pair of braces multiplies the work of matching.
		if len(pattern) > maxPattern || strings.Count(pattern, "{") > 4 {
			return nil, tool.Errorf(tool.InvalidArguments, "the pattern %.40q is over %d bytes or 4 pairs of braces", pattern, maxPattern)
		} else if !slices.ContainsFunc(entries, func(e tool.Entry) bool { return e.Matches(pattern) }) {
			return nil, tool.Errorf(tool.InvalidArguments, "%q matches no tool: write a tool's name, or a pattern such as fs:*", pattern)
		}
	}
	ranks, shared := map[string]int{}, s.runtime.tools.List()
	entries = slices.DeleteFunc(entries, func(e tool.Entry) bool {
		first := slices.IndexFunc(filter.Patterns, e.Matches)
		if ranks[e.Name] = 2 * first; !slices.ContainsFunc(shared, func(own tool.Entry) bool { return own.Name == e.Name }) {
			ranks[e.Name]++
		}
		return e.Unavailable != "" || first < 0 && len(filter.Patterns) > 0
	})
	slices.SortStableFunc(entries, func(a, b tool.Entry) int { return cmp.Compare(ranks[a.Name], ranks[b.Name]) })
	if limit := cmp.Or(filter.Max, defaultMaxTools); len(entries) > limit {
		s.scope.Logger.Warn(fmt.Sprintf("the cap of %d tools left out %d, from %s on", limit, len(entries)-limit, entries[limit].Name),
			"hint", "choose the tools with patterns, or raise the cap")
		entries = entries[:limit]
	}
	return entries, nil
}

// Dispatched is what came of the calls in a model's reply.
type Dispatched struct {
	// Format is the one that was given or detected.
	Format Format
	// Messages go into the history after the reply. There are none if it held no call.
	Messages []json.RawMessage
	// Results has one result for each call, in the reply's order.
	Results []tool.Result
}

// Dispatch carries out the tool calls in a model's reply, which is a whole
// response or just its message. An empty format is detected.
//
// Neighbouring read-only calls run side by side, so an approver may be asked
// about several at once. Any other call runs alone, in its turn. A call that
// fails is a result, and does not stop later ones. After an error, no call has run.
func (s *Session) Dispatch(ctx context.Context, format Format, reply json.RawMessage, options ...CallOption) (*Dispatched, error) {
	vendor, calls, err := modelapi.Read(string(format), reply)
	if err != nil {
		return nil, err
	}
	results := make([]tool.Result, len(calls))
	var reading sync.WaitGroup
	places := make(chan struct{}, min(sideBySide, cmp.Or(s.terms.MaxCalls, sideBySide)))
	for i, c := range calls {
		run := func() {
			unsound := func(made *call) { made.unsound = c.Unsound }
			results[i] = s.Call(ctx, c.Name, c.Arguments, append(slices.Clip(options), unsound)...)
		}
		// Looked up only now, since an earlier call may have made or replaced the tool.
		if entry, err := s.Tool(ctx, c.Name); err == nil && entry.ReadOnly {
			places <- struct{}{}
			reading.Go(func() {
				run()
				<-places
			})
		} else {
			reading.Wait()
			run()
		}
	}
	reading.Wait()
	return &Dispatched{Format: Format(vendor.Name), Messages: vendor.Answer(calls, results), Results: results}, nil
}

// RepairHistory makes a JSON array of messages fit to send again after an
// interruption. A call without a result gets an error result, a result without
// a call is dropped, and one that strayed returns to its place. Nothing runs.
func RepairHistory(format Format, history json.RawMessage) (json.RawMessage, error) {
	vendor, err := modelapi.Named(string(format))
	if err != nil {
		return nil, err
	}
	return vendor.Repair(history)
}
