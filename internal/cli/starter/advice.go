package starter

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/mitten/mitten/internal/config"
	"github.com/mitten/mitten/internal/session/grant"
)

// program is the command's name, without its folder or Windows' extension.
func (s *server) program() string {
	name := path.Base(strings.ReplaceAll(s.command, `\`, "/"))
	return strings.TrimSuffix(strings.TrimSuffix(name, ".exe"), ".cmd")
}

// decide turns off a server that should not run, or cannot. unfit is why its container could not be taken over.
func (s *server) decide(transport string, disabled bool, unfit error) {
	address, _, _ := strings.Cut(s.url, "?")
	switch program := s.program(); {
	case program == "mitten" && s.image == "":
		s.off = "it is Mitten itself"
		s.command, s.cwd, s.url, s.protocolVersion, s.startTimeout = "", "", "", "", ""
		s.args, s.tools, s.excluded, s.asked, s.env, s.headers, s.notes = nil, nil, nil, nil, nil, nil, nil
	case disabled:
		s.off = "it is disabled in the client"
	case s.url != "" && (transport == "sse" || !strings.Contains(transport, "http") && path.Base(address) == "sse"):
		s.off = "SSE is not supported; use the server's streamable HTTP address, which often ends in /mcp"
	case unfit != nil:
		s.off = unfit.Error()
	case program == "cmd" || program == "wsl" || program == "powershell":
		s.off = program + " is a Windows program; give the command that it starts"
	default:
		s.off = s.fault()
	}
}

// fault says why the entry would stop the config from loading while its variables are unset.
func (s *server) fault() string {
	unset := func(text string) string {
		return regexp.MustCompile(`\$\{\w*:-([^}]*)\}`).ReplaceAllString(text, "$1")
	}
	entry := config.MCPServer{
		Image: unset(s.image), Command: unset(s.command), Args: s.args, Env: s.env, Cwd: s.cwd,
		URL: unset(s.url), Headers: s.headers, ProtocolVersion: s.protocolVersion, Tools: s.tools,
	}
	_, err := entry.Check()
	if err == nil && s.policy != nil {
		// Any absolute path will do for a variable.
		_, err = grant.ParseOwn(regexp.MustCompile(`"(~|\$\{[^}]*\})`).ReplaceAllString(strings.Join(s.policy, "\n"), `"/x`))
	}
	switch {
	case entry.Command+entry.Image+entry.URL == "":
		return "its command, image or url is only a variable; write it out"
	case err != nil:
		return err.Error()
	case len(entry.SecretNames()) > 0:
		return "Mitten would take its $secret(…) for a secret; define that under secrets:"
	}
	return ""
}

// advise says what the server is likely to need.
func (s *server) advise() {
	first := ""
	if len(s.args) > 0 {
		first = s.args[0]
	}
	const registry = "To install itself, it needs %s under its own policy.network. The error at its first start names the host."
	switch program := s.program(); {
	case program == "npx", program == "bunx", program == "pnpx", first == "dlx", program == "npm" && first == "exec":
		s.note(registry, "the host of your npm registry")
	case program == "uvx", program == "pipx", program == "uv":
		s.note(registry, "the hosts of your Python package index")
	}
	s.adviseOnValues()
	if s.hadCredential && s.command+s.image+s.url != "" {
		s.note("Better for a token in env or headers: define it under secrets:, and write $secret(NAME) in place of its variable.")
	}
	if s.project != "" && s.command+s.image+s.url != "" {
		s.note("The client used it in %s alone; here it serves every workspace.", strconv.Quote(s.project))
	}
}

func (s *server) adviseOnValues() {
	values := slices.Concat([]string{s.cwd}, s.args)
	for _, name := range sortedKeys(s.env) {
		if name != "PATH" {
			values = append(values, s.env[name])
		}
	}
	var paths, hosts []string
	address := regexp.MustCompile(`^[a-z][a-z0-9+]*://(?:[^/]*@)?([\w.-]+(?::\d+)?)`)
	for _, value := range values {
		if _, after, ok := strings.Cut(value, "="); ok && strings.HasPrefix(value, "-") {
			value = after
		}
		switch host := address.FindStringSubmatch(value); {
		case host != nil:
			hosts = append(hosts, host[1])
		case s.image != "": // its paths lie in the image
		case value == ".", value == "${PWD:-.}", s.project != "" && value == escape(s.project):
			s.note("Needs the project: add workspace: read, or workspace: write.")
		case regexp.MustCompile(`^(~|\.\.?|\$\{HOME\}|\$\{PWD:-\.\})?/`).MatchString(value):
			paths = append(paths, value)
		}
	}
	if len(paths) > 0 {
		s.note("May need these paths, under write_paths if it changes them:\n  policy: {read_paths: %s}", list(slices.Compact(paths)))
	}
	if len(hosts) > 0 {
		s.note("May need these hosts, each with its port unless that is 80 or 443:\n  policy: {network: %s}", list(slices.Compact(hosts)))
	}
}
