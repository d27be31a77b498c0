package rules

import (
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/idna"
)

// address is a URL as a server would take it.
type address struct {
	scheme, host string
	// port is empty for the scheme's own, and otherwise starts with a colon.
	port string
	// rests holds the path and query as written, then decoded and cleaned.
	rests []string
}

var defaultPorts = map[string]string{"http": "80", "https": "443", "ssh": "22", "git": "9418"}

func parseAddress(text string) (address, bool) {
	if !strings.Contains(text, "://") {
		return address{}, false
	}
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme == "" || u.Host == "" {
		return address{}, false
	}
	a := address{scheme: u.Scheme, host: plainHost(u.Hostname())}
	if port := strings.TrimLeft(u.Port(), "0"); port != "" && port != defaultPorts[u.Scheme] {
		a.port = ":" + port
	}
	query := ""
	if u.RawQuery != "" {
		query = "?" + u.RawQuery
	}
	clean := path.Clean("/" + u.Path)
	if clean != "/" && strings.HasSuffix(u.Path, "/") {
		clean += "/"
	}
	a.rests = []string{"/" + strings.TrimPrefix(u.EscapedPath(), "/") + query, clean + query}
	return a, true
}

func plainHost(host string) string {
	if ip, err := netip.ParseAddr(host); err == nil && ip.Unmap().Is6() {
		return "[" + ip.String() + "]"
	} else if err == nil {
		return ip.Unmap().String()
	}
	if ascii, err := idna.Lookup.ToASCII(host); err == nil {
		host = ascii
	}
	return strings.TrimRight(strings.ToLower(host), ".")
}

func (a argument) matchAddress(text string, at address) bool {
	if a.restricts && a.pattern.match(text) {
		return true
	}
	return slices.ContainsFunc(a.globs, func(glob string) bool {
		return a.over(at.rests, func(rest string) bool {
			if a.restricts {
				bare, _, _ := strings.Cut(rest, "?")
				return a.matchParts(glob, at, rest) || a.matchParts(glob, at, bare) ||
					matchGlob(strings.ToLower(glob), at.scheme+"://"+at.host+rest)
			}
			return a.matchParts(glob, at, rest)
		})
	})
}

// matchParts keeps a star in the host from reaching into the path, where
// anybody could write the rest of a trusted name.
func (a argument) matchParts(glob string, at address, rest string) bool {
	scheme, after, whole := strings.Cut(glob, "://")
	if !whole {
		return matchGlob(glob, at.scheme+"://"+at.host+at.port+rest)
	}
	host, tail, hasPath := strings.Cut(after, "/")
	if !hasPath {
		tail = "*"
	}
	port := ""
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host, port = host[:colon], host[colon:]
	}
	anyPort := port == ":*" || port == "" && (a.restricts || strings.HasSuffix(host, "*"))
	if port == ":"+defaultPorts[at.scheme] {
		port = ""
	}
	return matchGlob(strings.ToLower(scheme), at.scheme) && matchGlob(plainHost(strings.Trim(host, "[]")), at.host) &&
		(anyPort || matchGlob(port, at.port)) && matchGlob("/"+tail, rest)
}
