package protect

// A name is a path that is protected in every folder, with all that lies beneath it.
type name struct{ path, reason string }

const (
	startsServers = "names programs that it starts outside the sandbox"
	runsHooks     = "holds hooks that it runs outside the sandbox"
	runsCommands  = "holds commands that it runs outside the sandbox"
)

// names is the one table of them. They match in any case, as on some file systems. Each starts with a dot or with opencode.
var names = []name{
	{".mcp.json", "an MCP client's config " + startsServers},

	{".claude/settings.json", "Claude Code's config " + runsHooks},
	{".claude/settings.local.json", "Claude Code's config " + runsHooks},
	{".claude/hooks", "Claude Code's folder " + runsHooks},
	{".claude/agents", "Claude Code's folder " + runsHooks},
	{".claude/skills", "Claude Code's folder " + runsCommands},
	{".claude/commands", "Claude Code's folder " + runsCommands},

	{".codex/config.toml", "Codex's config " + startsServers},
	{".codex/hooks.json", "Codex's config " + runsHooks},
	{".codex/rules", "Codex's rules let commands run outside the sandbox"},

	{".cursor/mcp.json", "Cursor's config " + startsServers},
	{".cursor/hooks.json", "Cursor's config " + runsHooks},
	{".cursor/cli.json", "Cursor's config lets commands run outside the sandbox"},

	{".gemini/settings.json", "Gemini CLI's config " + startsServers},
	{".gemini/.env", "Gemini CLI's variables choose programs that it runs outside the sandbox"},
	{".gemini/commands", "Gemini CLI's folder " + runsCommands},

	{".github/hooks", "Copilot's folder " + runsHooks},
	{".vscode/mcp.json", "VS Code's config " + startsServers},
	{".vscode/settings.json", "VS Code's config " + startsServers},
	{".vscode/tasks.json", "VS Code's config " + runsCommands},

	{".windsurf/hooks.json", "Windsurf's config " + runsHooks},
	{".windsurf/mcp_config.json", "Windsurf's config " + startsServers},

	{"opencode.json", "OpenCode's config " + startsServers},
	{"opencode.jsonc", "OpenCode's config " + startsServers},
	{".opencode/plugin", "OpenCode's folder " + runsHooks},
	{".opencode/plugins", "OpenCode's folder " + runsHooks},
	{".opencode/tool", "OpenCode's folder " + runsCommands},
	{".opencode/tools", "OpenCode's folder " + runsCommands},

	{".zed/settings.json", "Zed's config " + startsServers},
	{".zed/tasks.json", "Zed's config " + runsCommands},
	{".roo/mcp.json", "Roo Code's config " + startsServers},
	{".kiro/settings", "Kiro's config " + startsServers},
	{".kiro/hooks", "Kiro's folder " + runsHooks},
	{".kiro/agents", "Kiro's folder " + runsHooks},
}

// installed are the folders beneath which the table does not hold. Packages ship such files, and no client is started there.
var installed = []string{"node_modules", "site-packages"}

// hookNames are the files that git runs from a hooks folder.
var hookNames = []string{
	"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg",
	"post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "pre-receive", "update", "proc-receive", "post-receive",
	"post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite", "sendemail-validate",
	"fsmonitor-watchman", "post-index-change", "p4-changelist", "p4-prepare-changelist", "p4-post-changelist", "p4-pre-submit",
}

// Names lists the table's paths.
func Names() (paths []string) {
	for _, n := range names {
		paths = append(paths, n.path)
	}
	return paths
}
