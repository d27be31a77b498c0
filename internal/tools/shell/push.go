package shell

import (
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/permit/cmdline"
	"github.com/mitten/mitten/tool"
)

// pushAsks makes a push ask as git:push does, whatever the allowlist says.
func pushAsks(in input, line cmdline.Line) []tool.Ask {
	push := hiddenPush(in, line)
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
		case cmdline.NoPush:
		}
	}
	if push {
		asks = append(asks, tool.Ask{
			Reason: "a part of it that is computed, or cannot be read, may run git push",
			Hint:   "spell out git and its subcommand, and quote each variable before them",
			Each:   true,
		})
	}
	return asks
}

// hiddenPush looks for the word in what the line's commands do not account for.
func hiddenPush(in input, line cmdline.Line) bool {
	env := strings.Join(in.environ(), " ")
	text := strings.Join(slices.Concat([]string{in.Command, env}, in.Args), " ")
	hidden := strings.Contains(text, "GIT_CONFIG") && strings.Contains(strings.ToLower(text), "alias.")
	piped := false
	for _, doubt := range line.Doubts {
		hidden = hidden || doubt.Subject == ""
		piped = piped || doubt.Piped
	}
	return hidden && cmdline.MentionsPush(text) || piped && cmdline.MentionsPush(text+" "+in.Stdin)
}
