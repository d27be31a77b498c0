package mitten_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"image"
	"image/png"
	"regexp"
	"strings"
	"testing"

	"github.com/mitten/mitten"
	"github.com/mitten/mitten/tool"
)

// chart is an output with content blocks, which does not word itself.
type chart struct {
	Points  int    `json:"points"`
	PNG     []byte `json:"png,omitempty"`
	caption string
}

func (c chart) Content() json.RawMessage {
	blocks := []map[string]any{{"type": "text", "text": c.caption}}
	if c.PNG != nil {
		blocks = append(blocks, map[string]any{"type": "image", "mimeType": "image/png", "data": c.PNG})
	}
	content, _ := json.Marshal(blocks)
	return content
}

func TestContentBlocksObeyTheOutputLimit(t *testing.T) {
	rt, session := open(t)
	size := 60 << 10
	define(t, rt, func(context.Context) (any, error) { return chart{Points: 3, caption: strings.Repeat("x", size)}, nil })
	if r := session.Call(t.Context(), "t", nil); !r.OK || len(r.Content) < size {
		t.Fatalf("under the limit: %d bytes, %v", len(r.Content), r.Error)
	}
	size = 1 << 20
	r := session.Call(t.Context(), "t", nil)
	wantFailure(t, r, tool.LimitExceeded, "policy.limits.output")
	if r.Content != nil || len(r.Text()) > 65<<10 || string(r.Output) != `{"points":3}` {
		t.Errorf("%d bytes of content, %d of text, and the output %.80s", len(r.Content), len(r.Text()), r.Output)
	}
}

func TestAnOversizedImageReachesEveryModelScaled(t *testing.T) {
	var tall bytes.Buffer
	if err := png.Encode(&tall, image.NewGray(image.Rect(0, 0, 90, 9000))); err != nil {
		t.Fatal(err)
	}
	rt, session := open(t)
	define(t, rt, func(context.Context) (any, error) { return chart{3, tall.Bytes(), "a chart"}, nil })
	// MCP and the Python adapters hand on the result's blocks.
	shown := map[mitten.Format]json.RawMessage{"blocks": session.Call(t.Context(), "t", nil).Content}
	for format, reply := range map[mitten.Format]string{
		mitten.OpenAI:    string(chatReply("tool_calls", "t {}")),
		mitten.Responses: `{"type":"function_call","call_id":"a","name":"t","arguments":"{}"}`,
		mitten.Anthropic: `{"type":"tool_use","id":"a","name":"t","input":{}}`,
		mitten.Gemini:    `{"functionCall":{"name":"t","args":{}}}`,
	} {
		out, err := session.Dispatch(t.Context(), format, []byte(reply))
		if err != nil {
			t.Fatal(err)
		}
		if shown[format], _ = json.Marshal(out.Messages); !strings.Contains(string(shown[format]), `a chart\n{\"points\":3,\"png\":\"[image]\"}`) {
			t.Errorf("%s: the output is missing from %.300s", format, shown[format])
		}
	}
	for format, message := range shown {
		found := regexp.MustCompile(`iVBOR[\w+/=]+`).FindAll(message, -1)
		if len(found) != 1 || !bytes.Contains(message, []byte("90 × 9000 pixels was scaled")) {
			t.Fatalf("%s: %d images in %.300s", format, len(found), message)
		}
		if got, err := png.DecodeConfig(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(found[0]))); err != nil || got.Width != 80 || got.Height != 8000 {
			t.Errorf("%s: %d × %d, %v", format, got.Width, got.Height, err)
		}
	}
}
