package mcpserver

import (
	"cmp"
	"context"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A profile is what one client shows its model well. The zero value is for any other client.
type profile struct {
	// name is Mitten's for the client, and sends the one that the client gives itself.
	name, sends string
	// size is how many bytes of text the client passes on whole. A client that has one gets
	// no structuredContent, which some would show in place of the text and the images.
	size int
	// searches says that the client hides tools behind a search, unless they are marked.
	searches bool
}

const codexName = "codex-mcp-client"

// The sizes are within each client's defaults. TestAgentsOverMCP checks them against the real programs.
var profiles = []profile{
	{name: "claude-code", sends: "claude-code", size: 40_000, searches: true},
	{name: "codex", sends: codexName, size: 11_000},
	{name: "gemini", sends: "gemini-cli-mcp-client", size: 38_000},
	{name: "generic"},
}

// ClientNames lists the values of [Options.Client].
func ClientNames() (names []string) {
	for _, p := range profiles {
		names = append(names, p.name)
	}
	return names
}

func (o Options) profile(client *mcp.Implementation) (chosen profile) {
	for _, p := range profiles {
		if p.name == o.Client || o.Client == "" && client != nil && p.sends == client.Name {
			chosen = p
		}
	}
	chosen.size = cmp.Or(o.ResultSize, chosen.size)
	return chosen
}

// room is what is left for a tool's output beside the notes that follow it.
func (p profile) room() int { return max(p.size-1000, 0) }

// markTools keeps Mitten's own tools in the model's sight. Behind a search, it would use the client's own shell.
// The tools of other servers may be hundreds, so those are left to the search.
func (s *server) markTools(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, request mcp.Request) (mcp.Result, error) {
		result, err := next(ctx, method, request)
		list, ok := result.(*mcp.ListToolsResult)
		if asked, _ := request.(*mcp.ListToolsRequest); !ok || err != nil || asked == nil || !s.options.profile(asked.ClientInfo()).searches {
			return result, err
		}
		running, _ := s.current()
		own := map[string]bool{}
		for _, entry := range running.Loaded() {
			own[entry.Advertised] = running.Confinement(entry.Name) == nil
		}
		list.Tools = slices.Clone(list.Tools)
		for i, t := range list.Tools {
			if own[t.Name] {
				marked := *t // other clients share the original
				marked.Meta = mcp.Meta{"anthropic/alwaysLoad": true}
				list.Tools[i] = &marked
			}
		}
		return list, nil
	}
}
