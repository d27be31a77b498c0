package plan

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/mitten/mitten/internal/box/plan/gitmeta"
	"github.com/mitten/mitten/internal/box/wire"
	"github.com/mitten/mitten/internal/hostfs"
)

// addGitConfig tells git who the user is, and to pass over hidden files, which it could not stage.
func (p *Plan) addGitConfig(credentials string) {
	if p.workspace == "" {
		return
	}
	global := gitmeta.ReadGlobal(p.host, p.tree, hostHome(), os.Getenv, p.writable...)
	p.protection.hooks = global.Hooks
	if g, ok := around(p.places, global.Hooks); global.Hooks != "" && (!path.IsAbs(global.Hooks) || ok && g.Kind == wire.Bind) {
		global.Config, global.Hooks = global.Config+global.HooksConfig(), ""
	}
	p.git = global
	config, ignore := global.Config, global.Ignore+"\n"
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")
	for _, entry := range p.policy.HiddenPaths {
		if file := resolve(p.absolute(entry.Path)).real; hostfs.Within(file, p.tree) && !entry.NonRecursive {
			ignore += escape.Replace(rebase(file, p.tree, "/")) + "\n"
		}
	}
	if hostfs.Within(p.state, p.tree) {
		ignore += escape.Replace(rebase(p.state, p.tree, "/")) + "\n"
	}
	config = "[include]\n\tpath = /etc/gitconfig\n" + config + "\n[core]\n\texcludesFile = " + gitIgnore + "\n\tattributesFile = " + gitAttributes + "\n" +
		blankFilter + credentials
	p.add(builtIn, wire.Mount{Kind: wire.File, Source: config, Target: gitConfig})
	p.git.Ignore = ignore
	p.secrets.gitFiles = p.gitFiles()
	for file, text := range p.secrets.gitFiles {
		p.add(builtIn, wire.Mount{Kind: wire.File, Source: text, Target: file})
	}
	p.setEnv("GIT_CONFIG_SYSTEM", gitConfig)
	// Or a mere git status would rewrite the index, and be the call that an undo takes back.
	p.setEnv("GIT_OPTIONAL_LOCKS", "0")
}

// GitNotes names the user's global settings that a command's git goes without.
// It goes by the command's words, so it misses a git that a script runs.
func (p *Plan) GitNotes(args []string) (notes []string) {
	if g := p.git; g.Hooks == "" && !g.SignsCommits && !g.SignsTags && len(g.Filters) == 0 {
		return nil
	}
	var words []string // those that follow git
	for command := range strings.FieldsFuncSeq(strings.Join(args, " "), func(r rune) bool { return strings.ContainsRune(";&|\n", r) }) {
		all := strings.FieldsFunc(command, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`'"()`, r) })
		if i := slices.IndexFunc(all, func(word string) bool { return path.Base(word) == "git" }); i >= 0 {
			words = append(words, all[i+1:]...)
		}
	}
	note := func(set bool, verbs, format string, args ...any) {
		if set && slices.ContainsFunc(strings.Fields(verbs), func(verb string) bool { return slices.Contains(words, verb) }) {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	const commits = "commit merge rebase cherry-pick revert am pull"
	note(p.git.SignsCommits, commits, "the user's global commit.gpgsign was not honoured, as the sandbox has no signing key; they can sign outside it, with git commit --amend --no-edit -S")
	note(p.git.SignsTags, "tag", "the user's global tag.gpgsign was not honoured, as the sandbox has no signing key")
	note(p.git.Hooks != "", commits+" push", "the user's global core.hooksPath was not honoured, as %s is outside the sandbox; show it with --read, or under policy.read_paths", p.git.Hooks)
	note(len(p.git.Filters) > 0, "add commit", "the filters in the user's global git config did not run: %q; define them in the repository's config", p.git.Filters)
	return notes
}
