package hostfs

import (
	"os"
	"path/filepath"
)

// UserPath is a name in one of the user's XDG folders, or "" for a user without a home folder. It ignores relative
// values, as the XDG specification says. They would start at the current folder, which is usually the workspace.
func UserPath(variable, underHome, name string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, name)
	}
	if home, err := os.UserHomeDir(); err == nil && filepath.IsAbs(home) {
		return filepath.Join(home, underHome, name)
	}
	return ""
}

// DefaultState is the state folder used when none is named.
func DefaultState() string { return UserPath("XDG_STATE_HOME", ".local/state", "mitten") }

// Logins is where a state folder keeps the tokens of remote MCP servers.
func Logins(state string) string { return filepath.Join(state, "logins") }
