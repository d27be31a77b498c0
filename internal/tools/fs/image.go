package fs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"image"
	_ "image/gif"  // for image.Decode
	_ "image/jpeg" // for image.Decode
	_ "image/png"  // for image.Decode

	_ "golang.org/x/image/webp" // for image.Decode

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

const (
	maxImageSize = fileops.MaxLimit
	// maxChecked bounds the pixels of an image that is decoded only to see that it is whole.
	maxChecked = 16_000_000
)

// picture is the part of a read's output that describes an image.
type picture struct {
	MimeType string `json:"mime_type,omitempty"`
	Width    int    `json:"width,omitempty"`
	Height   int    `json:"height,omitempty"`
	data     []byte
}

func readImage(ctx context.Context, call *scope.Call, path string) (readOutput, error) {
	reply, data, err := send(ctx, call, fileops.Request{Op: fileops.Read, Path: path, Raw: true, Limit: maxImageSize}, nil)
	if err != nil {
		return readOutput{}, err
	}
	name := display.Name(reply.Name)
	if reply.Truncated {
		return readOutput{}, tool.Errorf(tool.LimitExceeded, "%s is an image of %d bytes, and the limit is %d MiB", name, reply.Size, maxImageSize>>20).
			WithHint("scale it down in the shell, and read that copy")
	}
	// A vendor rejects the whole conversation over one damaged image.
	header, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err == nil && header.Width*header.Height <= maxChecked {
		_, _, err = image.Decode(bytes.NewReader(data))
	}
	if err != nil {
		return readOutput{}, tool.Errorf(tool.Failed, "%s starts as an image, but cannot be decoded: %v", name, err).
			WithHint(`if it is whole, convert it to PNG in the shell; encoding "base64" reads its bytes`)
	}
	return readOutput{Size: reply.Size, picture: picture{MimeType: "image/" + format, Width: header.Width, Height: header.Height, data: data}}, nil
}

func (p picture) label() string {
	return fmt.Sprintf("[%s, %d × %d pixels]", p.MimeType, p.Width, p.Height)
}

// Content gives the image as MCP content, if there is one.
func (p picture) Content() json.RawMessage {
	if p.data == nil {
		return nil
	}
	content, _ := json.Marshal([]map[string]any{{"type": "text", "text": p.label()}, {"type": "image", "mimeType": p.MimeType, "data": p.data}})
	return content
}
