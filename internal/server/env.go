package server

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect"

	"github.com/mitten/mitten/internal/permit/cmdline"
)

// The kernel takes no variable of more than 128 KiB.
const maxVariables, maxEnv = 256, 128 << 10

var variableName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`) })

// allowEnv is asked whenever a session opens, since the config may have changed. No message holds a value.
func (s *Server) allowEnv(env map[string]string) error {
	shell, size := s.Config.Shell, 0
	for name, value := range env {
		size += len(name) + len("=") + len(value) + len("\x00")
		switch {
		case !variableName().MatchString(name):
			name, _, _ = strings.Cut(name, "=")
			return status(connect.CodeInvalidArgument, "env: the name that starts %.40q may hold only letters, digits and _, and no digit first", name)
		case strings.Contains(value, "\x00"):
			return status(connect.CodeInvalidArgument, "env: the value of %.40s holds a NUL", name)
		case (shell.Unlisted == "ask" || shell.Unlisted == "deny") && cmdline.Steers(name) && !slices.Contains(shell.Allow, name+"="):
			return status(connect.CodePermissionDenied, "env: %.40s changes what commands run, and shell.unlisted is %s: the operator can add %.40s= to shell.allow", name, shell.Unlisted, name)
		}
	}
	if len(env) > maxVariables || size > maxEnv {
		return status(connect.CodeInvalidArgument, "env: give at most %d variables, of %d KiB together", maxVariables, maxEnv>>10)
	}
	return nil
}

func entriesOfEnv(env map[string]string) (entries []string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries = append(entries, name+"="+env[name])
	}
	return entries
}
