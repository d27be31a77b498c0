//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
)

type object = map[string]any

// A turn is what a client sent its model: the tools on offer, and the result of the last call.
type turn struct {
	// tools has the names of those whose definitions the model sees.
	tools []string
	text  string
	// images holds base64.
	images []string
	// whole is the request's body.
	whole string
}

// A move is a model's call of a tool. Without a name, it ends the conversation.
type move struct {
	id, name string
	args     object
}

// A vendor is one model API, as much of it as a scripted model needs.
type vendor struct {
	// path ends the address of a turn.
	path string
	read func(body []byte) turn
	// events returns the streamed reply.
	events func(move) []object
}

// scriptedModel hands each turn to the test, and answers with the test's move.
type scriptedModel struct {
	vendor
	turns chan turn
	moves chan move
	calls atomic.Int32
}

func (m *scriptedModel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil || r.Method != http.MethodPost || !strings.HasSuffix(r.URL.Path, m.path) {
		http.NotFound(w, r)
		return
	}
	var next move
	// A request without tools is the client's own, as for a title.
	if sent := m.read(body); len(sent.tools) > 0 {
		sent.whole = string(body)
		select {
		case m.turns <- sent:
			next = <-m.moves
		case <-r.Context().Done():
			return
		}
	}
	next.id = fmt.Sprint("call_", m.calls.Add(1))
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range m.events(next) {
		if kind, ok := event["type"]; ok {
			fmt.Fprintf(w, "event: %s\n", kind)
		}
		fmt.Fprintf(w, "data: %s\n\n", asJSON(event))
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // plain data always encodes
	return string(text)
}

// parts is content that may be a string or a list of blocks.
type parts []struct {
	Type, Text string
	Content    parts
	Source     struct{ Data string }
	ImageURL   string `json:"image_url"`
}

func (p *parts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = fmt.Appendf(nil, `[{"text": %s}]`, data)
	}
	type plain parts
	return json.Unmarshal(data, (*plain)(p))
}

func (t *turn) setResult(result parts) {
	t.text, t.images = "", nil
	for _, part := range result {
		t.text += part.Text
		if _, data, ok := strings.Cut(part.ImageURL, ";base64,"); ok || part.Source.Data != "" {
			t.images = append(t.images, data+part.Source.Data)
		}
	}
}

// In these readers, a request that does not decode has no tools, so the test sees its client end early.

var anthropicAPI = vendor{
	path: "/v1/messages",
	read: func(body []byte) (t turn) {
		var request struct {
			Tools []struct {
				Name     string
				Deferred bool `json:"defer_loading"`
			}
			Messages []struct{ Content parts }
		}
		_ = json.Unmarshal(body, &request)
		for _, tool := range request.Tools {
			if !tool.Deferred {
				t.tools = append(t.tools, tool.Name)
			}
		}
		for _, message := range request.Messages {
			for _, block := range message.Content {
				if block.Type == "tool_result" {
					t.setResult(block.Content)
				}
			}
		}
		return t
	},
	events: func(m move) []object {
		block, delta, stop := object{"type": "text", "text": ""}, object{"type": "text_delta", "text": "Finished."}, "end_turn"
		if m.name != "" {
			block, stop = object{"type": "tool_use", "id": m.id, "name": m.name, "input": object{}}, "tool_use"
			delta = object{"type": "input_json_delta", "partial_json": asJSON(m.args)}
		}
		usage := object{"input_tokens": 1, "output_tokens": 1}
		return []object{
			{"type": "message_start", "message": object{"id": "msg_" + m.id, "type": "message", "role": "assistant", "model": "scripted", "content": []any{}, "usage": usage}},
			{"type": "content_block_start", "index": 0, "content_block": block},
			{"type": "content_block_delta", "index": 0, "delta": delta},
			{"type": "content_block_stop", "index": 0},
			{"type": "message_delta", "delta": object{"stop_reason": stop}, "usage": usage},
			{"type": "message_stop"},
		}
	},
}

// responsesAPI spells a tool in a namespace as NAMESPACE.NAME.
var responsesAPI = vendor{
	path: "/v1/responses",
	read: func(body []byte) (t turn) {
		type tools []struct {
			Name  string
			Tools []struct{ Name string }
		}
		var request struct {
			Tools tools
			Input []struct {
				Type   string
				Output parts
				Tools  tools
			}
		}
		_ = json.Unmarshal(body, &request)
		for _, item := range request.Input {
			request.Tools = append(request.Tools, item.Tools...)
			if strings.HasSuffix(item.Type, "_call_output") {
				t.setResult(item.Output)
			}
		}
		for _, tool := range request.Tools {
			t.tools = append(t.tools, tool.Name)
			for _, inner := range tool.Tools {
				t.tools = append(t.tools, tool.Name+"."+inner.Name)
			}
		}
		return t
	},
	events: func(m move) []object {
		item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "Finished."}}}
		if m.name != "" {
			item = object{"type": "function_call", "call_id": m.id, "name": m.name, "arguments": asJSON(m.args)}
			if code, ok := m.args["input"]; ok { // a tool that takes plain text
				item = object{"type": "custom_tool_call", "call_id": m.id, "name": m.name, "input": code}
			}
			if namespace, name, ok := strings.Cut(m.name, "."); ok {
				item["namespace"], item["name"] = namespace, name
			}
		}
		response := object{"id": "resp_" + m.id}
		return []object{
			{"type": "response.created", "response": response},
			{"type": "response.output_item.done", "item": item},
			{"type": "response.completed", "response": response},
		}
	},
}

var geminiAPI = vendor{
	path: ":streamGenerateContent",
	read: func(body []byte) (t turn) {
		type media struct{ InlineData *struct{ Data string } }
		var request struct {
			Tools    []struct{ FunctionDeclarations []struct{ Name string } }
			Contents []struct {
				Parts []struct {
					media
					FunctionResponse *struct {
						Response struct{ Output, Error string }
						Parts    []media
					}
				}
			}
		}
		_ = json.Unmarshal(body, &request)
		for _, tool := range request.Tools {
			for _, function := range tool.FunctionDeclarations {
				t.tools = append(t.tools, function.Name)
			}
		}
		for _, content := range request.Contents {
			for _, part := range content.Parts {
				attached := []media{part.media}
				if result := part.FunctionResponse; result != nil {
					t.text, t.images, attached = result.Response.Output+result.Response.Error, nil, result.Parts
				}
				for _, m := range attached {
					if m.InlineData != nil {
						t.images = append(t.images, m.InlineData.Data)
					}
				}
			}
		}
		return t
	},
	events: func(m move) []object {
		part := object{"text": "Finished."}
		if m.name != "" {
			part = object{"functionCall": object{"id": m.id, "name": m.name, "args": m.args}}
		}
		return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
	},
}
