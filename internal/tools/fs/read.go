package fs

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

func readTool() tool.Tool {
	return tool.Tool{
		Name: "fs:read_file",
		Description: "Read a text file, whole or by line range, with no line numbers added. A long result is cut, and says where to go on. " +
			"A PNG, JPEG, GIF or WebP comes as an image.",
		Parameters: schema(
			nonEmpty(pathParam("The file; a relative path starts at the workspace")),
			number("start_line", 1, "First line, counted from 1."),
			number("end_line", 1, "Last line, inclusive."),
			number("offset", 0, "Byte to start at, not a line: the next_offset of a result that was cut."),
			encodingParam("base64 gives the exact bytes."),
			charsetParam(),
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
	Charset   string  `json:"charset"`
}

type readOutput struct {
	Text      string `json:"content"`
	Truncated bool   `json:"truncated"`
	// Size is the whole file's, in bytes.
	Size int64 `json:"size"`
	// Encoding is base64, or the charset that the file's mark or the call named.
	Encoding   string `json:"encoding,omitempty"`
	NextLine   int64  `json:"next_line,omitempty"`
	NextOffset int64  `json:"next_offset,omitempty"`
	// Undecodable says that U+FFFD stands for some of the file's bytes.
	Undecodable bool `json:"undecodable,omitempty"`

	picture

	// decoded says that NextOffset counts the text's bytes, and so is no part of Size.
	decoded bool
}

func readFile(ctx context.Context, call *scope.Call, in readInput) (readOutput, error) {
	r := fileops.Request{
		Op: fileops.Read, Path: in.Path, Raw: in.Encoding == base64Encoding, Charset: in.Charset,
		StartLine: int64(in.StartLine), EndLine: int64(in.EndLine), Offset: int64(in.Offset),
	}
	if r.Raw {
		// Whole groups of three bytes need no padding, so pages can be joined as they are.
		r.Limit = max(outputLimit(call)/4, 6) * 3
	}
	reply, data, err := send(ctx, call, r, nil)
	if err != nil {
		return readOutput{}, err
	}
	if file, shared := onHost(ctx, call, reply.Path); shared {
		call.Seen.Read(file, display.Clip(reply.Stamp, 64))
	}
	if reply.Image {
		return readImage(ctx, call, in.Path)
	}
	out := readOutput{Truncated: reply.Truncated, Size: reply.Size, NextLine: reply.NextLine, NextOffset: reply.NextOffset, Undecodable: reply.Undecodable, decoded: reply.Decoded}
	if r.Raw {
		out.Text, out.Encoding = base64.StdEncoding.EncodeToString(data), base64Encoding
	} else {
		out.Text, out.Encoding = strings.ToValidUTF8(string(data), "\ufffd"), reply.Encoding
	}
	return out, err
}

func (o readOutput) Render() string {
	if o.data != nil {
		return o.label()
	}
	var notes []string
	switch {
	case o.Size == 0 && o.Text == "":
		notes = append(notes, "the file is empty")
	case o.Text == "":
		notes = append(notes, "there is nothing in that range")
	case o.Undecodable:
		notes = append(notes, "not valid "+cmp.Or(o.Encoding, "UTF-8")+", so some bytes show as U+FFFD; set charset to the file's, such as windows-1252 or Shift_JIS")
	case o.decoded:
		notes = append(notes, "decoded from "+o.Encoding)
	}
	cut := fmt.Sprintf("truncated at byte %d of %d", o.NextOffset, o.Size)
	if o.decoded {
		cut = "truncated"
	}
	switch {
	case o.NextLine > 0:
		notes = append(notes, fmt.Sprintf("%s; go on with start_line=%d", cut, o.NextLine))
	case o.Truncated:
		notes = append(notes, fmt.Sprintf("%s; go on with offset=%d", cut, o.NextOffset))
	}
	return withNotes(o.Text, notes)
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
