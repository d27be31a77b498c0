package shell

import (
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/permit/cmdline"
	"github.com/mitten/mitten/tool"
)

// pushAsks makes a push ask as git:push does, whatever the allowlist says.
// Unless strict, it takes a variable for one word where the call has no word for a push.
func pushAsks(in input, line cmdline.Line, strict bool) []tool.Ask {
	text := strings.Join(slices.Concat([]string{in.Command}, in.environ(), in.Args), " ")
	push := hiddenPush(text, in.Stdin, line)
	var asks []tool.Ask
	for _, command := range line.Commands {
		switch command.Push() {
		case cmdline.Pushes:
			asks = []tool.Ask{{
				Reason: "it runs git push, which sends commits to a remote",
				Hint:   `add the rule {tool: system:shell, args: {command: "git push*"}, action: allow}`,
				Scope:  "git push in the shell",
			}}
		case cmdline.MayPush:
			push = true
		case cmdline.SplitPush:
			push = push || strict || cmdline.MentionsPush(text)
		case cmdline.NoPush:
		}
	}
	if push || asks == nil && runsScript(line) && strings.Contains(text, "git push") {
		asks = append(asks, tool.Ask{
			Reason: "a part of it that is computed, or cannot be read, may run git push",
			Hint:   "spell out git and its subcommand, and quote each variable before them",
			Each:   true,
		})
	}
	return asks
}

// hiddenPush looks for the word in what the line's commands do not account for.
func hiddenPush(text, stdin string, line cmdline.Line) bool {
	hidden := strings.Contains(text, "GIT_CONFIG") && strings.Contains(strings.ToLower(text), "alias.")
	piped := false
	for _, doubt := range line.Doubts {
		hidden = hidden || doubt.Subject == ""
		piped = piped || doubt.Piped
	}
	return hidden && cmdline.MentionsPush(text) || piped && cmdline.MentionsPush(text+" "+stdin)
}

// runsScript reports whether a line runs a file, which it may have written itself.
func runsScript(line cmdline.Line) bool {
	return slices.ContainsFunc(line.Doubts, func(d cmdline.Doubt) bool { return d.Subject != "PATH=" }) ||
		slices.ContainsFunc(line.Commands, func(c cmdline.Command) bool { return strings.Contains(c.Name, "/") })
}
