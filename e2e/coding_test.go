//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"image"
	"image/png"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Every request to a model carries the list.
func TestDefaultToolListIsSmall(t *testing.T) {
	h := newMCPHost(t)
	list, err := h.connectAs("2025-11-25", nil).client.ListTools(t.Context(), nil)
	h.check(err)
	for _, tool := range list.Tools {
		tool.Meta = mcp.Meta{"anthropic/alwaysLoad": true} // as Claude Code gets it, whose list is the longest
		if len(tool.Description) > 400 {
			t.Errorf("the description of %s has %d bytes", tool.Name, len(tool.Description))
		}
	}
	encoded, err := json.Marshal(list.Tools)
	h.check(err)
	if len(list.Tools) < 25 || len(encoded) > 20<<10 {
		t.Errorf("%d tools take %d bytes", len(list.Tools), len(encoded))
	}
}

func TestImageFileReachesAnMCPClient(t *testing.T) {
	h := newMCPHost(t)
	var file bytes.Buffer
	h.check(png.Encode(&file, image.NewGray(image.Rect(0, 0, 3, 2))))
	h.write(h.workspace+"/shot.png", file.String())
	r, err := h.connectAs("2025-11-25", nil).client.CallTool(t.Context(), &mcp.CallToolParams{Name: "fs_read_file", Arguments: map[string]any{"path": "shot.png"}})
	h.check(err)
	if got, ok := r.Content[len(r.Content)-1].(*mcp.ImageContent); !ok || got.MIMEType != "image/png" || !bytes.Equal(got.Data, file.Bytes()) {
		t.Errorf("got %+v", r.Content)
	}
}
