package config

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/net/http/httpguts"

	"github.com/mitten/mitten/internal/session/grant"
	"github.com/mitten/mitten/policy"
)

// MCPServer is one entry of mcp_servers. It has a URL, or else a Command, an Image or both.
type MCPServer struct {
	// Image is its root file system, in which Command and Cwd then lie. Without a Command, the image's own runs.
	Image     string            `yaml:"image"`
	Command   string            `yaml:"command"`
	Args      []string          `yaml:"args"`
	Env       map[string]string `yaml:"env"`
	Cwd       string            `yaml:"cwd"`
	Workspace grant.Workspace   `yaml:"workspace"`

	URL     string            `yaml:"url"`
	Headers map[string]string `yaml:"headers"`
	OAuth   OAuth             `yaml:"oauth"`

	ProtocolVersion string          `yaml:"protocol_version"`
	Policy          grant.Own       `yaml:"policy"`
	Isolation       grant.Isolation `yaml:"isolation"`
	// Secrets names those of the config that it may use, beside any that Env, Headers or OAuth refer to.
	Secrets []string `yaml:"secrets"`
	// Tools holds globs over the server's own names. Nil offers every tool, and an empty list none.
	Tools        []string `yaml:"tools"`
	StartTimeout Duration `yaml:"start_timeout"`

	// Source is the config file that holds the entry, or "". Relative paths
	// start at its folder, or else at the current one.
	Source string
}

// Duration is a length of time, written with its unit.
type Duration time.Duration

// UnmarshalText reads a length above zero.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ReplaceAll(string(text), " ", ""))
	if err != nil || parsed <= 0 {
		return fmt.Errorf("%.60q is not a length of time above zero; write it with a unit, as in 30s or 2m", text)
	}
	*d = Duration(parsed)
	return nil
}

// MCPVersions is oldest first. The last has no handshake.
var MCPVersions = []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"}

// Check returns the first fault in the entry, and its key if it lies with one.
func (s MCPServer) Check() (key string, err error) {
	remote := s.URL != ""
	switch {
	case remote && s.Image != "":
		return "image", errors.New("image goes with a program; a remote server runs elsewhere")
	case remote == (s.Command != "" || s.Image != ""):
		return "", errors.New("give either command or image, for a program, or url, for a remote server")
	case s.Image != "" && s.Cwd != "" && !path.IsAbs(s.Cwd):
		return "cwd", errors.New("with image, cwd is a folder in the image; write its whole path")
	case s.ProtocolVersion != "" && !slices.Contains(MCPVersions, s.ProtocolVersion):
		return "protocol_version", fmt.Errorf("protocol_version is %q; leave it out, or write one of %s", s.ProtocolVersion, strings.Join(MCPVersions, ", "))
	case remote && s.Isolation != "":
		return "isolation", errors.New("isolation goes with command; a remote server runs elsewhere")
	case !remote && len(s.Headers) > 0:
		return "headers", errors.New("headers go with url; give a program its settings under env")
	case remote && (len(s.Args) > 0 || len(s.Env) > 0 || s.Cwd != "" || s.Workspace != "" && s.Workspace != "none"):
		return "url", errors.New("args, env, cwd and workspace go with command; remove them from a remote server")
	}
	if remote {
		if _, err := s.Destination(); err != nil {
			return "url", err
		}
	}
	if err := grant.CheckImage(s.Image); err != nil {
		return "image", err
	}
	if err := s.checkOAuth(); err != nil {
		return "oauth", err
	}
	for _, glob := range s.Tools {
		if glob == "" || !doublestar.ValidatePattern(glob) {
			return "tools", fmt.Errorf("%q is not a glob; write a tool's name, or a pattern such as read_*", glob)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Env)) {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return "env", errors.New("a name under env is empty or holds =; write each as NAME: value")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Headers)) {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(s.Headers[name]) {
			return "headers", errors.New("a header's name or value holds a character that HTTP forbids; write each as Name: value, on one line")
		}
	}
	return s.checkReferences()
}

// Destination is the host of a remote server. Its errors do not repeat the
// URL, which may hold a key.
func (s MCPServer) Destination() (policy.Destination, error) {
	u, err := url.Parse(s.URL)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.Contains(u.Host, "*") {
		return policy.Destination{}, errors.New("expected a whole URL, such as https://mcp.example.com/mcp")
	}
	if u.Port() == "" {
		u.Host = strings.TrimSuffix(u.Host, ":") + ":" + map[string]string{"http": "80", "https": "443"}[u.Scheme]
	}
	return policy.ParseDestination(u.Host)
}

// SecretReference starts a reference to a secret, which is written $secret(NAME). It has no braces, so both
// YAML and the expansion of ${VAR} leave it alone.
const SecretReference = "$secret("

var reference = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$secret\((\w+)\)`) })

// SecretNames lists the secrets that the server may use, in order.
func (s MCPServer) SecretNames() []string {
	names := slices.Clone(s.Secrets)
	if name := s.OAuth.SecretName(); name != "" {
		names = append(names, name)
	}
	for _, values := range []map[string]string{s.Env, s.Headers} {
		for _, value := range values {
			for _, match := range reference().FindAllStringSubmatch(value, -1) {
				names = append(names, match[1])
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s MCPServer) checkReferences() (key string, err error) {
	for key, values := range map[string]map[string]string{"env": s.Env, "headers": s.Headers} {
		for _, value := range values {
			if strings.Contains(reference().ReplaceAllString(value, ""), SecretReference) {
				return key, errors.New("write a secret as $secret(NAME), with its name from secrets")
			}
		}
	}
	if strings.Contains(s.URL+strings.Join(s.Args, " "), SecretReference) {
		return "", errors.New("$secret(NAME) works under env and headers only; move it there")
	}
	return "", nil
}
