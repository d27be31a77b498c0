package starter

import (
	"path/filepath"
	"regexp"
	"strings"
)

// escape keeps the config's reader from taking ${ for a variable.
func escape(text string) string { return strings.ReplaceAll(text, "${", "$${") }

// translate rewrites a value in the config's syntax, without its credentials.
// The key is the variable, header or flag that it belongs to. A value that the
// server will see may refer to the server's own variables.
func (s *server) translate(text, key string, seenByServer bool) string {
	if text == "~" && seenByServer {
		// A variable without a name is always empty, and only a leading ~ expands.
		s.note("${:-}~ is a plain ~, as the client passed it.")
		return "${:-}~"
	}
	var out strings.Builder
	end := 0
	references := regexp.MustCompile(`\$\{([^{}]*)\}`).FindAllStringSubmatchIndex(text, -1)
	for _, at := range references {
		before, reference := text[end:at[0]], text[at[2]:at[3]]
		name, _, _ := strings.Cut(reference, ":-")
		_, own := s.env[name]
		meaning, known := "", false
		if !own || !seenByServer || name == key || s.env[name] == "${"+reference+"}" {
			meaning, known = s.resolve(reference)
		}
		if !known {
			meaning = "$${" + s.withhold(reference, "") + "}"
			s.note("$${…} reaches the server as ${…}, unexpanded.")
		}
		before, dollar := strings.CutSuffix(s.withholdPiece(before, key), "$")
		out.WriteString(before)
		if dollar {
			// Right before a variable, a $ would escape it.
			out.WriteString("${:-$}")
		}
		out.WriteString(meaning)
		end = at[1]
	}
	if end == 0 {
		return s.withhold(text, key)
	}
	return out.String() + s.withholdPiece(text[end:], key)
}

// withholdPiece takes the text around a variable for a scheme or a separator,
// unless it has a word that is long enough to be a credential.
func (s *server) withholdPiece(text, key string) string {
	if !regexp.MustCompile(`[\w-]{8}`).MatchString(text) {
		key = ""
	}
	return s.withhold(text, key)
}

// translateVariable also reads a value that is just $NAME, as Gemini does.
func (s *server) translateVariable(name, text string) string {
	if s.dialect == shell && regexp.MustCompile(`^\$[A-Z_][A-Z0-9_]*$`).MatchString(text) {
		return s.variable(text[1:])
	}
	return s.translate(text, name, text == "~")
}

// translateHeader takes any header for a credential, unless it is known to be none.
func (s *server) translateHeader(name, text string) string {
	if s.dialect == shell {
		text = regexp.MustCompile(`(^| )\$([A-Z_][A-Z0-9_]*)$`).ReplaceAllString(text, "$1$${$2}")
	}
	harmless := regexp.MustCompile(`(?i)^(accept.*|content-type|user-agent|.*-version)$`).MatchString(name)
	switch {
	case text == "" || harmless:
		return s.translate(text, "", true)
	case strings.Contains(text, "${"):
		return s.translate(text, "token", true)
	}
	return s.replaceWhole(text, name)
}

// resolve returns what stands in the config for a client's ${reference}.
func (s *server) resolve(reference string) (string, bool) {
	kind, rest, _ := strings.Cut(reference, ":")
	switch {
	case s.dialect == plain:
		return "", false
	case kind == "env" && isVariable(rest):
		return s.variable(rest), true
	case kind == "input" && rest != "":
		s.note("The client asked for %s; here it is a variable.", label(rest))
		return s.variable(variableName(rest)), true
	case reference == "workspaceFolder", reference == "workspaceRoot":
		return s.projectFolder(), true
	case reference == "workspaceFolderBasename" && s.project != "":
		return escape(filepath.Base(s.project)), true
	case reference == "userHome":
		return "${HOME}", true
	case reference == "pathSeparator", reference == "/":
		return "/", true
	case s.dialect != shell || !isVariable(kind):
		return "", false
	case reference == kind:
		return s.variable(kind), true
	case strings.HasPrefix(rest, "-"):
		if fallback := rest[1:]; !isCredential(kind, fallback) && len(credentialsIn(fallback)) == 0 {
			return "${" + reference + "}", true
		}
		s.note("The default of %s looked like a credential, and was left out.", kind)
		return s.variable(kind), true
	}
	return "", false
}

// variable refers to one of Mitten's own variables. It has an empty default,
// so that one server's missing variable does not stop the config from loading.
func (s *server) variable(name string) string {
	if !isVariable(name) {
		name = variableName(name)
	}
	if name == "HOME" || name == "PATH" {
		return "${" + name + "}"
	}
	s.note("Needs %s in Mitten's environment.", name)
	return "${" + name + ":-}"
}

func (s *server) projectFolder() string {
	if s.project != "" {
		return escape(s.project)
	}
	s.note("${PWD:-.}, the folder in which Mitten starts, stands for the client's project folder.")
	return "${PWD:-.}"
}

func isVariable(name string) bool {
	return regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(name)
}

func variableName(text string) string {
	name := strings.Trim(regexp.MustCompile(`[^A-Z0-9]+`).ReplaceAllString(strings.ToUpper(text), "_"), "_")
	if !isVariable(name) {
		return "MCP_" + name
	}
	return name
}
