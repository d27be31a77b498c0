package modelapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/mitten/mitten/tool"
)

// MaxCalls is the most calls that one reply may hold.
const MaxCalls = 256

// Call is one tool call that a model made.
type Call struct {
	ID, Name string
	// Arguments are as the model wrote them, and need not be JSON.
	Arguments json.RawMessage
	// Unsound, when set, says why the call must not run.
	Unsound *tool.Error

	kind  string // the type of a Responses item
	snake bool   // Gemini's fields were spelled as its Python SDK dumps them
	// echo holds the fields of the call that its result must repeat.
	echo object

	// steps do the work of one of the vendor's own tools.
	steps []Step
	// view is set for that command of Anthropic's editor, and most to a shell_call's max_output_length.
	view *view
	most int
}

var (
	errCutOff = invalid("the reply ended before this call was complete, so it did not run").
			WithHint("send the call again; split long content over several calls")
	errCustom = invalid("this is a custom tool call, and the tool is a function").WithHint("call it as a function, with JSON arguments")

	errSeveral = errors.New("it holds several alternatives: pass the message of the one that you keep")
	errPiece   = errors.New("it is a piece of a stream: pass the finished message")
	errList    = errors.New("it is a list of messages: pass the last one alone")
	errNoID    = errors.New("a call has no id, so no result could refer to it")
)

// Read finds the calls in a reply. With no format given, it tells it from the reply.
func Read(format string, reply json.RawMessage) (Vendor, []Call, error) {
	v, err := Named(format)
	if err != nil && format != "" {
		return v, nil, err
	}
	if reply, err = admit("reply", reply); err != nil {
		return v, nil, err
	}
	found, sure := detect(reply, 2)
	switch {
	case isArray(reply) && len(bytes.TrimSpace(reply[1:])) == 1: // an empty list
		return cmp.Or(v, chatVendor), nil, nil
	case format == "" && found.Name != "":
		v = found
	case found.Name == "":
		return v, nil, invalid("this is not a model's reply in any known format").
			WithHint("pass the response, or its message, in one of: %s", strings.Join(Names(), ", "))
	case sure && found.Name != format:
		// Reading on would find no calls, and the agent would stop as if it were done.
		return v, nil, invalid("the reply is in the format %s, not %s", found.Name, format)
	}
	calls, err := v.calls(reply)
	if err != nil {
		return v, nil, invalid("cannot read the reply as %s: %v", v.Name, err)
	}
	count := 0
	for _, c := range calls {
		count += c.size()
	}
	if count > MaxCalls {
		return v, nil, invalid("the reply holds %d calls, and the most is %d: none ran", count, MaxCalls)
	}
	return v, calls, nil
}

// detect tells a reply's format, looking depth lists deep. It is not sure of a
// message without calls, which several vendors write alike.
func detect(reply json.RawMessage, depth int) (v Vendor, sure bool) {
	if isArray(reply) {
		var items []json.RawMessage
		if depth == 0 || json.Unmarshal(reply, &items) != nil {
			return v, false
		}
		for _, item := range items {
			if found, sure := detect(item, depth-1); sure {
				return found, true
			} else if v.Name == "" {
				v = found
			}
		}
		return v, false
	}
	var f fields
	if json.Unmarshal(reply, &f) != nil {
		return v, false
	}
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return present(f[key]) })
	}
	kind, _ := stringIn(f["type"])
	role, _ := stringIn(f["role"])
	switch {
	case isArray(f["steps"]) || slices.Contains([]string{"user_input", "model_output", "thought", "function_result"}, kind),
		kind == "function_call" && has("id") && !has("call_id") && !bytes.HasPrefix(f["arguments"], []byte(`"`)):
		return interactionsVendor, true
	case slices.Contains(answered, kind) || strings.HasSuffix(kind, "_call") && has("call_id"),
		kind == "mcp_approval_request" || kind == "output_text" || isArray(f["output"]):
		return responsesVendor, true
	case kind == "tool_use" || kind == "message" && has("stop_reason"):
		return anthropicVendor, true
	case has("candidates", "parts", "promptFeedback", "prompt_feedback", "functionCall") || role == "model" || role == "" && has("function_call"):
		return geminiVendor, true
	case has("choices", "tool_calls", "function_call", "function", "custom") || has("message") && has("finish_reason"):
		return chatVendor, true
	case isArray(f["content"]):
		if found, sure := detect(f["content"], depth); sure {
			return found, true
		} else if role == "assistant" {
			return anthropicVendor, false
		}
	case role == "assistant":
		return chatVendor, false
	case kind == "text":
		return anthropicVendor, false
	case kind == "" && has("text"):
		return geminiVendor, false
	case kind == "reasoning":
		return responsesVendor, false
	case role == "" && depth > 0 && has("content", "message"): // one candidate or choice
		for _, key := range []string{"content", "message"} {
			if found, sure := detect(f[key], depth-1); found.Name != "" {
				return found, sure
			}
		}
	}
	return v, false
}

// unquote returns arguments that OpenAI's formats carry in a string. Some
// compatible servers send the object itself.
func unquote(arguments json.RawMessage) json.RawMessage {
	if text, ok := stringIn(arguments); ok {
		return json.RawMessage(text)
	}
	return arguments
}

// complete lists the stop reasons after which a reply's calls are what the model
// meant. Servers that imitate one vendor often pass on another's word.
var complete = []string{"", "stop", "tool_calls", "function_call", "tool_use", "end_turn", "eos", "eos_token", "completed", "requires_action"}

// stopped keeps all of a reply's calls from running, unless the reply is known to
// be complete. An SDK closes JSON that was cut off, so a call may look whole, and
// a whole one may be the first half of a change.
func stopped(calls []Call, reason string) []Call {
	reason = strings.ToLower(reason)
	if slices.Contains(complete, reason) {
		return calls
	}
	unsound := invalid("the reply stopped as %.64q, and not as a complete one does, so none of its calls ran", reason)
	if slices.Contains([]string{"length", "max_tokens", "max_output_tokens"}, reason) {
		unsound = invalid("the reply was cut off at its limit of tokens, so none of its calls ran").
			WithHint("send them again, fewer at a time; split long content over several calls")
	}
	for i := range calls {
		calls[i].Unsound = unsound
	}
	return calls
}

// foreign marks a call to a member of a group of tools, which may share a name with one of Mitten's.
func (c *Call) foreign(kind, group string) {
	c.Unsound = tool.Errorf(tool.UnknownTool, "%.64q of the %s %.64q is not one of these tools, which are in no %[2]s", c.Name, kind, group)
	c.Name = group + "." + c.Name
}

// without drops the call that a result in the same reply has answered.
func without(calls []Call, id string) []Call {
	return slices.DeleteFunc(calls, func(c Call) bool { return c.ID == id })
}
