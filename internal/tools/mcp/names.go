package mcp

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// family is the part of a server's tools' names before the colon.
func family(server string) string {
	return legal(server, 48, func(c rune) bool { return unicode.IsLetter(c) || unicode.IsDigit(c) || strings.ContainsRune("_-.", c) })
}

// Status is the name of the entry that says why a server is unavailable. No tool has it.
func Status(server string) string { return family(server) + ":*" }

func toolName(server, own string) string {
	return family(server) + ":" + legal(own, 160, func(c rune) bool { return unicode.IsPrint(c) && c != ' ' && c != '*' && c != utf8.RuneError })
}

// legal returns name, or if it must be altered a form with a hash, which keeps
// it distinct whatever other names there are.
func legal(name string, longest int, allowed func(rune) bool) string {
	clean := strings.Map(func(c rune) rune {
		if allowed(c) {
			return c
		}
		return '_'
	}, name)
	if clean == name && name != "" && len(name) <= longest {
		return name
	}
	return strings.ToValidUTF8(clean[:min(len(clean), longest)], "") + suffix(name)
}

func suffix(name string) string { return fmt.Sprintf("_%.4x", sha256.Sum256([]byte(name))) }
