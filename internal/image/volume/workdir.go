package volume

import (
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mitten/mitten/internal/hostfs"
)

// DefaultWorkdir is for an image that names no working folder in which a workspace could lie.
const DefaultWorkdir = "/workspace"

const maxWorkdir = 1024

// CheckWorkdir refuses a place at which no workspace can be shown.
func CheckWorkdir(dir string) error {
	switch {
	case len(dir) > maxWorkdir || !utf8.ValidString(dir) || strings.ContainsFunc(dir, unicode.IsControl):
		return fmt.Errorf("workdir %.80q must be plain text of at most %d bytes", dir, maxWorkdir)
	case !path.IsAbs(dir):
		return fmt.Errorf("workdir %q must be an absolute path", dir)
	case path.Clean(dir) == "/" || hostfs.WithinAny(path.Clean(dir), []string{"/proc", "/sys", "/dev", "/.mitten"}):
		return fmt.Errorf("workdir %s cannot hold a workspace: name another folder, and give a command its own folder to start in", dir)
	}
	return nil
}
