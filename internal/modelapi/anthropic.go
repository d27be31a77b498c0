package modelapi

import (
	"encoding/json"
	"maps"

	"github.com/mitten/mitten/tool"
)

// anthropic is Anthropic's Messages.
type anthropic struct{}

func (anthropic) define(e tool.Entry) object { return definition(e, "input_schema", plainName) }

// anthropicNode is a message or one of its blocks.
type anthropicNode struct {
	Type       string          `json:"type"`
	Role       string          `json:"role"`
	Content    json.RawMessage `json:"content"`
	StopReason json.RawMessage `json:"stop_reason"`
	ID         *string         `json:"id"`
	Name       string          `json:"name"`
	Input      json.RawMessage `json:"input"`
	ToolUseID  string          `json:"tool_use_id"`
	Toolset    string          `json:"toolset_name"`
	Status     string          `json:"status"`
}

func (anthropic) calls(reply json.RawMessage) (calls []Call, _ error) {
	top := anthropicNode{Content: reply}
	if !isArray(reply) {
		top.Content = nil
		if err := decode(reply, &top); err != nil {
			return nil, err
		}
	}
	blocks := []anthropicNode{top}
	if _, plain := stringIn(top.Content); present(top.Content) && !plain {
		blocks = nil
		if err := decode(top.Content, &blocks); err != nil {
			return nil, err
		}
	}
	for _, block := range blocks {
		if block.Role != "" && isArray(top.Content) {
			return nil, errList
		} else if block.Type != "tool_use" {
			continue
		} else if block.ID == nil {
			return nil, errNoID
		}
		call := Call{ID: *block.ID, Name: block.Name, Arguments: block.Input}
		if block.Toolset != "" {
			call.echo = object{"toolset_name": block.Toolset}
			call.foreign("toolset", block.Toolset)
		}
		call.translateAnthropic()
		calls = append(calls, call)
	}
	reason, _ := stringIn(top.StopReason)
	if top.Type == "message" && string(top.StopReason) == "null" {
		reason = "null" // a stream that broke off
	}
	return stopped(calls, reason), nil
}

func (anthropic) answer(calls []Call, outcomes []outcome) []object {
	blocks := make([]object, len(calls))
	for i, o := range outcomes {
		blocks[i] = object{"type": "tool_result", "tool_use_id": calls[i].ID, "content": o.text, "is_error": o.failed}
		maps.Copy(blocks[i], calls[i].echo)
		if len(o.images) == 0 || o.failed { // an error may hold only text
			continue
		}
		content := []object{{"type": "text", "text": o.text}}
		for _, picture := range o.images {
			content = append(content, object{"type": "image", "source": object{"type": "base64", "media_type": picture.mediaType, "data": picture.base64}})
		}
		blocks[i]["content"] = content
	}
	return []object{{"role": "user", "content": blocks}}
}

func (a anthropic) dissect(message json.RawMessage) (e entry, err error) {
	var top anthropicNode
	if err := decode(message, &top); err != nil {
		return e, err
	}
	if top.Role == "assistant" {
		e.calls, err = a.calls(message)
		return e, err
	}
	if !isArray(top.Content) {
		return e, nil
	}
	return split(top.Content, func(raw json.RawMessage) (reference, bool, error) {
		var block anthropicNode
		err := decode(raw, &block)
		return reference{id: block.ToolUseID, interim: block.Status == "running"}, block.Type == "tool_result", err
	})
}
