package cmdline

import (
	"path"
	"slices"
	"strings"
	"unicode"
)

// Push says whether a command sends commits to a remote.
type Push int

// The answers of [Command.Push].
const (
	NoPush Push = iota
	// SplitPush says that the subcommand is another, unless an option's unquoted value is several words: git -C $dir status.
	SplitPush
	// MayPush says that a computed word stands where git's subcommand could.
	MayPush
	Pushes
)

// These run their arguments, by grammars that this package does not know. Launchers do little else.
var (
	launchers = strings.Fields("flock ionice chrt taskset prlimit watch script unbuffer xvfb-run strace ltrace valgrind perf gdb lldb hyperfine ccache")
	runners   = strings.Fields("sudo doas parallel busybox zsh ksh fish ssh-agent uv poetry pipenv pdm hatch conda bundle npx direnv")
)

// Launches reports whether the command runs another, which may start at any of its arguments.
func (c Command) Launches() bool { return slices.Contains(launchers, path.Base(c.Name)) }

// Push reads a command as git would. It knows the aliases that the command
// itself defines, and none from a config file.
func (c Command) Push() Push {
	switch name := path.Base(c.Name); {
	case name == "git":
		return gitPush(c.Args)
	case c.Launches(), slices.Contains(runners, name):
		words := fields(c.Args)
		if at := slices.Index(words, "git"); at >= 0 && slices.ContainsFunc(words[at:], sends) {
			return Pushes
		}
	case strings.HasPrefix(name, "git-"):
		return subcommand(name[len("git-"):], c.Args)
	}
	return NoPush
}

// MentionsPush reports whether text that cannot be read as commands holds one of git's words for a push.
func MentionsPush(text string) bool {
	return slices.ContainsFunc(fields([]Word{literal(text)}), sends)
}

func sends(verb string) bool { return verb == "push" || verb == "send-pack" || verb == "http-push" }

func fields(args []Word) []string {
	var words []string
	for _, arg := range args {
		words = append(words, strings.FieldsFunc(arg.Text, func(c rune) bool { return c != '-' && c != '_' && !unicode.IsLetter(c) })...)
	}
	return words
}

func gitPush(args []Word) Push {
	found := NoPush
	for ; len(args) > 0; args = args[1:] {
		arg := args[0]
		option, _, attached := strings.Cut(arg.prefix, "=")
		switch {
		case arg.splits, !arg.Literal && (!attached || !strings.HasPrefix(option, "--")):
			return max(found, MayPush)
		case !strings.HasPrefix(option, "-"):
			return max(found, subcommand(arg.Text, args[1:]))
		case attached:
			arg = arg.after(len(option) + 1)
		case len(args) > 1 && slices.Contains([]string{"-C", "-c", "--config-env", "--git-dir", "--work-tree", "--namespace", "--super-prefix", "--attr-source", "--shallow-file"}, option):
			if args = args[1:]; args[0].splits && len(args) == 1 {
				return max(found, MayPush)
			} else if args[0].splits {
				found = max(found, SplitPush)
			}
			arg = args[0]
		}
		if option == "-c" || option == "--config-env" {
			found = max(found, setting(arg, option == "-c"))
		}
	}
	return found
}

// setting reads a key=value that may give push another name. Unless inline, the value names a variable.
func setting(w Word, inline bool) Push {
	key, value, whole := strings.Cut(strings.ToLower(w.prefix), "=")
	switch {
	case !whole && !w.Literal, key == "help.autocorrect":
		return MayPush
	case !strings.HasPrefix(key, "alias."):
		return NoPush
	case MentionsPush(strings.NewReplacer(`"`, "", "'", "", `\`, "").Replace(value)):
		return Pushes
	case !w.Literal || !inline || strings.HasPrefix(value, "!"):
		return MayPush
	}
	return NoPush
}

func subcommand(verb string, args []Word) Push {
	words := fields(args)
	pushes := sends(verb)
	switch verb {
	case "subtree", "lfs", "submodule", "for-each-repo", "bisect":
		pushes = slices.ContainsFunc(words, sends)
	case "rebase":
		pushes = slices.Contains(words, "git") && slices.ContainsFunc(words, sends)
	case "config":
		// Once it is saved, an alias is out of sight.
		pushes = slices.Contains(words, "alias") && slices.ContainsFunc(words, sends)
	}
	if pushes {
		return Pushes
	}
	return NoPush
}
