// Package gitconfig parses and spells git's config. PID 1 links it, and would start later for any import but strings.
package gitconfig

import "strings"

// A Setting is one line of a git config. Section and key are in lower case.
type Setting struct{ Section, Subsection, Key, Value string }

// Is reports whether s is a key with no subsection.
func (s Setting) Is(section, key string) bool {
	return s.Section == section && s.Key == key && s.Subsection == ""
}

// String spells a setting under a header of its own.
func (s Setting) String() string {
	header := s.Section
	if s.Subsection != "" {
		header += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\x00", "").Replace(s.Subsection) + `"`
	}
	return "[" + header + "]\n\t" + s.Key + " = " + Quote(s.Value) + "\n"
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
	section, subsection, dotted := strings.Cut(section, ".")
	if rest, ok = strings.CutPrefix(rest, "]"); ok {
		return section, subsection, rest, true
	}
	if rest, ok = strings.CutPrefix(strings.TrimLeft(rest, " \t\r"), `"`); !ok {
		return "", "", "", false
	}
	var b strings.Builder
	if dotted { // to git, [a.b "c"] is [a "b.c"]
		b.WriteString(subsection + ".")
	}
	for i := 0; i < len(rest) && rest[i] != '\n'; i++ {
		if rest[i] == '"' {
			rest, ok = strings.CutPrefix(rest[i+1:], "]")
			return section, b.String(), rest, ok
		}
		if rest[i] == '\\' && i+1 < len(rest) && rest[i+1] != '\n' { // git continues no header on the next line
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

// Quote spells a value.
func Quote(value string) string { return `"` + escaper.Replace(value) + `"` }

// SandboxMark starts each objects/info/alternates that a sandbox has written. To git it is a comment.
const SandboxMark = "# Written in a sandbox, so Mitten shows nothing on its account.\n"
