package shell

import (
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box"
)

// networkTrouble is how programs say that they could not connect, where they do not name the host.
const networkTrouble = `resol(?:ve|ution)|enotfound|eai_again|getaddrinfo|gaierror|unknownhost|no such host|name or service|connect|unreachable|network|fetch failed|eacces|permission denied`

// helpful drops the refused connections that a command got over: it succeeded, and neither its
// words nor its output tell of them. A pipe hides a failure, so the exit code alone is not enough.
// The audit trail has them all.
func helpful(denials []box.Denial, code int, texts ...string) []box.Denial {
	isNetwork := func(d box.Denial) bool { return d.Kind == "network" }
	if code != 0 || !slices.ContainsFunc(denials, isNetwork) {
		return denials
	}
	said := strings.ToLower(strings.Join(texts, "\n"))
	if regexp.MustCompile(networkTrouble).MatchString(said) {
		return denials
	}
	return slices.DeleteFunc(slices.Clone(denials), func(d box.Denial) bool {
		host, port, err := net.SplitHostPort(d.Target)
		if err != nil {
			host = d.Target
		} else if host == "localhost" { // it has many spellings
			host = port
		}
		return isNetwork(d) && !strings.Contains(said, host)
	})
}
