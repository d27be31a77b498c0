package modelapi

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"slices"
	"strings"

	"github.com/mitten/mitten/tool"
)

// outcome is a result as a model is shown it. Its text is never empty.
type outcome struct {
	text   string
	failed bool
	images []picture
	// results are the call's, for an answer that has more structure than a text.
	results []tool.Result
}

type picture struct{ mediaType, base64 string }

func (p picture) url() string { return "data:" + p.mediaType + ";base64," + p.base64 }

// outcomeOf words a result, with as many of its images as there is room for.
func outcomeOf(result tool.Result, room *int) outcome {
	var blocks []block
	if json.Unmarshal(result.Content, &blocks) != nil {
		blocks = nil
	}
	o := outcome{failed: !result.OK}
	var notes []string
	for _, b := range blocks {
		if encoded, ok := b.image(); !ok {
			continue
		} else if p, fault := readImage(encoded, *room); fault != "" {
			notes = append(notes, "\n[an image was left out: "+fault+"]")
		} else {
			o.images = append(o.images, p)
			*room--
		}
	}
	if o.text = result.Text(); strings.TrimSpace(o.text) == "" {
		o.text = "done"
	}
	o.text += strings.Join(slices.Compact(notes), "")
	return o
}

// Word is the text of an output that has content blocks and does not word
// itself: what the blocks say, and then the output without their images.
func Word(output, content json.RawMessage) string {
	var blocks []block
	_ = json.Unmarshal(content, &blocks) // without any, the output speaks for itself
	var lines []string
	rest := string(output)
	for _, b := range blocks {
		if b.Text != "" {
			lines = append(lines, b.Text)
		}
		if encoded, ok := b.image(); ok && encoded != "" {
			rest = strings.ReplaceAll(rest, `"`+encoded+`"`, `"[image]"`)
		}
	}
	if said := strings.Join(lines, "\n"); rest != "{}" && rest != said && rest != string(encode(said)) && !bytes.Equal(output, content) {
		lines = append(lines, rest)
	}
	if len(lines) == 0 {
		return rest
	}
	return strings.Join(lines, "\n")
}

// readImage takes the media type from the bytes, since a tool may have it wrong.
func readImage(encoded string, room int) (_ picture, fault string) {
	if room == 0 {
		return picture{}, fmt.Sprintf("one turn carries at most %d", maxImages)
	} else if len(encoded) > maxImageSize {
		return picture{}, fmt.Sprintf("it is over %d MiB as base64", maxImageSize>>20)
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	_, format, unreadable := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || unreadable != nil || !slices.Contains([]string{"png", "jpeg", "webp"}, format) {
		return picture{}, "it is not PNG, JPEG or WebP"
	}
	return picture{"image/" + format, base64.StdEncoding.EncodeToString(data)}, ""
}
