package modelapi

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"image"
	"image/color"
	_ "image/gif" // for image.Decode
	"image/jpeg"
	"image/png"
	"math"
	"slices"
	"strings"

	"golang.org/x/image/draw"
	_ "golang.org/x/image/webp" // for image.Decode
)

// A vendor rejects a whole request over one image that it dislikes, and so
// every later one with that history. These bounds are the strictest vendor's.
const (
	maxImages    = 20      // in the results of one reply
	maxImageSize = 5 << 20 // as base64
	maxSide      = 8000
)

// A few bytes can declare any number of pixels, so decoding is bounded by the header.
const (
	maxDecoded = 50_000_000 // pixels, for all the images of one result
	maxScaled  = 16_000_000 // pixels of one image, which is more than any vendor keeps
)

// block is what Mitten reads of an MCP content block.
type block struct {
	Type, Text, Data string
	Resource         struct{ Blob, MimeType string }
}

// image returns the base64 of the block's image, if it is one.
func (b block) image() (encoded string, ok bool) {
	return cmp.Or(b.Data, b.Resource.Blob), b.Type == "image" || b.Resource.Blob != "" && strings.HasPrefix(b.Resource.MimeType, "image/")
}

// FitImages returns MCP content blocks in which each image that is too large for
// a vendor is scaled down or left out, with a note. Other blocks stay as they were.
func FitImages(content json.RawMessage) (fitted json.RawMessage, notes []string) {
	var written []json.RawMessage
	if json.Unmarshal(content, &written) != nil {
		return content, nil
	}
	var blocks []any
	pixels := maxDecoded
	for _, raw := range written {
		var b block
		_ = json.Unmarshal(raw, &b) // what is no block is no image
		encoded, ok := b.image()
		if !ok {
			blocks = append(blocks, raw)
			continue
		}
		data, _ := base64.StdEncoding.DecodeString(encoded)
		header, format, err := image.DecodeConfig(bytes.NewReader(data))
		if err != nil || max(header.Width, header.Height) <= maxSide && len(encoded) <= maxImageSize {
			blocks = append(blocks, raw)
			continue
		}
		note := fmt.Sprintf("[an image of %d × %d pixels ", header.Width, header.Height)
		if small, size, err := shrink(data, header, format, &pixels); err != nil {
			note += fmt.Sprintf("was left out, since it is too large for a model and cannot be scaled: %v]", err)
		} else {
			note += fmt.Sprintf("was scaled to %d × %d and at most %d MiB, to fit a model]", size.X, size.Y, maxImageSize>>20)
			blocks = append(blocks, object{"type": "image", "mimeType": small.mediaType, "data": small.base64})
		}
		blocks, notes = append(blocks, object{"type": "text", "text": note}), append(notes, note)
	}
	if notes == nil {
		return content, nil
	}
	return encode(blocks), notes
}

// shrink scales an image until it is within the bounds, and takes its pixels from those left to decode.
func shrink(data []byte, header image.Config, format string, pixels *int) (picture, image.Point, error) {
	width, height := float64(header.Width), float64(header.Height)
	cost := width * height
	if header.ColorModel == color.RGBA64Model || header.ColorModel == color.NRGBA64Model {
		cost *= 2
	}
	if cost > float64(*pixels) {
		return picture{}, image.Point{}, fmt.Errorf("at most %d million pixels are decoded for one result", maxDecoded/1_000_000)
	}
	*pixels -= int(cost)
	source, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return picture{}, image.Point{}, err
	}
	scale := min(1, maxSide/max(width, height), math.Sqrt(maxScaled/(width*height)))
	for {
		size := image.Pt(max(1, int(math.Round(width*scale))), max(1, int(math.Round(height*scale))))
		scaled := image.NewRGBA(image.Rectangle{Max: size})
		// Scale would hold 32 bytes for each pixel between its two passes, and Transform holds none.
		draw.BiLinear.Transform(scaled, [6]float64{float64(size.X) / width, 0, 0, 0, float64(size.Y) / height, 0}, source, source.Bounds(), draw.Src, nil)
		var out bytes.Buffer
		small := picture{mediaType: "image/png"}
		if format == "jpeg" {
			small.mediaType, err = "image/jpeg", jpeg.Encode(&out, scaled, &jpeg.Options{Quality: 85})
		} else {
			err = png.Encode(&out, scaled)
		}
		if err != nil {
			return picture{}, size, err
		}
		small.base64 = base64.StdEncoding.EncodeToString(slices.Insert(out.Bytes(), 2, exifOf(data)...))
		if len(small.base64) <= maxImageSize {
			return small, size, nil
		}
		scale *= 0.9 * math.Sqrt(maxImageSize/float64(len(small.base64)))
	}
}

// exifOf returns a JPEG's Exif segment, which says which way up a photograph is.
func exifOf(data []byte) []byte {
	rest, ok := bytes.CutPrefix(data, []byte{0xff, 0xd8})
	for ok && len(rest) >= 4 && rest[0] == 0xff && rest[1]&0xf0 == 0xe0 {
		end := min(2+int(binary.BigEndian.Uint16(rest[2:])), len(rest))
		if bytes.HasPrefix(rest[4:], []byte("Exif\x00")) {
			return rest[:end]
		}
		rest = rest[end:]
	}
	return nil
}
