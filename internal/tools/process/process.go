// Package process provides the process:* tools, for work that outlives a call.
package process

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/session/jobs"
	"github.com/mitten/mitten/internal/session/scope"
	"github.com/mitten/mitten/internal/tools/shell"
	"github.com/mitten/mitten/tool"
)

// Tools returns the five tools. options is the shell's allowlist.
func Tools(options shell.Options) []tool.Tool {
	begin := tool.New("process:start", "Start a long-running command, such as a dev server, and return at once with its id. "+
		"It runs in the shell's sandbox until process:stop.", scope.Handler(start))
	begin.Like = shell.Name
	begin.Inspect = tool.Inspector(scope.Handler(func(ctx context.Context, call *scope.Call, in startInput) (tool.Intent, error) {
		if err := in.check(); err != nil {
			return tool.Intent{}, err
		}
		return options.Inspect(ctx, call, in.launch())
	}))

	read := tool.New("process:output", "Read a background process's output. Pass the cursor of the last read to get only what is new.", scope.Handler(output))
	read.ReadOnly, read.OwnTimeout = true, true
	all := tool.New("process:list", "List the session's background processes.", scope.Handler(list))
	all.ReadOnly = true
	tools := []tool.Tool{
		begin, read, all,
		tool.New("process:input", "Send text to a process's input. No newline is added.", scope.Handler(input)),
		tool.New("process:stop", "End a background process and all that it started, by force after 3 seconds.", scope.Handler(stop)),
	}
	for i := range tools {
		tools[i].OwnOutputLimit = true
	}
	return tools
}

// Bounds on a terminal, whose screen must fit in a result.
const maxRows, maxColumns = 100, 300

type startInput struct {
	Command string            `json:"command" jsonschema:"A bash command line, or with args the program to run."`
	Args    []string          `json:"args,omitempty" jsonschema:"With these, even if empty, no shell runs."`
	Cwd     string            `json:"cwd,omitempty" jsonschema:"Default: the workspace."`
	Env     map[string]string `json:"env,omitempty" jsonschema:"Variables to add."`
	Publish []int             `json:"publish,omitempty" jsonschema:"TCP ports to open to the user. Other calls reach them without this."`

	Terminal bool `json:"terminal,omitempty" jsonschema:"Run it on a terminal, whose screen process:output shows."`
	Rows     int  `json:"rows,omitempty" jsonschema:"The terminal's height. Default 24."`
	Columns  int  `json:"columns,omitempty" jsonschema:"Its width. Default 80."`
}

func (in startInput) launch() shell.Launch {
	return shell.Launch{Command: in.Command, Args: in.Args, Cwd: in.Cwd, Env: in.Env}
}

func (in startInput) check() error {
	if i := slices.IndexFunc(in.Publish, func(port int) bool { return port < 1 || port > 65535 }); i >= 0 {
		return tool.Errorf(tool.InvalidArguments, "publish has %d, and a port is from 1 to 65535", in.Publish[i])
	}
	switch {
	case !in.Terminal && (in.Rows != 0 || in.Columns != 0):
		return tool.Errorf(tool.InvalidArguments, "rows and columns are a terminal's").WithHint("set terminal too")
	case in.Rows < 0 || in.Rows > maxRows || in.Columns < 0 || in.Columns > maxColumns:
		return tool.Errorf(tool.InvalidArguments, "a terminal has from 1 to %d rows, and from 1 to %d columns", maxRows, maxColumns)
	}
	return nil
}

// status is a job as the tools report it.
type status struct {
	ID       string            `json:"id"`
	Command  string            `json:"command"`
	Running  bool              `json:"running"`
	ExitCode *int              `json:"exit_code,omitempty"`
	Ports    map[string]string `json:"ports"`
	Adopted  bool              `json:"adopted,omitempty"`
}

func statusOf(j *jobs.Job) status {
	s := status{ID: j.ID, Command: j.Command, Running: j.Running(), Ports: map[string]string{}, Adopted: j.Adopted}
	if exit, _, _ := j.Outcome(); exit != nil && !s.Running {
		s.ExitCode = &exit.Code
	}
	if s.Running {
		s.Ports = j.Addresses()
	}
	return s
}

func (s status) Render() string {
	text := fmt.Sprintf("%s %s: %s", s.ID, state(s.Running, s.ExitCode), s.Command)
	for _, port := range slices.Sorted(maps.Keys(s.Ports)) {
		text += fmt.Sprintf("\n  its port %s is published at %s", port, s.Ports[port])
	}
	return text
}

func state(running bool, exitCode *int) string {
	switch {
	case running:
		return "is running"
	case exitCode != nil:
		return fmt.Sprint("ended with exit code ", *exitCode)
	default:
		return "has ended"
	}
}

func start(ctx context.Context, call *scope.Call, in startInput) (status, error) {
	sb, command, err := in.launch().Prepare(ctx, call)
	if err != nil {
		return status{}, err
	}
	// On a pipe Python would hold back the line that says a server is ready.
	command.Env = slices.Insert(command.Env, 0, "PYTHONUNBUFFERED=1")
	if in.Terminal {
		command.Terminal = &box.Terminal{Rows: uint16(cmp.Or(in.Rows, 24)), Cols: uint16(cmp.Or(in.Columns, 80))}
	}
	label := display.Clip(strings.Join(append([]string{in.Command}, in.Args...), " "), 200)
	j, err := call.Jobs.Start(ctx, sb, command, label, slices.Compact(slices.Sorted(slices.Values(in.Publish))))
	if err != nil {
		return status{}, notStarted(ctx, err)
	}
	// However fast it ends, the caller learns what was published.
	return status{ID: j.ID, Command: j.Command, Running: true, Ports: j.Addresses()}, nil
}

func notStarted(ctx context.Context, err error) error {
	return shell.NotStarted(ctx, err, func(failed *box.StartError) error {
		if failed.Code == 126 {
			return tool.Errorf(tool.Failed, "%s", failed.Message)
		}
		return tool.Errorf(tool.NotFound, "%s", failed.Message)
	})
}

type idInput struct {
	ID string `json:"id"`
}

// stopped keeps the exit code under another name: the stop itself has succeeded.
type stopped struct {
	ID       string `json:"id"`
	Running  bool   `json:"running"`
	ExitedAs *int   `json:"process_exit_code,omitempty"`
}

func (s stopped) Render() string { return s.ID + " " + state(s.Running, s.ExitedAs) }

func stop(ctx context.Context, call *scope.Call, in idInput) (stopped, error) {
	j, err := call.Jobs.Find(in.ID)
	if err != nil {
		return stopped{}, err
	}
	j.Stop(ctx)
	s := statusOf(j)
	if s.Running {
		err = tool.Errorf(tool.Failed, "%s did not end, even when killed", j.ID).WithHint("it ends with the session")
	}
	return stopped{ID: s.ID, Running: s.Running, ExitedAs: s.ExitCode}, err
}

type textInput struct {
	ID    string `json:"id" jsonschema:"The id from process:start."`
	Text  string `json:"text,omitempty" jsonschema:"At most 1 MiB."`
	Close bool   `json:"close,omitempty" jsonschema:"End the input after this text."`
}

type sent struct {
	BytesWritten int  `json:"bytes_written"`
	Closed       bool `json:"closed"`
}

func input(ctx context.Context, call *scope.Call, in textInput) (sent, error) {
	j, err := call.Jobs.Find(in.ID)
	if err == nil {
		err = j.Send([]byte(in.Text), in.Close)
	}
	if err != nil {
		return sent{}, err
	}
	return sent{BytesWritten: len(in.Text), Closed: in.Close}, nil
}

// maxListed bounds process:list, since a call can leave thousands of processes behind.
const maxListed = 200

type listing struct {
	Processes []status `json:"processes"`
	Truncated bool     `json:"truncated,omitempty"`
}

func (l listing) Render() string {
	if len(l.Processes) == 0 {
		return "no background processes"
	}
	var lines []string
	for _, s := range l.Processes {
		lines = append(lines, s.Render())
	}
	if l.Truncated {
		lines = append(lines, "[there are more]")
	}
	return strings.Join(lines, "\n")
}

func list(ctx context.Context, call *scope.Call, _ struct{}) (listing, error) {
	call.AdoptStrays(false)
	all := call.Jobs.List()
	out := listing{Processes: []status{}, Truncated: len(all) > maxListed}
	for _, j := range all[:min(len(all), maxListed)] {
		out.Processes = append(out.Processes, statusOf(j))
	}
	return out, nil
}
