package repl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"image"
	_ "image/jpeg" // the formats that a display may have
	_ "image/png"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/tools/capture"
)

// Bounds on what one call shows. The host keeps them, and is not trusted to.
const (
	maxDisplays = 64
	maxImages   = 8
	maxImage    = 1 << 20
	maxForms    = 16
	// maxRoom is in bytes, of all forms together.
	maxRoom = 4 << 20
	// maxName is in bytes, of a MIME type or an exception's class.
	maxName = 128
	// leastText is what a display's text may take, however many share the limit.
	leastText = 400
)

// Table is the MIME type of a data frame: an object with a list of values for each column.
const Table = "application/vnd.mitten.table+json"

var mimeType = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w.+-]+/[\w.+-]+$`) })

// shown is a display as the host sends it. A form without data did not fit.
type shown struct {
	Main  bool   `json:"main"`
	Text  string `json:"text"`
	Image []byte `json:"image"`
	Forms [maxForms]struct {
		Type string          `json:"type"`
		Data json.RawMessage `json:"data"`
	} `json:"forms"`
}

// Image is a PNG or a JPEG.
type Image struct {
	MimeType string `json:"mime_type"`
	Data     []byte `json:"data"`
}

// Display is one object that the code showed.
type Display struct {
	// Main marks the last expression's value, whose text is [Output.Value].
	Main bool   `json:"main,omitempty"`
	Text string `json:"text,omitempty"`
	// Image is an index into [Output.Images].
	Image *int `json:"image,omitempty"`
	// Data holds its other forms, and Omitted names those that did not fit. Both go by MIME type.
	Data    map[string]json.RawMessage `json:"data,omitempty"`
	Omitted []string                   `json:"omitted,omitempty"`
}

// heading tells a model which forms a program would get.
func (d Display) heading() string {
	if len(d.Data) == 0 {
		return "display"
	}
	return "display, also as " + strings.Join(slices.Sorted(maps.Keys(d.Data)), ", ")
}

// show takes a reply's displays in. Their texts share limit, and their forms share room.
func (o *Output) show(r *reply, folder capture.Folder, limit, room int) {
	all := slices.DeleteFunc(r.Displays[:], func(s *shown) bool { return s == nil })
	omitted, textRoom := int(r.Omitted), cmp.Or(limit, capture.DefaultLimit)
	for i, s := range all {
		d := Display{Main: s.Main, Data: map[string]json.RawMessage{}}
		d.Text = o.bound(s.Text, folder, "display", max(textRoom/(len(all)-i), leastText))
		textRoom -= len(d.Text)
		if s.Image != nil {
			if d.Image = o.addImage(s.Image); d.Image == nil {
				omitted++
			}
		}
		for _, form := range s.Forms {
			switch {
			case len(form.Type) > maxName || !mimeType().MatchString(form.Type):
			case form.Data == nil || len(form.Data) > room || !utf8.Valid(form.Data):
				d.Omitted = append(d.Omitted, form.Type)
			default:
				d.Data[form.Type], room = form.Data, room-len(form.Data)
			}
		}
		o.Displays = append(o.Displays, d)
	}
	if omitted > 0 {
		o.Truncated = true
		o.note("figures or displays left out: %d; a call returns %d displays and %d images, each a PNG or JPEG of up to %d MiB, so save the others to files",
			omitted, maxDisplays, maxImages, maxImage>>20)
	}
}

// keepWholeValue gives a program the text of a value that was cut for a model, as a form of the main display.
func (o *Output) keepWholeValue(text string) {
	if len(text) > utf8.UTFMax*maxText { // the host would have cut it
		return
	}
	at := slices.IndexFunc(o.Displays, func(d Display) bool { return d.Main })
	if at < 0 {
		at, o.Displays = len(o.Displays), append(o.Displays, Display{Main: true, Data: map[string]json.RawMessage{}})
	}
	o.Displays[at].Data["text/plain"], _ = json.Marshal(text) // a string always encodes
}

// addImage returns the image's index, or nil if it is refused.
func (o *Output) addImage(data []byte) *int {
	_, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || format != "png" && format != "jpeg" || len(data) > maxImage || len(o.Images) == maxImages {
		return nil
	}
	o.Images = append(o.Images, Image{MimeType: "image/" + format, Data: data})
	return new(len(o.Images) - 1)
}
