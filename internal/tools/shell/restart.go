package shell

import (
	"context"
	"encoding/json"

	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/tool"
)

// Restart returns a system:shell that runs nothing, and forgets what keep_state saved.
func Restart() tool.Tool {
	return tool.Tool{
		Name: Name, Description: "Forget the kept folder and variables.",
		Parameters: json.RawMessage(`{"type":"object","properties":{"restart":{"type":"boolean"}}}`),
		Run: scope.Handler(func(_ context.Context, call *scope.Call, _ json.RawMessage) (any, error) {
			call.Values.Delete(stateKey{})
			return restarted{true}, nil
		}),
	}
}

type restarted struct {
	Restarted bool `json:"restarted"`
}

func (restarted) Render() string {
	return "the shell has restarted, in the workspace and with its first variables; background processes go on"
}
