package box

import (
	"slices"
	"strings"
)

// noTerminal keeps a command that has no terminal from waiting for a person. Prompts
// for a password and pagers need nothing here: they find that /dev/tty does not open.
var noTerminal = []string{
	// It leaves the text as it is. GIT_EDITOR or VISUAL would beat an editor that a command chooses for itself.
	"EDITOR=true",
	// At the end of its input, Vim goes on to wait for keys on its error output.
	"VIMINIT=autocmd VimEnter * if !has('ttyin') | cquit | endif",
	// Only for its clearer error.
	"GIT_TERMINAL_PROMPT=0",
}

// environment gives a command's variables. Its own beat the policy's, and both beat noTerminal.
func (b *Box) environment(c Command) (env []string) {
	entries := slices.Concat(b.plan.Env, b.ownCaches())
	if c.User != "" { // PID 1 knows that user's
		entries = slices.DeleteFunc(entries, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") })
	}
	entries = slices.Concat(entries, b.env, c.Env)
	if c.Terminal == nil {
		entries = slices.Concat(noTerminal, entries)
	}
	seen := map[string]bool{}
	for _, entry := range slices.Backward(entries) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name], env = true, append(env, entry)
		}
	}
	slices.Reverse(env)
	return env
}

// SearchPath is the PATH that commands start with.
func (b *Box) SearchPath() string {
	for _, entry := range b.environment(Command{}) {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			return value
		}
	}
	return ""
}
