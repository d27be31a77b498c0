package fs

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/confine/files"
	"github.com/mitten/mitten/tool"
)

func readTool() tool.Tool {
	return tool.Tool{
		Name: "fs:read_file",
		Description: "Read a text file, whole or by line range. The content comes exactly as it is, with no line numbers added. " +
			"A long result is cut, and says where to go on. UTF-16 and Latin-1 are decoded; a binary file needs encoding base64.",
		Parameters: schema(
			nonEmpty(pathParam("The file")),
			number("start_line", 1, "First line to read, counted from 1. Default: the first."),
			number("end_line", 1, "Last line to read, inclusive. Default: the last."),
			number("offset", 0, "Byte of the file to start at, not a line: the next_offset of a result that was cut."),
			encodingParam("base64 gives the file's exact bytes. Default: text."),
		),
		ReadOnly: true,
		Inspect:  typed(inspectRead),
		Run:      run(readFile),
	}
}

type readInput struct {
	Path      string  `json:"path"`
	StartLine integer `json:"start_line"`
	EndLine   integer `json:"end_line"`
	Offset    integer `json:"offset"`
	Encoding  string  `json:"encoding"`
}

type readOutput struct {
	Content   string `json:"content"`
	Truncated bool   `json:"truncated"`
	// Size is the whole file's, in bytes.
	Size int64 `json:"size"`
	// Encoding is base64, or what the text was decoded from if not UTF-8.
	Encoding   string `json:"encoding,omitempty"`
	NextLine   int64  `json:"next_line,omitempty"`
	NextOffset int64  `json:"next_offset,omitempty"`
}

func readFile(ctx context.Context, in readInput) (readOutput, error) {
	r := files.Request{
		Op: files.Read, Path: in.Path, Raw: in.Encoding == base64Encoding,
		StartLine: int64(in.StartLine), EndLine: int64(in.EndLine), Offset: int64(in.Offset),
	}
	if r.Raw {
		// Whole groups of three bytes need no padding, so pages can be joined as they are.
		r.Limit = max(outputLimit(ctx)/4, 6) * 3
	}
	reply, data, err := send(ctx, r, nil)
	out := readOutput{Truncated: reply.Truncated, Size: reply.Size, NextLine: reply.NextLine, NextOffset: reply.NextOffset}
	if r.Raw {
		out.Content, out.Encoding = base64.StdEncoding.EncodeToString(data), base64Encoding
	} else {
		out.Content, out.Encoding = strings.ToValidUTF8(string(data), "\ufffd"), reply.Encoding
	}
	return out, err
}

func (o readOutput) Render() string {
	var notes []string
	switch {
	case o.Size == 0 && o.Content == "":
		notes = append(notes, "the file is empty")
	case o.Content == "":
		notes = append(notes, "there is nothing in that range")
	case o.Encoding == "Latin-1":
		notes = append(notes, "not valid UTF-8, so decoded as Latin-1; if it reads wrongly, convert the file with iconv")
	case o.Encoding != "" && o.Encoding != base64Encoding:
		notes = append(notes, "decoded from "+o.Encoding)
	}
	switch {
	case o.NextLine > 0:
		notes = append(notes, fmt.Sprintf("truncated at byte %d of %d; go on with start_line=%d", o.NextOffset, o.Size, o.NextLine))
	case o.Truncated:
		notes = append(notes, fmt.Sprintf("truncated at byte %d of %d; go on with offset=%[1]d", o.NextOffset, o.Size))
	}
	return withNotes(o.Content, notes)
}

// withNotes sets remarks apart from content, each in brackets on its own line.
func withNotes(content string, notes []string) string {
	for _, note := range notes {
		if content != "" && !strings.HasSuffix(content, "\n") {
			content += "\n"
		}
		content += "[" + note + "]"
	}
	return content
}
