package shell

import (
	"slices"
	"strings"

	"github.com/mitten/mitten/policy"
	"github.com/mitten/mitten/tool"
)

const (
	// maxString is the longest argument or variable that Linux passes to a program.
	maxString = 128<<10 - 1
	// maxStrings bounds args and env together, at three quarters of what Linux usually takes.
	maxStrings = 3 << 19
	maxStdin   = 8 << 20
)

type input struct {
	Command        string            `json:"command" jsonschema:"A bash command line, or with args the program to run."`
	Args           []string          `json:"args,omitempty" jsonschema:"With these, even if empty, no shell runs."`
	Cwd            string            `json:"cwd,omitempty" jsonschema:"Default: the workspace."`
	Env            map[string]string `json:"env,omitempty" jsonschema:"Variables to add for this call."`
	Stdin          string            `json:"stdin,omitempty" jsonschema:"Text for standard input."`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty" jsonschema:"Default: the policy's timeout."`
	KeepState      bool              `json:"keep_state,omitempty" jsonschema:"Start from, and save, the session's folder and exported variables."`
}

// direct reports whether Command is a program rather than a command line.
func (in input) direct() bool { return in.Args != nil }

func (in input) environ() []string {
	env := make([]string, 0, len(in.Env))
	for name, value := range in.Env {
		env = append(env, name+"="+value)
	}
	slices.Sort(env)
	return env
}

func (in input) validate(p policy.Policy) error {
	switch {
	case strings.TrimSpace(in.Command) == "":
		return invalid("command is empty").WithHint("give a command line, such as ls -l")
	case len(in.Stdin) > maxStdin:
		return invalid("stdin has %d bytes, and the limit is %d", len(in.Stdin), maxStdin).
			WithHint("write it with fs:write_file and redirect from that file")
	}
	if err := CheckTimeout(p, in.TimeoutSeconds, "run the command in the background"); err != nil {
		return err
	}
	for name := range in.Env {
		if name == "" || strings.Contains(name, "=") {
			return invalid("env has a variable named %.80q", name).WithHint("a name is not empty and holds no =")
		}
	}

	total := 0
	for _, field := range []struct {
		name   string
		values []string
	}{{"command", []string{in.Command}}, {"cwd", []string{in.Cwd}}, {"an entry of args", in.Args}, {"an entry of env", in.environ()}} {
		for _, value := range field.values {
			if strings.IndexByte(value, 0) >= 0 {
				return invalid("%s holds a NUL byte, which no program can be given", field.name).
					WithHint("pass such data as stdin")
			}
			if len(value) > maxString {
				return invalid("%s has %d bytes, and the limit is %d", field.name, len(value), maxString).
					WithHint("pass long text as stdin, or write it with fs:write_file")
			}
			total += len(value) + 9 // The kernel also counts a terminator and a pointer.
		}
	}
	if total > maxStrings {
		return invalid("command, args and env take %d bytes together, and the limit is %d", total, maxStrings).
			WithHint("pass long lists as stdin, to xargs")
	}
	return nil
}

func invalid(format string, args ...any) *tool.Error {
	return tool.Errorf(tool.InvalidArguments, format, args...)
}
