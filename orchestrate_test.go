package mitten_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

// chatReply is a Chat Completions response with a call for each "name arguments".
func chatReply(finish string, calls ...string) json.RawMessage {
	var list []any
	for i, call := range calls {
		name, arguments, _ := strings.Cut(call, " ")
		list = append(list, map[string]any{"id": fmt.Sprint("c", i), "type": "function", "function": map[string]string{"name": name, "arguments": arguments}})
	}
	reply, _ := json.Marshal(map[string]any{"choices": []any{map[string]any{"finish_reason": finish, "message": map[string]any{"role": "assistant", "tool_calls": list}}}})
	return reply
}

func register(t *testing.T, rt *mitten.Runtime, tools ...tool.Tool) {
	t.Helper()
	for _, each := range tools {
		if err := rt.Tools().Register(each); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDispatchGivesEachCallOneResult(t *testing.T) {
	rt, session := open(t)
	ran := 0
	count := tool.New("t:count", "", func(context.Context, struct{}) (int, error) { ran++; return ran, nil })
	asks := count
	asks.Name, asks.Inspect = "t:asks", func(context.Context, json.RawMessage) (tool.Intent, error) {
		return tool.Intent{Asks: []tool.Ask{{Reason: "it counts"}}}, nil
	}
	register(t, rt, count, asks)

	no := mitten.AskWith(func(context.Context, mitten.ApprovalRequest) (mitten.Answer, error) { return mitten.Answer{}, nil })
	out, err := session.Dispatch(t.Context(), "", chatReply("tool_calls", "t_count {}", `t_count {"a`, "t_count [1]", "t_cuont {}", "t_asks {}", "t_count"), no)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{`"1"`, "cut off", "must be a JSON object", "did you mean t_count", "declined", `"2"`}
	if out.Format != mitten.OpenAI || len(out.Messages) != len(want) || len(out.Results) != len(want) || ran != 2 {
		t.Fatalf("%d calls ran, and gave %s %s", ran, out.Format, out.Messages)
	}
	for i, message := range out.Messages {
		if !strings.Contains(string(message), want[i]) || !strings.Contains(string(message), fmt.Sprintf(`"c%d"`, i)) {
			t.Errorf("message %d is %s, want %s in it", i, message, want[i])
		}
	}

	out, err = session.Dispatch(t.Context(), "", chatReply("length", "t_count {}", "t_count"))
	if err != nil || len(out.Messages) != 2 || !strings.Contains(string(out.Messages[0]), "was cut off") || ran != 2 {
		t.Errorf("a reply that was cut off gave %v, %v, and %d ran", out, err, ran-2)
	}
	_, err = session.Dispatch(t.Context(), "", chatReply("tool_calls", slices.Repeat([]string{"t_count {}"}, 257)...))
	if failure, ok := errors.AsType[*tool.Error](err); !ok || failure.Code != tool.InvalidArguments || ran != 2 {
		t.Errorf("too many calls gave %v, and %d ran", err, ran-2)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if out, err = session.Dispatch(cancelled, "", chatReply("tool_calls", "t_count {}", "t_count {}")); err != nil || len(out.Messages) != 2 || ran != 2 {
		t.Errorf("once cancelled: %v, %v, and %d ran", out, err, ran-2)
	}
}

func TestDispatchRunsReadsTogetherAndWritesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt, session := open(t, mitten.WithPolicy(policy.Policy{}.WithTimeout(time.Minute)))
		var mu sync.Mutex
		var starts []int
		begin := time.Now()
		write := tool.New("write", "", func(ctx context.Context, in struct{ Seconds int }) (any, error) {
			mu.Lock()
			starts = append(starts, int(time.Since(begin).Seconds()))
			mu.Unlock()
			select {
			case <-time.After(time.Duration(in.Seconds) * time.Second):
			case <-ctx.Done():
			}
			return nil, ctx.Err()
		})
		read := write
		read.Name, read.ReadOnly = "read", true
		register(t, rt, read, write)

		const r, w = `read {"Seconds": 1}`, `write {"Seconds": 1}`
		out, err := session.Dispatch(t.Context(), mitten.OpenAI, chatReply("tool_calls", r, r, r, r, r, r, r, r, r, w, `write {"Seconds": 99}`, r, r))
		if err != nil {
			t.Fatal(err)
		}
		// The clock is synctest's, so these are exact.
		if want := []int{0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 63, 63}; !slices.Equal(starts, want) {
			t.Errorf("the calls started at %v, want %v", starts, want)
		}
		if wantFailure(t, out.Results[10], tool.Timeout, "timed out"); !out.Results[12].OK {
			t.Errorf("after the timeout: %s", out.Results[12].Text())
		}
	})
}

func TestToolDefinitionsFilterAndCap(t *testing.T) {
	rt, session := open(t)
	list := func(filter mitten.ToolFilter) (names []string, err error) {
		definitions, err := session.ToolDefinitions(t.Context(), mitten.Anthropic, filter)
		var tools []struct{ Name string }
		_ = json.Unmarshal(definitions, &tools)
		for _, each := range tools {
			names = append(names, each.Name)
		}
		return names, err
	}
	if names, err := list(mitten.ToolFilter{}); err != nil || !slices.Contains(names, "fs_grep") || slices.Contains(names, "http_fetch") {
		t.Errorf("without a network: %v, %v", names, err)
	}
	if names, err := list(mitten.ToolFilter{Patterns: []string{"system_shell", "fs:g*"}, Max: 2}); err != nil || !slices.Equal(names, []string{"system_shell", "fs_glob"}) {
		t.Errorf("filtered: %v, %v", names, err)
	}
	own := mitten.ToolFilter{Patterns: []string{"system:shell", "fs:read_file"}, VendorTools: true}
	if names, err := list(own); err != nil || !slices.Equal(names, []string{"bash", "fs_read_file"}) {
		t.Errorf("with the vendor's tools: %v, %v", names, err)
	}
	for i := range 130 {
		register(t, rt, tool.New(fmt.Sprint("z:", i), "", func(context.Context, struct{}) (any, error) { return nil, nil }))
	}
	if names, err := list(mitten.ToolFilter{}); err != nil || len(names) != 128 {
		t.Errorf("%d tools by default, %v", len(names), err)
	}
	for _, filter := range []mitten.ToolFilter{{Max: -1}, {Patterns: []string{"sf:*"}}, {Patterns: []string{"fs:["}}, {Patterns: []string{strings.Repeat("{*,*}", 40)}}} {
		_, err := list(filter)
		if failure, ok := errors.AsType[*tool.Error](err); !ok || failure.Code != tool.InvalidArguments {
			t.Errorf("%v: %v", filter, err)
		}
	}
}
