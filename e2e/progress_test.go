//go:build linux

package e2e

import (
	"context"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestOutputComesAsMCPProgress(t *testing.T) {
	h := newMCPHost(t)
	for name, args := range map[string]map[string]any{
		"repl_run":     {"language": "python", "code": "import os, time\nprint('\\x07so far')\nwhile not os.path.exists('repl_run'): time.sleep(0.01)"},
		"system_shell": {"command": `printf '\aso far\n'; until test -e system_shell; do sleep 0.01; done`},
	} {
		client := h.connectAs("2025-11-25", &mcp.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			if strings.Contains(r.Params.Message, "so far") && !strings.Contains(r.Params.Message, "\a") {
				h.write(h.workspace+"/"+name, "") // the call waits for this
			}
		}}).client
		call := &mcp.CallToolParams{Name: name, Arguments: args, Meta: mcp.Meta{"progressToken": "mine"}}
		if r, err := client.CallTool(t.Context(), call); err != nil || r.IsError {
			t.Errorf("%s: %+v (%v)", name, r, err)
		}
	}
}
