package gitmeta

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"unicode"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

// minToken is the length from which a user name with no password is taken for a token.
const minToken = 20

var (
	// urlWithUser has the scheme, the user with any password, and the host.
	urlWithUser = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)([a-z][a-z0-9+.-]*://)([^/\s"']+)@([^/\s"'@]*)`) })
	secretKey   = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^extraheader$|(token|secret|password|smtppass|apikey)$|^pass$`)
	})
)

// Credential is a value that git sends in an HTTP header: a user:password, or a header's whole value.
type Credential struct {
	Value string
	// Hosts, each with its port, are those to which the config sends it over HTTPS.
	Hosts []string
}

// Scrubbed is a config file without its credentials and its comments.
type Scrubbed struct {
	Text string
	// Found says that the file held a credential, or could not be checked.
	Found bool
	// Includes are the files that it names, under whatever condition.
	Includes []string
}

// Scrub reads a config file at a path free of links. standIn returns what to
// put in a credential's place, or "" to leave it out.
func Scrub(host *hostfs.Reader, path string, standIn func(Credential) string) Scrubbed {
	out := Scrubbed{Text: "# A copy for the sandbox, without credentials.\n"}
	text, ok := ReadFile(host, path, maxConfigBytes)
	if !ok {
		info := host.Lstat(path)
		out.Found = info != nil && info.Size() > maxConfigBytes
		return out
	}
	settings, _ := gitconfig.Settings(text)
	var remotes []string
	for _, s := range settings {
		if s.Section == "remote" && (s.Key == "url" || s.Key == "pushurl") {
			remotes = append(remotes, httpsHost(s.Value)...)
		}
	}
	reader := configReader{host: host, home: os.Getenv("HOME")}
	var copied strings.Builder
	for _, s := range settings {
		if s.Key == "path" && (s.Section == "include" || s.Section == "includeif") {
			if file := follow(host, from(filepath.Dir(path), reader.expand(s.Value))).real; file != "" {
				out.Includes = append(out.Includes, file)
			}
		}
		clean, keep := scrubSetting(s, remotes, standIn)
		out.Found = out.Found || !keep || clean != s
		if keep {
			copied.WriteString(clean.String())
		}
	}
	// An old credential may live on in a comment, or beyond a syntax error.
	out.Found = out.Found || scrubURLs(text, func(Credential) string { return "" }) != text || strings.Contains(strings.ToLower(text), "extraheader")
	out.Text += copied.String()
	return out
}

func scrubSetting(s gitconfig.Setting, remotes []string, standIn func(Credential) string) (_ gitconfig.Setting, keep bool) {
	s.Subsection = scrubURLs(s.Subsection, standIn)
	switch {
	case s.Value == "" || s.Value == "true" || s.Value == "false":
	case s.Key == "extraheader":
		if s.Subsection != "" {
			remotes = httpsHost(s.Subsection)
		}
		name, value, _ := strings.Cut(s.Value, ":")
		value = lend(Credential{strings.TrimSpace(value), remotes}, standIn)
		s.Value = name + ": " + value
		return s, value != ""
	case s.Section == "alias":
		s.Value = scrubURLs(s.Value, standIn)
	case secretKey().MatchString(s.Key), s.Section == "credential" && strings.Contains(s.Value, "password="):
		return s, false
	case s.Key == "proxy" && !strings.Contains(s.Value, "://"):
		s.Value = s.Value[strings.LastIndexByte(s.Value, '@')+1:]
	default:
		s.Value = scrubURLs(s.Value, standIn)
	}
	return s, true
}

func scrubURLs(text string, standIn func(Credential) string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	return urlWithUser().ReplaceAllStringFunc(text, func(match string) string {
		parts := urlWithUser().FindStringSubmatch(match)
		scheme, host := parts[1], parts[3]
		user, password, _ := strings.Cut(parts[2], ":")
		if password == "" && (len(user) < minToken || !strings.HasPrefix(strings.ToLower(scheme), "http")) {
			return match
		}
		value, err := url.PathUnescape(user + ":" + password)
		if value = lend(Credential{value, httpsHost(scheme + host)}, standIn); err != nil || value == "" {
			return scheme + host
		}
		return scheme + value + "@" + host
	})
}

// lend asks for a stand-in only where a header can carry the value.
func lend(c Credential, standIn func(Credential) string) string {
	if len(c.Hosts) == 0 || strings.ContainsFunc(c.Value, unicode.IsControl) {
		return ""
	}
	return standIn(c)
}

// httpsHost returns the host and port of an HTTPS URL, or nothing.
func httpsHost(address string) []string {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" {
		return nil
	}
	return []string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))}
}
