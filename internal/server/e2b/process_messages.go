package e2b

import "encoding/json"

// The messages of the service process.Process, as its JSON spells them.

type processConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct{ Rows, Cols uint16 }
}

type startRequest struct {
	Process processConfig
	Pty     *terminal
	Tag     string
	// Stdin is open unless it is false.
	Stdin *bool
}

// processRequest is every request about a process that has started.
type processRequest struct {
	Process struct {
		PID int
		Tag string
	}
	Pty   *terminal
	Input struct{ Stdin, Pty []byte }
	// Signal is a name or a number.
	Signal json.RawMessage
}

type inputMessage struct{ Start, Data *processRequest }

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes"`
}

type processMessage struct {
	Event processEvent `json:"event"`
}

type processEvent struct {
	Start     *processStart  `json:"start,omitempty"`
	Data      *processOutput `json:"data,omitempty"`
	End       *processEnd    `json:"end,omitempty"`
	KeepAlive *empty         `json:"keepalive,omitempty"`
}

type processStart struct {
	PID int `json:"pid"`
}

type processOutput struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	Pty    []byte `json:"pty,omitempty"`
}

type processEnd struct {
	ExitCode int    `json:"exitCode"`
	Exited   bool   `json:"exited"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}
