package config

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/mitten/mitten/internal/box"
)

// CheckIsolation refuses every kind of sandbox that Mitten cannot build.
func CheckIsolation(kind string) error {
	return oneOf(kind, box.KindNames()...)
}

func oneOf(value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	last := len(choices) - 1
	return fmt.Errorf("%q is not %s or %s", value, strings.Join(choices[:last], ", "), choices[last])
}

func checkToolPatterns(patterns []string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil || !isWord(pattern) {
			return fmt.Errorf(`%q is not a tool's name or a glob such as "fs:*"`, pattern)
		}
	}
	return nil
}

func checkCommands(names []string) error {
	for _, name := range names {
		if !isWord(name) {
			return fmt.Errorf("%q is not a command's name; list each program alone, without arguments", name)
		}
	}
	return nil
}

func isWord(text string) bool { return text != "" && !strings.ContainsFunc(text, unicode.IsSpace) }
