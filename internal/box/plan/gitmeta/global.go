package gitmeta

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mitten/mitten/internal/box/plan/gitconfig"
	"github.com/mitten/mitten/internal/hostfs"
)

const maxRulesBytes = 256 << 10

// carried lists the global settings that a sandbox gets, grouped by section.
// None names a program, a file or a server.
var carried = []string{
	"user.name", "user.email",
	"init.defaultBranch",
	"core.autocrlf", "core.eol", "core.safecrlf",
	"pull.rebase", "pull.ff",
	"merge.conflictStyle",
}

// lfsFilter is what git lfs install writes. The user's own lines are not
// copied, since the command of a filter can hold a secret.
const lfsFilter = `[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
	required = true
`

// Global is what a sandbox gets of the user's global git config, and what it must do without.
type Global struct {
	// Config holds the user's name and address, a few harmless settings and Git LFS.
	Config string
	// Ignore and Attributes are the texts of the user's own such files.
	Ignore, Attributes string
	// Hooks is core.hooksPath, with ~ expanded.
	Hooks string
	// SignsCommits and SignsTags need a key, which no sandbox has.
	SignsCommits, SignsTags bool
	// Filters names those that are left out.
	Filters []string
}

// ReadGlobal reads nothing through the workspace, or through the further
// link-free paths in writable: a command could point those at any file.
func ReadGlobal(host *hostfs.Reader, workspace, home string, getenv func(string) string, writable ...string) (g Global) {
	in := newInspector(host, workspace, func(path string) bool { return hostfs.WithinAny(path, writable) })
	reader := configReader{host: host, home: home, files: maxConfigFiles, bytes: maxConfigBytes}
	reader.open = func(path string) string {
		if !filepath.IsAbs(path) {
			return ""
		}
		r := follow(host, path)
		if in.writable(r.real) || slices.ContainsFunc(r.links, in.writable) {
			return ""
		}
		return r.real
	}
	var gitDir string
	reader.holds = func(condition, dir string) bool {
		if gitDir == "" {
			in.locate()
			// With no repository yet, answer for the one that git init would make.
			gitDir = cmp.Or(in.repo.GitDir, filepath.Join(workspace, ".git"))
		}
		return reader.matchesGitDir(condition, dir, gitDir)
	}

	xdg := filepath.Join(cmp.Or(getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git")
	files := []string{filepath.Join(xdg, "config"), filepath.Join(home, ".gitconfig")}
	if only := getenv("GIT_CONFIG_GLOBAL"); only != "" {
		files = []string{only}
	}
	values := map[string]string{"core.excludesfile": filepath.Join(xdg, "ignore"), "core.attributesfile": filepath.Join(xdg, "attributes")}
	var lfs string
	for _, file := range files {
		reader.read(file, 0, func(s gitconfig.Setting) {
			switch {
			case s.Subsection == "":
				values[s.Section+"."+s.Key] = s.Value
			case s.Section != "filter":
			case s.Subsection == "lfs":
				lfs = lfsFilter
			case !slices.Contains(g.Filters, s.Subsection):
				g.Filters = append(g.Filters, s.Subsection)
			}
		})
	}
	values["user.name"] = cmp.Or(getenv("GIT_AUTHOR_NAME"), values["author.name"], values["user.name"], getenv("GIT_COMMITTER_NAME"))
	values["user.email"] = cmp.Or(getenv("GIT_AUTHOR_EMAIL"), values["author.email"], values["user.email"], getenv("EMAIL"), getenv("GIT_COMMITTER_EMAIL"))

	rules := func(key string) string {
		text, _ := ReadFile(host, reader.open(reader.expand(values[key])), maxRulesBytes)
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		return text
	}
	g.Config, g.Ignore, g.Attributes = render(values)+lfs, rules("core.excludesfile"), rules("core.attributesfile")
	g.Hooks, g.SignsCommits, g.SignsTags = reader.expand(values["core.hookspath"]), isTrue(values["commit.gpgsign"]), isTrue(values["tag.gpgsign"])
	return g
}

// HooksConfig is the config that sets Hooks.
func (g Global) HooksConfig() string {
	return "[core]\n\thooksPath = " + gitconfig.Quote(g.Hooks) + "\n"
}

func isTrue(value string) bool {
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}

func render(values map[string]string) string {
	var b strings.Builder
	var current string
	for _, name := range carried {
		value := values[strings.ToLower(name)]
		if value == "" {
			continue
		}
		section, key, _ := strings.Cut(name, ".")
		if section != current {
			current = section
			fmt.Fprintf(&b, "[%s]\n", section)
		}
		fmt.Fprintf(&b, "\t%s = %s\n", key, gitconfig.Quote(value))
	}
	return b.String()
}

// matchesGitDir decides a "gitdir:" condition found in folder dir. Conditions
// on branches and remotes never hold, since a command can set those.
func (c *configReader) matchesGitDir(condition, dir, gitDir string) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if kind != "gitdir" && kind != "gitdir/i" || pattern == "" {
		return false
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	switch pattern = c.expand(pattern); {
	case strings.HasPrefix(pattern, "./"):
		pattern = from(dir, pattern)
	case !filepath.IsAbs(pattern):
		pattern = "/**/" + pattern
	}
	// gitDir is free of links, so the pattern's literal start has to be too.
	end := len(pattern)
	if wild := strings.IndexAny(pattern, `*?[\`); wild >= 0 {
		end = strings.LastIndexByte(pattern[:wild], '/')
	}
	pattern = follow(c.host, pattern[:end]).real + pattern[end:]
	if kind == "gitdir/i" {
		pattern, gitDir = strings.ToLower(pattern), strings.ToLower(gitDir)
	}
	return matchElements(elements(strings.ReplaceAll(pattern, "[!", "[^")), elements(gitDir))
}

func elements(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func matchElements(pattern, names []string) bool {
	if len(pattern) == 0 || len(names) == 0 {
		return len(pattern) == len(names)
	}
	if pattern[0] == "**" {
		return len(pattern) == 1 || matchElements(pattern[1:], names) || matchElements(pattern, names[1:])
	}
	ok, _ := path.Match(pattern[0], names[0])
	return ok && matchElements(pattern[1:], names[1:])
}
