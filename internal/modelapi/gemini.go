package modelapi

import (
	"cmp"
	"encoding/json"

	"github.com/mitten/mitten/tool"
)

// gemini is Google's generateContent. Its API takes each field in camelCase and in snake_case.
type gemini struct{}

// The older field, parameters, has no references and no free-form objects.
func (gemini) define(e tool.Entry) object { return definition(e, "parametersJsonSchema", nil) }

type geminiFunction struct {
	ID                string          `json:"id"`
	Name              string          `json:"name"`
	Args              json.RawMessage `json:"args"`
	WillContinue      json.RawMessage `json:"willContinue"`
	SnakeWillContinue json.RawMessage `json:"will_continue"`
}

// geminiNode is a response, a candidate, its content or a part.
type geminiNode struct {
	Candidates    []geminiNode    `json:"candidates"`
	Content       *geminiNode     `json:"content"`
	Finish        string          `json:"finishReason"`
	SnakeFinish   string          `json:"finish_reason"`
	Role          string          `json:"role"`
	Parts         json.RawMessage `json:"parts"`
	Call          *geminiFunction `json:"functionCall"`
	SnakeCall     *geminiFunction `json:"function_call"`
	Response      *geminiFunction `json:"functionResponse"`
	SnakeResponse *geminiFunction `json:"function_response"`
}

var errMalformed = invalid("the function call was malformed, so it did not run").WithHint("send it again, with valid arguments")

func (gemini) calls(reply json.RawMessage) (calls []Call, _ error) {
	node := geminiNode{Parts: reply}
	if !isArray(reply) {
		node.Parts = nil
		if err := decode(reply, &node); err != nil {
			return nil, err
		}
	}
	if len(node.Candidates) > 1 {
		return nil, errSeveral
	} else if len(node.Candidates) == 1 {
		node = node.Candidates[0]
	}
	finish := cmp.Or(node.Finish, node.SnakeFinish)
	if node.Content != nil {
		node = *node.Content
	}
	parts := []geminiNode{node}
	if present(node.Parts) {
		parts = nil
		if err := decode(node.Parts, &parts); err != nil {
			return nil, err
		}
	}
	for _, part := range parts {
		f := cmp.Or(part.Call, part.SnakeCall)
		if present(part.Parts) || part.Content != nil {
			return nil, errList
		} else if f == nil {
			continue
		}
		call := Call{ID: f.ID, Name: f.Name, Arguments: f.Args, snake: part.Call == nil}
		if string(f.WillContinue) == "true" || string(f.SnakeWillContinue) == "true" {
			call.Unsound = errCutOff
		}
		calls = append(calls, call)
	}
	if len(calls) == 0 && finish == "MALFORMED_FUNCTION_CALL" {
		// Gemini drops a call that it cannot parse. The model must still hear of it.
		return []Call{{Unsound: errMalformed}}, nil
	}
	return stopped(calls, finish), nil
}

func (gemini) answer(calls []Call, outcomes []outcome) []object {
	parts := make([]object, len(calls))
	for i, o := range outcomes {
		if calls[i].Unsound == errMalformed {
			parts[i] = object{"text": o.text}
			continue
		}
		responseKey, dataKey, typeKey, textKey := "functionResponse", "inlineData", "mimeType", "output"
		if calls[i].snake {
			responseKey, dataKey, typeKey = "function_response", "inline_data", "mime_type"
		}
		if o.failed {
			textKey = "error"
		}
		response := object{"name": calls[i].Name, "response": object{textKey: o.text}}
		if calls[i].ID != "" {
			response["id"] = calls[i].ID
		}
		var images []object
		for _, picture := range o.images {
			images = append(images, object{dataKey: object{typeKey: picture.mediaType, "data": picture.base64}})
		}
		if images != nil {
			response["parts"] = images
		}
		parts[i] = object{responseKey: response}
	}
	return []object{{"role": "user", "parts": parts}}
}

func (g gemini) dissect(message json.RawMessage) (e entry, err error) {
	var node geminiNode
	if _, plain := stringIn(message); plain { // the SDKs take a string for a user's turn
		return e, nil
	} else if err := decode(message, &node); err != nil || !present(node.Parts) {
		return e, err
	}
	if e.calls, err = g.calls(message); err != nil || len(e.calls) > 0 {
		e.joins = true // a streamed reply is kept as several contents
		return e, err
	}
	e, err = split(node.Parts, func(raw json.RawMessage) (reference, bool, error) {
		var part geminiNode
		err := decode(raw, &part)
		if f := cmp.Or(part.Response, part.SnakeResponse); f != nil {
			return reference{id: f.ID, name: f.Name}, true, err
		}
		return reference{}, false, err
	})
	e.joins = node.Role == "model" && len(e.results) == 0
	return e, err
}
