package modelapi

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"github.com/mitten/mitten/tool"
)

const (
	shellItem      = `{"type":"shell_call","call_id":"a","action":{"commands":["ls","pwd"],"timeout_ms":1500,"max_output_length":null}}`
	localShellItem = `{"type":"local_shell_call","call_id":"a","action":{"type":"exec","command":["ls"],"env":{"A":"1"},"working_directory":"d"}}`
	patchItem      = `{"type":"apply_patch_call","call_id":"a","status":"completed","operation":{"type":"delete_file","path":"f"}}`
	hostedItems    = `{"type":"shell_call","call_id":"h","environment":{"type":"container_reference"},"action":{"commands":["rm x"]}},{"type":"shell_call_output","call_id":"h","output":[]}`
)

func use(name, input string) string {
	return fmt.Sprintf(`{"type":"tool_use","id":"a","name":%q,"input":%s}`, name, input)
}

func operation(fields string) string {
	return `{"type":"apply_patch_call","call_id":"a","operation":{` + fields + `}}`
}

// stepsOf lists what a reply would run, or says why it or a step would not.
func stepsOf(reply string) string {
	_, calls, err := Read("", []byte(reply))
	if err != nil {
		return "! " + err.Error()
	}
	var steps []string
	for _, c := range calls {
		c.Run(func(s Step) tool.Result {
			if s.Unsound != nil {
				steps = append(steps, "! "+s.Unsound.Message)
			} else {
				steps = append(steps, s.Tool+" "+string(s.Arguments))
			}
			return tool.Result{OK: s.Unsound == nil, Error: s.Unsound}
		})
	}
	return strings.Join(steps, "; ")
}

func TestVendorsToolsBecomeSteps(t *testing.T) {
	const lsAndPwd = `system:shell {"command":"ls","timeout_seconds":1.5}; system:shell {"command":"pwd","timeout_seconds":1.5}`
	pending := strings.Replace(shellItem, "{", `{"status":"in_progress",`, 1)
	for reply, want := range map[string]string{
		use("bash", `{"command":"ls","restart":null}`): `system:shell {"command":"ls","keep_state":true}`,
		use("bash", `{"command":"ls","restart":true}`): `system:shell {"restart":true}; system:shell {"command":"ls","keep_state":true}`,
		use("bash", `{}`):                "! give a command",
		use("bash", `{"restart":"yes"}`): "! restart must be true or false",
		`{"type":"tool_use","id":"a","name":"bash","toolset_name":"x","input":{"command":"ls"}}`:                 "! of the toolset",
		`{"type":"message","stop_reason":"max_tokens","content":[` + use("bash", `{"command":"rm -r a"}`) + `]}`: "! cut off",

		use(editorName, `{"command":"view","path":"f","view_range":[2,-1]}`):  `fs:read_file {"path":"f","start_line":2}`,
		use(editorName, `{"command":"view","path":"f","view_range":[3,2]}`):   "! view_range must be",
		use(editorName, `{"command":"view","path":"f","view_range":"1-2"}`):   "! view_range must be an array",
		use(editorName, `{"command":"view"}`):                                 "! path is required",
		use(editorName, `{"command":"create","path":"f"}`):                    "! needs file_text",
		use(editorName, `{"command":"str_replace","path":"f","old_str":"a"}`): `fs:str_replace {"new_str":"","old_str":"a","path":"f"}`,
		use(editorName, `{"command":"insert","path":"f","insert_text":"a"}`):  "! insert needs",
		use(editorName, `{"command":"move","path":"f"}`):                      "! there is no command",
		use(oldEditorName, `{"command":"undo_edit","path":"f"}`):              "! not supported",

		shellItem:      lsAndPwd,
		localShellItem: `system:shell {"args":[],"command":"ls","cwd":"d","env":{"A":"1"}}`,
		pending:        "! none of its calls ran",
		`{"status":"completed","output":[` + pending + `]}`:                         lsAndPwd,
		`{"status":"incomplete","output":[` + shellItem + `]}`:                      "! none of its calls ran",
		`[` + hostedItems + `,` + shellItem + `]`:                                   lsAndPwd,
		`{"output":[` + shellItem + `,{"type":"shell_call_output","call_id":"a"}]}`: "",
		`[` + shellItem + `,{"type":"shell_call_output","call_id":"a"}]`:            "! list of messages",
		`[` + strings.Repeat(shellItem+",", MaxCalls/2) + shellItem + `]`:           "! 258 calls",
		`{"type":"shell_call","call_id":"a","action":{"commands":[]}}`:              "! has 0 commands",
		`{"type":"shell_call","action":{"commands":["ls"]}}`:                        "! has no id",
		strings.Replace(localShellItem, `"env"`, `"user":"root","env"`, 1):          "! cannot choose its user",

		operation(`"type":"create_file","path":"f","diff":"+a\n*** End Patch\n"`):    `fs:patch {"patch":"*** Begin Patch\n*** Add File: f\n+a\n*** End Patch\n"}`,
		operation(`"type":"create_file","path":"f","diff":"+a\n*** Delete File: g"`): "! the diff has the line",
		operation(`"type":"delete_file","path":"f\n*** Delete File: g"`):             "! holds a newline",
		operation(`"type":"delete_file","path":"f "`):                                "! white space",
		operation(`"type":"update_file","path":"f"`):                                 "! needs a diff",
		operation(`"type":"move_file","path":"f"`):                                   "! no operation",

		`[` + shellItem + `,{"type":"computer_call","call_id":"b"}]`:                                                                          `! a "computer_call", which Mitten cannot answer`,
		`[{"type":"reasoning"},{"type":"mcp_approval_request","id":"b"}]`:                                                                     "! cannot answer",
		`{"output":[{"type":"tool_search_call","execution":"client"}]}`:                                                                       "! cannot answer",
		`{"output":[{"type":"future_call","call_id":"b"}]}`:                                                                                   "! cannot answer",
		`{"output":[{"type":"future_call","call_id":"b"},{"type":"future_call_output","call_id":"b"}]}`:                                       "",
		`{"output":[{"type":"tool_search_call","call_id":"b","execution":"server"},{"type":"clock_call","call_id":"c"},{"type":"mcp_call"}]}`: "",
	} {
		got := stepsOf(reply)
		if fault, bad := strings.CutPrefix(want, "! "); bad && (!strings.HasPrefix(got, "!") || !strings.Contains(got, fault)) || !bad && got != want {
			t.Errorf("%.300s\n got %s\nwant %s", reply, got, want)
		}
	}
}

func TestAToolOfTheSameNameComesFirst(t *testing.T) {
	for has, want := range map[bool]string{true: "bash", false: shellTool} {
		_, calls, _ := Read("", []byte(use("bash", `{"command":"ls"}`)))
		if calls[0].Yield(func(string) bool { return has }); calls[0].Tool() != want {
			t.Errorf("the call went to %s, want %s", calls[0].Tool(), want)
		}
		entries := []tool.Entry{{Tool: tool.Tool{Name: shellTool, Parameters: []byte(`{}`)}, Advertised: "system_shell"}}
		if has {
			entries = append(entries, tool.Entry{Tool: tool.Tool{Name: "bash", Parameters: []byte(`{}`)}, Advertised: "bash"})
		}
		if got := string(anthropicVendor.DefineNative(entries)); strings.Contains(got, "bash_20250124") == has || strings.Contains(got, "system_shell") != has {
			t.Errorf("with a tool named bash %v: %s", has, got)
		}
	}
}

func TestCommandOutputKeepsToItsLength(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stream := rapid.StringN(0, 200, -1)
		stdout, stderr, most := stream.Draw(t, "stdout"), stream.Draw(t, "stderr"), rapid.IntRange(1, 200).Draw(t, "most")
		got := commandOutput(tool.Result{OK: true, Output: encode(object{"stdout": stdout, "stderr": stderr})}, most)
		if both := got["stdout"].(string) + got["stderr"].(string); utf8.RuneCountInString(both) != min(most, utf8.RuneCountInString(stdout+stderr)) {
			t.Fatalf("got %q", got)
		}
	})
}

func TestRepairOfVendorsTools(t *testing.T) {
	for item, want := range map[string]string{shellItem: `"exit_code":126`, localShellItem: `"id":"a"`, patchItem: `"status":"failed"`} {
		kind := strings.Split(item, `"`)[3] + "_output"
		got, err := responsesVendor.Repair([]byte(`[{"type":"` + kind + `","call_id":"orphan"},` + hostedItems + `,` + item + `]`))
		lost, kept := strings.CutPrefix(string(got), `[`+hostedItems+`,`+item+`,`)
		if err != nil || !kept || !strings.Contains(lost, want) || !strings.Contains(lost, kind) || !strings.Contains(lost, errLost.Message) {
			t.Errorf("%s, %v", got, err)
		}
		if again, err := responsesVendor.Repair(got); string(again) != string(got) {
			t.Errorf("a second repair gave %s, %v", again, err)
		}
	}
	whole := `[` + localShellItem + `,{"type":"local_shell_call_output","id":"a","output":""}]`
	if got, err := responsesVendor.Repair([]byte(whole)); string(got) != whole {
		t.Errorf("%s, %v", got, err)
	}
}
