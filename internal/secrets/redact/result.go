package redact

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/mitten/mitten/internal/yamlfile"
)

// JSON returns valid JSON with each string, key and number passed through
// clean. All that clean leaves alone keeps its bytes and its order. Working on
// decoded strings finds a value however it was escaped, and breaks no escape.
func JSON(data []byte, clean func(string) string) []byte {
	out := make([]byte, 0, len(data))
	for len(data) > 0 {
		var text string
		end := 1
		switch c := data[0]; {
		case c == '"':
			for ; data[end] != '"'; end++ {
				if data[end] == '\\' {
					end++
				}
			}
			end++
			_ = json.Unmarshal(data[:end], &text) // data is valid
		case c == '-' || '0' <= c && c <= '9':
			end = len(data) - len(bytes.TrimLeft(data, "0123456789+-.eE"))
			text = string(data[:end])
		default:
			out, data = append(out, c), data[1:]
			continue
		}
		token := data[:end]
		if cleaned := clean(text); cleaned != text {
			token, _ = yamlfile.JSON(cleaned) // a string always encodes
		}
		out, data = append(out, token...), data[end:]
	}
	return out
}

// shortestPiece is the least of a value that Excerpt takes for a piece of it.
// Anything shorter occurs by chance, and gives little away.
const shortestPiece = 8

// Excerpt is String for text that was cut before it got here. It also masks a
// piece of a value at either end, beside an ellipsis, or before a bracketed
// note on the next line. The mask is as long as the piece, so base64 still decodes.
func (r *Redactor) Excerpt(text string) string {
	if r == nil {
		return text
	}
	parts := strings.Split(r.String(text), "…")
	for i, part := range parts {
		runs := strings.Split(part, "\n[")
		for j, run := range runs {
			runs[j] = r.maskEnds(run)
		}
		parts[i] = strings.Join(runs, "\n[")
	}
	return strings.Join(parts, "…")
}

func (r *Redactor) maskEnds(text string) string {
	if len(text) < shortestPiece {
		return text
	}
	data := []byte(text)
	head, tail := 0, r.undecided(data, 0)
	for _, f := range r.forms {
		for n := min(len(f.from)-1, len(data)); n > head && n >= shortestPiece; n-- {
			if bytes.HasSuffix(f.from, data[:n]) {
				head = n
			}
		}
	}
	if tail = max(tail, head); len(text)-tail < shortestPiece {
		tail = len(text)
	}
	return strings.Repeat("x", head) + text[head:tail] + strings.Repeat("x", len(text)-tail)
}
