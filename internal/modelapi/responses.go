package modelapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/tool"
)

// responses is OpenAI's Responses.
type responses struct{}

func (responses) define(e tool.Entry) object {
	t := definition(e, "parameters", nil)
	// Strict mode would make every parameter required.
	t["type"], t["strict"] = "function", false
	return t
}

type responseItem struct {
	Type        string                  `json:"type"`
	Role        string                  `json:"role"`
	CallID      *string                 `json:"call_id"`
	Name        string                  `json:"name"`
	Arguments   json.RawMessage         `json:"arguments"`
	Status      string                  `json:"status"`
	Output      json.RawMessage         `json:"output"`
	Namespace   string                  `json:"namespace"`
	Caller      json.RawMessage         `json:"caller"`
	ID          string                  `json:"id"`
	Action      json.RawMessage         `json:"action"`
	Operation   json.RawMessage         `json:"operation"`
	Execution   string                  `json:"execution"`
	Environment struct{ Type string }   `json:"environment"`
	Incomplete  struct{ Reason string } `json:"incomplete_details"`
}

func (responses) calls(reply json.RawMessage) (calls []Call, _ error) {
	var top responseItem
	if !isArray(reply) {
		if err := decode(reply, &top); err != nil {
			return nil, err
		}
		reply = top.Output
	}
	items := []responseItem{top}
	if isArray(reply) {
		items = nil
		if top.Status == "in_progress" || top.Status == "queued" {
			return nil, errPiece
		} else if err := decode(reply, &items); err != nil {
			return nil, err
		}
	}
	// OpenAI has run a call whose output is beside it, or that names a container of theirs.
	outputs, hosted := map[string]bool{}, map[string]bool{}
	for _, item := range items {
		if item.callID() == "" {
			continue
		} else if strings.HasSuffix(item.Type, "_output") {
			outputs[item.callID()] = true
		} else if strings.HasPrefix(item.Environment.Type, "container") {
			hosted[item.callID()] = true
		}
	}
	for _, item := range items {
		switch id := item.callID(); {
		case hosted[id]:
			continue
		// The calls of a whole history would all run again.
		case top.Output == nil && (item.isResult() || item.Role != "" && item.Role != "assistant"):
			return nil, errList
		case top.Output != nil && outputs[id]:
			continue
		case item.awaitsOther() && !outputs[id]:
			return nil, fmt.Errorf("it holds a %.64q, which Mitten cannot answer, so no call ran: answer that yourself, and take it out", item.Type)
		case item.Type == shellCall && item.Status == "in_progress" && top.Status == "completed":
			item.Status = top.Status // the command is whole, and has yet to run
		}
		found, err := item.calls()
		if err != nil {
			return nil, err
		}
		calls = append(calls, found...)
	}
	if top.Status == "incomplete" {
		top.Status = cmp.Or(top.Incomplete.Reason, top.Status)
	}
	return stopped(calls, top.Status), nil
}

// answered lists the kinds of call that get a result.
var answered = []string{functionCall, customCall, shellCall, localShellCall, patchCall}

func (item responseItem) isResult() bool {
	kind, ok := strings.CutSuffix(item.Type, "_output")
	return ok && slices.Contains(answered, kind)
}

// callID pairs a call with its output, which may have it as its id if it is a local shell's.
func (item responseItem) callID() string {
	if item.CallID != nil {
		return *item.CallID
	} else if item.Type == localShellCall+"_output" {
		return item.ID
	}
	return ""
}

// awaitsOther reports whether the client owes the item an answer of a kind that Mitten does not give.
// Only a call that takes an output has a call_id, so that also tells the kinds that are yet to come.
func (item responseItem) awaitsOther() bool {
	if slices.Contains(answered, item.Type) || item.Execution == "server" || item.Type == "clock_call" {
		return false
	}
	return item.Type == "mcp_approval_request" || item.Execution == "client" && !strings.HasSuffix(item.Type, "_output") ||
		strings.HasSuffix(item.Type, "_call") && item.CallID != nil
}

func (item responseItem) calls() ([]Call, error) {
	if !slices.Contains(answered, item.Type) {
		return nil, nil
	} else if item.CallID == nil {
		return nil, errNoID
	}
	call := Call{ID: *item.CallID, Name: item.Name, Arguments: unquote(item.Arguments), kind: item.Type}
	switch item.Type {
	case shellCall:
		call.steps, call.most = shellSteps(item.Action)
	case localShellCall:
		call.steps = localShellSteps(item.Action)
	case patchCall:
		call.steps = patchSteps(item.Operation)
	}
	if present(item.Caller) {
		call.echo = object{"caller": item.Caller}
	}
	switch {
	// A function that was loaded late may have its own name for a namespace.
	case item.Namespace != "" && item.Namespace != item.Name:
		call.foreign("namespace", item.Namespace)
	case item.Type == customCall:
		call.Unsound = errCustom
	case item.Status != "" && item.Status != "completed":
		call.Unsound = errCutOff
	}
	return []Call{call}, nil
}

func (responses) answer(calls []Call, outcomes []outcome) (items []object) {
	for i, o := range outcomes {
		c := calls[i]
		item := object{"type": cmp.Or(c.kind, functionCall) + "_output", "call_id": c.ID, "output": o.text}
		maps.Copy(item, c.echo)
		switch {
		case c.kind == shellCall:
			var outputs []object
			for _, result := range o.results {
				outputs = append(outputs, commandOutput(result, c.most))
			}
			if item["output"] = outputs; c.most > 0 {
				item["max_output_length"] = c.most
			}
		case c.kind == localShellCall: // OpenAI's types ask for id, and its Agents SDK sends call_id
			item["id"], item["output"] = c.ID, string(encode(commandOutput(o.results[0], 0)))
		case c.kind == patchCall && o.failed:
			item["status"] = "failed"
		case c.kind == patchCall:
			item["status"] = "completed"
		case len(o.images) > 0:
			parts := []object{{"type": "input_text", "text": o.text}}
			for _, picture := range o.images {
				parts = append(parts, object{"type": "input_image", "image_url": picture.url(), "detail": "auto"})
			}
			item["output"] = parts
		}
		items = append(items, item)
	}
	return items
}

func (responses) dissect(message json.RawMessage) (e entry, err error) {
	var item responseItem
	if err := decode(message, &item); err != nil {
		return e, err
	}
	// An output may name its tool in place of a call.
	if item.isResult() && (item.CallID != nil || item.Name == "") {
		e.results = []reference{{id: item.callID(), raw: message, interim: item.Status == "in_progress"}}
		return e, nil
	}
	e.joins = item.Role == "assistant" || item.Type == "reasoning" || strings.HasSuffix(item.Type, "_call")
	e.calls, err = item.calls()
	return e, err
}
