package modelapi

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/mitten/mitten/tool"
)

// The tools that do the work of the vendors' own.
const (
	shellTool   = "system:shell"
	readTool    = "fs:read_file"
	listTool    = "fs:list_dir"
	writeTool   = "fs:write_file"
	replaceTool = "fs:str_replace"
	patchTool   = "fs:patch"
)

// A nativeTool is one that a vendor defines, and trains its models on, and that the client runs.
type nativeTool struct {
	definition object
	replaces   []string
}

var nativeTools = map[Vendor][]nativeTool{
	anthropicVendor: {
		{object{"type": "bash_20250124", "name": bashName}, []string{shellTool}},
		{object{"type": "text_editor_20250728", "name": editorName}, []string{readTool, writeTool, replaceTool}},
	},
	responsesVendor: {
		{object{"type": "shell", "environment": object{"type": "local"}}, []string{shellTool}},
		{object{"type": "apply_patch"}, []string{patchTool}},
	},
}

// DefineNative is [Vendor.Define] with each of the vendor's own tools in place of those that it replaces, if all of them are there.
func (v Vendor) DefineNative(entries []tool.Entry) json.RawMessage {
	tools := []object{}
	for _, native := range nativeTools[v] {
		rest := slices.DeleteFunc(slices.Clone(entries), func(e tool.Entry) bool { return slices.Contains(native.replaces, e.Name) })
		taken := slices.ContainsFunc(entries, func(e tool.Entry) bool { return e.Advertised == native.definition["name"] })
		if len(entries)-len(rest) == len(native.replaces) && !taken {
			entries, tools = rest, append(tools, native.definition)
		}
	}
	return v.defineAfter(tools, entries)
}

// A Step is one call of one of the session's tools.
type Step struct {
	Tool      string
	Arguments json.RawMessage
	// Unsound, when set, says why the call must not run.
	Unsound *tool.Error
	// Restart says that the shell forgets its kept state, and runs nothing.
	Restart bool

	follows *int64 // an insert's line
}

func step(name string, arguments object) Step {
	for key, value := range arguments {
		if raw, ok := value.(json.RawMessage); ok && !present(raw) {
			delete(arguments, key)
		}
	}
	return Step{Tool: name, Arguments: encode(arguments)}
}

// refused stands for a call that cannot be translated. The audit trail gets it as the model wrote it.
func refused(name string, written json.RawMessage, why *tool.Error) []Step {
	return []Step{{Tool: name, Arguments: written, Unsound: why}}
}

// Yield makes a call of a vendor's named tool an ordinary one, if the session has a tool of that name.
func (c *Call) Yield(has func(name string) bool) {
	if c.steps != nil && c.Name != "" && has(c.Name) {
		c.steps, c.view = nil, nil
	}
}

// Tool names the tool that the call starts with.
func (c *Call) Tool() string {
	if c.steps == nil {
		return c.Name
	}
	return c.steps[0].Tool
}

// size is how many results a call has.
func (c *Call) size() int {
	if c.kind == shellCall {
		return len(c.steps)
	}
	return 1
}

var errSkipped = tool.Errorf(tool.Failed, "this command did not run, since an earlier one of the same call was refused or did not finish")

// Run carries a call out by way of do. It returns one result, or one for each command of a shell_call.
func (c *Call) Run(do func(Step) tool.Result) (results []tool.Result) {
	if c.steps == nil {
		return []tool.Result{do(Step{Tool: c.Name, Arguments: c.Arguments, Unsound: c.Unsound})}
	}
	unsound := c.Unsound
	for _, s := range c.steps {
		if unsound != nil {
			s.Unsound = unsound
		}
		result := do(s)
		if c.view != nil {
			result = c.view.orFolder(result, do)
		} else if s.follows != nil {
			result = asInsert(result, *s.follows)
		}
		if len(results) > 0 && c.kind != shellCall { // the last result speaks for the call
			result.Notice, results = cmp.Or(result.Notice, results[0].Notice), nil
		}
		if results = append(results, result); !result.OK && c.kind != shellCall {
			break
		} else if !result.OK && unsound == nil {
			unsound = errSkipped
		}
	}
	return results
}
