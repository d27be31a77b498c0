package display

import (
	"slices"
	"strings"
	"testing"
)

func TestNearest(t *testing.T) {
	known := []string{"fs:read_file", "fs:write_file", "system:shell", "read_paths", "timeout", "max_timeout", "path", "at"}
	for word, want := range map[string]string{
		"fs:raed_file":              "fs:read_file",
		"FS-READ-FILE":              "fs:read_file",
		"write_file":                "fs:write_file",
		"shell":                     "system:shell",
		"readPaths":                 "read_paths",
		"timout":                    "timeout",
		"timeout_seconds":           "timeout",
		"pth":                       "path",
		"it":                        "",
		"banana":                    "",
		"":                          "",
		strings.Repeat("path", 100): "",
	} {
		for range 2 {
			if got := Nearest(word, known); got != want {
				t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
			}
			slices.Reverse(known)
		}
	}
}
