package fs

import (
	"context"
	"encoding/base64"
	"fmt"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/fileops"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

func writeTool() tool.Tool {
	return tool.Tool{
		Name: "fs:write_file",
		Description: "Create a file, replace all of its content, or append to it. Missing folders are created. " +
			"To change part of a file, use fs_str_replace.",
		Parameters: schema(
			nonEmpty(pathParam("The file")),
			required(text("content", "What to write, exactly. No final newline is added.")),
			flag("append", "Add to the end of the file."),
			encodingParam("base64 if content holds encoded bytes."),
			charsetParam(),
		),
		Inspect: typed(inspectChange),
		Preview: typed(previewWrite),
		Run:     run(writeFile),
	}
}

type writeInput struct {
	Path     string `json:"path"`
	Content  string `json:"content"`
	Append   bool   `json:"append"`
	Encoding string `json:"encoding"`
	Charset  string `json:"charset"`
}

type writeOutput struct {
	Success      bool   `json:"success"`
	Path         string `json:"path"`
	BytesWritten int    `json:"bytes_written"`
	// Encoding is the charset that the file's mark or the call named.
	Encoding string `json:"encoding,omitempty"`
	Private  bool   `json:"private,omitempty"`
}

func (in writeInput) request() (fileops.Request, []byte, error) {
	r := fileops.Request{Op: fileops.Write, Path: in.Path, Append: in.Append, Raw: in.Encoding == base64Encoding, Charset: in.Charset}
	data := []byte(in.Content)
	if r.Raw {
		var err error
		if data, err = base64.StdEncoding.DecodeString(in.Content); err != nil {
			return r, nil, tool.Errorf(tool.InvalidArguments, "content is not base64: %v", err).
				WithHint("use the standard alphabet with padding, or leave encoding out to write text")
		}
	}
	return r, data, nil
}

func writeFile(ctx context.Context, call *scope.Call, in writeInput) (writeOutput, error) {
	r, data, err := in.request()
	if err != nil {
		return writeOutput{}, err
	}
	if file, known := onHost(ctx, call, call.Pinned(in.Path)); known && !in.Append {
		r.Known = call.Seen.Version(file)
	}
	reply, _, err := send(ctx, call, r, data)
	return writeOutput{Success: true, Path: reply.Name, BytesWritten: reply.Count, Encoding: reply.Encoding, Private: reply.Private}, err
}

func (o writeOutput) Render() string {
	text := fmt.Sprintf("wrote %s to %s", counted(o.BytesWritten, "byte"), display.Name(o.Path))
	if o.Encoding != "" {
		text += ", in " + o.Encoding
	}
	return withNotes(text, privateNote(o.Private))
}

func privateNote(private bool) []string {
	if !private {
		return nil
	}
	return []string{"this place is private to the sandbox, and the user will not find the file there; write what they should get in the workspace"}
}

func replaceTool() tool.Tool {
	return tool.Tool{
		Name:        "fs:str_replace",
		Description: "Edit a text file. old_str is plain text, and must match exactly, white space included, and only once unless replace_all is set.",
		Parameters: schema(
			nonEmpty(pathParam("The file")),
			nonEmpty(text("old_str", "The text to replace, with enough around it to be unique.")),
			required(text("new_str", "The text to put in its place.")),
			flag("replace_all", "Replace every match."),
			charsetParam(),
		),
		Inspect: typed(inspectChange),
		Preview: typed(previewReplace),
		Run:     run(replace),
	}
}

type replaceInput struct {
	Path    string `json:"path"`
	Old     string `json:"old_str"`
	New     string `json:"new_str"`
	All     bool   `json:"replace_all"`
	Charset string `json:"charset"`
}

type replaceOutput struct {
	Path         string `json:"path"`
	Replacements int    `json:"replacements"`
	// Rescued counts the bytes that another process appended during the edit.
	Rescued int  `json:"rescued,omitempty"`
	Private bool `json:"private,omitempty"`
}

func (in replaceInput) request() fileops.Request {
	return fileops.Request{Op: fileops.Replace, Path: in.Path, Old: in.Old, New: in.New, All: in.All, Charset: in.Charset}
}

func replace(ctx context.Context, call *scope.Call, in replaceInput) (replaceOutput, error) {
	reply, _, err := send(ctx, call, in.request(), nil)
	return replaceOutput{Path: reply.Name, Replacements: reply.Count, Rescued: reply.Rescued, Private: reply.Private}, err
}

func (o replaceOutput) Render() string {
	notes := privateNote(o.Private)
	if o.Rescued > 0 {
		notes = append(notes, fmt.Sprintf("another process appended %s during the edit; they were kept, but may follow what it appended later", counted(o.Rescued, "byte")))
	}
	return withNotes(fmt.Sprintf("made %s in %s", counted(o.Replacements, "replacement"), display.Name(o.Path)), notes)
}

func deleteTool() tool.Tool {
	return tool.Tool{
		Name:        "fs:delete",
		Description: "Delete a file, a symbolic link (never its target) or a folder. It may need approval.",
		Parameters: schema(
			nonEmpty(pathParam("What to delete")),
			flag("recursive", "Delete a folder with all that it holds."),
		),
		Inspect: typed(inspectDelete),
		Preview: typed(previewDelete),
		Run:     run(remove),
	}
}

type deleteInput struct {
	Path      string `json:"path"`
	Recursive bool   `json:"recursive"`
}

type deleteOutput struct {
	Success      bool   `json:"success"`
	Path         string `json:"path"`
	WasDirectory bool   `json:"was_directory"`
}

func remove(ctx context.Context, call *scope.Call, in deleteInput) (deleteOutput, error) {
	reply, _, err := send(ctx, call, fileops.Request{Op: fileops.Delete, Path: in.Path, Recursive: in.Recursive}, nil)
	return deleteOutput{Success: true, Path: reply.Name, WasDirectory: reply.Folder}, err
}

func (o deleteOutput) Render() string {
	if o.WasDirectory {
		return "deleted the folder " + display.Name(o.Path)
	}
	return "deleted " + display.Name(o.Path)
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
