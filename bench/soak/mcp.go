package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// mcpMode, as the first argument, makes this program an MCP server.
const mcpMode = "mcp-server"

type object = map[string]any

func mcpProgram(dir string) string { return filepath.Join(dir, "bin", mcpMode) }

// installMCP copies this program, since go run leaves it under /tmp, which no sandbox sees.
func installMCP(dir string) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if err := os.Mkdir(filepath.Dir(mcpProgram(dir)), 0o755); err != nil {
		return err
	}
	return os.WriteFile(mcpProgram(dir), self, 0o755)
}

// serveMCP offers the tools echo_0 and up. Each says who it is, where it runs and
// what it was given. With hang, it reports progress and never answers.
func serveMCP(count string) {
	n, _ := strconv.Atoi(count)
	out := json.NewEncoder(os.Stdout)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var request struct {
			ID     json.RawMessage
			Method string
			Params struct {
				ProtocolVersion, Name string
				Meta                  object `json:"_meta"`
				Arguments             struct {
					Text string
					Hang bool
				}
			}
		}
		if json.Unmarshal(lines.Bytes(), &request) != nil || request.ID == nil {
			continue
		}
		p, reply := request.Params, object{"jsonrpc": "2.0", "id": request.ID}
		switch {
		case request.Method == "initialize":
			reply["result"] = object{"protocolVersion": p.ProtocolVersion, "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "soak", "version": "1"}}
		case request.Method == "tools/list":
			reply["result"] = object{"tools": echoTools(n)}
		case p.Arguments.Hang:
			reply = object{"jsonrpc": "2.0", "method": "notifications/progress", "params": object{"progressToken": p.Meta["progressToken"], "progress": 1}}
		default:
			text := p.Name + " " + os.Getenv("MITTEN_WORKSPACE") + " " + p.Arguments.Text
			reply["result"] = object{"content": []object{}, "structuredContent": object{"content": text}}
		}
		if out.Encode(reply) != nil {
			return
		}
	}
}

func echoTools(n int) []object {
	tools := make([]object, n)
	for i := range tools {
		tools[i] = object{
			"name": fmt.Sprint("echo_", i), "description": fmt.Sprint("Repeats a text, as number ", i, "."),
			"inputSchema": object{"type": "object", "properties": object{"text": object{"type": "string"}, "hang": object{"type": "boolean"}}},
		}
	}
	return tools
}
