package review

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mitten/mitten/internal/tools/mcp"
)

func (r *reviewer) checkServers() {
	for _, name := range slices.Sorted(maps.Keys(r.Config.MCPServers)) {
		if pkg, unpinned := mcp.Unpinned(r.Config.MCPServers[name]); unpinned {
			r.add("unpinned-package", Warning, name, fmt.Sprintf("it runs whichever version of %s is newest when it is installed", pkg),
				"name an exact version in mcp_servers."+name+".args")
		}
	}
	for _, login := range r.Logins {
		if login.Fault != "" {
			r.add("server-login-lapsed", Warning, login.Server, login.Fault, "run "+login.Command("login"))
			continue
		}
		r.add("server-login", Info, login.Server,
			fmt.Sprintf("every session calls it with the login made on %s %s", login.Since.Format(time.DateOnly), login.Terms()),
			"to end that, run "+login.Command("logout"))
	}
	for _, change := range r.Changes {
		message := "the server has changed what it tells the model about this tool, which is unavailable until you accept that"
		if change.Tool == mcp.ImageChange {
			message = "the server's image is not the one that was pinned, and does not start until you accept that"
		}
		r.findings = append(r.findings, Finding{
			ID: "tool-definition-changed", Severity: Error, Subject: change.Server + ":" + change.Tool, Diff: change.Diff,
			Message: message,
			Fix:     "read the difference, then run mitten tools accept " + change.Server,
		})
	}
}

func (r *reviewer) isClientSecret(name string) bool {
	for _, server := range r.Config.MCPServers {
		if server.OAuth.SecretName() == name {
			return true
		}
	}
	return false
}
