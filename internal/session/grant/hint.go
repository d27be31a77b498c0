package grant

import (
	"regexp"
	"sync"
)

var (
	// The command line's flags add to the session's policy, which a tool does not inherit.
	netFlag    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`allow it with --net (\S+), or under`) })
	otherFlags = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`with --\w+(?: or --\w+| [^\s,]+)?, or (?:under )?(?:policy\.)?`)
	})
	policyKey = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bpolicy\.[a-z_]+`) })
)

// OwnHint turns a hint about the session's policy into one about a tool's or a
// server's. owner goes before each key, as in "lookup's own " or "mcp_servers.notes.".
func OwnHint(owner, hint string) string {
	hint = netFlag().ReplaceAllString(hint, "list $1 under")
	hint = otherFlags().ReplaceAllString(hint, "under policy.")
	return policyKey().ReplaceAllStringFunc(hint, func(key string) string { return owner + key })
}
