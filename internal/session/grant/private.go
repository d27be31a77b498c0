package grant

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// IsDotenv reports whether file is a .env file, and not a template of one.
func IsDotenv(file string) bool {
	name := filepath.Base(file)
	if name != ".env" && !strings.HasPrefix(name, ".env.") ||
		slices.Contains([]string{".example", ".sample", ".template", ".dist", ".defaults"}, filepath.Ext(name)) {
		return false
	}
	info, err := os.Stat(file)
	return err == nil && !info.IsDir() // .env is a common name for a virtual environment too
}
