package modelapi

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestOnlyACompleteReplysCallsRun(t *testing.T) {
	for _, c := range []struct{ format, reply, item, complete, other string }{
		{"anthropic", `{"type":"message","stop_reason":%q,"content":[%s]}`, anthropicItem, "tool_use end_turn",
			"refusal schema_enforcement_failed server_timeout max_tokens model_context_window_exceeded pause_turn compaction stop_sequence new"},
		{"responses", `{"status":%q,"incomplete_details":null,"output":[%s]}`, responsesItem, "completed", "failed cancelled incomplete new"},
		{"responses", `{"status":"incomplete","incomplete_details":{"reason":%q},"output":[%s]}`, responsesItem, "", "max_output_tokens content_filter"},
		{"openai", `{"choices":[{"finish_reason":%q,"message":{"tool_calls":[%s]}}]}`, chatItem, "tool_calls stop eos", "length content_filter error new"},
		{"gemini", `{"candidates":[{"finishReason":%q,"content":{"parts":[%s]}}]}`, geminiItem, "STOP",
			"SAFETY MAX_TOKENS RECITATION MALFORMED_FUNCTION_CALL UNEXPECTED_TOOL_CALL FINISH_REASON_UNSPECIFIED NEW"},
		{"gemini", `{"finish_reason":%q,"content":{"parts":[%s]}}`, snakeItem, "STOP", "SAFETY"},
	} {
		for reasons, want := range map[string]string{c.complete: theCall, c.other: " a f unsound"} {
			for reason := range strings.FieldsSeq(reasons) {
				if got := summary(Read("", fmt.Appendf(nil, c.reply, reason, c.item+","+c.item))); got != c.format+want+want {
					t.Errorf("%s after %s: %s", c.format, reason, got)
				}
			}
		}
	}
	if got := summary(Read("", []byte(`{"type":"message","stop_reason":null,"content":[`+anthropicItem+`]}`))); got != "anthropic a f unsound" {
		t.Errorf("a stream that broke off: %s", got)
	}
}

func TestACallToAnotherGroupsToolDoesNotRun(t *testing.T) {
	with := func(item, field string) string { return "{" + field + "," + item[1:] }
	for reply, want := range map[string][2]string{
		with(responsesItem, `"namespace":"crm"`):                           {"responses a crm.f unsound", `of the namespace \"crm\"`},
		with(responsesItem, `"namespace":"f"`):                             {"responses" + theCall, `"output":"done"`},
		with(responsesItem, `"namespace":null,"caller":null`):              {"responses" + theCall, `{"call_id":"a","output":"done"`},
		with(responsesItem, `"caller":{"type":"program","caller_id":"p"}`): {"responses" + theCall, `"caller":{"type":"program","caller_id":"p"}`},
		with(anthropicItem, `"toolset_name":"browser"`):                    {"anthropic a browser.f unsound", `"toolset_name":"browser"`},
		with(anthropicItem, `"toolset_name":null`):                         {"anthropic" + theCall, `"tool_use_id":"a","type"`},
	} {
		v, calls, err := Read("", []byte(reply))
		if got := summary(v, calls, err); got != want[0] {
			t.Fatalf("%s gave %s", reply, got)
		}
		if got := v.Answer(calls, []tool.Result{{OK: calls[0].Unsound == nil, Error: calls[0].Unsound}})[0]; !strings.Contains(string(got), want[1]) {
			t.Errorf("%s was answered with %s", reply, got)
		}
	}
}

func TestRepairKeepsTheResultsOfAnOpenCall(t *testing.T) {
	call := func(id string) string {
		return `{"role":"assistant","content":[{"type":"tool_use","id":"` + id + `","name":"f"}]}`
	}
	user := func(results ...string) string {
		for i, r := range results {
			id, status, _ := strings.Cut(r, " ")
			results[i] = `{"type":"tool_result","tool_use_id":"` + id + `","status":"` + status + `"}`
		}
		return `{"content":[` + strings.Join(results, ",") + `],"role":"user"}`
	}
	const said = `{"role":"assistant","content":"waiting"}`
	output := func(status string) string {
		return `{"type":"function_call_output","call_id":"a","status":"` + status + `"}`
	}
	for _, c := range []struct {
		v             Vendor
		history, want []string // nothing wanted means no change
	}{
		{anthropicVendor, []string{call("a"), user("a running")}, nil},
		{anthropicVendor, []string{call("a"), user("a running", "a completed")}, nil},
		{anthropicVendor, []string{call("a"), user("a running"), said, user("a running"), said, user("a failed")}, nil},
		{anthropicVendor, []string{call("a"), user("a running"), call("w"), user("a completed", "w completed")}, nil},
		{anthropicVendor, []string{call("a"), user("a running"), call("w"), user("w completed", "a completed")}, nil},
		{
			anthropicVendor, []string{call("a"), user("a running"), said, user("x running", "a completed", "a completed", "x completed")},
			[]string{call("a"), user("a running"), said, user("a completed")},
		},
		{anthropicVendor, []string{call("a"), user("a completed", "a running")}, []string{call("a"), user("a completed")}},
		{responsesVendor, []string{responsesItem, output("in_progress"), output("completed")}, nil},
		{responsesVendor, []string{`{"type":"function_call_output","name":"alarm","output":"rang"}`}, nil},
	} {
		if c.want == nil {
			c.want = c.history
		}
		got, err := c.v.Repair([]byte("[" + strings.Join(c.history, ",") + "]"))
		if want := "[" + strings.Join(c.want, ",") + "]"; err != nil || string(got) != want {
			t.Errorf("%v\n got %s\nwant %s", err, got, want)
		}
	}
}
