package modelapi

import (
	"cmp"
	"encoding/json"
	"maps"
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
	Type       string                  `json:"type"`
	Role       string                  `json:"role"`
	CallID     *string                 `json:"call_id"`
	Name       string                  `json:"name"`
	Arguments  json.RawMessage         `json:"arguments"`
	Status     string                  `json:"status"`
	Output     json.RawMessage         `json:"output"`
	Namespace  string                  `json:"namespace"`
	Caller     json.RawMessage         `json:"caller"`
	Incomplete struct{ Reason string } `json:"incomplete_details"`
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
	for _, item := range items {
		// The calls of a whole history would all run again.
		if top.Output == nil && (item.isResult() || item.Role != "" && item.Role != "assistant") {
			return nil, errList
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

func (item responseItem) isResult() bool {
	return item.Type == "function_call_output" || item.Type == "custom_tool_call_output"
}

func (item responseItem) calls() ([]Call, error) {
	if item.Type != "function_call" && item.Type != "custom_tool_call" {
		return nil, nil
	} else if item.CallID == nil {
		return nil, errNoID
	}
	call := Call{ID: *item.CallID, Name: item.Name, Arguments: unquote(item.Arguments), custom: item.Type == "custom_tool_call"}
	if present(item.Caller) {
		call.echo = object{"caller": item.Caller}
	}
	switch {
	// A function that was loaded late may have its own name for a namespace.
	case item.Namespace != "" && item.Namespace != item.Name:
		call.foreign("namespace", item.Namespace)
	case call.custom:
		call.Unsound = errCustom
	case item.Status != "" && item.Status != "completed":
		call.Unsound = errCutOff
	}
	return []Call{call}, nil
}

func (responses) answer(calls []Call, outcomes []outcome) (items []object) {
	for i, o := range outcomes {
		item := object{"type": "function_call_output", "call_id": calls[i].ID, "output": o.text}
		maps.Copy(item, calls[i].echo)
		if calls[i].custom {
			item["type"] = "custom_tool_call_output"
		}
		if len(o.images) > 0 {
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
		e.results = []reference{{raw: message, interim: item.Status == "in_progress"}}
		if item.CallID != nil {
			e.results[0].id = *item.CallID
		}
		return e, nil
	}
	e.joins = item.Role == "assistant" || item.Type == "reasoning" || strings.HasSuffix(item.Type, "_call")
	e.calls, err = item.calls()
	return e, err
}
