package modelapi

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/mitten/mitten/tool"
)

// The kinds of call that Responses leaves to the client, and that Mitten answers. The answer's type adds _output.
const (
	functionCall   = "function_call"
	customCall     = "custom_tool_call"
	shellCall      = "shell_call"
	localShellCall = "local_shell_call"
	patchCall      = "apply_patch_call"
)

// seconds turns a timeout_ms into a timeout_seconds, which is left out if there is none.
func seconds(milliseconds float64) json.RawMessage {
	if milliseconds == 0 {
		return nil
	}
	return encode(milliseconds / 1000)
}

// shellSteps runs each command in a shell of its own. It also returns max_output_length.
func shellSteps(action json.RawMessage) (steps []Step, most int) {
	var in struct {
		Commands []json.RawMessage `json:"commands"`
		Timeout  float64           `json:"timeout_ms"`
		Most     int               `json:"max_output_length"`
	}
	if err := decode(action, &in); err != nil {
		return refused(shellTool, action, invalid("cannot read the action: %v", err)), 0
	} else if len(in.Commands) == 0 || len(in.Commands) > MaxCalls {
		return refused(shellTool, action, invalid("the action has %d commands: give 1 to %d", len(in.Commands), MaxCalls)), 0
	}
	for _, command := range in.Commands {
		steps = append(steps, step(shellTool, object{"command": command, "timeout_seconds": seconds(in.Timeout)}))
	}
	return steps, max(in.Most, 0)
}

func localShellSteps(action json.RawMessage) []Step {
	var in struct {
		Command []json.RawMessage `json:"command"`
		Env     json.RawMessage   `json:"env"`
		Folder  json.RawMessage   `json:"working_directory"`
		Timeout float64           `json:"timeout_ms"`
		User    string            `json:"user"`
	}
	switch err := decode(action, &in); {
	case err != nil:
		return refused(shellTool, action, invalid("cannot read the action: %v", err))
	case len(in.Command) == 0:
		return refused(shellTool, action, invalid("the action has no command"))
	case in.User != "":
		return refused(shellTool, action, invalid("a command cannot choose its user").WithHint("leave user out"))
	}
	return []Step{step(shellTool, object{"command": in.Command[0], "args": in.Command[1:], "env": in.Env, "cwd": in.Folder, "timeout_seconds": seconds(in.Timeout)})}
}

// patchSteps wraps an operation in apply_patch's text. Neither its path nor its diff may name a second file there.
func patchSteps(operation json.RawMessage) []Step {
	var in struct {
		Type string  `json:"type"`
		Path string  `json:"path"`
		Diff *string `json:"diff"`
	}
	if err := decode(operation, &in); err != nil {
		return refused(patchTool, operation, invalid("cannot read the operation: %v", err))
	}
	verb := map[string]string{"create_file": "Add", "update_file": "Update", "delete_file": "Delete"}[in.Type]
	switch {
	case verb == "":
		return refused(patchTool, operation, invalid("there is no operation %.64q: they are create_file, update_file and delete_file", in.Type))
	case in.Path == "" || in.Path != strings.TrimSpace(in.Path) || strings.Contains(in.Path, "\n"):
		return refused(patchTool, operation, invalid("the path %.200q is empty, has white space at an end, or holds a newline", in.Path))
	case in.Diff == nil && verb != "Delete":
		return refused(patchTool, operation, invalid("%s needs a diff", in.Type))
	}
	var body string
	if verb != "Delete" { // Models often close the diff as they would a whole patch.
		body = strings.TrimSuffix(strings.TrimSuffix(*in.Diff, "\n"), "\n*** End Patch")
	}
	for line := range strings.SplitSeq(body, "\n") {
		if strings.HasPrefix(line, "***") && line != "*** End of File" {
			return refused(patchTool, operation, invalid("the diff has the line %.80q", line).WithHint("give the hunks of one file, and make a call for each file"))
		}
	}
	return []Step{step(patchTool, object{"patch": fmt.Sprintf("*** Begin Patch\n*** %s File: %s\n%s\n*** End Patch\n", verb, in.Path, body)})}
}

// notRun is the exit code of a command that has none of its own to show a failure by, as in a shell.
const notRun = 126

// commandOutput is one entry of a shell_call_output. The streams take at most most characters
// together, unless that is zero. What Mitten has to say follows stderr, and is never cut.
func commandOutput(result tool.Result, most int) object {
	var out struct {
		Stdout, Stderr string
		ExitCode       int `json:"exit_code"`
		Denials        []struct{ Kind, Target, Hint string }
		Left           []struct{ ID, Command string } `json:"left_running"`
		Notes          []string
	}
	_ = json.Unmarshal(result.Output, &out) // a call that was refused has none
	if most > 0 {
		out.Stderr = shorten(out.Stderr, max(most/2, most-utf8.RuneCountInString(out.Stdout)))
		out.Stdout = shorten(out.Stdout, most-utf8.RuneCountInString(out.Stderr))
	}
	for _, d := range out.Denials {
		out.Notes = append(out.Notes, fmt.Sprintf("blocked by the sandbox (%s): %s; %s", d.Kind, d.Target, d.Hint))
	}
	for _, p := range out.Left {
		out.Notes = append(out.Notes, fmt.Sprintf("still running as %s: %s", p.ID, p.Command))
	}
	result.Output, result.Rendered = nil, ""
	for _, note := range out.Notes {
		result.Rendered += "[" + note + "]\n"
	}
	remarks := result.Text()
	if remarks != "" && out.Stderr != "" && !strings.HasSuffix(out.Stderr, "\n") {
		remarks = "\n" + remarks
	}
	ending := object{"type": "exit", "exit_code": out.ExitCode}
	if result.Error != nil && result.Error.Code == tool.Timeout {
		ending = object{"type": "timeout"}
	} else if !result.OK && out.ExitCode == 0 {
		ending["exit_code"] = notRun
	}
	return object{"stdout": out.Stdout, "stderr": out.Stderr + remarks, "outcome": ending}
}

// shorten cuts the middle out of a text of more than most characters, and says so within that room.
func shorten(text string, most int) string {
	if utf8.RuneCountInString(text) <= most {
		return text
	}
	runes, gap := []rune(text), "\n[cut to max_output_length]\n"
	if most < 2*len(gap) {
		return string(runes[:max(most-1, 0)]) + strings.Repeat("…", min(most, 1))
	}
	room := most - len(gap)
	return string(runes[:room-room/2]) + gap + string(runes[len(runes)-room/2:])
}
