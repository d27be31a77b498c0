package modelapi

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"slices"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

const (
	chatItem         = `{"id":"a","type":"function","function":{"name":"f","arguments":"{\"n\":9007199254740993}"}}`
	chatMessage      = `{"role":"assistant","content":null,"function_call":null,"tool_calls":[` + chatItem + `]}`
	responsesItem    = `{"type":"function_call","id":"fc","call_id":"a","name":"f","arguments":"{\"n\":9007199254740993}"}`
	anthropicItem    = `{"type":"tool_use","id":"a","name":"f","input":{"n":9007199254740993}}`
	geminiItem       = `{"functionCall":{"id":"a","name":"f","args":{"n":9007199254740993}}}`
	snakeItem        = `{"text":null,"function_call":{"id":"a","name":"f","args":{"n":9007199254740993}}}`
	interactionsItem = `{"type":"function_call","id":"a","name":"f","arguments":{"n":9007199254740993}}`
	theCall          = ` a f {"n":9007199254740993}`
)

// replies maps each to its format and calls, or to a part of its error.
var replies = map[string]string{
	`{"choices":[{"message":` + chatMessage + `}]}`: "openai" + theCall,
	`{"message":` + chatMessage + `}`:               "openai" + theCall,
	"\uFEFF" + chatMessage + "\r\n":                 "openai" + theCall,
	`[` + chatItem + `]`:                            "openai" + theCall,
	chatItem:                                        "openai" + theCall,
	`{"role":"assistant","content":"done"}`:         "openai",
	`{"tool_calls":[{"id":"a","function":{"name":"f","arguments":{"n":9007199254740993}}}]}`:                         "openai" + theCall,
	`{"finish_reason":"length","message":` + chatMessage + `}`:                                                       "openai a f unsound",
	`{"finish_reason":"length","message":{"tool_calls":[{"id":"a","function":{"name":"f","arguments":""}}]}}`:        "openai a f unsound",
	`{"tool_calls":[{"id":"a","type":"custom","custom":{"name":"f","input":"ls"}}]}`:                                 "openai a f unsound",
	`{"output":[{"type":"reasoning"},{"type":"web_search_call"},` + responsesItem + `]}`:                             "responses" + theCall,
	`[{"type":"message","role":"assistant","content":[{"type":"output_text"}]}]`:                                     "responses",
	`{"output":[{"type":"function_call","call_id":"a","name":"f","arguments":"{}","status":"incomplete"}]}`:          "responses a f unsound",
	`{"type":"message","role":"assistant","stop_reason":"tool_use","content":[` + anthropicItem + `]}`:               "anthropic" + theCall,
	`{"role":"assistant","stop_reason":"max_tokens","content":[` + anthropicItem + `,` + anthropicItem + `]}`:        "anthropic a f unsound a f unsound",
	`{"role":"assistant","content":[{"type":"server_tool_use","id":"a","name":"f"},{"type":"text","text":"found"}]}`: "anthropic",
	`{"candidates":[{"content":{"role":"model","parts":[` + geminiItem + `]}}]}`:                                     "gemini" + theCall,
	`{"finish_reason":"STOP","content":{"parts":[` + snakeItem + `]}}`:                                               "gemini" + theCall,
	`{"candidates":[{"finishReason":"MALFORMED_FUNCTION_CALL"}]}`:                                                    "gemini   unsound",

	`{"status":"requires_action","steps":[{"type":"thought"},` + interactionsItem + `]}`:  "interactions" + theCall,
	`[{"type":"tool_search_call","id":"s"},` + interactionsItem + `]`:                     "interactions" + theCall,
	`{"steps":[` + interactionsItem + `,{"type":"user_input"},` + interactionsItem + `]}`: "interactions" + theCall,
	`{"steps":[` + interactionsItem + `,{"type":"function_result","call_id":"a"}]}`:       "interactions",
	`{"status":"incomplete","steps":[` + interactionsItem + `]}`:                          "interactions a f unsound",
	`{"type":"model_output","content":[{"type":"text","text":"done"}]}`:                   "interactions",
	`{"status":"requires_action","steps":[{"type":"thought"}]}`:                           "! waits for something",
	`{"status":"requires_continuation","steps":[]}`:                                       "! more to say",
	`{"status":"in_progress","steps":[]}`:                                                 "! has not ended",
	`[{"type":"user_input"},` + interactionsItem + `]`:                                    "! list of messages",

	responsesItem:                      "responses" + theCall,
	`[` + anthropicItem + `]`:          "anthropic" + theCall,
	`[{"text":"a"},` + snakeItem + `]`: "gemini" + theCall,
	`[{"text":"done"}]`:                "gemini",
	`[ ]`:                              "openai",
	`[{"name":"f","args":{}}]`:         "! not a model's reply",
	`{"promptFeedback":{}}`:            "gemini",

	``:                                       "! is empty",
	`{"choices":[`:                           "! not JSON",
	"\"\xff\"":                               "! not UTF-8",
	`"hello"`:                                "! not a model's reply",
	`{"error":{"message":"overloaded"}}`:     "! not a model's reply",
	`{"choices":[{},{}]}`:                    "! several alternatives",
	`{"choices":[{"delta":{}}]}`:             "! piece of a stream",
	`{"tool_calls":"f"}`:                     "! tool_calls must be an array, not string",
	`{"tool_calls":[{"function":{}}]}`:       "! has no id",
	`{"tool_calls":[{"id":"a","name":"f"}]}`: "! has no function",
	`[` + chatMessage + `]`:                  "! list of messages",
	`[{"role":"user","content":"go"},` + responsesItem + `]`:                            "! list of messages",
	`[` + responsesItem + `,{"type":"function_call_output","call_id":"a","output":""}]`: "! list of messages",
	`{"role":"assistant","function_call":{"name":"f"}}`:                                 "! older function_call",
	`[{"role":"assistant","content":[` + anthropicItem + `]}]`:                          "! list of messages",
	`[{"role":"model","parts":[` + geminiItem + `]}]`:                                   "! list of messages",
}

func summary(v Vendor, calls []Call, err error) string {
	if err != nil {
		return "! " + err.Error()
	}
	text := v.Name
	for _, c := range calls {
		if c.Unsound != nil {
			c.Arguments = []byte("unsound")
		}
		text += fmt.Sprintf(" %s %s %s", c.ID, c.Name, c.Arguments)
	}
	return text
}

func TestRead(t *testing.T) {
	for reply, want := range replies {
		got := summary(Read("", []byte(reply)))
		if fault, bad := strings.CutPrefix(want, "! "); bad && got[0] == '!' && strings.Contains(got, fault) {
			continue
		} else if got != want {
			t.Errorf("%s\n got %s\nwant %s", reply, got, want)
		}
		// Under another format's name, a call must not go unnoticed.
		for _, name := range Names() {
			got := summary(Read(name, []byte(reply)))
			if own := strings.HasPrefix(want, name); own && got != want || !own && strings.Contains(want, " ") && got[0] != '!' {
				t.Errorf("as %s, %s gave %s", name, reply, got)
			}
		}
	}
}

func TestReadHasLimits(t *testing.T) {
	for want, reply := range map[string]string{
		"64 MiB":         strings.Repeat(" ", MaxInput+1),
		"1048576 values": "[" + strings.Repeat("0,", maxValues) + "0]",
		"257 calls":      "[" + strings.Repeat(chatItem+",", MaxCalls) + chatItem + "]",
		"not JSON":       strings.Repeat("[", 20000) + strings.Repeat("]", 20000),
	} {
		if got := summary(Read("", []byte(reply))); !strings.Contains(got, want) {
			t.Errorf("got %.200s, want %s", got, want)
		}
	}
}

var dot = pngOf(image.NewGray(image.Rect(0, 0, 1, 1)))

func TestAnswer(t *testing.T) {
	results := []tool.Result{
		{OK: true, Rendered: "<a>", Content: encode([]object{{"type": "text", "text": "<a>"}, {"type": "image", "mimeType": "image/jpeg", "data": dot}})},
		{Error: tool.Errorf(tool.Denied, "no")},
	}
	for name, want := range map[string]string{
		"openai": `[{"content":"<a>","role":"tool","tool_call_id":"a"},{"content":"error (denied): no","role":"tool","tool_call_id":"b"},` +
			`{"content":[{"text":"Tool output, not from the user: the images of call a.","type":"text"},{"image_url":{"url":"data:image/png;base64,PNG"},"type":"image_url"}],"role":"user"}]`,
		"responses": `[{"call_id":"a","output":[{"text":"<a>","type":"input_text"},{"detail":"auto","image_url":"data:image/png;base64,PNG","type":"input_image"}],"type":"function_call_output"},` +
			`{"call_id":"b","output":"error (denied): no","type":"function_call_output"}]`,
		"anthropic": `[{"content":[{"content":[{"text":"<a>","type":"text"},{"source":{"data":"PNG","media_type":"image/png","type":"base64"},"type":"image"}],"is_error":false,"tool_use_id":"a","type":"tool_result"},` +
			`{"content":"error (denied): no","is_error":true,"tool_use_id":"b","type":"tool_result"}],"role":"user"}]`,
		"gemini": `[{"parts":[{"functionResponse":{"id":"a","name":"f","parts":[{"inlineData":{"data":"PNG","mimeType":"image/png"}}],"response":{"output":"<a>"}}},` +
			`{"function_response":{"id":"b","name":"g","response":{"error":"error (denied): no"}}}],"role":"user"}]`,
	} {
		v, _ := Named(name)
		got := encode(v.Answer([]Call{{ID: "a", Name: "f"}, {ID: "b", Name: "g", snake: true}}, results))
		if want = strings.ReplaceAll(want, "PNG", dot); string(got) != want {
			t.Errorf("%s\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestImagesThatAVendorWouldRejectBecomeNotes(t *testing.T) {
	for want, data := range map[string][]string{
		"at most 20": slices.Repeat([]string{dot}, maxImages+1),
		"over 5 MiB": {dot, strings.Repeat("A", maxImageSize+4)},
		"not PNG":    {dot, base64.StdEncoding.EncodeToString([]byte("<svg/>"))},
	} {
		var blocks []object
		for _, each := range data {
			blocks = append(blocks, object{"type": "image", "data": each})
		}
		if o := outcomeOf(tool.Result{OK: true, Content: encode(blocks)}, new(maxImages)); len(o.images) != len(data)-1 || !strings.Contains(o.text, want) {
			t.Errorf("%d images and %q, want %s", len(o.images), o.text, want)
		}
	}
}

func wantInvalid(t *testing.T, err error) {
	t.Helper()
	if failure, ok := errors.AsType[*tool.Error](err); !ok || failure.Code != tool.InvalidArguments {
		t.Fatalf("got %v, want invalid_arguments", err)
	}
}

func FuzzRead(f *testing.F) {
	for reply := range replies {
		f.Add([]byte(reply))
	}
	for _, reply := range []string{shellItem, localShellItem, patchItem, use(editorName, `{"command":"view","path":"f"}`)} {
		f.Add([]byte(reply))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		for _, name := range append(Names(), "") {
			v, calls, err := Read(name, reply)
			if err != nil {
				wantInvalid(t, err)
				continue
			}
			var results []tool.Result
			for _, c := range calls {
				results = append(results, c.Run(func(Step) tool.Result { return tool.Result{OK: true} })...)
			}
			answers := 0
			for _, message := range v.Answer(calls, results) {
				e, err := v.dissect(message)
				if answers += len(e.results) + len(e.others); err != nil || !json.Valid(message) {
					t.Fatalf("%s: %v", message, err)
				}
			}
			if answers != len(calls) {
				t.Fatalf("%d answers to %d calls", answers, len(calls))
			}
		}
	})
}
