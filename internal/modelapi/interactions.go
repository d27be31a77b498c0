package modelapi

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/mitten/mitten/tool"
)

// interactions is Google's Interactions API.
type interactions struct{}

func (interactions) define(e tool.Entry) object {
	t := definition(e, "parameters", nil)
	t["type"] = "function"
	return t
}

// interactionStep is an interaction or one of its steps.
type interactionStep struct {
	Steps     json.RawMessage `json:"steps"`
	Status    string          `json:"status"`
	Type      string          `json:"type"`
	ID        *string         `json:"id"`
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

func (interactions) calls(reply json.RawMessage) (calls []Call, _ error) {
	top := interactionStep{Steps: reply}
	if !isArray(reply) {
		top.Steps = nil
		if err := decode(reply, &top); err != nil {
			return nil, err
		}
	}
	steps := []interactionStep{top}
	if present(top.Steps) {
		steps = nil
		if err := decode(top.Steps, &steps); err != nil {
			return nil, err
		}
	}
	for _, s := range steps {
		switch {
		case isArray(reply) && (s.Type == "user_input" || s.Type == "function_result"):
			return nil, errList
		// An interaction that is fetched again has its input too, and an agent's has calls that Google ran.
		case s.Type == "user_input":
			calls = nil
		case s.Type == "function_result":
			calls = without(calls, s.CallID)
		}
		found, err := s.calls()
		if calls = append(calls, found...); err != nil {
			return nil, err
		} else if len(calls) > MaxCalls {
			break
		}
	}
	switch {
	case top.Status == "in_progress" || top.Status == "queued":
		return nil, errors.New("it has not ended: wait until it has")
	case top.Status == "requires_continuation":
		return nil, errors.New("the model has more to say: continue the interaction first")
	case top.Status == "requires_action" && len(calls) == 0:
		return nil, errors.New("it waits for something other than a function's result, which Mitten cannot give")
	}
	return stopped(calls, top.Status), nil
}

func (s interactionStep) calls() ([]Call, error) {
	if s.Type != "function_call" {
		return nil, nil
	} else if s.ID == nil {
		return nil, errNoID
	}
	return []Call{{ID: *s.ID, Name: s.Name, Arguments: s.Arguments}}, nil
}

func (interactions) answer(calls []Call, outcomes []outcome) (steps []object) {
	for i, o := range outcomes {
		content := []object{{"type": "text", "text": o.text}}
		for _, picture := range o.images {
			content = append(content, object{"type": "image", "mime_type": picture.mediaType, "data": picture.base64})
		}
		steps = append(steps, object{"type": "function_result", "call_id": calls[i].ID, "name": calls[i].Name, "result": content, "is_error": o.failed})
	}
	return steps
}

func (interactions) dissect(message json.RawMessage) (e entry, err error) {
	var s interactionStep
	if err := decode(message, &s); err != nil {
		return e, err
	}
	if s.Type == "function_result" {
		return entry{results: []reference{{id: s.CallID, raw: message}}}, nil
	}
	e.joins = s.Type != "" && !strings.HasSuffix(s.Type, "_input")
	e.calls, err = s.calls()
	return e, err
}
