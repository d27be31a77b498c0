package gateway

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/mitten/mitten/internal/display"
)

// maxHead bounds what is held back for inspection: a ClientHello, or a request's line or headers.
const maxHead = 128 << 10

// inspect forwards what the client sends for as long as it can name a site,
// and refuses any name but the target's: one address often serves many sites.
// When it returns neither a hello to terminate nor an error, the rest is opaque.
func (r *relay) inspect() (hello []byte, err error) {
	isTLS, err := r.sniffTLS()
	if err != nil {
		return nil, err
	}
	if !isTLS {
		// What went out early is still in the buffer, and starts no request line.
		if r.sent > 0 {
			_, err = r.in.Discard(r.sent)
			return nil, err
		}
		return nil, r.inspectHTTP()
	}
	hello, name, err := r.readHello()
	switch {
	case err != nil:
		return nil, err
	case name == "" && isName(r.target.Host):
		return nil, &Refusal{
			Target: r.target.String(), Reason: "the TLS handshake names no server",
			Hint: "have the client send " + r.target.Host + " as its server name (SNI), or connect to an address listed under policy.network",
		}
	case name != "" && !r.target.isCalled(name):
		return nil, r.target.mismatch("TLS server name", name)
	case len(r.secrets) > 0:
		return hello, nil
	}
	return nil, r.send(hello)
}

// sniffLine reads a line that may start an HTTP request, and stops as soon as
// it cannot. The end of a request line is never sent early.
func (r *relay) sniffLine() (line []byte, isRequest bool, err error) {
	method, inMethod := 0, true
	for len(line) < maxHead {
		if r.in.Buffered() == 0 && len(line) > 0 {
			if err := r.sendEarly(line); err != nil {
				return nil, false, err
			}
		}
		c, err := r.in.ReadByte()
		if err != nil {
			return nil, false, err
		}
		line = append(line, c)
		blank := strings.IndexByte(" \t\v\f\r\n", c) >= 0
		switch {
		case blank && method == 0:
			// Servers skip empty lines before a request.
		case c == '\n':
			words := bytes.Fields(line)
			return line, len(words) > 2 && (isVersion(words[2]) || isPath(words[1]) && slices.ContainsFunc(words[2:], isVersion)), nil
		case blank:
			inMethod = false
		case inMethod && !httpguts.IsTokenRune(rune(c)):
			return line, false, nil
		case inMethod:
			method++
		}
	}
	if words := bytes.Fields(line); len(words) == 0 || len(words) > 1 && isPath(words[1]) {
		return nil, false, r.unreadable("its request line is too long")
	}
	return line, false, nil
}

func isVersion(word []byte) bool { return len(word) > 5 && bytes.EqualFold(word[:5], []byte("HTTP/")) }

func isPath(word []byte) bool { return word[0] == '/' || bytes.Contains(word, []byte("://")) }

// isCalled reports whether a server name or a Host header names t. The port
// plays no part: the connection has settled it.
func (t Target) isCalled(authority string) bool {
	host, ok := hostOf(authority)
	return ok && (host == t.Host || t.Host == localhost && (host == "127.0.0.1" || host == "::1"))
}

func hostOf(authority string) (string, bool) {
	if host, port, err := net.SplitHostPort(authority); err == nil && strings.Trim(port, "0123456789") == "" {
		return normalHost(host)
	}
	if strings.HasPrefix(authority, "[") {
		authority = strings.TrimSuffix(authority[1:], "]")
	}
	return normalHost(authority)
}

func (t Target) mismatch(field, name string) *Refusal {
	hint := "connect to that host by its own name, and allow it under policy.network"
	if host, ok := hostOf(name); ok {
		hint = "connect to " + host + " by its own name, and " + allowHint(Target{host, t.Port})
	}
	return &Refusal{Target: t.String(), Reason: fmt.Sprintf(`the %s is "%s", not %s`, field, display.Printable(name, 260), t.Host), Hint: hint}
}

// unreadable refuses a message that the server might read otherwise than we do.
func (r *relay) unreadable(why string) *Refusal {
	return &Refusal{
		Target: r.target.String(), Reason: "cannot tell which site the client asks for: " + why,
		Hint: "fix the client, or have it connect to an address listed under policy.network, where no name is checked",
	}
}
