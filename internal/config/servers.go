package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mitten/mitten/internal/yamlfile"
)

const serversVariable = "MITTEN_MCP_SERVERS"

// checkServers checks the entries of a block that has been decoded into servers.
func checkServers(block *yaml.Node, servers map[string]MCPServer) error {
	for name, entry := range yamlfile.Pairs(block) {
		key, err := servers[name.Value].Check()
		if strings.TrimSpace(name.Value) == "" {
			err = errors.New("give the server a name")
		}
		if err != nil {
			return yamlfile.At(cmp.Or(yamlfile.Find(entry, key), name), fmt.Errorf("mcp_servers.%s: %w", name.Value, err))
		}
	}
	return nil
}

// AddServersFromEnv adds the servers in $MITTEN_MCP_SERVERS: a JSON object by
// name, or an array of entries that each have one. They replace the file's
// servers of the same names.
func (c *Config) AddServersFromEnv() error {
	text := os.Getenv(serversVariable)
	if strings.TrimSpace(text) == "" {
		return nil
	}
	servers, err := parseServers(text)
	if err != nil {
		return fmt.Errorf("$%s: %w", serversVariable, err)
	}
	for name, server := range c.MCPServers {
		if _, replaced := servers[name]; !replaced {
			servers[name] = server
		}
	}
	c.MCPServers = servers
	return nil
}

func parseServers(text string) (servers map[string]MCPServer, err error) {
	block, err := yamlfile.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	// People copy the block from a config with its heading.
	for _, heading := range []string{"mcpServers", "mcp_servers"} {
		if inner := yamlfile.Find(block, heading); inner != nil && len(block.Content) == 2 {
			block = inner
		}
	}
	if err := yamlfile.Expand(block); err != nil {
		return nil, err
	}
	if block.Kind == yaml.SequenceNode {
		block, err = keyByName(block)
	} else if block.Kind != yaml.MappingNode {
		err = errors.New(`expected JSON such as {"files": {"command": "npx", "args": […]}}`)
	}
	if err != nil {
		return nil, err
	}
	// Loom repeats the name inside an entry.
	for name, entry := range yamlfile.Pairs(block) {
		if inner := yamlfile.Find(entry, "name"); inner != nil && inner.Value == name.Value {
			at := slices.Index(entry.Content, inner)
			entry.Content = slices.Delete(entry.Content, at-1, at+1)
		}
	}
	if err := yamlfile.Decode(block, &servers); err != nil {
		return nil, err
	}
	return servers, checkServers(block, servers)
}

func keyByName(list *yaml.Node) (*yaml.Node, error) {
	block := &yaml.Node{Kind: yaml.MappingNode, Tag: "!!map", Line: list.Line}
	for i, entry := range list.Content {
		name := yamlfile.Find(entry, "name")
		switch {
		case name == nil || name.Kind != yaml.ScalarNode || yamlfile.IsNull(name):
			return nil, yamlfile.At(entry, fmt.Errorf(`entry %d has no name; add one, as in "name": "files"`, i+1))
		case yamlfile.Find(block, name.Value) != nil:
			return nil, yamlfile.At(name, fmt.Errorf("two servers are named %q; rename one", name.Value))
		}
		block.Content = append(block.Content, name, entry)
	}
	return block, nil
}
