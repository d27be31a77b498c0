package modelapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/mitten/mitten/tool"
)

const (
	bashName      = "bash"
	editorName    = "str_replace_based_edit_tool"
	oldEditorName = "str_replace_editor" // up to text_editor_20250124
)

// translateAnthropic gives a call of bash or the text editor its steps.
func (c *Call) translateAnthropic() {
	switch c.Name {
	case bashName:
		c.steps = bashSteps(c.Arguments)
	case editorName, oldEditorName:
		c.steps, c.view = editorSteps(c.Arguments)
	}
}

func bashSteps(input json.RawMessage) (steps []Step) {
	var in struct {
		Command json.RawMessage `json:"command"`
		Restart bool            `json:"restart"`
		// No part of Anthropic's tool, but the hint after a timeout names it.
		Timeout json.RawMessage `json:"timeout_seconds"`
	}
	if err := decode(input, &in); err != nil {
		return refused(shellTool, input, invalid("cannot read the input: %v", err))
	}
	if in.Restart {
		steps = append(steps, Step{Tool: shellTool, Arguments: encode(object{"restart": true}), Restart: true})
	}
	if present(in.Command) && string(in.Command) != `""` {
		steps = append(steps, step(shellTool, object{"command": in.Command, "keep_state": true, "timeout_seconds": in.Timeout}))
	}
	if steps == nil {
		return refused(shellTool, input, invalid("give a command, or set restart"))
	}
	return steps
}

type editorInput struct {
	Command    string          `json:"command"`
	Path       string          `json:"path"`
	Range      []int64         `json:"view_range"`
	FileText   json.RawMessage `json:"file_text"`
	Old        json.RawMessage `json:"old_str"`
	New        json.RawMessage `json:"new_str"`
	InsertLine *int64          `json:"insert_line"`
	InsertText json.RawMessage `json:"insert_text"`
	// These are no part of Anthropic's tool, but hints name them.
	All     json.RawMessage `json:"replace_all"`
	Charset json.RawMessage `json:"charset"`
	Offset  json.RawMessage `json:"offset"`
}

func editorSteps(input json.RawMessage) ([]Step, *view) {
	var in editorInput
	if err := decode(input, &in); err != nil {
		return refused(editorName, input, invalid("cannot read the input: %v", err)), nil
	} else if in.Path == "" {
		return refused(editorName, input, invalid("path is required")), nil
	}
	arguments := object{"path": in.Path, "charset": in.Charset}
	switch in.Command {
	case "view":
		v := &view{path: in.Path, first: 1}
		if r := in.Range; len(r) == 2 && r[0] >= 1 && (r[1] == -1 || r[1] >= r[0]) {
			if v.first, arguments["start_line"] = r[0], r[0]; r[1] != -1 {
				arguments["end_line"] = r[1]
			}
		} else if len(r) > 0 {
			return refused(readTool, input, invalid("view_range must be a first and a last line, counted from 1, with -1 for the end of the file")), nil
		}
		if arguments["offset"] = in.Offset; present(in.Offset) {
			v.first = 0
		}
		return []Step{step(readTool, arguments)}, v
	case "create":
		if arguments["content"] = in.FileText; !present(in.FileText) {
			return refused(writeTool, input, invalid("create needs file_text")), nil
		}
		return []Step{step(writeTool, arguments)}, nil
	case "str_replace":
		if arguments["old_str"], arguments["new_str"], arguments["replace_all"] = in.Old, in.New, in.All; !present(in.New) {
			arguments["new_str"] = ""
		}
		return []Step{step(replaceTool, arguments)}, nil
	case "insert":
		return in.insert(input), nil
	case "undo_edit":
		return refused(editorName, input, invalid("undo_edit is not supported").
			WithHint("use history_undo if you have it, or reverse the edit with str_replace")), nil
	}
	return refused(editorName, input, invalid("there is no command %.64q: the commands are view, create, str_replace and insert", in.Command)), nil
}

// insert is a patch with one hunk and no context, so that the file is read and written in one call.
func (in editorInput) insert(input json.RawMessage) []Step {
	text, ok := stringIn(in.InsertText)
	if !ok { // the older versions' name for it
		text, ok = stringIn(in.New)
	}
	const maxLine = 999_999_999 // that a hunk can name
	if !ok || in.InsertLine == nil || *in.InsertLine < 0 || *in.InsertLine > maxLine {
		return refused(patchTool, input, invalid("insert needs insert_text, and as insert_line the line to follow, or 0 for the start"))
	}
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	patch := fmt.Sprintf("--- %s\n+++ %[1]s\n@@ -%d,0 +%d,%d @@\n+%s\n", strconv.Quote(in.Path), *in.InsertLine, *in.InsertLine+1, len(lines), strings.Join(lines, "\n+"))
	s := step(patchTool, object{"patch": patch, "charset": in.Charset})
	s.follows = in.InsertLine
	return []Step{s}
}

// asInsert rewords the failure of a hunk that lies past the end of its file, since the model wrote no hunk.
func asInsert(result tool.Result, line int64) tool.Result {
	if result.Error != nil && strings.Contains(result.Error.Message, fmt.Sprintf("has no context, and its line %d does not fit", line+1)) {
		failure := *result.Error
		failure.Message, failure.Hint = fmt.Sprintf("insert_line %d is past the end of the file; nothing was written", line), "view the file for its lines' numbers"
		result.Error = &failure
	}
	return result
}

// view is the editor's command of that name.
type view struct {
	path string
	// first is the number of the first line, or zero if that is not known.
	first int64
}

// orFolder lists the path, if a read found it to be a folder.
func (v *view) orFolder(read tool.Result, do func(Step) tool.Result) tool.Result {
	if read.Error == nil || read.Error.Errno != syscall.EISDIR {
		return read
	}
	list := do(step(listTool, object{"path": v.path, "depth": 2}))
	list.Notice = cmp.Or(list.Notice, read.Notice)
	return list
}

var wholeLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\r\n]*(\r\n|\r|\n)|[^\r\n]+`) })

// numbered words a read as cat -n would. That follows redaction, which would miss a value of several lines with numbers among them.
func (v *view) numbered(read tool.Result) tool.Result {
	var out struct {
		Content  string `json:"content"`
		NextLine int64  `json:"next_line"`
	}
	if v.first == 0 || json.Unmarshal(read.Output, &out) != nil {
		return read
	}
	notes, ok := strings.CutPrefix(read.Rendered, out.Content)
	if !ok {
		return read
	}
	number := v.first - 1
	read.Rendered = wholeLine().ReplaceAllStringFunc(out.Content, func(line string) string {
		number++
		return fmt.Sprintf("%6d\t%s", number, line)
	}) + strings.Replace(notes, fmt.Sprint("start_line=", out.NextLine), fmt.Sprintf("view_range=[%d, -1]", out.NextLine), 1)
	return read
}
