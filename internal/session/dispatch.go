package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mitten/mitten/internal/modelapi"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

const (
	// defaultMaxTools is the most that Chat Completions takes.
	defaultMaxTools = 128
	// sideBySide is how many read-only calls of one reply run at once.
	sideBySide = 8
)

// ToolDefinitions returns the available tools as the JSON array that a request
// to the vendor takes. It waits for those that are still loading. With
// vendorTools, the vendor's own shell and editor take the place of Mitten's.
func (s *Session) ToolDefinitions(ctx context.Context, format string, patterns []string, most int, vendorTools bool) (json.RawMessage, error) {
	vendor, err := modelapi.Named(format)
	if err != nil {
		return nil, err
	}
	if err := s.Ready(ctx); err != nil {
		return nil, err
	}
	entries, err := s.choose(patterns, most)
	if err != nil {
		return nil, err
	} else if vendorTools {
		return vendor.DefineNative(entries), nil
	}
	return vendor.Define(entries), nil
}

func (s *Session) choose(patterns []string, most int) ([]tool.Entry, error) {
	const maxPatterns, maxPattern = 1024, 256
	if most < 0 {
		return nil, tool.Errorf(tool.InvalidArguments, "the cap on tools is %d: it cannot be negative", most)
	} else if len(patterns) > maxPatterns {
		return nil, tool.Errorf(tool.InvalidArguments, "the filter has %d patterns, and the most is %d", len(patterns), maxPatterns)
	}
	entries := s.Tools()
	for _, pattern := range patterns {
		// Each pair of braces multiplies the work of matching.
		if len(pattern) > maxPattern || strings.Count(pattern, "{") > 4 {
			return nil, tool.Errorf(tool.InvalidArguments, "the pattern %.40q is over %d bytes or 4 pairs of braces", pattern, maxPattern)
		} else if !slices.ContainsFunc(entries, func(e tool.Entry) bool { return e.Matches(pattern) }) {
			return nil, tool.Errorf(tool.InvalidArguments, "%q matches no tool: write a tool's name, or a pattern such as fs:*", pattern)
		}
	}
	ranks, shared := map[string]int{}, s.runtime.tools.List()
	entries = slices.DeleteFunc(entries, func(e tool.Entry) bool {
		first := slices.IndexFunc(patterns, e.Matches)
		ranks[e.Name] = 2 * first
		if !slices.ContainsFunc(shared, func(own tool.Entry) bool { return own.Name == e.Name }) {
			ranks[e.Name]++
		}
		return e.Unavailable != "" || first < 0 && len(patterns) > 0
	})
	slices.SortStableFunc(entries, func(a, b tool.Entry) int { return cmp.Compare(ranks[a.Name], ranks[b.Name]) })
	if limit := cmp.Or(most, defaultMaxTools); len(entries) > limit {
		s.scope.Logger.Warn(fmt.Sprintf("the cap of %d tools left out %d, from %s on", limit, len(entries)-limit, entries[limit].Name),
			"hint", "choose the tools with patterns, or raise the cap")
		entries = entries[:limit]
	}
	return entries, nil
}

// Dispatched is what came of the calls in a model's reply.
type Dispatched struct {
	Format   string
	Messages []json.RawMessage
	Results  []tool.Result
}

// Dispatch carries out the tool calls in a model's reply. Neighbouring read-only
// calls run side by side, and any other runs alone. After an error, no call has run.
func (s *Session) Dispatch(ctx context.Context, format string, reply json.RawMessage, o CallOptions) (*Dispatched, error) {
	vendor, calls, err := modelapi.Read(format, reply)
	if err != nil {
		return nil, err
	}
	o.untold = s.untold.Load()
	results := make([][]tool.Result, len(calls))
	has := func(name string) bool {
		_, err := s.Tool(ctx, name)
		return err == nil
	}
	do := func(id string, step modelapi.Step) tool.Result {
		own := o
		own.unsound, own.modelID = step.Unsound, id
		if step.Restart && has(step.Tool) {
			own.unlisted = new(shell.Restart())
		}
		return s.Call(ctx, step.Tool, step.Arguments, own)
	}
	var reading sync.WaitGroup
	places := make(chan struct{}, min(sideBySide, cmp.Or(s.terms.MaxCalls, sideBySide)))
	for i := range calls {
		c := &calls[i]
		c.Yield(has)
		run := func() {
			results[i] = c.Run(func(step modelapi.Step) tool.Result { return do(c.ID, step) })
		}
		// Looked up only now, since an earlier call may have made or replaced the tool.
		if entry, err := s.Tool(ctx, c.Tool()); err == nil && entry.ReadOnly {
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
	all := slices.Concat(results...)
	return &Dispatched{Format: vendor.Name, Messages: vendor.Answer(calls, all), Results: all}, nil
}
