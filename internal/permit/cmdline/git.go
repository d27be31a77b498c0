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
	// MayPush says that a computed word stands where git's subcommand could.
	MayPush
	Pushes
)

// Push reads a command as git would. It knows the aliases that the command
// itself defines, and none from a config file.
func (c Command) Push() Push {
	switch name := path.Base(c.Name); name {
	case "git":
		return gitPush(c.Args)
	case "sudo", "doas", "flock", "ionice", "chrt", "taskset", "watch", "strace", "parallel", "unbuffer", "script",
		"busybox", "zsh", "ksh", "fish", "ssh-agent", "uv", "poetry", "npx", "direnv":
		// These run their arguments, by grammars that this package does not know.
		words := fields(c.Args)
		if at := slices.Index(words, "git"); at >= 0 && slices.ContainsFunc(words[at:], sends) {
			return Pushes
		}
	default:
		if verb, dashed := strings.CutPrefix(name, "git-"); dashed {
			return subcommand(verb, c.Args)
		}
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
			if args = args[1:]; args[0].splits {
				return max(found, MayPush)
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
