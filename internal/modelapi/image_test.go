package modelapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"image"
	"image/color"
	"image/color/palette"
	"image/gif"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func pngOf(m image.Image) string {
	var out bytes.Buffer
	_ = png.Encode(&out, m) // a buffer takes it all
	return base64.StdEncoding.EncodeToString(out.Bytes())
}

// fit returns the image that one block turns into, if any, and the notes.
func fit(t *testing.T, written object) (data []byte, m image.Image, notes string) {
	t.Helper()
	content, all := FitImages(encode([]object{written}))
	var blocks []struct {
		Data     []byte
		MimeType string
	}
	if err := json.Unmarshal(content, &blocks); err != nil {
		t.Fatal(err)
	}
	if data = blocks[0].Data; data != nil {
		var format string
		if m, format, _ = image.Decode(bytes.NewReader(data)); blocks[0].MimeType != "image/"+format {
			t.Fatalf("a %q is labelled %s", format, blocks[0].MimeType)
		}
	}
	return data, m, strings.Join(all, "\n")
}

func imageBlock(encoded string) object {
	return object{"type": "image", "mimeType": "image/png", "data": encoded}
}

func TestOversizedImagesAreScaled(t *testing.T) {
	tall := image.NewPaletted(image.Rect(0, 0, 18, 9000), palette.WebSafe)
	for i := range len(tall.Pix) / 2 {
		tall.Pix[i] = uint8(tall.Palette.Index(color.White))
	}
	var asJPEG, asGIF bytes.Buffer
	if jpeg.Encode(&asJPEG, tall, nil) != nil || gif.Encode(&asGIF, tall, nil) != nil {
		t.Fatal("cannot encode")
	}
	const exif = "\xff\xe1\x00\x0aExif\x00\x00up"
	photo := slices.Insert(asJPEG.Bytes(), 2, []byte("\xff\xe0\x00\x04ab"+exif)...)
	for name, written := range map[string]object{
		"png":      imageBlock(pngOf(tall)),
		"jpeg":     imageBlock(base64.StdEncoding.EncodeToString(photo)),
		"gif":      imageBlock(base64.StdEncoding.EncodeToString(asGIF.Bytes())),
		"resource": {"type": "resource", "resource": object{"mimeType": "image/png", "blob": pngOf(tall)}},
	} {
		data, m, notes := fit(t, written)
		if m == nil || m.Bounds().Size() != image.Pt(16, 8000) || !strings.Contains(notes, "18 × 9000 pixels was scaled to 16 × 8000") {
			t.Fatalf("%s: %s", name, notes)
		}
		top, _, _, _ := m.At(0, 0).RGBA()
		if bottom, _, _, alpha := m.At(15, 7999).RGBA(); top < 0xf000 || bottom > 0x1000 || alpha != 0xffff {
			t.Errorf("%s: the corners are %x and %x", name, top, bottom)
		}
		if bytes.Contains(data, []byte(exif)) != (name == "jpeg") {
			t.Errorf("%s: the Exif segment is lost or misplaced", name)
		}
	}
}

func TestAHeavyImageIsScaledUnderTheSizeLimit(t *testing.T) {
	noise := image.NewNRGBA(image.Rect(0, 0, 1000, 1000))
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
	heavy := pngOf(noise)
	if data, m, notes := fit(t, imageBlock(heavy)); len(heavy) <= maxImageSize || m == nil || base64.StdEncoding.EncodedLen(len(data)) > maxImageSize {
		t.Errorf("%d bytes became %d: %s", len(heavy), len(data), notes)
	}
}

func TestImagesThatFitAreUntouched(t *testing.T) {
	content := json.RawMessage(`[ {"type":"image","data":"` + pngOf(image.NewGray(image.Rect(0, 0, 8000, 1))) + `"}, {"type":"image","data":"?"}, 7]`)
	if got, notes := FitImages(content); !bytes.Equal(got, content) || notes != nil {
		t.Errorf("got %s, %q", got, notes)
	}
}

func TestDecodingIsBounded(t *testing.T) {
	// Each is a GIF's header alone.
	for header, want := range map[string]string{"\xff\xff\xff\xff": "50 million pixels", "\x01\x00\xff\xff": "EOF"} {
		_, m, notes := fit(t, imageBlock(base64.StdEncoding.EncodeToString([]byte("GIF89a"+header+"\x00\x00\x00"))))
		if m != nil || !strings.Contains(notes, "was left out") || !strings.Contains(notes, want) {
			t.Errorf("got %s, want %s", notes, want)
		}
	}
}
