package fs

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"image"
	"image/gif"
	"image/jpeg"
	"image/png"
	"strings"
	"testing"

	"github.com/mitten/mitten/tool"
)

func TestReadGivesAnImage(t *testing.T) {
	s := newSession(t)
	s.policy.Limits.Output = 32 // which does not bind an image
	dot := image.NewGray(image.Rect(0, 0, 1, 1))
	var p, j, g bytes.Buffer
	must(t, png.Encode(&p, dot))
	must(t, jpeg.Encode(&j, dot, nil))
	must(t, gif.Encode(&g, dot, nil))
	webp := "RIFF\x1a\x00\x00\x00WEBPVP8L\x0d\x00\x00\x00\x2f\x00\x00\x00\x10\x07\x10\x11\x11\x88\x88\xfe\x07\x00"
	for format, data := range map[string]string{"png": p.String(), "jpeg": j.String(), "gif": g.String(), "webp": webp} {
		s.put("shot", data)
		out := s.says("read_file", args{"path": "shot"}, "[image/"+format+", 1 × 1 pixels]")
		var blocks []struct{ Type, MimeType, Data string }
		must(t, json.Unmarshal(out.(tool.ContentHolder).Content(), &blocks))
		if b := blocks[len(blocks)-1]; b.Type != "image" || b.MimeType != "image/"+format || b.Data != base64.StdEncoding.EncodeToString([]byte(data)) {
			t.Errorf("%s: got %+v", format, blocks)
		}
	}
	s.put("half.png", p.String()[:p.Len()-20])
	s.fails("read_file", args{"path": "half.png"}, tool.Failed, "cannot be decoded")
	s.put("huge.png", p.String()+strings.Repeat("\x00", maxImageSize))
	s.fails("read_file", args{"path": "huge.png"}, tool.LimitExceeded, "8 MiB")
	s.put("text.png", "words")
	if out := s.says("read_file", args{"path": "text.png"}, "words"); out.(tool.ContentHolder).Content() != nil {
		t.Error("text came with blocks")
	}
}
