package cli

import (
	"fmt"
	"strings"

	"github.com/mitten/mitten/internal/display"
	"github.com/mitten/mitten/internal/server"
)

// greeting tells the operator how to get in, and how to connect an agent.
func greeting(secret, url, state string) string {
	text := "\nThis is the first start. Here is an admin token for " + ownUser() + ". It lasts 7 days, and is not shown again:\n\n  " + secret + "\n\n"
	onWeb := strings.HasPrefix(url, "http")
	if onWeb {
		text += "Open the console at " + url + "/ and paste it there.\n"
	}
	text += "Give each agent a token of its own:\n\n  " + display.ForTerminal(server.TokenCommand(state, ownUser()), "") + "\n\n"
	if onWeb {
		text += "Put that token in an MCP client's config:\n\n" +
			`  {"mcpServers": {"mitten": {"type": "http", "url": "` + url + `/mcp", "headers": {"Authorization": "Bearer TOKEN"}}}}` + "\n\n"
	}
	return text + fmt.Sprintf("From Python:\n\n  mitten.Client(%q, token=\"TOKEN\")\n\n", url)
}
