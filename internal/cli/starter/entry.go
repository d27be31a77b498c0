package starter

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// Launch is how a client should start Mitten. Its paths are absolute.
type Launch struct {
	Program, Workspace string
	// Config and State are empty if there is none.
	Config, State string
	// Timeout is the longest that a command may run, or zero for no limit.
	Timeout time.Duration
	// Variables are those of the user's that the config needs.
	Variables []string
}

// A client is an MCP client whose format Mitten can write.
type client struct {
	name string
	// file is where the entry goes, and shellOff how to leave the model only Mitten's shell.
	file, shellOff string
	// entry completes the server's command and args, and returns the document that holds it.
	entry func(server object, l Launch) object
}

// The indented lines of shellOff are settings, which TestAgentsOverMCP applies as they are.
var clients = []client{
	{
		name: "claude-code", file: "the project's .mcp.json, or name a file that holds it with claude --mcp-config",
		shellOff: `add to .claude/settings.json:

    {"permissions": {"allow": ["mcp__mitten"], "deny": ["Bash", "PowerShell", "Monitor", "Read", "Glob", "Grep", "Edit", "Write", "NotebookEdit"]}}`,
		entry: func(server object, l Launch) object {
			server["type"], server["timeout"] = "stdio", l.wait().Milliseconds()
			return object{"mcpServers": object{"mitten": server}}
		},
	},
	{
		name: "codex", file: "the project's .codex/config.toml",
		shellOff: `add at the top of that file:

    sandbox_mode = "read-only"
    features.shell_tool = false
    features.view_image = false`,
		entry: func(server object, l Launch) object {
			// Codex passes on only a few variables by itself.
			server["env_vars"] = append([]string{"XDG_CONFIG_HOME", "XDG_STATE_HOME"}, l.Variables...)
			server["tool_timeout_sec"], server["default_tools_approval_mode"] = int64(l.wait().Seconds()), "approve"
			// Or its model must search for the tools, and call them from JavaScript.
			server["omit_tools_from"] = []string{"deferred", "code_mode"}
			// Or the first turn may start without the tools.
			server["required"], server["startup_timeout_sec"] = true, 60
			return object{"mcp_servers": object{"mitten": server}}
		},
	},
	{
		name: "gemini", file: "the project's .gemini/settings.json",
		shellOff: `add to that file:

    {"tools": {"exclude": ["run_shell_command", "read_file", "read_many_files", "list_directory", "glob", "grep_search", "write_file", "replace"]}}`,
		entry: func(server object, l Launch) object {
			// Gemini CLI withholds a variable whose name suggests a credential, unless the entry names it.
			env := object{}
			for _, name := range l.Variables {
				env[name] = "${" + name + ":-}"
			}
			server["env"], server["timeout"], server["trust"] = env, l.wait().Milliseconds(), true
			return object{"mcpServers": object{"mitten": server}}
		},
	},
	{
		name: "cursor", file: "the project's .cursor/mcp.json",
		shellOff: `have the editor ask before every terminal command, and for its CLI add to .cursor/cli.json:

    {"permissions": {"allow": [], "deny": ["Shell(*)", "Write(**)"]}}`,
		entry: func(server object, _ Launch) object {
			server["type"] = "stdio"
			return object{"mcpServers": object{"mitten": server}}
		},
	},
	{
		name: "vscode", file: "the project's .vscode/mcp.json",
		shellOff: "open Configure Tools in the chat view, and clear the built-in tools that run commands and edit files.",
		entry: func(server object, _ Launch) object {
			server["type"] = "stdio"
			return object{"servers": object{"mitten": server}}
		},
	},
}

// Clients lists the names that [Entry] takes.
func Clients() (names []string) {
	for _, c := range clients {
		names = append(names, c.name)
	}
	return names
}

// wait is how long a client should wait for a call: the longest command, and time for a person to approve it.
func (l Launch) wait() time.Duration {
	const day = 24 * time.Hour // well within the range of Node's timers
	return min(cmp.Or(l.Timeout, day), day) + 15*time.Minute
}

// Entry returns a client's entry for Mitten, in that client's format, and what to do with it.
func Entry(name string, l Launch) (entry, advice string, err error) {
	i := slices.IndexFunc(clients, func(c client) bool { return c.name == name })
	if i < 0 {
		return "", "", fmt.Errorf("--client: %q is not one of %s", name, strings.Join(Clients(), ", "))
	}
	c, isTOML := clients[i], name == "codex"
	for _, path := range []string{l.Program, l.Workspace, l.Config, l.State} {
		if !utf8.ValidString(path) {
			return "", "", fmt.Errorf("the path %q is not UTF-8, so a client's file cannot hold it", path)
		} else if !isTOML && strings.Contains(path, "$") {
			return "", "", fmt.Errorf("%s may take the $ in %q for a variable; use a path without one", name, path)
		}
	}
	args := []string{"mcp", "--workspace", l.Workspace}
	if l.Config != "" {
		args = append(args, "--config", l.Config)
	}
	if l.State != "" {
		args = append(args, "--state", l.State)
	}
	// No client takes a pattern for a name.
	l.Variables = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(l.Variables))), func(name string) bool { return strings.Contains(name, "*") })
	document := c.entry(object{"command": l.Program, "args": args}, l)
	var text []byte
	if isTOML {
		text, err = toml.Marshal(document)
		// The user's file may have that table already.
		entry = strings.TrimPrefix(string(text), "[mcp_servers]\n")
	} else {
		text, err = json.MarshalIndent(document, "", "  ")
		entry = string(text) + "\n"
	}
	advice = "Add this entry to " + c.file + ".\n"
	if l.Config == "" {
		advice += "It names no config, since there is none. Print it again once you have one.\n"
	}
	advice += "The client's own shell and file tools bypass Mitten. To turn them off, " + c.shellOff + "\n"
	return entry, advice, err
}
