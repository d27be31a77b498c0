package gitmeta

import (
	"path/filepath"
	"strings"

	"github.com/mitten/mitten/internal/hostfs"
)

const (
	maxConfigBytes  = 4 << 20 // over all the files that one reader opens
	maxConfigFiles  = 64
	maxIncludeDepth = 10 // git's own limit
)

// A Setting is one line of a git config. Section and key are in lower case.
type Setting struct{ Section, Subsection, Key, Value string }

func (s Setting) is(section, key string) bool {
	return s.Section == section && s.Key == key && s.Subsection == ""
}

// A configReader reads config files and their includes within a budget.
type configReader struct {
	host  *hostfs.Reader
	home  string
	files int
	bytes int64
	// open returns the link-free path to read for a file, or "" to skip it.
	open func(path string) string
	// holds decides a condition of includeIf that was found in folder dir.
	holds func(condition, dir string) bool
}

// read visits the settings of a file in git's order, and reports whether the
// budget covered them all.
func (c *configReader) read(path string, depth int, visit func(Setting)) (complete bool) {
	if depth > 0 {
		if c.files--; c.files < 0 || depth > maxIncludeDepth {
			return false
		}
	}
	real := c.open(path)
	text, ok := ReadFile(c.host, real, c.bytes)
	if !ok {
		info := c.host.Lstat(real)
		return info == nil || info.Size() <= c.bytes
	}
	c.bytes -= int64(len(text))
	complete = true
	dir, _ := filepath.Split(path)
	settings, _ := Settings(text)
	for _, s := range settings {
		if s.is("include", "path") || s.Section == "includeif" && s.Key == "path" && c.holds(s.Subsection, dir) {
			if s.Value != "" && !c.read(from(dir, c.expand(s.Value)), depth+1, visit) {
				complete = false
			}
			continue
		}
		visit(s)
	}
	return complete
}

func (c *configReader) expand(path string) string {
	path = strings.TrimPrefix(path, ":(optional)") // since git 2.52, for a path that may be missing
	if rest, ok := strings.CutPrefix(path, "~/"); ok && c.home != "" {
		return strings.TrimSuffix(c.home, "/") + "/" + rest
	}
	return path
}

// Settings returns those of a config up to the first syntax error, at which git would refuse to run.
func Settings(text string) (list []Setting, whole bool) {
	rest := strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	var s Setting
	for ok := true; ok; {
		rest = strings.TrimLeft(rest, " \t\r\n")
		switch {
		case rest == "":
			return list, !strings.Contains(text, "\x00")
		case rest[0] == '#' || rest[0] == ';':
			_, rest, _ = strings.Cut(rest, "\n")
		case rest[0] == '[':
			s.Section, s.Subsection, rest, ok = parseHeader(rest[1:])
		default:
			s.Key, rest = parseName(rest)
			rest = strings.TrimLeft(rest, " \t")
			if after, assigned := strings.CutPrefix(rest, "="); assigned {
				s.Value, rest, ok = parseValue(after)
			} else {
				s.Value, ok = "true", rest == "" || rest[0] == '\n'
			}
			if ok = ok && s.Key != ""; ok {
				list = append(list, s)
			}
		}
	}
	return list, false
}

func parseName(text string) (name, rest string) {
	rest = strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '-' || r == '.' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	})
	return strings.ToLower(text[:len(text)-len(rest)]), rest
}

// parseHeader parses what follows the "[" of a section header.
func parseHeader(text string) (section, subsection, rest string, ok bool) {
	section, rest = parseName(text)
	if rest, ok = strings.CutPrefix(rest, "]"); ok {
		section, subsection, _ = strings.Cut(section, ".")
		return section, subsection, rest, true
	}
	if rest, ok = strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`); !ok {
		return "", "", "", false
	}
	var b strings.Builder
	for i := 0; i < len(rest) && rest[i] != '\n'; i++ {
		if rest[i] == '"' {
			rest, ok = strings.CutPrefix(rest[i+1:], "]")
			return section, b.String(), rest, ok
		}
		if rest[i] == '\\' && i+1 < len(rest) {
			i++
		}
		b.WriteByte(rest[i])
	}
	return "", "", "", false
}

// parseValue parses what follows the "=" of a setting.
func parseValue(text string) (value, rest string, ok bool) {
	var b []byte
	kept, quoted := 0, false // b[kept:] is white space that may prove to be trailing
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\n' || !quoted && (c == '#' || c == ';'):
			return string(b[:kept]), text[i:], !quoted
		case !quoted && (c == ' ' || c == '\t' || c == '\r'):
			if len(b) > 0 {
				b = append(b, c)
			}
			continue
		case c == '"':
			quoted = !quoted
		case c == '\\':
			if i++; i < len(text) && text[i] != '\n' {
				at := strings.IndexByte(`ntb\"`, text[i])
				if at < 0 {
					return "", "", false
				}
				b = append(b, "\n\t\b\\\""[at])
			}
		default:
			b = append(b, c)
		}
		kept = len(b)
	}
	return string(b[:kept]), "", !quoted
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`, "\b", `\b`, "\x00", "")

func quote(value string) string { return `"` + escaper.Replace(value) + `"` }
