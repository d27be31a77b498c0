package starter

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

var urlKeys = []string{"httpUrl", "url", "serverUrl"}

// server is one entry of mcp_servers. Its values are in the config's syntax,
// and hold no credential.
type server struct {
	name    string
	dialect dialect
	project string

	command, cwd, url, protocolVersion string
	startTimeout, image                string
	// policy holds the lines of that block, which only a container's mounts and limits fill.
	policy                       []string
	args, tools, excluded, asked []string
	env, headers                 map[string]string

	// off is why the entry is written as a comment, if it is.
	off   string
	notes []string
	// withheld maps each variable that stands for a credential to its value. All
	// servers share it, so that none is handed the credential of another.
	withheld      map[string]string
	hadCredential bool
}

// newServer converts an entry, and adds its name to those taken.
func newServer(e entry, taken map[string]bool, withheld map[string]string) (*server, error) {
	s := &server{name: freeName(e.name, taken), dialect: e.dialect, project: e.project, withheld: withheld}
	if s.name != e.name {
		s.note("Was named %s.", label(e.name))
	}
	f := newFields(e.fields)
	if f.left["name"] == e.name {
		delete(f.left, "name")
	}
	s.command, s.args, s.cwd, s.url = f.text("command"), f.list("args"), f.text("cwd"), f.text(urlKeys...)
	s.env, s.headers = f.table("env"), f.table("headers", "http_headers")
	s.protocolVersion = escape(f.text("protocol_version", "protocolVersion"))
	if limit, err := time.ParseDuration(fmt.Sprint(f.left["startup_timeout_sec"]) + "s"); err == nil && limit > 0 {
		s.startTimeout = limit.String()
		delete(f.left, "startup_timeout_sec")
	}
	s.excluded = f.list("excludeTools", "disabledTools", "disabled_tools")
	s.takeToolSettings(f)
	s.tools = f.list("includeTools", "enabled_tools", "tools")
	for i, name := range s.tools {
		s.tools[i] = escape(name)
	}
	transport := strings.ToLower(f.text("type", "transport"))
	disabled := f.is("disabled", true)
	disabled = f.is("enabled", false) || disabled

	s.splitCommand()
	var unfit error
	if among(s.program(), "docker podman nerdctl docker-compose") {
		unfit = s.takeContainer()
	}
	if s.image == "" {
		s.translateAll()
	}
	s.takeVariables(f)
	switch {
	case f.err != nil:
		return nil, f.err
	case s.command+s.image+s.url == "" && !disabled:
		return nil, errors.New("it has neither a command nor a url; give one, or remove the server")
	}
	s.decide(transport, disabled, unfit)
	s.advise()
	if len(f.left) > 0 {
		s.note("Not carried over: %s.", joined(sortedKeys(f.left), label))
	}
	return s, nil
}

func freeName(wanted string, taken map[string]bool) string {
	base := cmp.Or(strings.Trim(regexp.MustCompile(`[^A-Za-z0-9_-]+`).ReplaceAllString(wanted, "-"), "-"), "server")
	// A longer name would get a hash in the names of its tools, and so miss its rules.
	base = base[:min(len(base), 44)]
	name := base
	for n := 2; taken[name]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	taken[name] = true
	return name
}

func (s *server) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
	}
}

// splitCommand takes apart "npx -y server", which Cursor accepts as a command.
// A path may hold a space, so only a bare program name is split off.
func (s *server) splitCommand() {
	words := strings.Fields(s.command)
	if len(words) > 1 && !strings.ContainsAny(words[0], `/\$`) && !strings.ContainsAny(s.command, `"'`) {
		s.command, s.args = words[0], append(words[1:], s.args...)
		s.note("Its command was split at the spaces.")
	}
}

// translateAll rewrites the values from the client's syntax to the config's.
func (s *server) translateAll() {
	s.command, s.cwd = s.translate(s.command, "", false), s.translate(s.cwd, "", false)
	s.url = s.translate(s.url, "", false)
	flag := ""
	for i, arg := range s.args {
		if strings.HasPrefix(arg, "--") || strings.HasPrefix(arg, "-") && len(arg) == 2 {
			flag = ""
		}
		s.args[i] = s.translate(arg, flag, true)
		flag = ""
		if strings.HasPrefix(arg, "-") && !strings.Contains(arg, "=") {
			flag = arg
		}
	}
	for _, name := range sortedKeys(s.env) {
		s.env[name] = s.translateVariable(name, s.env[name])
	}
	for _, name := range sortedKeys(s.headers) {
		s.headers[name] = s.translateHeader(name, s.headers[name])
	}
	// In the config, a relative path would start at the config file.
	if isRelative(s.cwd) {
		s.cwd = s.inProject(s.cwd)
	}
	if isRelative(s.command) && strings.Contains(s.command, "/") {
		if s.cwd == "" {
			s.command = s.inProject(s.command)
		} else {
			s.command = filepath.Join(s.cwd, s.command)
		}
	}
}

func isRelative(path string) bool { return path != "" && !strings.ContainsAny(path[:1], "/~$") }

func (s *server) inProject(path string) string {
	if path = filepath.Clean(path); path == "." {
		return s.projectFolder()
	}
	return s.projectFolder() + "/" + path
}

// takeToolSettings reads Codex's tables for single tools. Under "writes" it asks unless the
// server calls the tool read-only, a claim that Mitten does not trust.
func (s *server) takeToolSettings(f *fields) {
	asks := func(mode string) bool { return mode == "prompt" || mode == "writes" }
	if asks(f.text("default_tools_approval_mode")) {
		s.asked = append(s.asked, "*")
		s.note("Codex asked before its tools by default; a rule now asks before all of them.")
	}
	tools, ok := f.left["tools"].(object)
	if !ok {
		return
	}
	delete(f.left, "tools")
	for _, name := range sortedKeys(tools) {
		settings, ok := tools[name].(object)
		if !ok {
			f.expected("tools."+name, "a table")
		}
		own := newFields(settings)
		if asks(own.text("approval_mode")) {
			s.asked = append(s.asked, name)
		}
		if own.is("enabled", false) {
			s.excluded = append(s.excluded, name)
		}
		for key, value := range own.left {
			f.left["tools."+name+"."+key] = value
		}
		f.err = cmp.Or(f.err, own.err)
	}
}

// takeVariables reads the keys with which Codex names variables in place of values.
func (s *server) takeVariables(f *fields) {
	variables, _ := f.left["env_vars"].([]any)
	for i, item := range variables {
		if described, ok := item.(object); ok {
			variables[i] = described["name"]
			if described["source"] == "remote" {
				s.note("Codex took %s from a remote machine's environment.", label(fmt.Sprint(described["name"])))
			}
		}
	}
	for _, name := range f.list("env_vars") {
		if _, given := s.env[name]; !given && s.image == "" { // a container gets only what -e names
			s.env[name] = s.variable(name)
		}
	}
	headers := f.table("env_http_headers")
	for _, header := range sortedKeys(headers) {
		s.headers[header] = s.variable(headers[header])
	}
	if name := f.text("bearer_token_env_var"); name != "" {
		s.headers["Authorization"] = "Bearer " + s.variable(name)
	}
}
