// Package starter writes a first config, and takes over the servers of an MCP client.
//
// What it writes loads as it is and grants a server nothing but its container's mounts: a client's
// file does not say what else a server needs, so each guess is a comment for a person to
// act on. Credentials are left behind, and whatever else is left is named.
package starter

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
)

const opening = `# Mitten's config. Save it as ~/.config/mitten/config.yaml, or name it with --config.
# Every key is optional. "mitten review" shows all that it lets an agent do.

# By default the workspace is writable, the system is read-only, and there is no network.
policy:
  timeout: 120s
  # read_paths: [~/datasets]
  # write_paths: [/srv/out]
  # hidden_paths: [secrets]       # unreadable, even inside the workspace
  # network: [api.example.com]

# What happens to a command that is not on the built-in list: auto, ask, allow or deny.
# Under auto, the workspace's own programs run, and the system's ask.
shell:
  unlisted: auto
  # allow: [mytool]

# No call waits for a person: what can be undone runs, and the rest fails with an id to approve.
# unattended: true

# Commands see a placeholder, and only these hosts get the real value.
# secrets:
#   API_TOKEN: {from_env: API_TOKEN, hosts: [api.example.com]}

# What a call overwrites or deletes is kept, so that "mitten undo" can put it back. The oldest goes first.
# history:
#   max_size: 10GiB
#   max_age: 14d
`

const exampleRules = `
# rules:
#   - {writes: "migrations/**", action: ask}       # binds every tool, the shell too
#   - {tool: "git:commit", action: ask}
`

const serversHeading = `
# Each MCP server has a sandbox of its own, with no workspace and no network until you grant them.
`

const exampleServers = `# "mitten init --import FILE" takes them over from a client.
# mcp_servers:
#   files: {command: mcp-server-filesystem, args: [.], workspace: write}
`

// Config returns the starter config.
func Config() string { return opening + exampleRules + serversHeading + exampleServers }

// Import returns the starter config with the servers of the client's file at path.
func Import(path string) (string, error) {
	document, err := read(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("cannot read %s: %w", path, pathErr.Err)
	}
	text := ""
	if err == nil {
		text, err = convert(document, projectOf(path))
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// projectOf returns the folder of the project that a client's file belongs
// to, or "" for a file that serves every project.
func projectOf(path string) string {
	path, err := filepath.Abs(path)
	switch dir := filepath.Dir(path); {
	case err != nil:
		return ""
	case filepath.Base(dir) == ".vscode":
		return filepath.Dir(dir)
	case filepath.Base(path) == ".mcp.json", strings.EqualFold(filepath.Base(path), "loom.toml"):
		return dir
	}
	return ""
}

func convert(document any, project string) (string, error) {
	found, err := findServers(document, project)
	if err != nil {
		return "", err
	}
	var rules, body strings.Builder
	heading, names, withheld := "# mcp_servers:\n", map[string]bool{}, map[string]string{}
	for _, entry := range found.entries {
		s, err := newServer(entry, names, withheld)
		if err != nil {
			return "", fmt.Errorf("server %s: %w", label(entry.name), err)
		}
		body.WriteString(s.render())
		if s.off == "" {
			heading = "mcp_servers:\n"
		}
		// Also for a server that is off, so that turning it on is safe.
		for _, name := range s.excluded {
			fmt.Fprintf(&rules, "  - {tool: %s, action: deny}\n", strconv.Quote(s.name+":"+escape(name)))
		}
		for _, name := range s.asked {
			fmt.Fprintf(&rules, "  - {tool: %s, action: ask}\n", strconv.Quote(s.name+":"+escape(name)))
		}
	}
	text := opening + exampleRules
	if rules.Len() > 0 {
		text = opening + "\n# Tools that the client had turned off, or asked about.\nrules:\n" + rules.String()
	}
	text += serversHeading
	if len(found.unread) > 0 {
		text += comment("", "Not read from the client's file: "+joined(found.unread, label)+".")
	}
	return text + heading + body.String(), nil
}
