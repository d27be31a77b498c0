// Package fs provides the fs:* tools. They only word requests and replies: the
// sandbox's PID 1 does the work, so the supervisor opens no path that a model named.
package fs

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/mitten/mitten/tool"
)

// Tools returns the file tools. Their calls need a [scope.Scope] in the context.
func Tools() []tool.Tool {
	return []tool.Tool{readTool(), writeTool(), replaceTool(), patchTool(), listTool(), globTool(), grepTool(), deleteTool()}
}

// param is one property of a tool's schema. The schemas are written out, since
// one derived from a struct has no bounds or choices, and deriving it would be
// paid for at every start.
type param struct {
	name     string
	required bool

	Type        string   `json:"type"`
	Description string   `json:"description"`
	Enum        []string `json:"enum,omitempty"`
	MinLength   int      `json:"minLength,omitempty"`
	Minimum     *int     `json:"minimum,omitempty"`
}

func text(name, description string) param {
	return param{name: name, Type: "string", Description: description}
}

func flag(name, description string) param {
	return param{name: name, Type: "boolean", Description: description}
}

func number(name string, minimum int, description string) param {
	return param{name: name, Type: "integer", Description: description, Minimum: &minimum}
}

func required(p param) param {
	p.required = true
	return p
}

func nonEmpty(p param) param {
	p.MinLength = 1
	return required(p)
}

func pathParam(what string) param {
	return text("path", what+".")
}

func encodingParam(description string) param {
	p := text("encoding", description)
	p.Enum = []string{"utf-8", base64Encoding}
	return p
}

func charsetParam() param {
	return text("charset", "If not UTF-8, such as Shift_JIS.")
}

const base64Encoding = "base64"

// schema keeps the parameters in the order given, which is the order in which
// a model then writes its arguments.
func schema(params ...param) json.RawMessage {
	var properties, needed []string
	for _, p := range params {
		property, _ := json.Marshal(p)
		properties = append(properties, fmt.Sprintf("%q:%s", p.name, property))
		if p.required {
			needed = append(needed, strconv.Quote(p.name))
		}
	}
	s := `{"type":"object","additionalProperties":false,"properties":{` + strings.Join(properties, ",") + "}"
	if needed != nil {
		s += `,"required":[` + strings.Join(needed, ",") + "]"
	}
	return json.RawMessage(s + "}")
}
