package provider

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mitten/mitten/tool"
)

// A vendor rejects a whole request over one image that it dislikes, and so
// every later one with that history. These bounds are the strictest vendor's.
const (
	maxImages    = 20      // in the results of one reply
	maxImageSize = 5 << 20 // as base64
)

// outcome is a result as a model is shown it. Its text is never empty.
type outcome struct {
	text   string
	failed bool
	images []image
}

type image struct{ mediaType, base64 string }

func (i image) url() string { return "data:" + i.mediaType + ";base64," + i.base64 }

// outcomeOf words a result, with as many of its images as there is room for.
func outcomeOf(result tool.Result, room *int) outcome {
	var blocks []struct {
		Type, Text, Data string
		Resource         struct{ Blob, MimeType string }
	}
	if json.Unmarshal(result.Content, &blocks) != nil {
		blocks = nil
	}
	o := outcome{failed: !result.OK}
	var said, notes []string
	for _, block := range blocks {
		if block.Text != "" {
			said = append(said, block.Text)
		}
		if block.Type != "image" && (block.Resource.Blob == "" || !strings.HasPrefix(block.Resource.MimeType, "image/")) {
			continue
		}
		if picture, fault := readImage(cmp.Or(block.Data, block.Resource.Blob), *room); fault != "" {
			notes = append(notes, "\n[an image was left out: "+fault+"]")
		} else {
			o.images = append(o.images, picture)
			*room--
		}
	}
	if result.Rendered == "" && len(said)+len(notes)+len(o.images) > 0 {
		// The output's JSON may spell the images out.
		result.Output, result.Rendered = nil, strings.Join(said, "\n")
	}
	if o.text = result.Text(); strings.TrimSpace(o.text) == "" {
		o.text = "done"
	}
	o.text += strings.Join(slices.Compact(notes), "")
	return o
}

// readImage takes the media type from the bytes, since a tool may have it wrong.
func readImage(encoded string, room int) (_ image, fault string) {
	if room == 0 {
		return image{}, fmt.Sprintf("one turn carries at most %d", maxImages)
	} else if len(encoded) > maxImageSize {
		return image{}, fmt.Sprintf("it is over %d MiB as base64", maxImageSize>>20)
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	mediaType := http.DetectContentType(data)
	if err != nil || !slices.Contains([]string{"image/png", "image/jpeg", "image/webp"}, mediaType) {
		return image{}, "it is not PNG, JPEG or WebP"
	}
	return image{mediaType, base64.StdEncoding.EncodeToString(data)}, ""
}
