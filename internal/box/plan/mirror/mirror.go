// Package mirror reads where the user's package managers fetch from, and words that
// again for a sandbox. It copies only the keys that it knows, and no credential.
package mirror

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/mitten/mitten/policy"
)

// Dir is where a sandbox sees the files of a [Set].
const Dir = "/.mitten/mirrors"

const (
	// MaxFile bounds a settings file.
	MaxFile   = 256 << 10
	maxTokens = 32
	// minToken keeps the gateway from redacting a value so short that replies hold it by chance.
	minToken = 8
	maxToken = 16 << 10
)

// Host is the user's side.
type Host struct {
	Home   string
	Getenv func(name string) string
	// Read returns a file's text, or "" if it is missing or a sandbox could have written it.
	Read func(file string) string
	// Lend says that tokens are wanted. Without it, credentials are dropped.
	Lend bool
}

// Set is what a sandbox needs to use the same mirrors.
type Set struct {
	// Env holds NAME=value pairs, and Files the text of files, by their paths inside.
	Env   []string
	Files map[string]string
	// Servers lists the mirrors of each of pip, uv, npm, cargo, go and maven.
	Servers map[string][]policy.Destination
	Tokens  []Token
	Notices []string
}

// Token is a credential, and what stands for it in Env and Files.
type Token struct {
	Value, Placeholder string
	Host               policy.Destination
	// After, for a token that is a part of a URL's path, is the path before it.
	After string
}

// Find reads the settings. One that it cannot use becomes a notice.
func Find(h Host) Set {
	f := &finder{Host: h, set: Set{Files: map[string]string{}, Servers: map[string][]policy.Destination{}}}
	for _, manager := range []struct {
		name string
		find func()
	}{{"pip", f.pip}, {"uv", f.uv}, {"npm", f.npm}, {"cargo", f.cargo}, {"go", f.golang}, {"maven", f.maven}} {
		f.manager = manager.name
		manager.find()
	}
	return f.set
}

type finder struct {
	Host
	manager string
	set     Set
}

// notice must be given no part of a setting's value but its host.
func (f *finder) notice(format string, args ...any) {
	if text := f.manager + "'s mirror settings: " + fmt.Sprintf(format, args...); !slices.Contains(f.set.Notices, text) {
		f.set.Notices = append(f.set.Notices, text)
	}
}

func (f *finder) setEnv(name, value string) {
	if value != "" {
		f.set.Env = append(f.set.Env, name+"="+value)
	}
}

func (f *finder) inHome(file string) string { return path.Join(f.Home, file) }

func (f *finder) inConfig(file string) string {
	return path.Join(cmp.Or(f.Getenv("XDG_CONFIG_HOME"), f.inHome(".config")), file)
}

// A server is a mirror's URL, which still has its credentials.
type server struct {
	*url.URL
	at policy.Destination
}

// server notes a mirror. It refuses all but HTTP, since a folder of the host's is not there inside.
func (f *finder) server(text string) (server, bool) {
	if text == "" {
		return server{}, false
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		f.notice("left out one that is no HTTP URL")
		return server{}, false
	}
	at, err := policy.ParseDestination(net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])))
	if err != nil || strings.Contains(at.Host, "*") {
		f.notice("left out one whose host is not valid")
		return server{}, false
	}
	if u.RawQuery != "" || u.Fragment != "" {
		f.notice("left out %v, since its URL's query could be a credential", at)
		return server{}, false
	}
	if strings.Contains(strings.ReplaceAll(u.Path, "/@", ""), "@") {
		f.notice("left out one whose password seems to hold a /; write that as %%2F")
		return server{}, false
	}
	if !slices.Contains(f.set.Servers[f.manager], at) {
		f.set.Servers[f.manager] = append(f.set.Servers[f.manager], at)
	}
	return server{u, at}, true
}

// lend returns what stands for a value at one server, or "" if the gateway cannot carry it.
func (f *finder) lend(s server, value, prefix, after string) string {
	if i := slices.IndexFunc(f.set.Tokens, func(t Token) bool {
		return t.Value == value && t.Host == s.at && t.After == after && strings.HasPrefix(t.Placeholder, prefix)
	}); i >= 0 {
		return f.set.Tokens[i].Placeholder
	}
	switch {
	case value == "" || !f.Lend:
	case s.Scheme != "https":
		f.notice("%v gets no credential, since it would travel in the clear", s.at)
	case len(value) < minToken || len(value) > maxToken || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		f.notice("%v gets no credential: it must be one line of 8 bytes to 16KiB", s.at)
	case len(f.set.Tokens) == maxTokens:
		f.notice("%v gets no credential: there are more than %d", s.at, maxTokens)
	default:
		f.set.Tokens = append(f.set.Tokens, Token{value, prefix + strings.ToLower(rand.Text()), s.at, after})
		return f.set.Tokens[len(f.set.Tokens)-1].Placeholder
	}
	return ""
}

func (f *finder) token(s server, value string) string { return f.lend(s, value, "mitten_", "") }

// login lends a user and a password as one value, since either may be the secret.
func (f *finder) login(s server, user, password string) (_, _ string) {
	if user == "" && password == "" {
		return "", ""
	}
	// A reply may quote the secret half alone.
	if half := cmp.Or(password, user); len(half) >= minToken {
		f.token(s, half)
	}
	user, password, _ = strings.Cut(f.lend(s, user+":"+password, "mitten:", ""), ":")
	return user, password
}

// inside spells a URL for the sandbox.
func (f *finder) inside(s server) string {
	u := *s.URL
	password, _ := u.User.Password()
	user, password := f.login(s, u.User.Username(), password)
	if u.User = nil; user != "" {
		u.User = url.UserPassword(user, password)
	}
	u.RawPath = f.pathInside(s, s.EscapedPath())
	u.Path, _ = url.PathUnescape(u.RawPath) // it has been parsed already
	return u.String()
}

// url is inside for the programs that take missing credentials from .netrc. It returns "" for a URL that is left out.
func (f *finder) url(text string) string {
	s, ok := f.server(text)
	if !ok {
		return ""
	}
	if s.User == nil {
		s.User = f.netrc(s)
	}
	return f.inside(s)
}

// netrc ignores the default entry, which is for no mirror in particular.
func (f *finder) netrc(s server) *url.Userinfo {
	words := strings.Fields(f.Read(cmp.Or(f.Getenv("NETRC"), f.inHome(".netrc"))))
	entry, matches := map[string]string{}, false
	for ; len(words) > 1 && words[0] != "default"; words = words[1:] {
		switch key, value := words[0], words[1]; {
		case key == "machine" && matches:
			return url.UserPassword(entry["login"], entry["password"])
		case key == "machine":
			matches, words = value == s.Hostname() || value == s.Host, words[1:]
		case key == "login" || key == "password":
			if words = words[1:]; matches {
				entry[key] = strings.Trim(value, `"`)
			}
		}
	}
	if !matches {
		return nil
	}
	return url.UserPassword(entry["login"], entry["password"])
}

// urls does the same for a list that spaces separate.
func (f *finder) urls(text string) string {
	var list []string
	for word := range strings.FieldsSeq(text) {
		if u := f.url(word); u != "" {
			list = append(list, u)
		}
	}
	return strings.Join(list, " ")
}

// assignments reads lines of key=value, with npm's comments. A later one wins.
func assignments(text string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(strings.TrimSpace(line), "="); ok && key != "" && key[0] != '#' && key[0] != ';' {
			value = strings.TrimSpace(value)
			if at := strings.IndexAny(value, "#;"); at >= 0 && value[0] != '"' && value[0] != '\'' {
				value = strings.TrimSpace(value[:at])
			}
			values[strings.Trim(key, ` "`)] = strings.Trim(value, `"'`)
		}
	}
	return values
}
