package starter

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const lineWidth = 110

// render writes the entry. Go's quoting is valid YAML, and keeps every value
// on one line, so nothing in a client's file can add a key.
func (s *server) render() string {
	var lines []string
	add := func(key, value string) {
		if value != "" {
			lines = append(lines, "  "+key+": "+strconv.Quote(value))
		}
	}
	addTable := func(key string, table map[string]string) {
		if len(table) > 0 {
			lines = append(lines, "  "+key+":")
		}
		for _, name := range sortedKeys(table) {
			lines = append(lines, "    "+yamlKey(name)+": "+strconv.Quote(table[name]))
		}
	}
	add("image", s.image)
	add("command", s.command)
	if len(s.args) > 0 {
		lines = append(lines, "  args: "+list(s.args))
	}
	add("cwd", s.cwd)
	addTable("env", s.env)
	if s.policy != nil {
		lines = append(lines, "  policy:")
	}
	for _, line := range s.policy {
		lines = append(lines, "    "+line)
	}
	add("url", s.url)
	addTable("headers", s.headers)
	add("protocol_version", s.protocolVersion)
	add("start_timeout", s.startTimeout)
	if s.tools != nil {
		lines = append(lines, "  tools: "+list(s.tools))
	}

	text, indent := "\n", "  "
	if s.off != "" {
		text, indent = text+comment("  ", "Skipped "+s.name+": "+s.off+"."), "  # "
	}
	for _, note := range s.notes {
		text += comment("  ", note)
	}
	if len(lines) == 0 {
		return text
	}
	return text + indent + yamlKey(s.name) + ":\n" + indent + strings.Join(lines, "\n"+indent) + "\n"
}

func yamlKey(name string) string {
	if regexp.MustCompile(`^[A-Za-z_][\w-]*$`).MatchString(name) && !slices.Contains([]string{"null", "true", "false"}, strings.ToLower(name)) {
		return name
	}
	return strconv.Quote(name)
}

func list(values []string) string { return "[" + joined(values, strconv.Quote) + "]" }

// comment wraps prose, and leaves whole an indented line, which is there to be copied.
func comment(indent, text string) string {
	var out strings.Builder
	for line := range strings.SplitSeq(text, "\n") {
		for len(line) > lineWidth && line[0] != ' ' {
			cut := strings.LastIndexByte(line[:lineWidth], ' ')
			if cut < 0 {
				break
			}
			out.WriteString(indent + "# " + line[:cut] + "\n")
			line = line[cut+1:]
		}
		out.WriteString(indent + "# " + line + "\n")
	}
	return out.String()
}

// label makes a key from the client's file safe for a comment or an error.
func label(key string) string {
	if len(credentialsIn(key)) > 0 {
		return "(a key that looks like a credential)"
	}
	return strconv.Quote(key)
}

func joined(values []string, spell func(string) string) string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i] = spell(value)
	}
	return strings.Join(all, ", ")
}
