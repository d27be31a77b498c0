package modelapi

import (
	"encoding/json"
	"errors"

	"github.com/mitten/mitten/tool"
)

// chat is OpenAI's Chat Completions.
type chat struct{}

func (chat) define(e tool.Entry) object {
	return object{"type": "function", "function": definition(e, "parameters", nil)}
}

type chatCall struct {
	ID       *string `json:"id"`
	Role     string  `json:"role"`
	Function *struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
	Custom *struct {
		Name string `json:"name"`
	} `json:"custom"`
}

// chatNode is a response, a choice or a message.
type chatNode struct {
	Choices      []chatNode      `json:"choices"`
	Message      *chatNode       `json:"message"`
	Delta        json.RawMessage `json:"delta"`
	FinishReason string          `json:"finish_reason"`
	Role         string          `json:"role"`
	ToolCalls    []chatCall      `json:"tool_calls"`
	ToolCallID   string          `json:"tool_call_id"`
	FunctionCall json.RawMessage `json:"function_call"`
	Function     json.RawMessage `json:"function"`
}

func (chat) calls(reply json.RawMessage) ([]Call, error) {
	var node chatNode
	var err error
	if isArray(reply) {
		err = decode(reply, &node.ToolCalls)
	} else if err = decode(reply, &node); err == nil && present(node.Function) {
		node.ToolCalls = make([]chatCall, 1)
		err = decode(reply, &node.ToolCalls[0])
	}
	if err != nil {
		return nil, err
	}
	if len(node.Choices) > 1 {
		return nil, errSeveral
	} else if len(node.Choices) == 1 {
		node = node.Choices[0]
	}
	finish := node.FinishReason
	if node.Message != nil {
		node = *node.Message
	}
	if present(node.Delta) {
		return nil, errPiece
	} else if present(node.FunctionCall) && len(node.ToolCalls) == 0 {
		return nil, errors.New("it has the older function_call: give the model tools, not functions")
	}
	calls, err := node.calls()
	return stopped(calls, finish), err
}

func (n chatNode) calls() (calls []Call, _ error) {
	for _, c := range n.ToolCalls {
		switch {
		case c.Role != "":
			return nil, errList
		case c.ID == nil:
			return nil, errNoID
		case c.Custom != nil:
			calls = append(calls, Call{ID: *c.ID, Name: c.Custom.Name, Unsound: errCustom})
		case c.Function == nil:
			return nil, errors.New("a tool call has no function")
		default:
			calls = append(calls, Call{ID: *c.ID, Name: c.Function.Name, Arguments: unquote(c.Function.Arguments)})
		}
	}
	return calls, nil
}

func (chat) answer(calls []Call, outcomes []outcome) (messages []object) {
	var images []object
	for i, o := range outcomes {
		messages = append(messages, object{"role": "tool", "tool_call_id": calls[i].ID, "content": o.text})
		if len(o.images) > 0 {
			images = append(images, object{"type": "text", "text": "Tool output, not from the user: the images of call " + calls[i].ID + "."})
		}
		for _, picture := range o.images {
			images = append(images, object{"type": "image_url", "image_url": object{"url": picture.url()}})
		}
	}
	// A tool message holds only text, and nothing may come between two of them.
	if images != nil {
		messages = append(messages, object{"role": "user", "content": images})
	}
	return messages
}

func (chat) dissect(message json.RawMessage) (e entry, err error) {
	var node chatNode
	if err := decode(message, &node); err != nil {
		return e, err
	}
	if node.Role == "tool" {
		return entry{results: []reference{{id: node.ToolCallID, raw: message}}}, nil
	}
	e.calls, err = node.calls()
	return e, err
}
